package format

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var readOrders = Collection{pipeline.Namespace{Database: "shop", Collection: "orders"}, "orders"}

func newReader(t *testing.T, opts Options) *Reader {
	t.Helper()
	r, err := NewReader(opts)
	if err != nil {
		t.Fatal(err)
	}
	r.encoder = newEncoder(t, opts) // whose clock stands still
	return r
}

func mustEncode(t *testing.T, enc *Encoder, e *pipeline.Event) []Record {
	t.Helper()
	records, err := encode(enc, e)
	if err != nil {
		t.Fatal(err)
	}
	return records
}

func copyOf(doc string) *pipeline.Event {
	e := inserted(doc)
	e.Op, e.Raw, e.ID, e.Walk = pipeline.OpCopy, nil, e.Document.Lookup("_id"), &pipeline.Walk{ID: "walk"}
	key, _ := bsonjson.AppendKey(nil, e.ID)
	e.Key = string(key)
	return e
}

func TestReaderReportsTheStateOfEachRecord(t *testing.T) {
	for _, opts := range everyFormat() {
		r := newReader(t, opts)
		read := func(e *pipeline.Event) (states []State, content []byte) {
			for _, record := range mustEncode(t, r.encoder, e) {
				reading := r.Read(readOrders, record)
				states, content = append(states, reading.State), bytes.Clone(reading.Content)
			}
			return states, content
		}
		_, copied := read(copyOf(`{"_id": 7, "n": {"$numberLong": "12"}}`))
		if _, content := read(updated()); len(content) == 0 || !bytes.Equal(content, copied) {
			t.Errorf("%+v: an update and a copy of one document differ", opts)
		}
		if _, content := read(copyOf(`{"_id": 7, "n": {"$numberLong": "13"}}`)); bytes.Equal(content, copied) {
			t.Errorf("%+v: two documents are taken for equal", opts)
		}
		elsewhere := copyOf(`{"_id": 7}`)
		elsewhere.Namespace.Collection = "other"
		want := map[*pipeline.Event]State{
			copiedNaN(): Whole, moved(): Whole, deleted(): Removed,
			copyOf(`{"_id": 7, "s": "a\\", "t": "\"},{[", "x": {"n": 1, "$date": "junk"}}`):         Whole,
			copyOf(`{"_id": 7, "operationType": "delete", "ns": {"db": "shop", "coll": "orders"}}`): Whole,
		}
		if opts.Unwrap == "" {
			want[updatedAndGone()], want[dropped()], want[elsewhere] = Partial, NoDocument, Foreign
		}
		for e, state := range want {
			states, _ := read(e)
			for _, got := range states {
				if got != state {
					t.Errorf("%+v: %s has the state %d, want %d", opts, e, got, state)
				}
			}
		}
		for _, value := range []string{``, `text`, `{"_id": 8}`, `{"op": "insert"}`, `[1]`, `{"schema":{},"payload":null}`} {
			if got := r.Read(readOrders, Record{Key: []byte("7"), Value: []byte(value)}); got.State != Foreign {
				t.Errorf("%+v: the value %s has the state %d", opts, value, got.State)
			}
		}
	}
}

// everyKeying is everyFormat, each with and without id: document_key.
func everyKeying() []Options {
	all := everyFormat()
	for _, opts := range everyFormat() {
		opts.DocumentKey = true
		all = append(all, opts)
	}
	return all
}

// copyUnder returns the copy of a document with that _id, as a source gives it to a bridge with the options.
func copyUnder(opts Options, id string) *pipeline.Event {
	e := copyOf(`{"_id": ` + id + `, "zone": "eu", "n": 1}`)
	if opts.DocumentKey {
		e.ID = documentValue(raw(`{"zone": "eu", "_id": ` + id + `}`))
		key, _ := bsonjson.AppendKey(nil, e.ID)
		e.Key = string(key)
	}
	return e
}

func TestRemovalIsTheFormatsOwnDelete(t *testing.T) {
	for _, opts := range everyKeying() {
		r := newReader(t, opts)
		for _, id := range []string{
			`7`, `"7"`, `""`, `"a \"b\" é😀"`, `{"$numberLong": "7"}`, `1.5`, `{"$oid": "65a1b2c3d4e5f60718293a4b"}`, `{"$numberDecimal": "9.90"}`,
			`{"r": "eu", "n": [1, 2]}`, `{"$date": "2026-01-02T03:04:05.6Z"}`, `{"$binary": {"base64": "ABEiM0RVZneImaq7zN3u/w==", "subType": "04"}}`,
			`{"_id": 7}`, `{"schema": {"a": 1}, "payload": 2}`, `"` + strings.Repeat("long", 500) + `"`,
		} {
			e := copyUnder(opts, id)
			live := mustEncode(t, r.encoder, e)[0]
			if _, place, err := r.PlacesOf(e); err != nil || !reflect.DeepEqual(*place, r.PlaceOf(readOrders, live, Whole)) {
				t.Errorf("%+v: the _id %s has the key %s, which is not at %v (%v)", opts, id, live.Key, place, err)
			}
			if state := r.Read(readOrders, live).State; state != Whole {
				t.Errorf("%+v: the copy of the _id %s has the state %d", opts, id, state)
			}
			e.Op, e.Document = pipeline.OpDelete, nil
			want := mustEncode(t, r.encoder, e)
			for i := range want {
				want[i].Topic, want[i].EventID = "", nil
			}
			occasion := pipeline.Event{Match: e.Match, Namespace: e.Namespace, Walk: e.Walk, ClusterTime: e.ClusterTime, Time: e.Time}
			if got, _ := r.Removal(occasion, live); !reflect.DeepEqual(got, want) {
				t.Errorf("%+v: the _id %s is removed by\n%s, want\n%s", opts, id, showRecords(got), showRecords(want))
			}
		}
	}
}

