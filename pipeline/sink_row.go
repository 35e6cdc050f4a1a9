package pipeline

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// RowVerifier is a Verifier that can compare a single row of a table with its document. Its attempts must heed Walk.Row.
type RowVerifier interface {
	// IdentifyRow reads an id as a user types it. origin is empty unless it was given apart from the id. It does no I/O, and
	// returns an error if the target has no rows that it can compare.
	IdentifyRow(target, origin, id string) (RowID, error)
	// CompareRow compares what is stored now with an OpCopy event, which is nil if there is no document. It writes nothing, and
	// reads no other row.
	CompareRow(ctx context.Context, target string, id RowID, e *Event) (RowComparison, error)
}

// RowID identifies a row and its document.
type RowID struct {
	// Text is the id as Findings name it.
	Text   string
	Origin string
	// Document is the ID that the document's events have.
	Document bson.RawValue
	// Malformed, if set, says why the table should not have such an id. A stray row or an unfit document may still have it.
	Malformed error
}

// RowComparison is the result of RowVerifier.CompareRow.
type RowComparison struct {
	// Filtered says that the document does not match the table's filter.
	Filtered bool
	// MarkedDeleted says that the table keeps the row of a deleted document.
	MarkedDeleted bool
	// Unfit says why the document cannot be converted, if it cannot.
	Unfit string
	// Differences has the first hundred differences, if both the document and its row exist. MoreDifferences says that there
	// are more.
	Differences     []Difference
	MoreDifferences bool
}

// Difference is a column whose value is wrong, or a row of a child table that is missing or extra. It holds values from
// a document, so keep it out of logs.
type Difference struct {
	Table string
	// Place tells a child's row from the others of its document, as in "position 2". It is empty in the parent table.
	Place string
	// State is RowDifferent for a column, and otherwise RowMissing or RowExtra.
	State  RowState
	Column string
	// Stored is the table's value as text, and Wanted is what the mapping makes of the document. They are nil for NULL.
	Stored, Wanted *string
	// Masked says that the column has a mask and is not NULL. Stored is then nil, because it may be the clear value.
	Masked bool
}

// WalkRow limits a walk that compares to one row. The whole walk is then one attempt. It must not read or change other rows,
// nor make any change wait, and if it cannot write the row it returns a BadEvent.
type WalkRow struct {
	// Only is false in a walk of more than one row.
	Only bool
	// ID is the Text of a RowID.
	ID string
}
