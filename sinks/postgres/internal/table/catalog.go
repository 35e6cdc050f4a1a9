package table

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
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
       relkind = 'r' and not relhassubclass and not relhastriggers and not exists (
           select from pg_attribute left join pg_collation k on k.oid = attcollation
           where attrelid = c.oid and not attisdropped and ((atthasdef and attgenerated = '') or attidentity <> '' or not collisdeterministic)),
       not $2 <@ array(select attname::text from pg_attribute where attrelid = c.oid)
from pg_class c where oid = to_regclass($1)`

// storedTable is what the catalog says about a table. Each read method returns a statement that fills in a part.
type storedTable struct {
	relation Relation

	exists, hasKey, lacksKeyColumn, otherUniqueKeys bool
	// makeLogged is the SQL to run if the table or one of its partitions is unlogged.
	makeLogged string
	// plain says that no rule or policy makes a COPY differ from an insert.
	plain bool
	// orderFree says that the table has no trigger (and so no foreign key), no default that could number its rows, and
	// no collation under which two different ids are equal.
	orderFree bool

	columns map[string]storedColumn
	// limits has an entry for each of the relation's columns.
	limits     []mapper.Limit
	dependents dependents
	policies   policies
}

func (t *storedTable) readFlags() wire.Statement {
	return t.relation.statement(inspectTable, wire.Texts(t.relation.ColumnNames[:t.relation.Keys])).Each(func(row wire.Row) {
		t.exists, t.hasKey, t.makeLogged, t.otherUniqueKeys = true, wire.IsTrue(row[0]), string(row[1]), wire.IsTrue(row[2])
		t.plain, t.orderFree, t.lacksKeyColumn = wire.IsTrue(row[3]), wire.IsTrue(row[4]), wire.IsTrue(row[5])
	})
}

// inspect reads the flags of all the mirror's tables in one round trip. With inDetail, it reads everything else too.
func (m *Mirror) inspect(ctx context.Context, s *wire.Session, inDetail bool) (tables []*storedTable, err error) {
	var statements []wire.Statement
	for _, r := range m.Relations {
		t := &storedTable{relation: r}
		tables, statements = append(tables, t), append(statements, t.readFlags())
		if inDetail {
			statements = append(statements, t.readColumns(), t.readLimits(), t.policies.read(r))
			statements = append(statements, t.dependents.read(r, m.set.names)...)
		}
	}
	return tables, s.Exec(ctx, statements...)
}

// check returns a fault if the table cannot be used with any mapping.
func (t *storedTable) check() error {
	r := t.relation
	var problem string
	var statements []string
	index := fmt.Sprintf("create unique index on %s (%s)", r.Name, r.keyList())
	switch {
	case t.lacksKeyColumn:
		problem = fmt.Sprintf("has no key %s, so no row can be matched with a document (the SQL below deletes all of its rows)", r.keyList())
		statements = []string{"begin;", fmt.Sprintf("delete from %s;", r.Name)}
		for _, c := range r.Columns[:r.Keys] {
			statements = append(statements, r.addColumn(c))
		}
		statements = append(statements, index+";", "commit")
	case !t.hasKey:
		problem, statements = "has no unique key on just "+r.keyList(), []string{index}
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

// inspectColumns returns the fields of a storedColumn. It follows each column's type through any domains to its base type.
const inspectColumns = `
with recursive typed as (
    select attname, attnotnull and not atthasdef and attidentity = '' as required, attgenerated <> '' or attidentity = 'a' as computed,
           format_type(atttypid, atttypmod) as declared, atttypid as base, atttypmod as modifier, attnum, attnotnull, atthasdef,
           attgenerated = 'v' as is_virtual
    from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped
  union all
    select attname, required, computed, declared, typbasetype, typtypmod, attnum, attnotnull, atthasdef, is_virtual
    from typed, lateral (select * from pg_type where oid = base and typtype = 'd' limit 1) domain
)
select attname, required, computed, declared, format_type(base, modifier), format_type(base, -1), base, typcategory = 'A',
       scalar, (select typcategory = 'S' from pg_type where oid = scalar), attnotnull, atthasdef,
       (select string_agg(distinct replace(pg_describe_object(classid, objid, objsubid), 'rule _RETURN on ', ''), ', ') from pg_depend
        where refclassid = 'pg_class'::regclass and refobjid = to_regclass($1) and refobjsubid = attnum and (deptype = 'n' or (
            classid = 'pg_class'::regclass and exists (select from pg_index where indexrelid = objid and not indisunique and (
                indexprs is not null or indpred is not null or (select amname from pg_am join pg_class c on relam = pg_am.oid where c.oid = objid) <> 'btree'))))),
       is_virtual
