package mapper

import (
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestParseIDReadsWhatTheColumnOfAnyIDShows(t *testing.T) {
	m, err := Compile(mapping.Spec{})
	if err != nil {
		t.Fatal(err)
	}
	tenth, _ := bson.ParseDecimal128("0.1")
	wide, _ := bson.ParseDecimal128("123456789012345678901234")
	keyOf := func(id any) string {
		kind, data, _ := bson.MarshalValue(id)
		key, _ := bsonjson.AppendKey(nil, bson.RawValue{Type: kind, Value: data})
		return string(key)
	}
	for _, id := range []any{
		7, -7, int64(1) << 60, 0.1, 1e40, tenth, wide, "7", "007", "", "a/b", "true", `"`, "{", "a\x00b", true, bson.Null{}, bson.NewObjectID(),
		bson.NewObjectID().Hex(), bson.DateTime(1), bson.Binary{Subtype: 4, Data: make([]byte, 16)}, bson.Timestamp{T: 1, I: 2},
		bson.D{{Key: "a", Value: 1.5}, {Key: "b", Value: bson.D{{Key: "c", Value: bson.NewObjectID()}}}},
	} {
		parsed, err := m.ParseID(keyOf(id))
		if key, _ := bsonjson.AppendKey(nil, parsed); err != nil || string(key) != keyOf(id) {
			t.Errorf("%s is read as %s: %v", keyOf(id), key, err)
		}
	}
	// The wrong _id would make these rows look extra, and a repair would delete them.
	for _, id := range []any{strings.Repeat("long", 300), bson.D{{Key: "a", Value: tenth}}} {
		if parsed, err := m.ParseID(keyOf(id)); !errors.Is(err, errInexactID) {
			t.Errorf("%.40s is read as %.40s: %v", keyOf(id), parsed, err)
		}
	}
}

func TestParseIDGivesTheIDThatFillsTheColumn(t *testing.T) {
	const uuidText, uuidBytes = "00112233-4455-6677-8899-AABBCCDDEEFF", "\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\xff"
	for _, c := range []struct {
		spec          mapping.Spec
		typed, column string
	}{
		{mapping.Spec{ID: mapping.IDObjectID}, `ObjectId("665F1c2e8b3a4d0012345678")`, "665f1c2e8b3a4d0012345678"},
		{mapping.Spec{ID: mapping.IDString}, `"7"`, `"7"`},
		{mapping.Spec{ID: mapping.IDBigint}, "258", "\x00\x00\x00\x00\x00\x00\x01\x02"},
		{mapping.Spec{ID: mapping.IDUUID}, uuidText, uuidBytes},
		{mapping.Spec{ID: mapping.IDUUID, LegacyUUID: "java"}, uuidText, uuidBytes},
		{mapping.Spec{ID: mapping.IDUUID, LegacyUUID: "csharp"}, uuidText, uuidBytes},
	} {
		m, err := Compile(c.spec)
		if err != nil {
			t.Fatal(err)
		}
		id, parseErr := m.ParseID(c.typed)
		field, err := m.AppendID(nil, id, "")
		if parseErr != nil || err != nil || string(field[lengthSize:]) != c.column {
			t.Errorf("%s gives the column %q: %v, %v", c.typed, field, parseErr, err)
		}
		if _, err := m.ParseID("stray"); errors.Is(err, ErrOtherID) == (c.spec.ID == mapping.IDString) {
			t.Errorf("under id: %s, a word gives %v", c.spec.ID, err)
		}
	}
}
