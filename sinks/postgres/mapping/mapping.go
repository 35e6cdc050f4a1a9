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
	ID IDKind
	// IDColumn is the name of the id column, which by default is id. A child's is always parent_id.
	IDColumn string
	// Origin, if set, is the name of a text column that says which collection a row is from, so that many collections can
	// fill one table. It comes first in the key of the table and of each child.
	Origin string
	JSON   JSONMode
	// LegacyUUID lets binary subtype 3 count as a UUID: under IDUUID, in uuid and text columns, and in JSONPlain.
	// IDUUID then takes only subtype 3, since one UUID in both subtypes would give two documents the same row.
	LegacyUUID LegacyUUID
	// Where is a MongoDB filter, encoded with bson.Marshal. Only the documents that match it have rows.
	Where bson.Raw
	// Columns are the table's columns after id. If there are none, one column, doc, holds the whole document.
	Columns  []Column
	Children []Child
	// Indexes are built without blocking readers or writers. Changing them does not require a rebuild.
	Indexes []Index
	Deletes Deletes
	// History is optional. Adding it does not require a rebuild of the table.
	History History
	// MaskKey is the secret key that MaskSHA256 needs. Its bytes are used as they are.
	MaskKey []byte
}

// Index names the columns of an index, in order. They are mapped columns or columns of the table's key. An index of
// a single array or jsonb column is a GIN index, and any other is a B-tree.
type Index []string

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
