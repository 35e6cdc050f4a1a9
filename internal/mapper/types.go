package mapper

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const arraySuffix = "[]"

// scalar is a type that is not an array.
type scalar struct {
	name          mapping.Type
	sql           string
	oid, arrayOID uint32
	convert       converter
}

var scalars = []scalar{
	{mapping.TypeID, "text", pgtype.TextOID, pgtype.TextArrayOID, (*writer).key},
	{mapping.TypeText, "text", pgtype.TextOID, pgtype.TextArrayOID, (*writer).text},
	{mapping.TypeBoolean, "boolean", pgtype.BoolOID, pgtype.BoolArrayOID, (*writer).boolean},
	{mapping.TypeInteger, "integer", pgtype.Int4OID, pgtype.Int4ArrayOID, (*writer).integer},
	{mapping.TypeBigint, "bigint", pgtype.Int8OID, pgtype.Int8ArrayOID, (*writer).bigint},
	{mapping.TypeNumeric, "numeric", pgtype.NumericOID, pgtype.NumericArrayOID, (*writer).numeric},
	{mapping.TypeDouble, "double precision", pgtype.Float8OID, pgtype.Float8ArrayOID, (*writer).double},
	{mapping.TypeTimestamptz, "timestamptz", pgtype.TimestamptzOID, pgtype.TimestamptzArrayOID, (*writer).timestamptz},
	{mapping.TypeDate, "date", pgtype.DateOID, pgtype.DateArrayOID, (*writer).date},
	{mapping.TypeUUID, "uuid", pgtype.UUIDOID, pgtype.UUIDArrayOID, (*writer).uuid},
	{mapping.TypeBytea, "bytea", pgtype.ByteaOID, pgtype.ByteaArrayOID, (*writer).bytea},
	{mapping.TypeJSONB, "jsonb", pgtype.JSONBOID, pgtype.JSONBArrayOID, (*writer).jsonb},
}

// Types lists the types that are not arrays.
func Types() []mapping.Type {
	types := make([]mapping.Type, len(scalars))
	for i := range scalars {
		types[i] = scalars[i].name
	}
	return types
}

// ParseType reads a type in any letter case.
func ParseType(s string) (mapping.Type, error) {
	element, array := strings.CutSuffix(s, arraySuffix)
	t, err := parseWord(element, "column type", Types()...)
	switch {
	case err != nil:
		return "", fmt.Errorf("%w, or one of them followed by []", err)
	case array:
		return t + arraySuffix, nil
	}
	return t, nil
}

// splitType returns nil for a type that ParseType would not return.
func splitType(t mapping.Type) (element *scalar, array bool) {
	name, array := strings.CutSuffix(string(t), arraySuffix)
	for i := range scalars {
		if scalars[i].name == mapping.Type(name) {
			return &scalars[i], array
		}
	}
	return nil, false
}

// Table describes a table that a Mapping fills. The parent's first column is id, and a child's first
// two are parent_id and position; these are the keys. The Spec's columns follow in their order.
type Table struct {
	Schema, Name string // empty for the parent, which the Spec does not name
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
}

func sqlColumn(t mapping.Type, name string, notNull bool) SQLColumn {
	element, array := splitType(t)
	if array {
		return SQLColumn{Name: name, SQLType: element.sql + arraySuffix, OID: element.arrayOID, ElementOID: element.oid, NotNull: notNull}
	}
	return SQLColumn{Name: name, SQLType: element.sql, OID: element.oid, ArrayOID: element.arrayOID, NotNull: notNull}
}
