package table

import (
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Origin returns the origin in a row's id, or "" if the mirror has none.
func (m *Mirror) Origin(id string) string {
	if !m.HasOrigin() {
		return ""
	}
	origin, _, _ := strings.Cut(id, originEnd)
	return unescapeOrigin.Replace(origin)
}

// DocumentOf is the inverse of RowID. It returns an event that only names the collection's document with this row, or nil if
// the id does not show the _id, as when that was shortened.
func (m *Mirror) DocumentOf(collection, id string) *pipeline.Event {
	text := strings.TrimPrefix(id, m.idPrefix(collection))
	// rowOf returns the event for a possible _id, and the id that its row would have.
	rowOf := func(value bson.RawValue) (*pipeline.Event, string) {
		key, err := bsonjson.AppendKey(nil, value)
		e := &pipeline.Event{Op: pipeline.OpCopy, Match: collection, Key: string(key), ID: value}
		if rowID, ok := m.RowID(e); ok && err == nil {
			return e, rowID
		}
		return nil, ""
	}
	candidates := possibleIDs(text)
	if parsed, err := uuid.Parse(text); err == nil {
		// Each order of a legacy UUID's bytes is its own inverse, so the row of the wrong order shows the right one.
		_, reordered := rowOf(rawValue(bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: parsed[:]}))
		legacy, _ := uuid.Parse(strings.TrimPrefix(reordered, m.idPrefix(collection))) // a wrong candidate does no harm
		candidates = append(candidates,
			rawValue(bson.Binary{Subtype: bson.TypeBinaryUUID, Data: parsed[:]}), rawValue(bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: legacy[:]}))
	}
	for _, value := range candidates {
		if e, rowID := rowOf(value); e != nil && rowID == id {
			return e
		}
	}
	return nil
}

// possibleIDs returns the values that a text may stand for in an id column.
func possibleIDs(text string) []bson.RawValue {
	values := []bson.RawValue{rawValue(text)}
	if id, err := hex.DecodeString(text); err == nil && len(id) == len(bson.ObjectID{}) {
		values = append(values, rawValue(bson.ObjectID(id)))
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		values = append(values, rawValue(n))
	}
	var wrapped bson.Raw
	if bson.UnmarshalExtJSON([]byte(`{"_id":`+text+`}`), false, &wrapped) == nil {
		values = append(values, wrapped.Lookup("_id"))
	}
	return values
}

func rawValue[T string | int64 | bson.ObjectID | bson.Binary](value T) bson.RawValue {
	kind, data, _ := bson.MarshalValue(value) // these types cannot fail
	return bson.RawValue{Type: kind, Value: data}
}
