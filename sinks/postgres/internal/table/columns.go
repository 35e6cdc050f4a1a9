package table

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file reads a table's columns and their types from the catalog.

// inspectColumns returns the fields of a storedColumn. It follows each column's type through any domains to its base type.
const inspectColumns = `
with recursive typed as (
    select attname, attnotnull and not atthasdef and attidentity = '' as required, attgenerated <> '' or attidentity = 'a' as computed,
           format_type(atttypid, atttypmod) as declared, atttypid as base, attnum, attnotnull, atthasdef, attgenerated = 'v' as is_virtual,
           attidentity <> '' or exists (
               select from pg_attrdef d join pg_depend on classid = 'pg_attrdef'::regclass and objid = d.oid and refclassid = 'pg_class'::regclass
               join pg_sequence on seqrelid = refobjid where adrelid = attrelid and adnum = attnum) as serial
    from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped
  union all
    select attname, required and typdefault is null, computed, declared, typbasetype, attnum, attnotnull, atthasdef, is_virtual, serial
    from typed, lateral (select * from pg_type where oid = base and typtype = 'd' limit 1) domain
)
select attname, required, computed, declared, format_type(base, -1), base, typcategory = 'A', attnotnull, atthasdef,
       (select string_agg(distinct replace(pg_describe_object(classid, objid, objsubid), 'rule _RETURN on ', ''), ', ') from pg_depend
        where refclassid = 'pg_class'::regclass and refobjid = to_regclass($1) and refobjsubid = attnum and (deptype = 'n' or (
            classid = 'pg_class'::regclass and exists (select from pg_index where indexrelid = objid and not indisunique and (
                indexprs is not null or indpred is not null or (select amname from pg_am join pg_class c on relam = pg_am.oid where c.oid = objid) <> 'btree'))))),
       is_virtual, serial
from typed, lateral (select typcategory from pg_type where oid = base and typtype <> 'd' limit 1) t`

// scalarTypes follows each column of the table $1 through domains and arrays, in any order, to the type of its single
// values. An array passes its modifier on to its elements, and a domain has its own.
const scalarTypes = `
with recursive typed as (
    select attname, atttypid as type, atttypmod as modifier, 0 as arrays, false as in_domain
    from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped
  union all
    select attname, case when typtype = 'd' then typbasetype else typelem end, case when typtype = 'd' then typtypmod else modifier end,
           arrays + (typtype <> 'd')::integer, in_domain or typtype = 'd'
    from typed, lateral (select * from pg_type where oid = type and (typtype = 'd' or typcategory = 'A') limit 1) t
), scalars as (
    select * from typed, lateral (select typcategory, typtype, typnamespace from pg_type
                                  where oid = type and typtype <> 'd' and typcategory <> 'A' limit 1) t
)`

const inspectScalars = scalarTypes + `
select attname, type, modifier, format_type(type, modifier), format_type(type, -1), typcategory = 'S', typtype = 'e', in_domain, arrays > 1
from scalars`

type storedColumn struct {
	required bool // an insert must give it a value
	computed bool // an insert must not give it a value
	virtual  bool // it is computed when it is read, as Postgres 18 allows
	serial   bool // its default or its identity takes a number from a sequence
	// declared is its type, and bare is that without domains, a length or a precision. oid is that of bare.
	declared, bare string
	oid            uint32
	// array says that it holds arrays, and nested that their elements are of a domain that holds arrays too.
	array, nested bool
	// domain says that its type, or that of its elements, is a domain.
	domain bool

	// scalar is the type of its single values, without domains, and modifier is negative unless that has a length or a
	// precision. scalarName includes the modifier, and bareScalar does not.
	scalar                 uint32
	modifier               int
	scalarName, bareScalar string
	// textual says that scalar holds strings.
	textual, enum bool

	notNull, hasDefault bool
	// dependents names the views, constraints, special indexes and so on that use it.
	dependents string
}

// readColumns returns the statements that fill in t.columns.
func (t *storedTable) readColumns() []wire.Statement {
	t.columns = map[string]storedColumn{}
	columns := t.relation.statement(inspectColumns).Each(func(row wire.Row) {
		t.columns[string(row[0])] = storedColumn{
			required: wire.IsTrue(row[1]), computed: wire.IsTrue(row[2]), declared: string(row[3]), bare: string(row[4]),
			oid: uint32(wire.Int(row[5])), array: wire.IsTrue(row[6]), notNull: wire.IsTrue(row[7]), hasDefault: wire.IsTrue(row[8]),
			dependents: string(row[9]), virtual: wire.IsTrue(row[10]), serial: wire.IsTrue(row[11]),
		}
	})
	scalars := t.relation.statement(inspectScalars).Each(func(row wire.Row) {
		c := t.columns[string(row[0])]
		c.scalar, c.modifier, c.scalarName, c.bareScalar = uint32(wire.Int(row[1])), int(wire.Int(row[2])), string(row[3]), string(row[4])
		c.textual, c.enum, c.domain, c.nested = wire.IsTrue(row[5]), wire.IsTrue(row[6]), wire.IsTrue(row[7]), wire.IsTrue(row[8])
		t.columns[string(row[0])] = c
	})
	return []wire.Statement{columns, scalars}
}

// unmapped returns, in order, the names of the columns that the mapping does not fill and that pass the test.
func (t *storedTable) unmapped(test func(storedColumn) bool) (names []string) {
	for name, column := range t.columns {
		if test(column) && !slices.Contains(t.relation.ColumnNames, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// limits says, for each of the relation's columns, whether it would round or cut a value without an error.
func (t *storedTable) limits() []mapper.Limit {
	limits := make([]mapper.Limit, len(t.relation.Columns))
	for i, name := range t.relation.ColumnNames {
		limits[i] = t.columns[name].limit()
	}
	return limits
}

const (
	// modifierOffset is added to the modifiers of char, varchar and numeric.
	modifierOffset = 4
	// A numeric's scale is the low 11 bits of its modifier, in two's complement.
	scaleBits, scaleSign = 1<<11 - 1, 1 << 10

	nameBytes = 63
)

func (s storedColumn) limit() mapper.Limit {
	limit := mapper.Limit{Declared: s.scalarName}
	switch {
	case s.scalar == pgtype.BPCharOID:
		limit.Kind, limit.Size = mapper.LimitPadded, max(s.modifier-modifierOffset, 0)
	case s.scalar == pgtype.NameOID:
		limit.Kind, limit.Size = mapper.LimitBytes, nameBytes
	case s.scalar == pgtype.QCharOID:
		limit.Kind, limit.Size = mapper.LimitBytes, 1
	case s.modifier < 0:
	case s.scalar == pgtype.VarcharOID:
		limit.Kind, limit.Size = mapper.LimitCharacters, s.modifier-modifierOffset
	case s.scalar == pgtype.NumericOID:
		limit.Kind, limit.Size = mapper.LimitDecimals, ((s.modifier-modifierOffset)&scaleBits^scaleSign)-scaleSign
	case s.scalar == pgtype.TimestamptzOID, s.scalar == pgtype.TimestampOID:
		limit.Kind, limit.Size = mapper.LimitSecondDigits, s.modifier
	}
	return limit
}
