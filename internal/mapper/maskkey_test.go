package mapper_test

import (
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// The fingerprint is the one that the first release stored for these columns, with sha256 and no key.
func TestAnUnkeyedMaskIsTheReleasedMaskWithoutAKey(t *testing.T) {
	spec := mapping.Spec{Columns: columns("pin text pin unkeyed_sha256"), Children: child("cards", "number text number unkeyed_sha256")}
	for _, spec.MaskKey = range [][]byte{nil, []byte("for another table")} {
		if got, want := fingerprint(spec), "e63abef099ad75e4"; got != want {
			t.Errorf("with the key %q the fingerprint is %s, want %s", spec.MaskKey, got, want)
		}
	}
}

func TestAKeyedMaskNeedsItsKey(t *testing.T) {
	for _, spec := range []mapping.Spec{{Columns: columns("pin text pin sha256")}, {Children: child("a", "pin text pin SHA256"), MaskKey: []byte{}}} {
		if _, err := mapper.Compile(spec); !errors.Is(err, mapper.ErrNoMaskKey) {
			t.Errorf("%+v gave %v", spec, err)
		}
	}
}

func TestOneValueCannotHaveBothMasks(t *testing.T) {
	for _, spec := range []mapping.Spec{
		{Columns: columns("a text pin sha256", "b text pin unkeyed_sha256")},
		{Columns: columns("first text cards.0.pin unkeyed_sha256"), Children: child("cards", "pin text pin sha256")},
	} {
		spec.MaskKey = []byte("key")
		if _, err := mapper.Compile(spec); err == nil || !strings.Contains(err.Error(), "both masks") {
			t.Errorf("%+v gave %v", spec, err)
		}
	}
}

func TestAMaskedShardKeyNeverBecomesAnID(t *testing.T) {
	m := must(mapper.Compile(mapping.Spec{ID: mapping.IDDocumentKey, Columns: columns("zip text address.zip unkeyed_sha256")}))
	for field, rejected := range map[string]bool{"address.zip": true, "address": true, "address.city": false} {
		key := bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc(field, "SECRET", "_id", 1)}
		id, err := m.AppendID(nil, key, "SECRET")
		if (err != nil) != rejected || rejected && strings.Contains(string(id)+err.Error(), "SECRET") {
			t.Errorf("the shard key %s gave %q, %v", field, id, err)
		}
	}
}
