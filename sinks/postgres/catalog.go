package postgres

import (
	"cmp"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapping"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func (t storedTable) check(r relation) error {
	var lack, remedy string
	switch {
	case !t.hasKey:
		lack, remedy = "unique key on just "+r.keyList(), fmt.Sprintf("Run: create unique index on %s (%s)", r.name, r.keyList())
	case t.unlogged:
		lack, remedy = "log, so a crash would empty it and keep the checkpoint", "Run alter table ... set logged on it and its partitions"
	default:
		return nil
	}
	return &recovery.Fault{
		Cause: recovery.Misconfigured, Err: fmt.Errorf("the table %s exists, but has no %s", r.name, lack), Remedy: remedy + ", or name another table",
	}
}

// Each column is followed through its domains to a type that is none.
const inspectColumns = `
with recursive typed as (
    select attname, attnotnull and not atthasdef and attidentity = '' as required, attgenerated <> '' or attidentity = 'a' as computed,
           format_type(atttypid, atttypmod) as declared, atttypid as base, atttypmod as modifier
    from pg_attribute where attrelid = to_regclass($1) and attnum > 0 and not attisdropped
  union all
    select attname, required, computed, declared, typbasetype, typtypmod
    from typed, lateral (select * from pg_type where oid = base and typtype = 'd' limit 1) domain
)
select attname, required, computed, declared, format_type(base, modifier), format_type(base, -1), base, typcategory = 'A',
       scalar, (select typcategory = 'S' from pg_type where oid = scalar)
from typed, lateral (select typcategory, case when typcategory = 'A' then typelem else oid end as scalar
                     from pg_type where oid = base and typtype <> 'd' limit 1) t`

// storedColumn is what the catalog says of a column.
type storedColumn struct {
	required bool // an insert must give it a value
	computed bool // an insert may not
	// Its type as declared, without domains, and without a length or a precision either.
	declared, base, bare string
	oid                  uint32
	array                bool
	// scalar is its type or that of its elements, and textual says whether that holds strings.
	scalar  uint32
	textual bool
}

func readColumns(rows result) map[string]storedColumn {
	columns := make(map[string]storedColumn, len(rows))
	for _, row := range rows {
		columns[string(row[0])] = storedColumn{
			required: isTrue(row[1]), computed: isTrue(row[2]), declared: string(row[3]), base: string(row[4]), bare: string(row[5]),
			oid: uint32(integer(row[6])), array: isTrue(row[7]), scalar: uint32(integer(row[8])), textual: isTrue(row[9]),
		}
	}
	return columns
}

func scalarOf(c mapping.SQLColumn) uint32 { return cmp.Or(elementOIDs[c.OID], c.OID) }

// holds reports whether the column takes every value of a mapped one, but for limits of the user's choice.
func (s storedColumn) holds(c mapping.SQLColumn) bool {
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
func (s storedColumn) takesBinary(c mapping.SQLColumn) bool {
	return s.oid == c.OID || (c.OID == pgtype.TextOID && s.oid == pgtype.VarcharOID)
}

// comparedAs returns the type in which a stored value equals the mapped one that it was written from.
// A cast rounds a number as an insert does, but it would cut a string that an insert refuses.
func (s storedColumn) comparedAs(c mapping.SQLColumn) string {
	if s.textual || s.scalar == pgtype.JSONOID {
		return c.SQLType
	}
	return s.base
}
