package format

import (
	"bytes"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
)

func debeziumWith(unwrap string, c compat.Options) Options {
	return Options{Format: Debezium, TopicPrefix: "cdc", Unwrap: unwrap, Compat: c}
}

func mongoKafkaWith(unwrap string, c compat.Options) Options {
	return Options{Format: MongoKafka, Unwrap: unwrap, Compat: c}
}

// These follow what Debezium 3.6.1 and mongo-kafka 2.0.1 have written.
func TestRecordsWithOtherConvertersAndTransforms(t *testing.T) {
	const typed = `{"_id": 7, "o": {"$oid": "65a1b2c3d4e5f60718293a4b"}, "l": {"$numberLong": "7"}, "dec": {"$numberDecimal": "9.90"},
		"at": {"$date": {"$numberLong": "-5"}}, "b": {"$binary": {"base64": "AQI=", "subType": "00"}}}`
	added := compat.Unwrap{
		AddFields:  []string{"op", "ts_ms", "source.ts_ms", "name:server", "source.snapshot", "updateDescription.updatedFields"},
		AddHeaders: []string{"op", "ord", "lsid"}, AddHeadersPrefix: new(""),
	}
	rewritten := debeziumWith(DeletesRewrite, compat.Options{Unwrap: compat.Unwrap{AddFields: []string{"op"}, AddHeaders: []string{"op"}, RewriteWithID: true}})
	rewritten.Tombstones = new(true)
	canonical := mongoKafkaWith(DeletesDrop, compat.Options{})
	canonical.Canonical = true
	for _, c := range []struct {
		opts Options
		e    *pipeline.Event
		want string
	}{
		{debeziumWith(DeletesTombstone, compat.Options{Unwrap: added}), updated(),
			`{"id":7} {"_id":7,"n":12,"__op":"u","__ts_ms":1767323045702,"__source_ts_ms":1767323045678,"__server":"cdc","__source_snapshot":null,` +
				`"__updateDescription_updatedFields":"{\"n\": 12, \"s\": \"x\"}"} op=u ord=3 lsid=(none)`},
		{debeziumWith(DeletesTombstone, compat.Options{Unwrap: added}), deleted(), `{"id":7} (none) op=d ord=3 lsid=(none)`},
		{rewritten, event(pipeline.OpDelete, `"documentKey": {"_id": 7}`),
			`{"id":7} {"__deleted":true,"_id":7,"__op":"d"} __op=d` + "\ncdc.shop.orders " + `{"id":7} (none) __op=d __op=d`},
		{debeziumWith(DeletesDrop, compat.Options{KeyName: "_id", ValueConverter: compat.JSONWithSchemas, Unwrap: compat.Unwrap{AddFields: []string{"txnNumber"}}}),
			inserted(`{"_id": 7}`), `{"_id":7} {"schema":{"type":"struct","fields":[{"type":"int32","optional":true,"field":"_id"},{"type":"int64",` +
				`"optional":true,"field":"__txnNumber"}],"optional":false,"name":"cdc.shop.orders"},"payload":{"_id":7,"__txnNumber":null}}`},
		{debeziumWith(DeletesDrop, compat.Options{BareKey: true, KeyConverter: compat.String, Unwrap: compat.Unwrap{Flatten: true, ArraysAsDocuments: true}}),
			inserted(`{"_id": 7, "e": {}, "arr": [{"a": 1}, {"b": true}], "n": {"x": [1]}}`), `7 {"_id":7,"arr__0_a":1,"arr__1_b":true,"n_x__0":1}`},
		{debeziumWith(DeletesTombstone, compat.Options{KeyConverter: compat.String}), deleted(), `Struct{id=7} (none)`},
		{debeziumWith("", compat.Options{ValueConverter: compat.String}), inserted(`{"_id": 7}`),
			`{"id":"7"} Struct{after={"_id": 7},source=Struct{version=3.6.1.Final,connector=mongodb,name=cdc,ts_ms=1767323045678,db=shop,` +
				`ts_us=1767323045678000,ts_ns=1767323045678000000,collection=orders,ord=3,wallTime=1767323045678},op=c,ts_ms=1767323045702}`},
		{mongoKafkaWith(DeletesDrop, compat.Options{SimplifiedJSON: true, KeyConverter: compat.JSON}), inserted(typed),
			`"{\"_id\": 7}" {"_id": 7, "o": "65a1b2c3d4e5f60718293a4b", "l": 7, "dec": "9.90", "at": "1969-12-31T23:59:59.995Z", "b": "AQI="}`},
		{canonical, inserted(`{"_id": 7, "d": 1.5, "at": {"$date": "1970-01-01T00:00:01Z"}}`),
			`{"_id": {"$numberInt": "7"}} {"_id": {"$numberInt": "7"}, "d": {"$numberDouble": "1.5"}, "at": {"$date": {"$numberLong": "1000"}}}`},
		{mongoKafkaWith(DeletesDrop, compat.Options{InferSchema: true, ValueConverter: compat.JSON}), inserted(typed),
			`{"_id": 7} {"_id":7,"at":-5,"b":"AQI=","dec":"A94=","l":7,"o":"{\"$oid\": \"65a1b2c3d4e5f60718293a4b\"}"}`},
		{mongoKafkaWith(DeletesDrop, compat.Options{InferSchema: true, ValueConverter: compat.JSON}),
			inserted(`{"_id": 7, "m": [1, "a", {"x": 1}], "d": [{"$numberDecimal": "-1.28"}, {"$numberDecimal": "1.28"}], "a": [{"b": 1}, {"a": 1}]}`),
			`{"_id": 7} {"_id":7,"a":[{"a":null,"b":1},{"a":1,"b":null}],"d":["gA==","AIA="],"m":["1","a","{\"x\": 1}"]}`},
	} {
		if _, got, _ := strings.Cut(recordLines(mustEncode(t, newEncoder(t, c.opts), c.e)), " "); got != c.want {
			t.Errorf("%+v gives\n%s, want\n%s", c.opts.Compat, got, c.want)
		}
	}
}

