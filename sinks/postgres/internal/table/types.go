package table

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// scalarOf returns the type of a mapped column, or of its elements if it is an array.
func scalarOf(c mapper.SQLColumn) uint32 { return cmp.Or(c.ElementOID, c.OID) }

// holds reports whether the column can store every value of the mapped type, apart from limits that the user has chosen.
func (s storedColumn) holds(c mapper.SQLColumn) bool {
	if !s.hasShapeOf(c) {
		return false
	}
	if scalarOf(c) == pgtype.TextOID {
		return s.textual && s.scalar != pgtype.NameOID // name truncates without an error
	}
	return widens(scalarOf(c), s.scalar) || (scalarOf(c) == pgtype.JSONBOID && s.scalar == pgtype.JSONOID)
}

// hasShapeOf reports whether the column can be written, and holds arrays exactly if the mapped type does.
func (s storedColumn) hasShapeOf(c mapper.SQLColumn) bool {
	return !s.computed && !s.nested && s.array == (c.ArrayOID == 0)
}

// parsesText reports whether the column is mapped as text and has another type, which then reads that text.
func (s storedColumn) parsesText(c mapper.SQLColumn) bool {
	return s.hasShapeOf(c) && scalarOf(c) == pgtype.TextOID && !s.holds(c)
}

// parsedType returns the type to which text is cast for the column. It has no length and no domain, because a cast to
// those would truncate a value that an insert rejects.
func (s storedColumn) parsedType() string { return s.withBrackets(s.bareScalar) }

func (s storedColumn) withBrackets(scalar string) string {
	if s.array {
		return scalar + "[]"
	}
	return scalar
}

// hasMappedType reports whether the column has a type, other than text, with which a mapping may have created it.
func (s storedColumn) hasMappedType() bool {
	_, mapped := safeCasts[s.scalar]
	return mapped && !s.domain
}

// takes reports whether the table's column can be filled as the relation's column with that index is mapped. past names
// the columns that mappings have filled.
//
// A key takes no type that parses text, since that may give two ids one value. And if a column such as an integer has been
// filled before, but not with text, then either the mapping or the table has changed, and the column must follow.
func (t *storedTable) takes(column int, past []string) bool {
	c := t.relation.Columns[column]
	stored := t.columns[c.Name]
	if column < t.relation.Keys || !stored.parsesText(c) {
		return stored.holds(c)
	}
	return !stored.hasMappedType() || !slices.Contains(past, c.Name) || slices.Contains(t.parsedBefore, c.Name)
}

// parsedColumns returns what the next Fit must find in parsedBefore.
func parsedColumns(tables []*storedTable) columnSet {
	parsed := columnSet{}
	for _, t := range tables {
		for _, c := range t.relation.Columns {
			if stored, key := t.columns[c.Name], t.relation.recordKey; stored.parsesText(c) && stored.hasMappedType() {
				parsed[key] = append(parsed[key], c.Name)
			}
		}
	}
	return parsed
}

// withCasts returns the table's relation, with a Source that casts text to the types that parse it.
func (t *storedTable) withCasts() Relation {
	r := t.relation
	r.casts = map[int]string{}
	for i, c := range r.Columns {
		if stored := t.columns[c.Name]; stored.parsesText(c) {
			r.casts[i] = "::" + stored.parsedType()
		}
	}
	return r
}

// widens reports whether every value of one type is also a value of the other.
func widens(from, to uint32) bool {
	integral := from == pgtype.Int2OID || from == pgtype.Int4OID || from == pgtype.Int8OID
	return from == to || (from == pgtype.Int2OID && to == pgtype.Int4OID) || (integral && (to == pgtype.Int8OID || to == pgtype.NumericOID))
}

// takesBinary reports whether a binary COPY into the column reads the mapped type's values correctly.
func (s storedColumn) takesBinary(c mapper.SQLColumn) bool {
	return s.oid == c.OID || (c.OID == pgtype.TextOID && (s.oid == pgtype.VarcharOID || s.enum))
}

// comparisonType returns the type in which a stored value equals the mapped value that it was written from. A cast
// rounds a number as an insert does, but it would truncate a string that an insert rejects. A type that parses text may
// have no equality, or one under which '1 day' equals '24 hours'. So its values are cast twice, and compared as it prints them.
func (s storedColumn) comparisonType(c mapper.SQLColumn) string {
	switch {
	case s.parsesText(c):
		return s.withBrackets(s.scalarName) + "::text"
	case s.textual || s.scalar == pgtype.JSONOID:
		return c.SQLType
	}
	return s.withBrackets(s.scalarName)
}

