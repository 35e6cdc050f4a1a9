package format

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

func TestInvalidOptionsAreRejected(t *testing.T) {
	excluding := func(path string) Options { return Options{ExcludeFields: map[string][]string{"orders": {path}}} }
	for want, opts := range map[string]Options{
		"unknown format":         {Format: "avro"},
		"schemas is for":         {Schemas: true},
		"unwrap is for":          {Unwrap: DeletesDrop},
		"needs a topic_prefix":   {Format: Debezium},
		`topic_prefix "a b"`:     {TopicPrefix: "a b"},
		"canonical is for":       {Format: Debezium, TopicPrefix: "cdc", Canonical: true},
		"tombstone or drop":      {Format: MongoKafka, Unwrap: DeletesRewrite},
		"only with unwrap":       {Format: MongoKafka, Tombstones: new(true)},
		"true contradicts":       {Format: MongoKafka, Unwrap: DeletesDrop, Tombstones: new(true)},
		"false contradicts":      {Format: Debezium, TopicPrefix: "cdc", Unwrap: DeletesTombstone, Tombstones: new(false)},
		"every record's key":     excluding("_id.part"),
		"an empty field name":    excluding("a..b"),
		`"a.*" has a wildcard`:   excluding("a.*"),
		`"a.$[]" has a wildcard`: excluding("a.$[]"),
	} {
		if _, err := New(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New(%+v): %v, want %q", opts, err, want)
		}
	}
}

func TestEveryNameGivesAValidTopic(t *testing.T) {
	enc := newEncoder(t, Options{TopicPrefix: "cdc"})
	for collection, want := range map[string]string{
		"a.b-c": "cdc.shop.a.b-c", "año 😀": "cdc.shop.a_o___", strings.Repeat("x", 250): "cdc.shop." + strings.Repeat("x", 240),
	} {
		if got, err := enc.Topic(Collection{Namespace: pipeline.Namespace{Database: "shop", Collection: collection}}); got != want || err != nil {
			t.Errorf("the topic of %q is %q, %v; want %q", collection, got, err, want)
		}
	}
}

func wantBadEvent(t *testing.T, enc *Encoder, e *pipeline.Event, phrases ...string) {
	t.Helper()
	records, err := encode(enc, e)
	fault, ok := errors.AsType[*recovery.Fault](err)
	if !ok || fault.Cause != recovery.BadEvent || fault.Event != e.Position || len(records) > 0 {
		t.Fatalf("got %d records and %#v, want only a bad event", len(records), err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%v: want %q in it", err, phrase)
		}
	}
}

func TestTwoNamesForOneTopicAreRejected(t *testing.T) {
	long := strings.Repeat("x", 249)
	for first, second := range map[string]string{"a b": "aéb", "a.b": "a_b", long + "1": long + "2"} {
		enc, e := newEncoder(t, Options{}), deleted()
		e.Namespace.Collection = first
		if _, err := encode(enc, e); err != nil {
			t.Fatal(err)
		}
		e.Namespace.Collection = second
		wantBadEvent(t, enc, e, `"shop.`+first+`"`, `"shop.`+second+`"`, "exclude_collections")
	}
}

func TestAnEventThatCannotBeEncodedIsABadEvent(t *testing.T) {
	for _, opts := range everyFormat() {
		e := updated()
		e.Document = e.Document[:9]
		wantBadEvent(t, newEncoder(t, opts), e, "shop.orders", "malformed BSON")
	}
	unwrap := newEncoder(t, Options{Format: Debezium, TopicPrefix: "cdc", Unwrap: DeletesDrop, Schemas: true})
	wantBadEvent(t, unwrap, inserted(`{"m": [1, "x"]}`), "orders.m", "several types")
}

func TestEmitsErrorIsReturnedAsItIs(t *testing.T) {
	full := errors.New("full")
	err := newEncoder(t, Options{}).Encode(deleted(), func(Record) error { return full })
	if _, isFault := errors.AsType[*recovery.Fault](err); isFault || !errors.Is(err, full) {
		t.Errorf("got %v, want %v", err, full)
	}
}

func TestEncodingDoesNotAllocate(t *testing.T) {
	for _, opts := range everyFormat() {
		if opts.Format == Debezium && opts.Unwrap != "" && opts.Schemas {
			continue // the schema is inferred from each document
		}
		opts.ExcludeFields = map[string][]string{"orders": {"s"}}
		enc, e := newEncoder(t, opts), updated()
		if n := testing.AllocsPerRun(10, func() { _ = enc.Encode(e, func(Record) error { return nil }) }); n > 0 {
			t.Errorf("%+v allocates %v times for each event", opts, n)
		}
	}
}

func FuzzEncode(f *testing.F) {
	f.Add([]byte(updated().Raw), []byte(raw(`{"_id": 1.5, "a": [{"b": 1}, [{"c": "é😀"}]], "a.0.b": {"$numberDecimal": "NaN"}}`)), "a.0.b")
	f.Add([]byte(moved().Raw), []byte(raw(`{"_id": {"$regularExpression": {"pattern": "a", "options": "i"}},
		"c": {"$code": "f", "$scope": {"d": {"$date": "2026-01-02T03:04:05.6Z"}}}, "b": {"$binary": {"base64": "AQI=", "subType": "02"}}}`)), "\xff\"")
	f.Fuzz(func(t *testing.T, change, doc []byte, name string) {
		for _, opts := range everyFormat() {
			opts.ExcludeFields = map[string][]string{"orders": {"a.b", "zone"}}
			enc := newEncoder(t, opts)
			for _, e := range []*pipeline.Event{updated(), updatedAndGone(), deleted(), dropped()} {
				e.Raw, e.Before, e.Namespace.Collection = change, doc, name
				if id := field(doc, "_id"); id.Type != 0 {
					e.ID = id
				}
				if e.Document != nil {
					e.Document = doc
				}
				if e.Delta != nil {
					e.Delta = &pipeline.Delta{Updated: bson.Raw(doc), Removed: []string{name}}
				}
				records, err := encode(enc, e)
				if _, isFault := errors.AsType[*recovery.Fault](err); err != nil && !isFault {
					t.Fatalf("%+v: %v is no fault", opts, err)
				}
				for _, r := range records {
					wantText(t, opts, r.Key, opts.Format != Tidemark)
					wantText(t, opts, r.Value, r.Value != nil)
				}
			}
		}
	})
}

func wantText(t *testing.T, opts Options, text []byte, isJSON bool) {
	if opts.Format == MongoKafka && !opts.Schemas { // like the connector, it leaves these words bare
		text = []byte(strings.NewReplacer("NaN", "0", "Infinity", "0").Replace(string(text)))
	}
	if !utf8.Valid(text) || isJSON && !json.Valid(text) {
		t.Fatalf("%+v wrote %q", opts, text)
	}
}
