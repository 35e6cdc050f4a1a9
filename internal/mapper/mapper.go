// Package mapper converts raw BSON documents to table rows in Postgres's binary format, as a mapping.Spec describes.
// Compile turns the Spec into a Mapping, whose AppendID and AppendChange convert one document.
//
// Every change passes through this package, so it decodes nothing to Go values, and ordinary values need no
// allocation while the destination has room. docs/tables.md has the conversion rules.
//
// To add a column type, follow the steps at columnTypes in columntypes.go.
package mapper

import (
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/settings"
	"github.com/tidemark-cdc/tidemark/internal/where"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Mapping is a compiled mapping.Spec. It is safe for concurrent use, and only its limits change after Compile.
type Mapping struct {
	origin      string // the name of the origin column, or ""
	idColumn    string // the name of the parent's id column
	id          mapping.IDKind
	legacyUUID  bsonjson.UUIDOrder
	filter      *where.Filter
	parent      compiledTable
	children    []compiledTable // each is followed by its own children
	columnCount int
	limits      atomic.Pointer[limits] // nil until SetLimits is called
	masked      []maskedPath           // each path starts at the document's root
	maskedPaths []string               // the same paths as text, without duplicates
	tables      []Table
	indexes     [][]Index // for each of tables
	softDeletes bool
	isHistory   bool
	fingerprint string
	settings    settings.Description
	writers     sync.Pool
}

// compiledTable holds what is needed to write the rows of the parent table or of one child table.
type compiledTable struct {
	name          string // empty for the parent
	columns       []column
	fields        finder // finds the columns' values in the document, or in a child's array element
	hasWholeValue bool   // whether a column holds the whole document or element

	// levels leads from the document to a child's elements. The last is the child's own, and the parent has none.
	levels []level
	parent int // for a child, the index in Tables of the table that it is a child of
}

// compiledTables returns the parent and its children, in the order of Tables.
func (m *Mapping) compiledTables() []compiledTable {
	return append([]compiledTable{m.parent}, m.children...)
}

// Fingerprint returns a short text that differs between mappings that may give different rows. It ignores the order of
// columns and of children. Fingerprints are stored, so the fingerprint of a given Spec must never change.
func (m *Mapping) Fingerprint() string { return m.fingerprint }

// Tables describes the parent table, and then each child in the Spec's order, followed by its own children. The
// caller must not modify the result.
func (m *Mapping) Tables() []Table { return m.tables }

// Parent returns the index in Tables of the table that the child with this index is a child of.
func (m *Mapping) Parent(table int) int { return m.children[table-1].parent }

// Indexes returns the indexes of the table with this index in Tables. The caller must not modify the result.
func (m *Mapping) Indexes(table int) []Index { return m.indexes[table] }

// ID returns the kind of the table's id.
func (m *Mapping) ID() mapping.IDKind { return m.id }

// MaskedPaths returns the dotted path of each masked value. A path starts at the document's root. It has no step for
// the elements of a child's array, and has the step {key} for the entries of a map. The caller must not modify the result.
func (m *Mapping) MaskedPaths() []string { return m.maskedPaths }

// Matches reports whether the document matches Spec.Where, and so should have a row.
func (m *Mapping) Matches(doc bson.Raw) bool { return m.filter.Match(doc) }

// FilterReads reports whether a change at a dotted path may alter what Matches says.
func (m *Mapping) FilterReads(path string) bool { return m.filter.Reads(path) }

// Rows holds rows of one table in the binary COPY format, without its header and trailer. Each row is an int16 count of
// fields, and each field is an int32 length (-1 for NULL) followed by the binary value.
type Rows struct {
	Data  []byte
	Count int
}

// AppendChange appends a document's rows to rows, which has an entry for each of Tables. id is the result of AppendID,
// after that of AppendOrigin if the mapping has an origin.
// The caller checks Matches first. An error always means that the document cannot be converted, and rows is then
// unchanged.
//
// Rows that are much larger than their document are measured before they are written, and Grow makes room for them.
// reserve, which may be nil, is passed to it.
func (m *Mapping) AppendChange(rows []Rows, id []byte, doc bson.Raw, change Change, reserve func(bytes int)) (substituted Substitutions, err error) {
	w, _ := m.writers.Get().(*rowWriter)
	w.limits, w.change = m.limits.Load(), change
	err = m.writeWithin(w, rows, id, doc, usualRoom(doc))
	if err == nil && w.overflow.Dropped > 0 {
		Grow(rows, w.sizes, reserve)
		err = m.writeWithin(w, rows, id, doc, maxRowsBytes)
	}
	if err == nil {
		substituted = w.substituted
	}
	clear(w.parent) // the pool must not keep the caller's memory alive
	clear(w.child)
	w.entries.release()
	if cap(w.redacted) > spareRoom {
		w.redacted = nil
	}
	m.writers.Put(w)
	return substituted, err
}