from typed, lateral (select typcategory, case when typcategory = 'A' then typelem else oid end as scalar
                     from pg_type where oid = base and typtype <> 'd' limit 1) t`

type storedColumn struct {
	required bool // an insert must give it a value
	computed bool // an insert must not give it a value
	virtual  bool // it is computed when it is read, as Postgres 18 allows
	// declared is its type, base is that without domains, and bare is that without a length or a precision.
	declared, base, bare string
	oid                  uint32
	array                bool
	// scalar is its type or that of its elements, and textual says whether that holds strings.
	scalar  uint32
	textual bool

	notNull, hasDefault bool
	// dependents names the views, constraints, special indexes and so on that use it.
	dependents string
}

func (t *storedTable) readColumns() wire.Statement {
	t.columns = map[string]storedColumn{}
	return t.relation.statement(inspectColumns).Each(func(row wire.Row) {
		t.columns[string(row[0])] = storedColumn{
			required: wire.IsTrue(row[1]), computed: wire.IsTrue(row[2]), declared: string(row[3]), base: string(row[4]), bare: string(row[5]),
			oid: uint32(wire.Int(row[6])), array: wire.IsTrue(row[7]), scalar: uint32(wire.Int(row[8])), textual: wire.IsTrue(row[9]),
			notNull: wire.IsTrue(row[10]), hasDefault: wire.IsTrue(row[11]), dependents: string(row[12]), virtual: wire.IsTrue(row[13]),
		}
	})
}

// inspectLimits follows each column through domains and arrays, in any order, to the type of its single values. An
// array passes its modifier on to its elements, and a domain has its own.
const inspectLimits = `
with recursive typed as (
    select attname, atttypid as type, atttypmod as modifier
    from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped
  union all
    select attname, case when typtype = 'd' then typbasetype else typelem end, case when typtype = 'd' then typtypmod else modifier end
    from typed, lateral (select * from pg_type where oid = type and (typtype = 'd' or typcategory = 'A') limit 1) t
)
select attname, type, modifier, format_type(type, modifier)
from typed, lateral (select from pg_type where oid = type and typtype <> 'd' and typcategory <> 'A' limit 1) t`

// readLimits finds the mapped columns that would round or cut a value without an error.
func (t *storedTable) readLimits() wire.Statement {
	t.limits = make([]mapper.Limit, len(t.relation.Columns))
	return t.relation.statement(inspectLimits).Each(func(row wire.Row) {
		if at := slices.Index(t.relation.ColumnNames, string(row[0])); at >= 0 {
			t.limits[at] = limitOf(uint32(wire.Int(row[1])), int(wire.Int(row[2])), string(row[3]))
		}
	})
}

const (
	// modifierOffset is added to the modifiers of varchar and numeric.
	modifierOffset = 4
	// A numeric's scale is the low 11 bits of its modifier, in two's complement.
	scaleBits, scaleSign = 1<<11 - 1, 1 << 10

	nameBytes = 63
)

// limitOf interprets a type's modifier, which is negative if the type has none.
func limitOf(oid uint32, modifier int, declared string) mapper.Limit {
	limit := mapper.Limit{Declared: declared}
	switch {
	case oid == pgtype.BPCharOID:
		limit.Kind = mapper.LimitPadded
	case oid == pgtype.NameOID:
		limit.Kind, limit.Size = mapper.LimitBytes, nameBytes
	case oid == pgtype.QCharOID:
		limit.Kind, limit.Size = mapper.LimitBytes, 1
	case modifier < 0:
	case oid == pgtype.VarcharOID:
		limit.Kind, limit.Size = mapper.LimitCharacters, modifier-modifierOffset
	case oid == pgtype.NumericOID:
		limit.Kind, limit.Size = mapper.LimitDecimals, ((modifier-modifierOffset)&scaleBits^scaleSign)-scaleSign
	case oid == pgtype.TimestamptzOID:
		limit.Kind, limit.Size = mapper.LimitSecondDigits, modifier
	}
	return limit
}
