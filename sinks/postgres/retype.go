package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
)

// changeType returns SQL that gives a column its mapped type whatever it holds, and says what that does to the
// table. The values are kept wherever their conversion cannot fail.
func (r relation) changeType(from storedColumn, to mapper.SQLColumn, key bool) (statements []string, effect string) {
	name := quote(to.Name)
	using, keeps := conversion(name, from, to)
	effects := []string{"keeps its values"}
	switch {
	case keeps:
	case key:
		var fits string
		fits, using = keyConversion(name, to)
		statements = append(statements, fmt.Sprintf("delete from %s where not %s;", r.name, fits))
		effects = []string{fmt.Sprintf("deletes every row whose %s is no %s", name, to.SQLType)}
	default:
		using, effects = "null", []string{"empties the column until a rebuild fills it"}
		if from.notNull {
			statements, effects = append(statements, r.allowNull(to.Name)), append(effects, "lets it be NULL")
		}
	}
	// Postgres converts a default by itself, or refuses. It does not apply USING to it.
	convertsDefault := to.OID == pgtype.TextOID || (!from.array && isNumber(from.scalar) && isNumber(to.OID))
	if from.hasDefault && !convertsDefault {
		statements = append(statements, fmt.Sprintf("alter table %s alter column %s drop default;", r.name, name))
		effects = append(effects, "drops its default")
	}
	statements = append(statements, fmt.Sprintf("alter table %s alter column %s type %s using %s;", r.name, name, to.SQLType, using))
	return statements, "the SQL below " + strings.Join(effects, " and ") + from.obstacles()
}

// obstacles names what Postgres may not let a column be changed or dropped under, as the end of a sentence.
func (s storedColumn) obstacles() string {
	if s.dependents == "" {
		return ""
	}
	return ", and if Postgres refuses it, first drop what depends on the column: " + s.dependents
}

// conversion returns an expression that gives a column's values in the mapped type, and false if it could fail.
func conversion(name string, from storedColumn, to mapper.SQLColumn) (string, bool) {
	toArray, element := to.ArrayOID == 0, strings.TrimSuffix(to.SQLType, "[]")
	switch {
	case !from.array:
		single, ok := scalarConversion(name, from.scalar, scalarOf(to), element)
		if toArray {
			single = fmt.Sprintf("case when %s is not null then array[%s] end", name, single)
		}
		return single, ok
	case !toArray:
		if to.OID == pgtype.JSONBOID && from.scalar != pgtype.JSONOID {
			return "to_jsonb(" + name + ")", true
		}
		return name + "::text", to.OID == pgtype.TextOID
	case isFloat(from.scalar) && widensThroughText(scalarOf(to)):
		return name + "::text[]::" + to.SQLType, true
	}
	return name + "::" + to.SQLType, alwaysCasts(from.scalar, scalarOf(to))
}

func scalarConversion(name string, from, to uint32, sqlType string) (string, bool) {
	switch {
	case from == pgtype.JSONBOID && to == pgtype.TextOID:
		return name + " #>> '{}'", true // a string loses its quotes
	case to == pgtype.JSONBOID && from != pgtype.JSONOID:
		return "to_jsonb(" + name + ")", true
	case isFloat(from) && widensThroughText(to):
		return name + "::text::" + sqlType, true
	case from == pgtype.TimestamptzOID && to == pgtype.DateOID, from == pgtype.TimestampOID && to == pgtype.TimestamptzOID:
		return "(" + name + " at time zone 'UTC')::" + sqlType, true
	}
	return name + "::" + sqlType, alwaysCasts(from, to)
}

// A float's text has all of its digits, while its cast to numeric keeps only 15.
func widensThroughText(to uint32) bool { return to == pgtype.NumericOID || to == pgtype.Float8OID }

// safeCasts lists, for each type, the others beside text to which every value can be cast.
var safeCasts = map[uint32][]uint32{
	pgtype.BoolOID:        {pgtype.Int4OID},
	pgtype.Int2OID:        {pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.Float8OID},
	pgtype.Int4OID:        {pgtype.BoolOID, pgtype.Int8OID, pgtype.NumericOID, pgtype.Float8OID},
	pgtype.Int8OID:        {pgtype.NumericOID, pgtype.Float8OID},
	pgtype.TimestampOID:   {pgtype.DateOID},
	pgtype.TimestamptzOID: {pgtype.DateOID},
}

func alwaysCasts(from, to uint32) bool {
	return from == to || to == pgtype.TextOID || slices.Contains(safeCasts[from], to)
}

func isFloat(oid uint32) bool { return oid == pgtype.Float4OID || oid == pgtype.Float8OID }

func isNumber(oid uint32) bool { return isFloat(oid) || widens(oid, pgtype.NumericOID) }

// keyConversion returns the condition under which a key has an equal in the mapped type, and that equal. No two
// keys have the same one.
func keyConversion(name string, to mapper.SQLColumn) (fits, using string) {
	spelt := name + "::text"
	switch to.OID {
	case pgtype.UUIDOID: // as `id: any` spells one
		return spelt + ` ~ '^[{]".binary":[{]"base64":"[A-Za-z0-9+/]{22}==","subType":"04"[}][}]$'`,
			fmt.Sprintf(`encode(decode(split_part(%s, '"', 6), 'base64'), 'hex')::uuid`, spelt)
	case pgtype.Int8OID:
		return fmt.Sprintf("case when %s ~ '^(0|-?[1-9][0-9]{0,18})$' then %[1]s::numeric between -9223372036854775808 and 9223372036854775807 else false end", spelt),
			spelt + "::bigint"
	}
	return spelt + " ~ '^(0|[1-9][0-9]{0,8})$'", spelt + "::" + to.SQLType // a child's position
}
