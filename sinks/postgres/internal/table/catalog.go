package table

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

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
        where not exists (select from pg_attribute where attrelid = c.oid and attname = name))
from pg_class c where oid = to_regclass($1)`

// The recursive queries on the catalog look costly enough to compile, which takes far longer than running them.
const withoutJIT = `select set_config('jit', 'off', true)`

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

	columns map[string]storedColumn
	// parsedBefore names the columns that the last mapping has filled with text although they have another mapped type.
	parsedBefore []string
	partitioning partitioning
	dependents   dependents
	policies     policies
}

func (t *storedTable) readFlags() []wire.Statement {
	flags := t.relation.statement(inspectTable, wire.Texts(t.relation.ColumnNames[:t.relation.Keys])).Each(func(row wire.Row) {
		t.exists, t.hasKey, t.makeLogged, t.otherUniqueKeys = true, wire.IsTrue(row[0]), string(row[1]), wire.IsTrue(row[2])
		t.plain, t.orderFree = wire.IsTrue(row[3]), wire.IsTrue(row[4])
		for number := range bytes.FieldsSeq(row[5]) {
			t.missingKeyColumns = append(t.missingKeyColumns, t.relation.ColumnNames[wire.Int(number)-1])
		}
	})
	return []wire.Statement{wire.SQL(withoutJIT), flags, t.readKeys(), t.readPartitioning(), t.readPartitionColumns()}
}

// inspect reads the flags of all the mirror's tables in one round trip. With inDetail, it reads everything else too.
func (m *Mirror) inspect(ctx context.Context, s *wire.Session, inDetail bool) (tables []*storedTable, err error) {
	var statements []wire.Statement
	for _, r := range m.Relations {
		t := &storedTable{relation: r}
		tables, statements = append(tables, t), append(statements, t.readFlags()...)
		if inDetail {
			statements = slices.Concat(statements, t.readColumns(), t.dependents.read(r, m.set.names))
			statements = append(statements, t.readPartitionNames(), t.policies.read(r))
		}
	}
	return tables, s.Exec(ctx, statements...)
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
