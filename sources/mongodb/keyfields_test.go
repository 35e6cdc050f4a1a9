package mongodb

import (
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func fromJSON(text string) (doc bson.Raw) {
	err := bson.UnmarshalExtJSON([]byte(text), false, &doc)
	return must(doc, err)
}

func TestKeyAfterAnUpdate(t *testing.T) {
	const key = `{"t":"a","x.y":{"p":1,"q":2},"_id":1}`
	fields := fieldsOfPattern(fromJSON(`{"t": "hashed", "x.y": 1, "z": 1}`))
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
		if got := keyText(fields.keyAfter(&e, fromJSON(key))); got != want {
			t.Errorf("after %s the key is %s, want %s", description, got, want)
		}
	}
}

func TestOnlyAShardKeyBeyondTheIDAllowsDuplicates(t *testing.T) {
	for pattern, want := range map[string]bool{
		`{}`: false, `{"_id": "hashed"}`: false, `{"_id.tenant": 1}`: false,
		`{"t": 1}`: true, `{"_id": 1, "t": 1}`: true, `{"_idea": 1}`: true,
	} {
		if got := fieldsOfPattern(fromJSON(pattern)).allowDuplicates(); got != want {
			t.Errorf("%s allows duplicates: %t, want %t", pattern, got, want)
		}
	}
}

func TestWithNoRoomForOwnersNeitherDocumentOverwritesTheOther(t *testing.T) {
	docs := []bson.Raw{fromJSON(`{"_id": 1, "t": "a"}`), fromJSON(`{"_id": 1, "t": "z"}`)}
	fields, orders := keyFields{"t", "_id"}, pipeline.Namespace{Database: "shop", Collection: "orders"}
	r := newReader(offlineFeed(), nil, checkpoint.Checkpoint{})
	for i := range maxOwners + 10 {
		r.notes.Owners.set(orders, fmt.Sprint("other ", i), "its key")
	}
	if n := len(r.notes.Owners[orders.String()]); n != maxOwners {
		t.Fatalf("the notes hold %d owners, want %d", n, maxOwners)
	}
	for _, doc := range docs {
		r.backlog.events = []pipeline.Event{{Op: pipeline.OpReplace, Namespace: orders, Key: "1", Document: doc}}
		r.backlog.details = []detail{{watch: r.feed.watched.of(orders), key: fields.keyOf(doc), fields: fields}}
		r.settle(0, docs, false)
		if r.backlog.events[0].Defect == nil {
			t.Errorf("the replacement of %s is applied", doc)
		}
	}
}

func TestNeedsThatShareACollectionMustAgreeOnItsKey(t *testing.T) {
	source := newSource(nil, scope{database: "shop"}, nil)
	byKey := pipeline.Need{Collection: "orders", DocumentKey: true}
	if _, err := source.watchlist([]pipeline.Need{{Collection: "orders"}, byKey}); err == nil {
		t.Error("one collection was taken under two keys")
	}
	if _, err := source.watchlist([]pipeline.Need{{Collection: "customers"}, byKey}); err != nil {
		t.Error(err)
	}
}
