// Package mapper converts raw BSON documents to table rows in Postgres's binary format, as a mapping.Spec describes.
// Compile turns the Spec into a Mapping, whose AppendID and AppendRows convert one document.
//
// Every change passes through this package, so it decodes nothing to Go values, and ordinary values need no
// allocation while the destination has room. docs/tables.md has the conversion rules.
//
// To add a column type, follow the steps at columnTypes in columntypes.go.
package mapper

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/where"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// Mapping is a compiled mapping.Spec. It is safe for concurrent use, and only its limits change after Compile.
type Mapping struct {
	id          mapping.IDKind
	filter      *where.Filter
	parent      compiledTable
	children    []compiledTable
	columnCount int
	limits      atomic.Pointer[limits] // nil until SetLimits is called
	masked      []maskedPath           // each path starts at the document's root
	maskedPaths []string               // the same paths as text, without duplicates
	tables      []Table
	fingerprint string
	writers     sync.Pool
}

// compiledTable holds what is needed to write the rows of the parent table or of one child table.
type compiledTable struct {
	name          string // empty for the parent
	columns       []column
	fields        finder // finds the columns' values in the document, or in a child's array element
	hasWholeValue bool   // whether a column holds the whole document or element

	array     path // for a child, the path of its array in the document
	arraySlot int  // for a child, the slot of that array in the parent's finder
}

// compiledTables returns the parent and its children, in the order of Tables.
func (m *Mapping) compiledTables() []compiledTable {
	return append([]compiledTable{m.parent}, m.children...)
}

type column struct {
	name    string
	typ     mapping.Type
	element *columnType
	array   bool
	masked  bool
	keyed   bool // whether its mask is an HMAC
	round   bool
	number  int // its index among the columns of all the tables
	path    path
	slot    int
}

// Fingerprint returns a short text that differs between mappings that may give different rows. It ignores the order of
// columns and of children. Fingerprints are stored, so the fingerprint of a given Spec must never change.
func (m *Mapping) Fingerprint() string { return m.fingerprint }

// Tables describes the parent table, and then each child in the Spec's order. The caller must not modify the result.
func (m *Mapping) Tables() []Table { return m.tables }

// ID returns the kind of the table's id.
func (m *Mapping) ID() mapping.IDKind { return m.id }

// MaskedPaths returns the dotted path of each masked value. A path starts at the document's root, and has no step for
// the elements of a child's array. The caller must not modify the result.
func (m *Mapping) MaskedPaths() []string { return m.maskedPaths }

// Matches reports whether the document matches Spec.Where, and so should have a row.
func (m *Mapping) Matches(doc bson.Raw) bool { return m.filter.Match(doc) }

// Rows holds rows of one table in the binary COPY format, without its header and trailer. Each row is an int16 count of
// fields, and each field is an int32 length (-1 for NULL) followed by the binary value.
type Rows struct {
	Data  []byte
	Count int
}

// AppendRows appends a document's rows to rows, which has an entry for each of Tables. id is the result of AppendID.
// The caller checks Matches first. replaced counts the characters that were replaced because Postgres cannot store
// them. An error always means that the document cannot be converted, and rows is then unchanged.
//
// Rows that are much larger than their document are measured before they are written, and Grow makes room for them.
// reserve, which may be nil, is passed to it.
func (m *Mapping) AppendRows(rows []Rows, id []byte, doc bson.Raw, reserve func(bytes int)) (replaced int, err error) {
	w, _ := m.writers.Get().(*rowWriter)
	w.limits = m.limits.Load()
	err = m.writeWithin(w, rows, id, doc, usualRoom(doc))
	if err == nil && w.overflow.Dropped > 0 {
		Grow(rows, w.sizes, reserve)
		err = m.writeWithin(w, rows, id, doc, maxRowsBytes)
	}
	if err == nil {
		replaced = w.replaced
	}
	clear(w.parent) // the pool must not keep the caller's memory alive
	clear(w.child)
	if cap(w.redacted) > spareRoom {
		w.redacted = nil
	}
	m.writers.Put(w)
	return replaced, err
}

// defaultFingerprint is the Fingerprint of the zero Spec, and of any equivalent Spec.
const defaultFingerprint = "default"

const fingerprintBytes = 8

// computeFingerprint hashes a sorted list of lines, one for each setting that differs from the default. The text of
// these lines must never change. A new setting must add a line only when it is used.
func (m *Mapping) computeFingerprint(spec mapping.Spec, mode mapping.JSONMode) string {
	var lines []string
	if m.id != mapping.IDAny {
		lines = append(lines, "id "+string(m.id))
	}
	for c := bsonjson.Open(spec.Where); c.Next(); {
		key, _ := bsonjson.AppendKey(nil, c.Value) // where.Compile has checked it
		lines = append(lines, fmt.Sprintf("where %x %s", c.Name, key))
	}
	var hasJSON bool
	keyed := slices.ContainsFunc(m.masked, func(p maskedPath) bool { return p.keyed })
	for i, t := range m.compiledTables() {
		for _, c := range t.columns {
			hasJSON = hasJSON || c.element.name == mapping.TypeJSONB
			if i > 0 || len(t.columns) > 1 || c.name != "doc" || len(c.path) > 0 {
				lines = append(lines, fmt.Sprintf("column %x %x %x %x %x %s %t",
					m.tables[i].Schema, t.name, t.array.String(), c.name, c.path.String(), c.typ, c.masked))
			}
			// An unkeyed mask needs a line only beside a keyed one. Alone, it shows in the lack of a "key" line.
			if keyed && c.masked && !c.keyed {
				lines = append(lines, fmt.Sprintf("unkeyed %x %x %x", m.tables[i].Schema, t.name, c.name))
			}
		}
	}
	if hasJSON && mode != mapping.JSONPlain {
		lines = append(lines, "json "+string(mode))
	}
	if keyed {
		mac := hmac.New(sha256.New, spec.MaskKey)
		mac.Write([]byte("\x00fingerprint")) // masked text never contains a NUL, so this differs from every digest
		lines = append(lines, fmt.Sprintf("key %x", mac.Sum(nil)))
	}
	if len(lines) == 0 {
		return defaultFingerprint
	}
	slices.Sort(lines)
	sum := sha256.Sum256([]byte(strings.Join(lines, "\x00")))
	return hex.EncodeToString(sum[:fingerprintBytes])
}
