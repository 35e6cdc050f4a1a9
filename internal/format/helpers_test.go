package format

import (
	"bytes"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func raw(text string) (doc bson.Raw) {
	if err := bson.UnmarshalExtJSON([]byte(text), false, &doc); err != nil {
		panic(err)
	}
	return doc
}

// event returns a change to shop.orders whose change event ends in the given members.
func event(op pipeline.Op, members string) *pipeline.Event {
	e := &pipeline.Event{
		Position: checkpoint.Position{}.At([]byte{0x82, 0xab}), Op: op,
		Match: "orders", Namespace: pipeline.Namespace{Database: "shop", Collection: "orders"},
		ClusterTime: checkpoint.NewTime(1767323045, 3), Time: time.UnixMilli(1767323045678),
		Raw: raw(`{"_id": {"_data": "82AB"}, "operationType": "` + string(op) + `", "collectionUUID": 1,
			"ns": {"db": "shop", "coll": "orders"}, ` + members + `}`),
	}
	e.ID = e.Raw.Lookup("documentKey", "_id")
	e.Document, e.Before = asDocument(e.Raw.Lookup("fullDocument")), asDocument(e.Raw.Lookup("fullDocumentBeforeChange"))
	return e
}

func inserted(doc string) *pipeline.Event {
	return event(pipeline.OpInsert, `"fullDocument": `+doc+`, "documentKey": {"_id": 7}`)
}

func updated() *pipeline.Event {
	e := event(pipeline.OpUpdate, `"documentKey": {"_id": 7}, "fullDocument": null, "fullDocumentBeforeChange": null,
		"updateDescription": {"disambiguatedPaths": {}}`)
	e.Document = raw(`{"_id": 7, "n": {"$numberLong": "12"}}`)
	e.Delta = &pipeline.Delta{
		Updated: raw(`{"n": {"$numberLong": "12"}, "s": "x"}`), Removed: []string{"a.b"},
		Truncated: []pipeline.Truncation{{Path: "tags", Size: 2}},
	}
	return e
}

func updatedAndGone() *pipeline.Event {
	e := updated()
	e.Document = nil
	return e
}

func deleted() *pipeline.Event {
	return event(pipeline.OpDelete, `"documentKey": {"_id": 7}, "fullDocumentBeforeChange": {"_id": 7, "n": 1}`)
}

func moved() *pipeline.Event {
	e := event(pipeline.OpDelete, `"documentKey": {"zone": "eu", "_id": 7}`)
	e.Op, e.Survivor = pipeline.OpMoved, raw(`{"_id": 7, "zone": "us"}`)
	return e
}

func dropped() *pipeline.Event { return event(pipeline.OpDrop, `"operationDescription": {}`) }

// everyFormat is each valid kind of output.
func everyFormat() []Options {
	all := []Options{{Format: Tidemark}, {Format: Tidemark, Canonical: true, Tombstones: new(true)}}
	for _, schemas := range []bool{false, true} {
		for _, unwrap := range []string{"", DeletesTombstone, DeletesDrop, DeletesRewrite} {
			all = append(all, Options{Format: Debezium, TopicPrefix: "cdc", Schemas: schemas, Unwrap: unwrap})
			if unwrap != DeletesRewrite {
				all = append(all, Options{Format: MongoKafka, Schemas: schemas, Unwrap: unwrap})
			}
		}
	}
	return all
}

func newEncoder(t testing.TB, opts Options) *Encoder {
	t.Helper()
	enc, err := New(opts)
	if err != nil {
		t.Fatal(err)
	}
	if d, ok := enc.layout.(*debezium); ok {
		d.now = func() time.Time { return time.UnixMilli(1767323045702) }
	}
	return enc
}

func encode(enc *Encoder, e *pipeline.Event) (records []Record, err error) {
	err = enc.Encode(e, func(r Record) error {
		r.Key, r.Value, r.EventID = bytes.Clone(r.Key), bytes.Clone(r.Value), bytes.Clone(r.EventID)
		records = append(records, r)
		return nil
	})
	return records, err
}
