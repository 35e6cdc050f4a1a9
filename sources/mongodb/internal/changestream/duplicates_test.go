package changestream

import (
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
)

func fromJSON(text string) (doc bson.Raw) {
	err := bson.UnmarshalExtJSON([]byte(text), false, &doc)
	return must(doc, err)
}

func TestKeyAfterAnUpdate(t *testing.T) {
	const key = `{"t":"a","x.y":{"p":1,"q":2},"_id":1}`
	fields := dockey.FieldsOf(fromJSON(`{"t": "hashed", "x.y": 1, "z": 1}`))
	for description, want := range map[string]string{
		`{"updatedFields": {"n": 1, "tt": 2, "x.yy": 3}}`: key,
		`{"updatedFields": {"t": "b"}}`:                   `{"t":"b","x.y":{"p":1,"q":2},"_id":1}`,
		`{"updatedFields": {"z": null}}`:                  `{"t":"a","x.y":{"p":1,"q":2},"z":null,"_id":1}`,
		`{"updatedFields": {"x": {"w": 1, "y": 5}}}`:      `{"t":"a","x.y":5,"_id":1}`,
		`{"updatedFields": {"x": 5}}`:                     `{"t":"a","_id":1}`,
		`{"updatedFields": {"x.y.p": 7, "x.y.r": 8}}`:     `{"t":"a","x.y":{"p":7,"q":2,"r":8},"_id":1}`,
		`{"removedFields": ["t", "x.y.q"]}`:               `{"x.y":{"p":1},"_id":1}`,

		`{"updatedFields": {"x.y": 5}, "disambiguatedPaths": {"x.y": ["x.y"]}}`: key,
	} {
		e := pipeline.Event{Op: pipeline.OpUpdate, Raw: fromJSON(`{"updateDescription": ` + description + `}`)}
		e.Delta = must(parseDelta(e.Raw.Lookup("updateDescription").Document()))
		if got := dockey.Text(fields.KeyAfter(&e, fromJSON(key))); got != want {
			t.Errorf("after %s the key is %s, want %s", description, got, want)
		}
	}
}

func TestWithNoRoomForOwnersNeitherDocumentOverwritesTheOther(t *testing.T) {
	docs := []bson.Raw{fromJSON(`{"_id": 1, "t": "a"}`), fromJSON(`{"_id": 1, "t": "z"}`)}
	fields, orders := dockey.Fields{"t", "_id"}, pipeline.Namespace{Database: "shop", Collection: "orders"}
	r := newReader(ordersStream(nil), Plan{}, checkpoint.Checkpoint{})
	for i := range dockey.MaxOwners + 10 {
		r.notes.Owners.Set(&pipeline.Event{Namespace: orders, Key: fmt.Sprint("other ", i)}, "its key")
	}
	if n := len(r.notes.Owners[orders.String()]); n != dockey.MaxOwners {
		t.Fatalf("the notes hold %d owners, want %d", n, dockey.MaxOwners)
	}
	for _, doc := range docs {
		r.buffer.events = []pipeline.Event{{Op: pipeline.OpReplace, Namespace: orders, Key: "1", Document: doc}}
		r.buffer.details = []detail{{collection: r.stream.Settings.Watched.Find(orders), key: fields.KeyOf(doc), fields: fields}}
		r.resolveDuplicates(0, docs, false)
		if r.buffer.events[0].Defect == nil {
			t.Errorf("the replacement of %s is applied", doc)
		}
	}
}
