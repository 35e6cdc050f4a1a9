package mapper

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const arraySuffix = "[]"

// columnType is one of the types that a mapped column can have. Each also gives an array type, NAME[].
type columnType struct {
	name          mapping.Type
	sql           string // the type as CREATE TABLE spells it
	oid, arrayOID uint32
	convert       converter
	canRound      bool // whether a column of this type accepts Column.Round
}

// columnTypes lists every column type. To add one:
//
//  1. Declare its constant in sinks/postgres/mapping/column.go.
//  2. Add an entry below, and write its converter in convert.go, convert_number.go or convert_time.go.
//     It must reject a value that would not read back the same; nearestFloat has that rule for floating point.
//  3. Add the values that it accepts to the table in values_test.go, which TestPostgresReadsBack runs.
//  4. Add NAME and NAME[] to docs/tidemark.schema.json, and a row to the table of types in docs/tables.md.
//  5. If no other entry has its OID, add that OID to temporaryValues in sinks/postgres/internal/write/exchange.go.
//  6. If its OID is new, also list the casts from and to it that keep every value in safeCasts, in
//     sinks/postgres/internal/table/types.go. Otherwise the advice for changing a column's type says "using null".
//  7. If it has canRound, add cases to round_test.go, and a row to the table under "Rounding" in docs/tables.md.
//
// TestEveryColumnTypeIsComplete checks steps 1 to 4, and TestEveryColumnTypeHasTemporaryValues checks step 5. Arrays,
// the configuration file and CREATE TABLE need no change. If Postgres can silently round or truncate values of the
// type, as numeric(10, 2) does, also see limit.go.
var columnTypes = []columnType{
	{mapping.TypeID, "text", pgtype.TextOID, pgtype.TextArrayOID, (*rowWriter).id, false},
	{mapping.TypeText, "text", pgtype.TextOID, pgtype.TextArrayOID, (*rowWriter).text, true},
	{mapping.TypeBoolean, "boolean", pgtype.BoolOID, pgtype.BoolArrayOID, (*rowWriter).boolean, false},
	{mapping.TypeSmallint, "smallint", pgtype.Int2OID, pgtype.Int2ArrayOID, (*rowWriter).smallint, true},
	{mapping.TypeInteger, "integer", pgtype.Int4OID, pgtype.Int4ArrayOID, (*rowWriter).integer, true},
	{mapping.TypeBigint, "bigint", pgtype.Int8OID, pgtype.Int8ArrayOID, (*rowWriter).bigint, true},
	{mapping.TypeNumeric, "numeric", pgtype.NumericOID, pgtype.NumericArrayOID, (*rowWriter).numeric, true},
	{mapping.TypeReal, "real", pgtype.Float4OID, pgtype.Float4ArrayOID, (*rowWriter).real, true},
	{mapping.TypeDouble, "double precision", pgtype.Float8OID, pgtype.Float8ArrayOID, (*rowWriter).double, true},
	{mapping.TypeTimestamptz, "timestamptz", pgtype.TimestamptzOID, pgtype.TimestamptzArrayOID, (*rowWriter).timestamptz, true},
	{mapping.TypeTimestamp, "timestamp", pgtype.TimestampOID, pgtype.TimestampArrayOID, (*rowWriter).timestamp, true},
	{mapping.TypeDate, "date", pgtype.DateOID, pgtype.DateArrayOID, (*rowWriter).date, false},
	{mapping.TypeUUID, "uuid", pgtype.UUIDOID, pgtype.UUIDArrayOID, (*rowWriter).uuid, false},
	{mapping.TypeBytea, "bytea", pgtype.ByteaOID, pgtype.ByteaArrayOID, (*rowWriter).bytea, false},
	{mapping.TypeJSONB, "jsonb", pgtype.JSONBOID, pgtype.JSONBArrayOID, (*rowWriter).jsonb, false},
}

// Types returns the names of the column types, without the array types.
func Types() (types []mapping.Type) {
	for _, t := range columnTypes {
		types = append(types, t.name)
	}
	return types
}

// ParseType returns the column type with the given name, which may be in any letter case.
func ParseType(s string) (mapping.Type, error) {
	element, array := strings.CutSuffix(s, arraySuffix)
	t, err := parseWord(mapping.Type(element), "column type", Types())
	switch {
	case err != nil:
		return "", fmt.Errorf("%w, or one of them followed by []", err)
	case array:
		return t + arraySuffix, nil
	}
	return t, nil
}

// splitType returns a type's entry in columnTypes, or nil if it has none, and whether the type is an array.
func splitType(t mapping.Type) (element *columnType, array bool) {
	name, array := strings.CutSuffix(string(t), arraySuffix)
	for i := range columnTypes {
		if columnTypes[i].name == mapping.Type(name) {
			return &columnTypes[i], array
		}
	}
	return nil, false
}

// Table describes a table that a Mapping fills. Its key columns come first: id in the parent, and parent_id and
// position in a child. The Spec's columns follow in order.
type Table struct {
	Schema, Name string // both are empty for the parent, whose name is not in the Spec
	Columns      []SQLColumn
}

// SQLColumn is a column as Postgres knows it.
type SQLColumn struct {
	Name       string
	SQLType    string // the type as CREATE TABLE spells it
	OID        uint32 // the OID of SQLType
	ArrayOID   uint32 // the OID of an array of SQLType, or 0 if SQLType is an array
	ElementOID uint32 // the OID of SQLType's elements, or 0 if SQLType is not an array
	NotNull    bool
	Meta       mapping.Meta // empty if the column is a key, or holds a value of the document
	// Round and NullInvalid say whether the mapped column has Round and OnInvalidNull.
	Round, NullInvalid bool
}

func sqlColumn(t mapping.Type, name string, notNull bool) SQLColumn {
	element, array := splitType(t)
	if array {
		return SQLColumn{Name: name, SQLType: element.sql + arraySuffix, OID: element.arrayOID, ElementOID: element.oid, NotNull: notNull}
	}
	return SQLColumn{Name: name, SQLType: element.sql, OID: element.oid, ArrayOID: element.arrayOID, NotNull: notNull}
}