func TestAnAddedOrFlattenedFieldNeverReplacesAnother(t *testing.T) {
	enc := newEncoder(t, debeziumWith(DeletesDrop, compat.Options{Unwrap: compat.Unwrap{AddFields: []string{"op"}, Flatten: true}}))
	for _, doc := range []string{`{"_id": 7, "__op": 1}`, `{"_id": 7, "a_b": 1, "a": {"b": 2}}`} {
		if records, err := encode(enc, inserted(doc)); err == nil {
			t.Errorf("%s gives %s", doc, recordLines(records))
		}
	}
}

// tunedFormats has each option that changes a key or a value, with each pair of converters. No two give the same records.
func tunedFormats() (all []Options) {
	text := []compat.Converter{compat.String, compat.JSON, compat.JSONWithSchemas}
	added := compat.Unwrap{AddFields: []string{"op", "source.ts_ms"}}
	for _, opts := range []Options{
		debeziumWith("", compat.Options{}),
		debeziumWith("", compat.Options{BareKey: true}),
		debeziumWith("", compat.Options{KeyName: "_id"}),
		debeziumWith(DeletesTombstone, compat.Options{Unwrap: added}),
		debeziumWith(DeletesRewrite, compat.Options{Unwrap: added, BareKey: true}),
		debeziumWith(DeletesRewrite, compat.Options{Unwrap: compat.Unwrap{Flatten: true, RewriteWithID: true}}),
		mongoKafkaWith("", compat.Options{}),
		mongoKafkaWith("", compat.Options{SimplifiedJSON: true}),
		mongoKafkaWith("", compat.Options{InferSchema: true}),
		mongoKafkaWith(DeletesTombstone, compat.Options{InferSchema: true, SimplifiedJSON: true}),
		{Format: MongoKafka, Unwrap: DeletesTombstone, Canonical: true},
	} {
		for _, opts.Compat.KeyConverter = range text {
			for _, opts.Compat.ValueConverter = range text {
				if opts.Validate() == nil {
					all = append(all, opts)
				}
			}
		}
	}
	return all
}

