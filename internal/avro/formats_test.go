package avro_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

func insertOf(t testing.TB, text string) pipeline.Event {
	var doc bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(text), false, &doc); err != nil {
		t.Fatal(err)
	}
	return pipeline.Event{
		Op: pipeline.OpInsert, Match: "orders", Namespace: orders,
		ID: doc.Lookup("_id"), Key: "7", Document: doc, Time: time.UnixMilli(1767323045678),
	}
}

// publish returns an event's records as a sink would send them.
func (f *fixture) publish(options format.Options, e pipeline.Event) (records []format.Record) {
	f.Helper()
	encoder, err := format.New(options)
	f.must(err)
	f.must(encoder.Encode(&e, func(r format.Record) error {
		r, err := f.encoder.EncodeFor(f.Context(), &e, r)
		records = append(records, format.Record{Topic: r.Topic, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)})
		return err
	}))
	return records
}

func TestTheSourceReadsTheSameEventsFromAvroAsFromJSON(t *testing.T) {
	f := newFixture(t, schemaregistry.Config{URL: newFake(t).URL()}, "")
	insert := insertOf(t, `{"_id":7,"s":"é\n\"😀","l":{"$numberLong":"5"},"at":{"$date":"2026-01-02T03:04:05Z"},"n":null}`)
	update, remove, emptyID := insert, insert, insertOf(t, `{"_id":""}`)
	update.Op, update.Before = pipeline.OpUpdate, insert.Document
	update.Delta = &pipeline.Delta{Updated: insert.Document, Removed: []string{"a.b"}, Truncated: []pipeline.Truncation{{Path: "t", Size: 2}}}
	remove.Op, remove.Document = pipeline.OpDelete, nil
	for i, options := range []format.Options{
		{Canonical: true, Tombstones: new(true)}, {Format: format.Debezium}, {Format: format.MongoKafka},
		{Format: format.MongoKafka, Unwrap: format.DeletesTombstone},
	} {
		options.TopicPrefix = fmt.Sprint("p", i)
		var events [2][]pipeline.Event
		for j, isAvro := range []bool{false, true} {
			options.Avro = isAvro
			var decoder format.Decoder
			fromAvro := avro.Decoder{Registry: f.registry}
			for _, e := range []pipeline.Event{insert, update, remove, emptyID} {
				for _, r := range f.publish(options, e) {
					if isAvro {
						f.decode(r.Key)
					}
					if isAvro && r.Value != nil {
						f.decode(r.Value)
					}
					key, value, err := fromAvro.Decode(t.Context(), r.Key, r.Value, format.ShapeFinal, format.ShapeFinal)
					f.must(err)
					var decoded format.Decoded
					f.must(decoder.Decode(key, value, &decoded))
					events[j] = append(events[j], decoded.Event)
				}
			}
		}
		if diff := cmp.Diff(events[0], events[1], cmpopts.EquateComparable(checkpoint.Position{})); diff != "" || len(events[0]) < 4 {
			t.Errorf("%+v: %d events; JSON (-) and Avro (+) give:\n%s", options, len(events[0]), diff)
		}
	}
}

func TestOutboxEventsAndUnwrappedDocuments(t *testing.T) {
	f := newFixture(t, schemaregistry.Config{URL: newFake(t).URL()}, "")
	e := insertOf(t, `{"_id":7,"aggregatetype":"order","aggregateid":"o-1","payload":{"n":1}}`)
	outbox := func(o route.Outbox) []route.Route {
		return []route.Route{{Collections: []string{"orders"}, Outbox: &o}}
	}
	for _, c := range []struct {
		options    format.Options
		key, value string
	}{
		{format.Options{Routes: outbox(route.Outbox{})}, `{"string":"o-1"}`, `{"string":"{\n  \"n\": {\n    \"$numberInt\": \"1\"\n  }\n}"}`},
		{format.Options{Routes: outbox(route.Outbox{Topic: "expanded", ExpandPayload: true})}, `{"string":"o-1"}`, `{"n":{"int":1}}`},
		{
			format.Options{
				Format: format.Debezium, TopicPrefix: "cdc", Unwrap: format.DeletesRewrite,
				ExcludeFields: map[string][]string{"orders": {"aggregatetype", "aggregateid"}},
				Compat:        compat.Options{Unwrap: compat.Unwrap{AddFields: []string{"op"}}},
			},
			`{"id":{"int":7}}`,
			`{"_id":{"int":7},"payload":{"cdc.shop.orders.payload":{"n":{"int":1}}},"__deleted":{"boolean":false},"__op":{"string":"c"}}`,
		},
		{format.Options{Format: format.Debezium, TopicPrefix: "bare", Compat: compat.Options{BareKey: true}}, `"7"`, ""},
	} {
		c.options.Avro = true
		r := f.publish(c.options, e)[0]
		f.wantJSON(f.decode(r.Key), c.key)
		if value := f.decode(r.Value); c.value != "" {
			f.wantJSON(value, c.value)
		}
	}
}

func TestEachEncodingHasAFingerprintOfItsOwn(t *testing.T) {
	seen := map[string]bool{}
	for _, options := range []format.Options{
		{}, {Avro: true}, {Format: format.Debezium}, {Format: format.Debezium, Avro: true},
		{Format: format.Debezium, Compat: compat.Options{ValueConverter: compat.Avro}},
	} {
		if seen[options.Fingerprint()] {
			t.Errorf("%+v has the fingerprint of other options", options)
		}
		seen[options.Fingerprint()] = true
	}
}

func BenchmarkEncode(b *testing.B) {
	fake := srfake.New()
	defer fake.Close()
	registry, err := avro.NewRegistry(schemaregistry.Config{URL: fake.URL()})
	if err != nil {
		b.Fatal(err)
	}
	e := insertOf(b, `{"_id":{"$oid":"65a1b2c3d4e5f60718293a4b"},"email":"someone@example.com","status":"paid","total":48.85,
		"at":{"$date":"2026-01-02T03:04:05Z"},"address":{"street":"12 Long Street","city":"Oslo","postcode":"0150"},
		"items":[{"sku":"A-1000","name":"A kettle","count":1,"price":30.5},{"sku":"B-2000","name":"Two cups","count":2,"price":9.2}]}`)
	for i, options := range []format.Options{{}, {Format: format.Debezium}, {Format: format.Debezium, Unwrap: format.DeletesDrop}} {
		for _, isAvro := range []bool{false, true} {
			options.TopicPrefix, options.Avro = fmt.Sprint("p", i), isAvro
			b.Run(fmt.Sprintf("format=%s,unwrap=%s,avro=%t", options.Format, options.Unwrap, isAvro), func(b *testing.B) {
				encoder, _ := format.New(options)
				toAvro := avro.NewEncoder(registry)
				emit := func(r format.Record) error {
					_, err := toAvro.EncodeFor(b.Context(), &e, r)
					return err
				}
				b.ReportAllocs()
				for b.Loop() {
					if err := encoder.Encode(&e, emit); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