// changeType returns SQL that gives a column its mapped type whatever values it holds, and says what that does to the
// table. The values are kept if their conversion cannot fail, as from anything to text or jsonb, or from an integer to a
// wider number. Otherwise the column is emptied or, if it is a key, the rows that cannot be converted are deleted.
func (r Relation) changeType(from storedColumn, to mapper.SQLColumn, key bool) (statements []string, effect string) {
	name := wire.Quote(to.Name)
	using, keeps := conversion(name, from, to)
	effects := []string{"keeps its values"}
	switch {
	case keeps:
	case key:
		var fits string
		fits, using = keyConversion(name, to)
		statements = append(statements, fmt.Sprintf("delete from %s where not %s;", r.Name, fits))
		effects = []string{fmt.Sprintf("deletes every row whose %s is not a valid %s", name, to.SQLType)}
	default:
		using, effects = "null", []string{"empties the column until a rebuild fills it"}
		if from.notNull {
			statements, effects = append(statements, r.allowNull(to.Name)), append(effects, "lets it be NULL")
		}
	}
	// Postgres does not apply USING to a default. It either converts the default by itself or fails.
	convertsDefault := to.OID == pgtype.TextOID || (!from.array && isNumber(from.scalar) && isNumber(to.OID))
	if from.hasDefault && !convertsDefault {
		statements = append(statements, fmt.Sprintf("alter table %s alter column %s drop default;", r.Name, name))
		effects = append(effects, "drops its default")
	}
	statements = append(statements, fmt.Sprintf("alter table %s alter column %s type %s using %s;", r.Name, name, to.SQLType, using))
	return statements, "the SQL below " + strings.Join(effects, " and ") + from.dependentsNote()
}

// dependentsNote returns the end of a sentence that names what may stop Postgres from changing or dropping the column.
func (s storedColumn) dependentsNote() string {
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

// widensThroughText reports whether a float should be converted to the type by way of text. Its text has all of its
// digits, while a cast to numeric keeps only 15.
func widensThroughText(to uint32) bool { return to == pgtype.NumericOID || to == pgtype.Float8OID }

// safeCasts has an entry for each mapped type but text. It lists the other types of which every value can be cast to
// that type. Advice empties a column of any other type, unless conversion has a special case for it.
var safeCasts = map[uint32][]uint32{
	pgtype.BoolOID:        {pgtype.Int4OID},
	pgtype.Int4OID:        {pgtype.BoolOID, pgtype.Int2OID},
	pgtype.Int8OID:        {pgtype.Int2OID, pgtype.Int4OID},
	pgtype.NumericOID:     {pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID},
	pgtype.Float8OID:      {pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID},
	pgtype.DateOID:        {pgtype.TimestampOID, pgtype.TimestamptzOID},
	pgtype.TimestamptzOID: nil,
	pgtype.TimestampOID:   nil,
	pgtype.Int2OID:        nil,
	pgtype.Float4OID:      {pgtype.Int2OID},
	pgtype.UUIDOID:        nil,
	pgtype.ByteaOID:       nil,
	pgtype.JSONBOID:       nil,
}

func alwaysCasts(from, to uint32) bool {
	return from == to || to == pgtype.TextOID || slices.Contains(safeCasts[to], from)
}

func isFloat(oid uint32) bool { return oid == pgtype.Float4OID || oid == pgtype.Float8OID }

func isNumber(oid uint32) bool { return isFloat(oid) || widens(oid, pgtype.NumericOID) }

// keyConversion returns the condition under which a key can be converted to the mapped type, and the expression that
// converts it. No two keys are converted to the same value.
func keyConversion(name string, to mapper.SQLColumn) (fits, using string) {
	asText := name + "::text"
	switch to.OID {
	case pgtype.UUIDOID: // the pattern is how `id: any` writes a UUID
		return asText + ` ~ '^[{]".binary":[{]"base64":"[A-Za-z0-9+/]{22}==","subType":"04"[}][}]$'`,
			fmt.Sprintf(`encode(decode(split_part(%s, '"', 6), 'base64'), 'hex')::uuid`, asText)
	case pgtype.Int8OID:
		return fmt.Sprintf("case when %s ~ '^(0|-?[1-9][0-9]{0,18})$' then %[1]s::numeric between -9223372036854775808 and 9223372036854775807 else false end", asText),
			asText + "::bigint"
	}
	return asText + " ~ '^(0|[1-9][0-9]{0,8})$'", asText + "::" + to.SQLType // a child's position
}

// ParsesText reports whether the column with that index is mapped as text and has another type, such as an enum.
func (t *Table) ParsesText(column int) bool { return t.Relation.casts[column] != "" }
