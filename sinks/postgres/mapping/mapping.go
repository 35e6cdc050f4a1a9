// Package mapping declares how documents become the rows of a Postgres table: the columns, child tables, filter and
// masks. A [Spec] is the Go counterpart of an entry under tables in tidemark.yaml. To use one, pass it to
// postgres.Mirror with the option postgres.Mapped, as the example shows.
//
// docs/tables.md has the rules by which values are converted. To add a column type, follow the steps in
// internal/mapper/columntypes.go.
package mapping

import "go.mongodb.org/mongo-driver/v2/bson"

// Spec describes how documents become rows. The zero Spec gives two columns: id text and doc jsonb.
type Spec struct {
	ID   IDKind
	JSON JSONMode
	// Where is a MongoDB filter, encoded with bson.Marshal. Only the documents that match it have rows.
	Where bson.Raw
	// Columns are the table's columns after id. If there are none, one column, doc, holds the whole document.
	Columns  []Column
	Children []Child
	// MaskKey is the secret key that MaskSHA256 needs. Its bytes are used as they are.
	MaskKey []byte
}

// Column maps one value of a document to a column. In a Child, it maps one value of an array element.
type Column struct {
	Name string
	// Path is the value's dotted path. "" means the field called Name, and "." the whole document or element.
	Path string
	Type Type
	Mask Mask
	// Round allows a number or a time to be rounded to what the column can hold, and text to lose trailing spaces.
	// Without it, such a value is a bad event. Setting it does not require a rebuild.
	Round bool
}

// Child is a table with one row for each element of an array. Its columns are parent_id, position (counted from 0), and
// then Columns. A document's child rows are written in the same transaction as its parent row.
type Child struct {
	// Schema is optional.
	Schema, Table string
	// Path is the array's dotted path. "" means the field with the same name as Table.
	Path string
	// Columns map the values of an element. If there are none, one column, doc, holds the whole element.
	Columns []Column
}

// IDKind selects the type of a table's id column.
type IDKind string

// IDAny, the default, accepts every _id and stores it as text, the same text as a change's Key. Each of the other kinds
// accepts only _ids of one type, and stores them in the matching Postgres type. A document with any other _id is a bad
// event.
const (
	IDAny      IDKind = "any"
	IDObjectID IDKind = "objectid"
	IDString   IDKind = "string"
	IDBigint   IDKind = "bigint"
	IDUUID     IDKind = "uuid"
)

// IDDocumentKey makes the id MongoDB's whole document key, including the shard key, as the text that IDAny gives for a
// document. Use it for a sharded collection in which two shards may hold the same _id. Every projector of that
// collection in the sink must then be a Mirror with this kind of id.
const IDDocumentKey IDKind = "document_key"

// JSONMode selects how a jsonb column represents the BSON types that JSON lacks.
type JSONMode string

// JSONPlain, the default, is the easiest to query in SQL. The others are the two modes of MongoDB Extended JSON.
const (
	JSONPlain     JSONMode = "plain"
	JSONRelaxed   JSONMode = "relaxed"
	JSONCanonical JSONMode = "canonical"
)

// Type is a column's type. For an array, append "[]" to one of the constants, as in TypeText + "[]".
type Type string

// TypeID stores any value as the text that IDAny gives, so that the column can be joined with such an id. TypeDouble
// is double precision, and the others are the Postgres types of the same name.
const (
	TypeID          Type = "id"
	TypeText        Type = "text"
	TypeBoolean     Type = "boolean"
	TypeInteger     Type = "integer"
	TypeBigint      Type = "bigint"
	TypeNumeric     Type = "numeric"
	TypeDouble      Type = "double"
	TypeTimestamptz Type = "timestamptz"
	TypeDate        Type = "date"
	TypeUUID        Type = "uuid"
	TypeBytea       Type = "bytea"
	TypeJSONB       Type = "jsonb"
)

// Mask replaces a column's value with a digest. The zero Mask stores the value itself.
type Mask string

// Each mask gives 64 hex digits.
const (
	// MaskSHA256 is the HMAC-SHA-256 of the value's text under Spec.MaskKey, which must be set.
	MaskSHA256 Mask = "sha256"
	// MaskUnkeyedSHA256 is the plain SHA-256 of the value's text, for joining with digests that were made
	// elsewhere. Anyone can find a guessable value, such as a phone number, from it.
	MaskUnkeyedSHA256 Mask = "unkeyed_sha256"
)
