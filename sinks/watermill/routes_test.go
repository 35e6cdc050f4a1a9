package watermill_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/linkedin/goavro/v2"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
	"github.com/tidemark-cdc/tidemark/sinks/route"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

var parkBadEvents = pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park})

func (f *fixture) rejectKey(rejected string) {
	f.broker.beforeEach(func(key string) error {
		if key == rejected {
			return pipeline.Permanent(errors.New("too large"))
		}
		return nil
	})
}

// wantMetadata checks some metadata of the messages that a consumer gets if it drops repeated ids.
func (f *fixture) wantMetadata(want string, names ...string) {
	f.t.Helper()
	var got []string
	seen := map[string]bool{}
	for _, msg := range f.broker.all() {
		var values []string
		for _, name := range names {
			values = append(values, msg.Metadata[name])
		}
		if !seen[msg.UUID] {
			seen[msg.UUID], got = true, append(got, strings.Join(values, " "))
		}
	}
	if strings.Join(got, ", ") != want {
		f.t.Fatalf("got  %s\nwant %s", strings.Join(got, ", "), want)
	}
}

func (f *fixture) parked() []pipeline.Parked {
	f.t.Helper()
	entries, err := f.ledger.Parked(f.t.Context(), f.stream, 0)
	f.must(err)
	return entries
}

func routeMovesADocumentBetweenKeys(f *fixture) {
	ctx, orders := f.t.Context(), f.db.Collection("orders")
	f.must(f.db.CreateCollection(ctx, "orders", options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": true})))
	sink := f.sink(watermill.Config{Tombstones: new(true), Routes: []route.Route{
		{Collections: []string{"orders"}, Topic: "by-customer", Key: "customer", Headers: map[string]string{"from": "{collection}"}},
	}})
	give := func(customer string) {
		_, err := orders.UpdateByID(ctx, 1, bson.M{"$set": bson.M{"customer": customer}}, options.UpdateOne().SetUpsert(true))
		f.must(err)
	}
	give("ann")
	f.once(sink)
	give("bob")
	give("cy")
	f.rejectKey("cy")
	f.once(sink, parkBadEvents, pipeline.WithLanes(4))
	f.awaitStatus("one lane, which keeps a key's documents in order", func(s pipeline.Status) bool { return s.Lanes == 1 })

	// Without its key the document is a bad event that is never published, and its old key still gets a delete.
	_, err := orders.UpdateByID(ctx, 1, bson.M{"$unset": bson.M{"customer": ""}})
	f.must(err)
	f.broker.reject.Store(nil)
	f.once(sink, parkBadEvents)
	f.wantMetadata("copy ann, delete ann, delete ann, update bob, delete bob, delete bob, delete cy, delete cy",
		watermill.MetadataOp, watermill.MetadataKey)
	if all := slices.Concat(f.broker.metadata("topic"), f.broker.metadata("from")); fmt.Sprint(slices.Compact(all)) != "[by-customer orders]" {
		f.t.Errorf("the topics and the headers are %v", all)
	}
}

func skippedChangeLeavesItsDocumentParked(f *fixture) {
	sink := f.sink(watermill.Config{Routes: []route.Route{{Collections: []string{"orders"}, Operations: []pipeline.Op{pipeline.OpInsert}}}})
	f.once(sink)
	f.rejectKey("a")
	f.insert("a")
	_, err := f.db.Collection("orders").ReplaceOne(f.t.Context(), bson.M{"_id": "a"}, bson.M{"n": 1})
	f.must(err)
	f.once(sink, parkBadEvents)
	f.broker.reject.Store(nil)
	f.must(pipeline.RetryParked(f.t.Context(), f.stream, mongodb.Watch(f.db), sink, nil, quiet))
	f.await("insert a")
}

func outboxParksByAggregate(f *fixture) {
	ctx, outbox := f.t.Context(), f.db.Collection("outbox")
	sink := f.sink(watermill.Config{Routes: []route.Route{{Collections: []string{"outbox"}, Outbox: &route.Outbox{}, ExcludeFields: []string{"ssn"}}}})
	add := func(id, aggregate string) {
		_, err := outbox.InsertOne(ctx, bson.M{"_id": id, "aggregatetype": "order", "aggregateid": aggregate, "payload": id, "ssn": "private"})
		f.must(err)
	}
	add("a1", "a")
	f.once(sink)
	add("a2", "a")
	add("b1", "b")
	f.rejectKey(`"a"`)
	f.once(sink, parkBadEvents)
	f.broker.reject.Store(nil)
	add("a3", "a")
	add("b2", "b")
	_, err := outbox.UpdateMany(ctx, bson.M{}, bson.M{"$set": bson.M{"sent": true}})
	f.must(err)
	_, err = outbox.DeleteMany(ctx, bson.M{})
	f.must(err)
	f.once(sink, parkBadEvents)
	f.wantMetadata("a1, b1, b2", "id")
	if entries := f.parked(); len(entries) != 2 || entries[0].Event.Document.Lookup("ssn").Type != 0 {
		f.t.Fatalf("the parked events are %+v", entries)
	}

	f.must(pipeline.RetryParked(ctx, f.stream, mongodb.Watch(f.db), sink, nil, quiet))
	const topic = "outbox.event.order "
	f.wantMetadata(topic+strings.Join([]string{"a1", "b1", "b2", "a2", "a3"}, ", "+topic), "topic", "id")
}

func avroIsRegisteredUnderTheFinalTopic(f *fixture) {
	fake := srfake.New()
	defer fake.Close()
	f.insert("a")
	f.once(f.sink(watermill.Config{
		Format: watermill.FormatDebezium, TopicPrefix: "cdc", Unwrap: watermill.UnwrapTombstone,
		Topic: func(string) string { return "orders" }, Avro: true, SchemaRegistry: &schemaregistry.Config{URL: fake.URL()},
	}))
	client, err := sr.NewClient(sr.URLs(fake.URL()))
	f.must(err)
	msg := f.broker.all()[0]
	for subject, data := range map[string][]byte{"orders-key": []byte(msg.Metadata[watermill.MetadataKey]), "orders-value": msg.Payload} {
		registered, err := client.SchemaByVersion(f.t.Context(), subject, -1)
		f.must(err)
		id, body, err := new(sr.ConfluentHeader).DecodeID(data)
		f.must(err)
		codec, err := goavro.NewCodec(registered.Schema.Schema)
		f.must(err)
		value, _, err := codec.NativeFromBinary(body)
		if err != nil || id != registered.ID || !strings.Contains(fmt.Sprint(value), "id:map[string:a]") {
			f.t.Errorf("%s: got %v with the schema %d, and %v", subject, value, id, err)
		}
	}
}
