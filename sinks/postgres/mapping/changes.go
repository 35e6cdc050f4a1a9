package mapping

// Deletes says what happens to the row of a document that is deleted, or that stops matching Spec.Where.
type Deletes string

// These are the ways to apply a delete.
const (
	// DeletesHard, the default, removes the row and its children's rows.
	DeletesHard Deletes = "hard"
	// DeletesSoft keeps those rows, and sets the column deleted_at to the time of the delete.
	DeletesSoft Deletes = "soft"
)

// History names a second table, which gets a row for each change: the document's key, version (counted from 1 for each
// document), op, changed_at, and then Spec.Columns as the change left them. The collection must keep its images
// (changeStreamPreAndPostImages). The history is a target of its own, named like a Mirror's.
type History struct {
	// Schema is optional.
	Schema, Table string
}

// Meta selects a fact about a row's last change, for a column to hold in place of a value of the document.
type Meta string

// MetaTime gives a timestamptz, and the others give text. A row that a copy or a repair has written has the op "copy",
// and the time of the snapshot that was read.
const (
	MetaTime       Meta = "time"
	MetaOp         Meta = "op"
	MetaDatabase   Meta = "database"
	MetaCollection Meta = "collection"
)