func TestVerifyUnderstandsOtherConvertersAndTransforms(t *testing.T) {
	for _, opts := range tunedFormats() {
		r, identities := newReader(t, opts), map[string]bool{}
		for _, id := range []string{`7`, `"a,b=}\""`, `{"$oid": "65a1b2c3d4e5f60718293a4b"}`, `{"$numberLong": "8"}`, `{"r": "eu", "n": 1}`} {
			copied := copyOf(`{"_id": ` + id + `, "n": 1}`)
			change := event(pipeline.OpInsert, `"fullDocument": {"_id": `+id+`, "n": 1}, "documentKey": {"_id": `+id+`}`)
			record := mustEncode(t, r.encoder, change)[0]
			reading := r.Read(readOrders, record)
			expected := r.Read(readOrders, mustEncode(t, r.encoder, copied)[0])
			other := r.Read(readOrders, mustEncode(t, r.encoder, copyOf(`{"_id": `+id+`, "n": 2}`))[0])
			isRight := reading.State == Whole && bytes.Equal(reading.Content, expected.Content) && !bytes.Equal(reading.Content, other.Content)
			if r.writesStructText() {
				isRight = reading.State == Partial
			}
			if !isRight {
				t.Fatalf("%+v: %s is read as %d %s, and its copy as %s", opts, recordLines([]Record{record}), reading.State, reading.Content, expected.Content)
			}

			identity, _ := r.Identity(readOrders, record.Key)
			if identities[string(identity)] {
				t.Fatalf("%+v: the key %s has the identity of another", opts, record.Key)
			}
			identities[string(identity)] = true

			removal, _ := r.Removal(*copied, record)
			deletion := mustEncode(t, r.encoder, event(pipeline.OpDelete, `"documentKey": {"_id": `+id+`}`))
			for _, deleting := range append(removal, deletion...) {
				if len(removal) != len(deletion) || !bytes.Equal(deleting.Key, record.Key) || r.Read(readOrders, deleting).State != Removed {
					t.Fatalf("%+v: the key %s is removed by\n%s, and deleted by\n%s", opts, record.Key, recordLines(removal), recordLines(deletion))
				}
			}
		}
	}
}

func TestAKeyFromBeforeAnOptionIsNotTakenForTheNewOne(t *testing.T) {
	canonical := mongoKafkaWith("", compat.Options{})
	canonical.Canonical = true
	for _, opts := range []Options{
		debeziumWith("", compat.Options{KeyName: "_id"}), debeziumWith(DeletesTombstone, compat.Options{KeyConverter: compat.String}),
		debeziumWith(DeletesTombstone, compat.Options{BareKey: true}), mongoKafkaWith("", compat.Options{KeyConverter: compat.JSON}), canonical,
	} {
		earlier := Options{Format: opts.Format, TopicPrefix: opts.TopicPrefix, Unwrap: opts.Unwrap}
		r, e := newReader(t, opts), copyOf(`{"_id": 7}`)
		old, current := mustEncode(t, newEncoder(t, earlier), e)[0], mustEncode(t, r.encoder, e)[0]
		oldIdentity, _ := r.Identity(readOrders, old.Key)
		identity, _ := r.Identity(readOrders, current.Key)
		if bytes.Equal(oldIdentity, identity) || !r.Read(readOrders, old).State.Live() {
			t.Errorf("%+v: a rebuild would leave the key %s", opts.Compat, old.Key)
		}
	}
}

func TestOnlyOptionsThatChangeRecordsChangeTheFingerprint(t *testing.T) {
	seen := map[string]Options{}
	for _, opts := range tunedFormats() {
		if other, taken := seen[opts.Fingerprint()]; taken {
			t.Errorf("%+v has the fingerprint of %+v", opts, other)
		}
		seen[opts.Fingerprint()] = opts
	}
	withSchemas := debeziumWith("", compat.Options{})
	withSchemas.Schemas = true
	spelledOut := debeziumWith("", compat.Options{KeyName: "id", KeyConverter: compat.JSONWithSchemas, ValueConverter: compat.JSONWithSchemas})
	if withSchemas.Fingerprint() != spelledOut.Fingerprint() {
		t.Error("spelling out the defaults changes the fingerprint")
	}
}
