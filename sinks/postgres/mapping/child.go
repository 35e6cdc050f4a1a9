package mapping

// Child is a table with one row for each element of an array, or for each entry of a map. A document's child rows are
// written in the same transaction as its parent row.
//
// Its key is parent_id, then a column for each Child that it is inside, and then its own position (counted from 0) or,
// with Entries, its key. The columns for the outer children are called parent_position or parent_key, from the outside
// in, with _2, _3 and so on added from the second. Columns follow the key.
type Child struct {
	// Schema is optional.
	Schema, Table string
	// Path is the dotted path of the array or the map. It starts at the document, or at an element of the Child that
	// this one is inside. "" means the field with the same name as Table, and "." that document or element itself.
	Path string
	// Entries says that Path leads to a document, and that each of its fields gives a row.
	Entries bool
	// Wrap takes a value that is not an array as an array of one element. Without it, such a value is a bad event.
	// Setting it does not require a rebuild, and it cannot be combined with Entries.
	Wrap bool
	// Columns map the values of an element. If there are none, one column, doc, holds the whole element.
	Columns []Column
	// Children map the arrays and maps inside an element. Children can be nested 16 deep.
	Children []Child
	Indexes  []Index
}
