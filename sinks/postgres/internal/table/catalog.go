package table

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// inspectTable returns the flags of a storedTable. ON CONFLICT needs a unique index that has exactly the key's columns
// and is neither partial nor deferrable.
const inspectTable = `
select exists (select from pg_index where indrelid = c.oid and indisunique and indisvalid and indimmediate and indpred is null
                 and $2 = array(select (select attname::text from pg_attribute where attrelid = indrelid and attnum = indkey[k])
                                from generate_series(0, indnkeyatts - 1) k)),
       (select string_agg(format('alter table %s set logged', oid::regclass), '; ') from pg_class
        where oid = any(case c.relkind when 'p' then array(select relid::oid from pg_partition_tree(c.oid)) else array[c.oid] end)
          and relkind = 'r' and relpersistence <> 'p'),
       (select count(*) > 1 from pg_index where indrelid = c.oid and (indisunique or indisexclusion)),
       not relrowsecurity and not relhasrules,
       relkind = 'r' and not relhassubclass and not exists (select from pg_trigger where tgrelid = c.oid and not ` + isViewTrigger + `) and not exists (
           select from pg_attribute left join pg_collation k on k.oid = attcollation
           where attrelid = c.oid and not attisdropped and ((atthasdef and attgenerated = '') or attidentity <> '' or not collisdeterministic)),
       (select string_agg(n::text, ' ' order by n) from unnest($2) with ordinality k (name, n)
        where not exists (select from pg_attribute where attrelid = c.oid and attname = name)),
       relkind = 'r' and not (relhastriggers or relhasrules or relhassubclass or relispartition or relrowsecurity)
from pg_class c where oid = to_regclass($1)`

// storedTable is what the catalog says about a table. Each read method returns a statement that fills in a part.
type storedTable struct {
	relation Relation

	exists, hasKey, otherUniqueKeys bool
	// missingKeyColumns names the columns of the relation's key that the table lacks, and keys holds the keys that it has.
	missingKeyColumns []string
	keys              []storedKey
	// makeLogged is the SQL to run if the table or one of its partitions is unlogged.
	makeLogged string
	// plain says that no rule or policy makes a COPY differ from an insert.
	plain bool
	// orderFree says that the table has no trigger (and so no foreign key), no default that could number its rows, and
	// no collation under which two different ids are equal.
	orderFree bool
	// ordinary says that the table has no trigger (and so no foreign or deferrable key), no rule, no partition and no
	// row-level security. The queries about those would find nothing.
	ordinary bool

	columns map[string]storedColumn
	// parsedBefore names the columns that the last mapping has filled with text although they have another mapped type.
	parsedBefore []string
	partitioning partitioning
	dependents   dependents
	policies     policies
}

func (t *storedTable) readFlags() wire.Statement {
	return t.relation.statement(inspectTable, wire.Texts(t.relation.ColumnNames[:t.relation.Keys])).Each(func(row wire.Row) {
		t.exists, t.hasKey, t.makeLogged, t.otherUniqueKeys = true, wire.IsTrue(row[0]), string(row[1]), wire.IsTrue(row[2])
		t.plain, t.orderFree, t.ordinary = wire.IsTrue(row[3]), wire.IsTrue(row[4]), wire.IsTrue(row[6])
		for number := range bytes.FieldsSeq(row[5]) {
			t.missingKeyColumns = append(t.missingKeyColumns, t.relation.ColumnNames[wire.Int(number)-1])
		}
	})
}

// storedTables returns an entry for each of the mirror's relations, of which nothing has been read yet.
func (m *Mirror) storedTables() []*storedTable {
	tables := make([]*storedTable, len(m.Relations))
	for i, r := range m.Relations {
		tables[i] = &storedTable{relation: r}
	}
	return tables
}

// inspect reads the flags of all the mirror's tables. With inDetail, it reads everything else too.
func (m *Mirror) inspect(ctx context.Context, s *wire.Session, inDetail bool) ([]*storedTable, error) {
	tables := m.storedTables()
	if err := s.Exec(ctx, wire.Merge(readBasics(tables, inDetail))...); err != nil {
		return tables, err
	}
	return tables, m.set.readRest(ctx, s, tables, inDetail)
}

// readBasics returns the queries that every table needs. readRest must follow them.
func readBasics(tables []*storedTable, inDetail bool) (queries []wire.Statement) {
	for _, t := range tables {
		queries = append(queries, t.readFlags())
		if inDetail {
			queries = append(append(queries, t.readColumns()...), t.dependents.readUserColumns(t.relation))
		}
	}
	return queries
}

// readRest reads what only some tables have. It takes one round trip, or none if all the tables are ordinary.
func (set *Set) readRest(ctx context.Context, s *wire.Session, tables []*storedTable, inDetail bool) error {
	var queries []wire.Statement
	mapped := sync.OnceValue(func() wire.Param { return wire.Texts(set.names) })
	for _, t := range tables {
		if t.exists && !t.hasKey {
			queries = append(queries, t.readKeys())
		}
		if !t.exists || t.ordinary {
			continue
		}
		queries = append(queries, t.readPartitioning(), t.readPartitionColumns())
		if inDetail {
			queries = append(queries, t.dependents.read(t.relation, mapped())...)
			queries = append(queries, t.readPartitionNames(), t.policies.read(t.relation))
		}
	}
	return s.Exec(ctx, wire.Merge(queries)...)
}

// check returns a fault if the table cannot be used with any mapping.
func (t *storedTable) check() error {
	r := t.relation
	var problem string
	var statements []string
	switch {
	case len(t.missingKeyColumns) > 0 || !t.hasKey:
		problem, statements = t.missingKey()
	case t.makeLogged != "":
		problem, statements = "is unlogged, so a crash would empty it but keep the checkpoint", []string{t.makeLogged}
	default:
		return nil
	}
	return &recovery.Fault{
		Cause: recovery.Misconfigured, Err: fmt.Errorf("the table %s exists, but %s", r.Name, problem),
		Remedy: "Run: " + strings.Join(statements, " ") + ", or name another table",
	}
}
