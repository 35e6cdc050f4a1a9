package copier

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/fieldpath"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

// A log's cursor is stored as this byte, and then a logCursor as BSON.
const logCursorFormat = 2

// logCursor says how far the copy of a log has come.
type logCursor struct {
	Order logOrder `bson:"order"`
	// Last is the place of the last event that was read. It is empty if no event with a place has been.
	Last place `bson:"last"`
	// Placeless has the _ids of the documents without a place that were read. The index has several entries for each.
	Placeless []bson.RawValue `bson:"placeless,omitempty"`
	// ManyPlaceless says that Placeless is full. The index is then read without such documents, and once IndexRead is
	// set, the collection is searched for them in the order of its _ids. Searched is the cursor of that search.
	ManyPlaceless bool   `bson:"many_placeless,omitempty"`
	IndexRead     bool   `bson:"index_read,omitempty"`
	Searched      []byte `bson:"searched,omitempty"`
}

func (c *logCursor) encode() ([]byte, error) {
	data, err := bson.Marshal(c)
	return append([]byte{logCursorFormat}, data...), err
}

// decodeLogCursor returns nil for the nil cursor.
func decodeLogCursor(stored []byte) (*logCursor, error) {
	if len(stored) == 0 {
		return nil, nil
	}
	cursor := new(logCursor)
	if stored[0] != logCursorFormat || bson.Unmarshal(stored[1:], cursor) != nil {
		return nil, recovery.Classify(fmt.Errorf("%w: the copy's cursor is not one of an event log that this MongoDB source can read", checkpoint.ErrFormat), "")
	}
	return cursor, nil
}

// place is a document's entry in a log's index: its key, if the log has one, and its sequence.
type place []bson.RawValue

// logPaths are the paths of a place.
type logPaths []fieldpath.Path

func pathsOf(log pipeline.EventLog) (paths logPaths) {
	for _, path := range log.Paths() {
		paths = append(paths, fieldpath.New(path))
	}
	return paths
}

// placeOf returns nil for a document that has no single place, because one of the paths meets an array.
func (paths logPaths) placeOf(doc bson.Raw) place {
	p := make(place, len(paths))
	for i, path := range paths {
		value, hasArray := path.Lookup(doc)
		if hasArray {
			return nil
		}
		p[i] = value
		if value.IsZero() { // an index treats a missing field as null
			p[i] = bson.RawValue{Type: bson.TypeNull}
		}
	}
	return p
}

func (paths logPaths) hasArray(doc bson.Raw) bool {
	if bytes.IndexByte(doc, byte(bson.TypeArray)) < 0 { // most events have no array, and this is much faster than the lookups
		return false
	}
	return slices.ContainsFunc(paths, func(path fieldpath.Path) bool {
		_, hasArray := path.Lookup(doc)
		return hasArray
	})
}

// BeyondInLog reports, for each document, whether the copy of a log has yet to reach it. One without a place never is.
func (c *Copier) BeyondInLog(ctx context.Context, ns pipeline.Namespace, log pipeline.EventLog, stored []byte, docs []bson.Raw) ([]bool, error) {
	cursor, err := decodeLogCursor(stored)
	if err != nil {
		return nil, err
	}
	return c.beyond(ctx, ns, pathsOf(log), cmp.Or(cursor, &logCursor{}), docs)
}

func (c *Copier) beyond(ctx context.Context, ns pipeline.Namespace, paths logPaths, cursor *logCursor, docs []bson.Raw) ([]bool, error) {
	beyond, places := make([]bool, len(docs)), make([]place, len(docs))
	if cursor.IndexRead {
		return beyond, nil
	}
	var undecided []int // the documents that equal the cursor in the fields compared so far
	for i, doc := range docs {
		places[i] = paths.placeOf(doc)
		if places[i] != nil {
			beyond[i], undecided = len(cursor.Last) == 0, append(undecided, i)
		}
	}
	for field, last := range cursor.Last {
		values := make([]bson.RawValue, len(undecided))
		for n, i := range undecided {
			values[n] = places[i][field]
		}
		signs, err := c.compareAll(ctx, ns, values, last, cursor.Order.compare, cursor.Order.collationOption())
		if err != nil {
			return nil, err
		}
		var equal []int
		for n, i := range undecided {
			if signs[n] == 0 {
				equal = append(equal, i)
			} else {
				beyond[i] = (signs[n] > 0) != (field == 0 && cursor.Order.KeysDescend)
			}
		}
		undecided = equal
	}
	return beyond, nil
}

// compare is the comparer with the further cases that are certain once the collation is known.
func (o logOrder) compare(a, b bson.RawValue) (sign int, known bool) {
	switch {
	case a.Equal(b):
		return 0, true
	case a.Type == bson.TypeString && b.Type == bson.TypeString && o.Collation == nil:
		return bytes.Compare(rawbson.StringBytes(a), rawbson.StringBytes(b)), true
	case a.Type == bson.TypeBinary && b.Type == bson.TypeBinary && len(a.Value) == len(b.Value):
		return bytes.Compare(a.Value, b.Value), true // the subtype comes before the data, here as in the server's order
	}
	return compare(a, b)
}

// bound returns a place as the value of a find's min or max.
func (p place) bound(log pipeline.EventLog) bson.Raw {
	bound := rawbson.NewBuilder()
	for i, path := range log.Paths() {
		bound = bound.Append(path, p[i])
	}
	return bound.Build()
}
