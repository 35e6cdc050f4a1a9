package sample

import (
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const (
	maxFields    = 1000 // at the top level
	maxFieldName = 256  // in bytes; a longer name is probably data, not a schema
	maxKeyBytes  = 1024 // the length of a string that is sure to fit in a Postgres index

	// These bound the nested fields: their depth, and their number in one collection and in all of them.
	maxDepth          = 8
	maxNestedFields   = 20_000
	maxDatabaseFields = 200_000
)

// Field summarizes the values of one field.
type Field struct {
	Name     string
	Values   Tally
	Elements Tally // the elements of the values that are arrays

	// The rest is set only in a detailed sample. It describes the values and their elements together.

	// Members are the fields of the documents, unless those are maps.
	Members
	// Entries is set if the documents are maps, whose keys are data. It summarizes the values of all their entries.
	Entries *Field
	// MaxBytes is the size of the largest value or element that is neither a document nor an array.
	MaxBytes int

	failed readingSet
}

// Members are the fields of some documents.
type Members struct {
	Fields     []*Field // in order of first appearance
	MoreFields bool     // whether some fields are not in Fields

	byName map[string]*Field
}

func newField(name string) *Field { return &Field{Name: name, Values: Tally{}, Elements: Tally{}} }

// Items counts the elements of the arrays together with the values that are not arrays, without the nulls.
func (f *Field) Items() Tally {
	items := f.Values.Without(Array)
	items.add(f.Elements)
	return items.Without(Null)
}

// Documents is the number of values and elements that are documents.
func (f *Field) Documents() int { return f.Values[Object] + f.Elements[Object] }

func (m *Members) insert(f *Field) {
	if m.byName == nil {
		m.byName = map[string]*Field{}
	}
	m.byName[f.Name], m.Fields = f, append(m.Fields, f)
}

// Add counts one document.
func (c *Collection) Add(doc bson.Raw) error {
	if c.ID == nil {
		c.ID = newField("_id")
	}
	c.Documents++
	c.bytes += len(doc)
	return bsonjson.Walk(doc, c.addTopLevel)
}

func (c *Collection) addTopLevel(name []byte, value bson.RawValue) error {
	if string(name) == "_id" {
		if text, ok := value.StringValueOK(); ok && len(text) > maxKeyBytes {
			c.ID.Values[LongKey]++
			return nil
		}
		return c.addValue(c.ID, value, 1)
	}
	f := c.byName[string(name)]
	if f == nil {
		if len(c.Fields) == maxFields || len(name) > maxFieldName {
			c.MoreFields = true
			return nil
		}
		f = newField(string(name))
		c.insert(f)
	}
	return c.addValue(f, value, 1)
}

// addValue counts one value of a field that is at this depth, which is 1 at the top level.
func (c *Collection) addValue(f *Field, value bson.RawValue, depth int) error {
	f.Values[kindOf(value)]++
	if value.Type != bson.TypeArray {
		return c.addDetails(f, value, depth)
	}
	return bsonjson.Walk(value.Value, func(_ []byte, element bson.RawValue) error {
		f.Elements[kindOf(element)]++
		return c.addDetails(f, element, depth)
	})
}

// addDetails looks into a value or an element. It does not look into an array inside an array.
func (c *Collection) addDetails(f *Field, item bson.RawValue, depth int) error {
	switch {
	case !c.detailed || item.Type == bson.TypeArray:
	case item.Type != bson.TypeEmbeddedDocument:
		f.MaxBytes = max(f.MaxBytes, len(item.Value))
		f.tryReadings(item)
	case depth == maxDepth:
		f.MoreFields = true
	default:
		return bsonjson.Walk(item.Value, func(name []byte, value bson.RawValue) error {
			member := c.memberFor(f, name)
			if member == nil {
				f.MoreFields = true
				return nil
			}
			return c.addValue(member, value, depth+1)
		})
	}
	return nil
}

// memberFor returns the Field that counts the values under this name in f's documents, or nil if there can be none.
func (c *Collection) memberFor(f *Field, name []byte) *Field {
	member := f.byName[string(name)]
	switch {
	case member != nil:
		return member
	case len(name) > maxFieldName || !utf8.Valid(name):
		return nil
	case f.Entries == nil && f.hasTooManyNames():
		c.makeMap(f)
	}
	if f.Entries != nil {
		return f.Entries
	}
	if c.spareFields <= 0 {
		return nil
	}
	c.spareFields--
	member = newField(string(name))
	f.insert(member)
	return member
}
