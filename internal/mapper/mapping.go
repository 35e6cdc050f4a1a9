package mapper

import (
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/where"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Mapping is a compiled Spec. Only its limits change, and it is safe for concurrent use.
type Mapping struct {
	id          mapping.IDKind
	filter      *where.Filter
	parent      table
	children    []table
	columnCount int
	limits      atomic.Pointer[limits] // nil if no column has one
	masked      []maskedPath           // from the document's root
	maskedPaths []string               // the same as text, each once
	tables      []Table
	fingerprint string
	writers     sync.Pool
}

// table is the plan for one table's rows.
type table struct {
	name    string // empty for the parent
	columns []column
	fields  finder // of the document, or of a child's element
	whole   bool   // a column holds all of the document or element

	array     path // a child's, in the document
	arraySlot int  // in the parent's fields
}

type column struct {
	name    string
	typ     mapping.Type
	element *scalar
	array   bool
	masked  bool
	keyed   bool // its mask is an HMAC
	round   bool
	number  int // among the columns of all the tables
	path    path
	slot    int
}

// Fingerprint is a short text that differs between mappings that may give different rows. The order of
// columns and of children does not count. It is stored, so a Spec's fingerprint never changes.
func (m *Mapping) Fingerprint() string { return m.fingerprint }

// Tables describes the parent, then each child in the Spec's order. The caller must not change it.
func (m *Mapping) Tables() []Table { return m.tables }

// ID returns the kind of the table's id.
func (m *Mapping) ID() mapping.IDKind { return m.id }

// MaskedPaths returns the dotted path of each masked value, from the document's root and with no step for a
// child's elements. The caller must not change it.
func (m *Mapping) MaskedPaths() []string { return m.maskedPaths }

// masks reports whether any column is masked.
func (m *Mapping) masks() bool { return len(m.masked) > 0 }

// Matches reports whether the document has a row, by Spec.Where.
func (m *Mapping) Matches(doc bson.Raw) bool { return m.filter.Match(doc) }

// Rows are rows of one table as a binary COPY has them between its header and its trailer: for each an
// int16 count of fields, and for each field an int32 length (-1 for NULL) and the binary value.
type Rows struct {
	Data  []byte
	Count int
}

// AppendRows appends a document's rows to rows, which has an entry for each of Tables. The id is a field
// from AppendID. It does not ask Matches. It returns the number of characters that Postgres cannot hold
// and that were replaced. Every error is the document's fault, and leaves rows as they were.
func (m *Mapping) AppendRows(rows []Rows, id []byte, doc bson.Raw) (replaced int, err error) {
	w, _ := m.writers.Get().(*writer)
	w.limits = m.limits.Load()
	copy(w.before, rows)
	if err = m.write(w, rows, id, doc); err != nil {
		copy(rows, w.before)
	} else {
		replaced = w.replaced
	}
	w.reset()
	m.writers.Put(w)
	return replaced, err
}
