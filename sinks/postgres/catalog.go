package postgres

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func (t storedTable) check(r relation) error {
	var lack string
	var statements []string
	index := fmt.Sprintf("create unique index on %s (%s)", r.name, r.keyList())
	switch {
	case t.lacksKeyColumn:
		lack = fmt.Sprintf("key %s, so no row can be matched with a document (the SQL below deletes all of its rows)", r.keyList())
		statements = []string{"begin;", fmt.Sprintf("delete from %s;", r.name)}
		for _, c := range r.columns[:r.keys] {
			statements = append(statements, r.addColumn(c))
		}
		statements = append(statements, index+";", "commit")
	case !t.hasKey:
		lack, statements = "unique key on just "+r.keyList(), []string{index}
	case t.makeLogged != "":
		lack, statements = "log, so a crash would empty it and keep the checkpoint", []string{t.makeLogged}
	default:
		return nil
	}
	return &recovery.Fault{
		Cause: recovery.Misconfigured, Err: fmt.Errorf("the table %s exists, but has no %s", r.name, lack),
		Remedy: "Run: " + strings.Join(statements, " ") + ", or name another table",
	}
}

// Each column is followed through its domains to a type that is none.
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

// storedColumn is what the catalog says of a column.
type storedColumn struct {
	required bool // an insert must give it a value
	computed bool // an insert may not
	virtual  bool // it is computed when it is read, as Postgres 18 allows
	// Its type as declared, without domains, and without a length or a precision either.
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

func readColumns(rows result) map[string]storedColumn {
	columns := make(map[string]storedColumn, len(rows))
	for _, row := range rows {
		columns[string(row[0])] = storedColumn{
			required: isTrue(row[1]), computed: isTrue(row[2]), declared: string(row[3]), base: string(row[4]), bare: string(row[5]),
			oid: uint32(integer(row[6])), array: isTrue(row[7]), scalar: uint32(integer(row[8])), textual: isTrue(row[9]),
			notNull: isTrue(row[10]), hasDefault: isTrue(row[11]), dependents: string(row[12]), virtual: isTrue(row[13]),
		}
	}
	return columns
}

func scalarOf(c mapper.SQLColumn) uint32 { return cmp.Or(elementOIDs[c.OID], c.OID) }

// holds reports whether the column takes every value of a mapped one, but for limits of the user's choice.
func (s storedColumn) holds(c mapper.SQLColumn) bool {
	if s.computed || s.array != (c.ArrayOID == 0) {
		return false
	}
	if scalarOf(c) == pgtype.TextOID {
		return s.textual && s.scalar != pgtype.NameOID // which cuts without a word
	}
	return widens(scalarOf(c), s.scalar) || (scalarOf(c) == pgtype.JSONBOID && s.scalar == pgtype.JSONOID)
}

func widens(from, to uint32) bool {
	integral := from == pgtype.Int2OID || from == pgtype.Int4OID || from == pgtype.Int8OID
	return from == to || (integral && (to == pgtype.Int8OID || to == pgtype.NumericOID))
}

// takesBinary reports whether a binary COPY reads the mapped column's values rightly.
func (s storedColumn) takesBinary(c mapper.SQLColumn) bool {
	return s.oid == c.OID || (c.OID == pgtype.TextOID && s.oid == pgtype.VarcharOID)
}

// comparedAs returns the type in which a stored value equals the mapped one that it was written from.
// A cast rounds a number as an insert does, but it would cut a string that an insert refuses.
func (s storedColumn) comparedAs(c mapper.SQLColumn) string {
	if s.textual || s.scalar == pgtype.JSONOID {
		return c.SQLType
	}
	return s.base
}
