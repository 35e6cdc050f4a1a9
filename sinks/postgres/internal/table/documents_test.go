package table

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestARowLeadsBackToItsDocument(t *testing.T) {
	bytes := []byte("0123456789abcdef")
	objectID, uuid := rawValue(bson.ObjectID(bytes)), rawValue(bson.Binary{Subtype: bson.TypeBinaryUUID, Data: bytes})
	compound, err := bson.Marshal(bson.D{{Key: "a", Value: 1}, {Key: "b", Value: "x/y"}})
	if err != nil {
		t.Fatal(err)
	}
	all := []bson.RawValue{
		objectID, uuid, rawValue(objectID.ObjectID().Hex()), rawValue("ann"), rawValue("7"), rawValue(int64(7)),
		{Type: bson.TypeEmbeddedDocument, Value: compound},
	}
	for _, c := range []struct {
		spec mapping.Spec
		ids  []bson.RawValue
	}{
		{mapping.Spec{}, all},
		{mapping.Spec{Origin: "tenant"}, all},
		{mapping.Spec{ID: mapping.IDString}, all[2:5]},
		{mapping.Spec{ID: mapping.IDObjectID}, all[:1]},
		{mapping.Spec{ID: mapping.IDBigint}, all[5:6]},
		{mapping.Spec{ID: mapping.IDUUID}, all[1:2]},
		{mapping.Spec{ID: mapping.IDUUID, LegacyUUID: mapping.LegacyUUIDJava}, []bson.RawValue{rawValue(bson.Binary{Subtype: bson.TypeBinaryUUIDOld, Data: bytes})}},
	} {
		m, err := NewMirror(Name{"orders"}, c.spec)
		if err != nil {
			t.Fatal(err)
		}
		for _, id := range c.ids {
			key, err := bsonjson.AppendKey(nil, id)
			row, ok := m.RowID(&pipeline.Event{Match: "a/b", Key: string(key), ID: id})
			if err != nil || !ok {
				t.Fatalf("%s has no row with %+v (%v)", id, c.spec, err)
			}
			if e := m.DocumentOf("a/b", row); e == nil || e.Key != string(key) || e.ID.Type != id.Type {
				t.Errorf("with %+v, the row %s leads to %v, not to %s", c.spec, row, e, id)
			}
		}
	}
}
