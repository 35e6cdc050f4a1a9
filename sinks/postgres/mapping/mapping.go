// Package mapping declares the columns, child tables, filter and masks of a table that postgres.Mirror fills.
// It is the Go counterpart of an entry under tables in tidemark.yaml. Give a Spec to postgres.Mapped.
//
// docs/tables.md has the rules by which values are converted.
package mapping

import "go.mongodb.org/mongo-driver/v2/bson"

// Spec says how documents become rows. The zero Spec gives the columns id text and doc jsonb.
type Spec struct {
	ID   IDKind
	JSON JSONMode
	// Where is a MongoDB filter, as bson.Marshal makes one. Only documents that match it have rows.
	Where bson.Raw
	// Columns follow id. Without any there is one, doc, which holds the whole document.
	Columns  []Column
	Children []Child
	// MaskKey is the secret key that MaskSHA256 needs. Its bytes are used as they are.
	MaskKey []byte
}

// Column is one value of a document, or of an array's element in a Child.
type Column struct {
	Name string
	// Path is dotted. "" is the field called Name, and "." the whole document or element.
	Path string
	Type Type
	Mask Mask
	// Round lets a number or a time lose the digits that the column cannot hold, and text the spaces at its end.
	// Without it such a value is a bad event. Setting it is no change of mapping.
	Round bool
}

// Child is a table with a row for each element of an array: parent_id, position from 0, then the
// columns. A document's rows in it are written in the transaction that writes its parent row.
type Child struct {
	// Schema is optional.
	Schema, Table string
	// Path is the array's. "" is the field that is called as the table is.
	Path string
	// Columns are of the element. Without any there is one, doc, which holds all of it.
	Columns []Column
}

// IDKind is the type of a table's id.
type IDKind string

// IDAny, the default, is a change's Key. Each of the others takes _ids of one type and gives their
// natural column; a document with another _id is a bad event.
const (
	IDAny      IDKind = "any"
	IDObjectID IDKind = "objectid"
	IDString   IDKind = "string"
	IDBigint   IDKind = "bigint"
	IDUUID     IDKind = "uuid"
)

// IDDocumentKey makes the id MongoDB's whole document key, shard key included, spelt as IDAny spells a
// document. It is for a sharded collection in which two shards may hold the same _id. All of a sink's
// projectors of that collection must then be Mirrors with this kind of id.
const IDDocumentKey IDKind = "document_key"

// JSONMode is how jsonb spells the BSON types that JSON lacks.
type JSONMode string

// JSONPlain, the default, is what SQL reads most easily. The others are Extended JSON's.
const (
	JSONPlain     JSONMode = "plain"
	JSONRelaxed   JSONMode = "relaxed"
	JSONCanonical JSONMode = "canonical"
)

// Type is a column's type: one of the constants, or one of them followed by [].
type Type string

// TypeID is text, spelt as IDAny spells an _id, so that it joins. The others are Postgres's own.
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

// Mask is what a column holds in place of its value. The zero Mask leaves the value as it is.
type Mask string

// Each mask gives 64 hex digits.
const (
	// MaskSHA256 is the HMAC-SHA-256 of the value's text under Spec.MaskKey, which must be set.
	MaskSHA256 Mask = "sha256"
	// MaskUnkeyedSHA256 is the plain SHA-256 of the value's text, for joining with digests that were made
	// elsewhere. Anyone can find a guessable value, such as a phone number, from it.
	MaskUnkeyedSHA256 Mask = "unkeyed_sha256"
)
