package mapper

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/extjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// ErrOtherID is wrapped by the error of ParseID for text that is an _id, but not of the table's kind.
var ErrOtherID = errors.New("is not an id of this table")

var errInexactID = errors.New("the id does not tell exactly which _id it stands for; verify the whole table instead")

// ParseID returns the _id for which the id column has this text. It also takes the other usual spellings of an ObjectId and of
// a UUID. With ErrOtherID, it returns the _id that the text would stand for under id: any.
func (m *Mapping) ParseID(text string) (bson.RawValue, error) {
	var expected string
	switch m.id {
	case mapping.IDString:
		return stringValue(text), nil
	case mapping.IDObjectID:
		if id, ok := parseObjectID(text); ok {
			return id, nil
		}
		expected = "the 24 hexadecimal digits of an ObjectId"
	case mapping.IDBigint:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return int64Value(n), nil
		}
		expected = "a whole number"
	case mapping.IDUUID:
		if id, err := uuid.Parse(text); err == nil {
			return m.uuidValue(id), nil
		}
		expected = "a UUID"
	}
	id, err := parseKey(text)
	if m.id == mapping.IDDocumentKey && id.Type != bson.TypeEmbeddedDocument {
		expected = `a document key, such as {"_id":1}`
	}
	if err == nil && expected != "" {
		err = fmt.Errorf("%q %w; expected %s", text, ErrOtherID, expected)
	}
	return id, err
}

func stringValue(text string) bson.RawValue {
	return bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, text)}
}

func int64Value(n int64) bson.RawValue {
	return bson.RawValue{Type: bson.TypeInt64, Value: bsoncore.AppendInt64(nil, n)}
}

// parseObjectID takes the digits alone, or as MongoDB's shell prints them.
func parseObjectID(text string) (bson.RawValue, bool) {
	if digits, ok := strings.CutPrefix(text, "ObjectId("); ok {
		text = strings.Trim(digits, `"')`)
	}
	id, err := bson.ObjectIDFromHex(text)
	return bson.RawValue{Type: bson.TypeObjectID, Value: id[:]}, err == nil
}

func (m *Mapping) uuidValue(id uuid.UUID) bson.RawValue {
	subtype, stored := bson.TypeBinaryUUID, id
	for at, index := range m.legacyUUID.Indexes() {
		subtype, stored[at] = bson.TypeBinaryUUIDOld, id[index]
	}
	return bson.RawValue{Type: bson.TypeBinary, Value: bsoncore.AppendBinary(nil, subtype, stored[:])}
}

// parseKey is the inverse of bsonjson.AppendKey. A wrong result would make a good row look extra, so it returns an error
// for a key that it cannot read exactly, such as a truncated one.
func parseKey(text string) (bson.RawValue, error) {
	candidates := []bson.RawValue{stringValue(text)}
	if id, ok := parseObjectID(text); ok {
		candidates = append(candidates, id)
	}
	value, kind, jsonErr := extjson.Append(nil, []byte(text))
	parsed := bson.RawValue{Type: kind, Value: value}
	if jsonErr == nil {
		candidates = append(candidates, parsed)
	}
	if d, err := bson.ParseDecimal128(text); err == nil {
		high, low := d.GetBytes()
		candidates = append(candidates, bson.RawValue{Type: bson.TypeDecimal128, Value: bsoncore.AppendDecimal128(nil, high, low)})
	}
	var compact bytes.Buffer
	if json.Compact(&compact, []byte(text)) != nil {
		compact.WriteString(text)
	}
	for _, id := range candidates {
		if key, err := bsonjson.AppendKey(nil, id); err == nil && (string(key) == text || string(key) == compact.String()) {
			return id, nil
		}
	}
	// These are not spelled as in the column, but can stand for only one _id.
	if jsonErr == nil && (kind == bson.TypeString || strings.HasPrefix(compact.String(), `{"$`)) {
		return parsed, nil
	}
	return bson.RawValue{}, errInexactID
}