func showRecords(records []Record) (text string) {
	for _, r := range records {
		text += string(r.Key) + " => " + string(r.Value) + "; "
	}
	return text
}

func TestKeysOfAnEarlierFormatGetTombstones(t *testing.T) {
	for _, earlier := range everyKeying() {
		old := mustEncode(t, newEncoder(t, earlier), copyUnder(earlier, "7"))[0]
		for _, opts := range everyKeying() {
			r, e := newReader(t, opts), copyUnder(opts, "7")
			// mongo-kafka keys changes by their document key whatever id is, so either key may be a current one.
			bothMongoKafka := opts.Format == MongoKafka && earlier.Format == MongoKafka && opts.Schemas == earlier.Schemas
			sameKey := bothMongoKafka || bytes.Equal(old.Key, mustEncode(t, r.encoder, e)[0].Key)
			if state := r.Read(readOrders, old).State; !state.Live() || (state == OldKey) == sameKey {
				t.Errorf("from %+v to %+v: the state is %d", earlier, opts, state)
			}
			if got, name := r.Removal(*e, old); !sameKey && (name != "7" || !reflect.DeepEqual(got, []Record{{Key: old.Key}})) {
				t.Errorf("from %+v to %+v: the old key of %s is removed by %s", earlier, opts, name, showRecords(got))
			}
		}
	}
}

func TestAKeyWithAnExcludedShardKeyGetsOnlyATombstone(t *testing.T) {
	old := mustEncode(t, newEncoder(t, Options{Format: MongoKafka}), moved())[0]
	for path, want := range map[string]State{"zone": OldKey, "other": Whole} {
		r := newReader(t, Options{Format: MongoKafka, ExcludeFields: map[string][]string{"orders": {path}}})
		state := r.Read(readOrders, old).State
		got, name := r.Removal(*moved(), old)
		if state != want || name != "7" || len(got) != 1 || (got[0].Value == nil) != (want == OldKey) {
			t.Errorf("without %s: the state is %d, and %s is removed by %s", path, state, name, showRecords(got))
		}
	}
}

func TestEscapedAndPlainDollarsCompareEqual(t *testing.T) {
	r := newReader(t, Options{})
	content := func(name string) string {
		value := `{"op":"copy","database":"shop","collection":"orders","key":{"_id":7},"document":{"_id":7,"x":{"` + name + `":1}}}`
		return string(r.Read(readOrders, Record{Key: []byte("7"), Value: []byte(value)}).Content)
	}
	if plain, escaped := content("$date"), content(`\u0024date`); plain == "" || plain != escaped {
		t.Errorf("the contents are %s and %s", plain, escaped)
	}
}

func TestAnUnwrappedUpdateWithoutItsDocumentHasThePlainID(t *testing.T) {
	e := updatedAndGone()
	e.ID = documentValue(raw(`{"zone": "eu", "_id": 7}`))
	record := mustEncode(t, newEncoder(t, Options{Format: Debezium, TopicPrefix: "cdc", Unwrap: DeletesDrop, DocumentKey: true}), e)[0]
	if id := memberText(record.Value, "_id"); string(id) != "7" {
		t.Errorf("its _id is %s", id)
	}
}

func TestAShardKeyDoesNotMakeAnotherDocument(t *testing.T) {
	for _, schemas := range []bool{false, true} {
		r := newReader(t, Options{Format: MongoKafka, Schemas: schemas})
		changed, copied := mustEncode(t, r.encoder, moved())[0], mustEncode(t, r.encoder, copyOf(`{"_id": 7}`))[0]
		identity, sharded := r.Identity(readOrders, changed.Key)
		identity = bytes.Clone(identity)
		if other, alsoSharded := r.Identity(readOrders, copied.Key); !bytes.Equal(identity, other) || !sharded || alsoSharded {
			t.Errorf("the identities are %q (sharded: %t) and %q (%t)", identity, sharded, other, alsoSharded)
		}
		got, name := r.Removal(pipeline.Event{Match: "orders", Namespace: moved().Namespace}, changed)
		if len(got) != 1 || name != "7" || !bytes.Equal(got[0].Key, changed.Key) || !bytes.Contains(got[0].Value, []byte("zone")) {
			t.Errorf("%s is removed by %+v", name, got)
		}
	}
}
