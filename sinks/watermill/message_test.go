package watermill_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// keysTo returns a projector that sends the key of each change to orders to a topic.
func keysTo(topic string) watermill.Projector {
	return watermill.Project("orders", func(_ context.Context, c pipeline.Change[bson.Raw]) ([]watermill.Message, error) {
		return []watermill.Message{{Topic: topic, Payload: []byte(c.Key)}}, nil
	})
}

// insertRange inserts documents in one command, and returns their keys, which sort in that order.
func (f *fixture) insertRange(from, to int) (keys []string) {
	f.t.Helper()
	var documents []bson.M
	for i := from; i < to; i++ {
		key := fmt.Sprintf("k%05d", i)
		keys, documents = append(keys, key), append(documents, bson.M{"_id": key, "n": i})
	}
	_, err := f.db.Collection("orders").InsertMany(f.t.Context(), documents)
	f.must(err)
	return keys
}

func (f *fixture) once(sink pipeline.Sink, options ...pipeline.Option) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), 3*time.Minute)
	defer cancel()
	f.must(pipeline.Run(ctx, f.stream, mongodb.Watch(f.db), sink, append(options, pipeline.Once(), quiet)...))
}

func (b *broker) ids() (ids []string) {
	for _, msg := range b.all() {
		ids = append(ids, msg.UUID)
	}
	return ids
}

func distinct(ids []string) int { return len(slices.Compact(slices.Sorted(slices.Values(ids)))) }

func uuidsFitIn36Characters(f *fixture) {
	deleted := eventOf(pipeline.OpDelete, "a")
	deleted.Raw, _ = bson.Marshal(bson.M{"_id": bson.M{"_data": strings.Repeat("82", 80)}})
	for range 2 {
		lease := f.takeLease(f.sink(watermill.Config{UUIDs: true, Tombstones: new(true)}), time.Hour)
		f.must(f.commitSpan(lease, eventOf(pipeline.OpInsert, "a"), deleted))
		f.must(lease.Release(f.t.Context(), nil))
	}
	ids := f.broker.ids()
	if len(ids) != 6 || distinct(ids) != 3 || !slices.Equal(ids[:3], ids[3:]) {
		f.t.Errorf("the ids are %q, want three that repeat", ids)
	}
	for _, id := range ids {
		f.must(uuid.Validate(id))
	}
}

// Two partitions have a drop, a change and a copy by mongo-kafka, whose token has no _data, at the same offsets.
func partitionsShareNoID(f *fixture) {
	drop := pipeline.Event{Op: pipeline.OpDrop, Position: laneAt(1).Checkpoint.Position, Match: "orders", Namespace: pipeline.Namespace{Database: "shop", Collection: "orders"}}
	copied := eventOf(pipeline.OpCopy, "a")
	copied.Raw, _ = bson.Marshal(bson.M{"_id": bson.M{"copyingData": true}})
	for _, partition := range []string{"/orders-0", "/orders-1"} {
		sink := f.sink(watermill.Config{})
		f.must(sink.Prepare(f.t.Context()))
		lease, err := sink.Acquire(f.t.Context(), pipeline.Bid{Stream: f.stream + partition, Owner: "test", Lease: time.Hour, Partition: true, Report: []byte("{}")})
		f.must(err)
		f.must(lease.Fence(f.t.Context()))
		f.must(lease.Rewrite(f.t.Context(), nil, checkpoint.Ledger{laneAt(1)}, nil))
		for _, e := range []pipeline.Event{drop, eventOf(pipeline.OpInsert, "a"), copied} {
			f.must(f.commitSpan(lease, e))
		}
	}
	if ids := f.broker.ids(); len(ids) != 6 || distinct(ids) != 6 {
		f.t.Errorf("the ids are %q, want six that differ", ids)
	}
}

func flakyPublisherGetsFewRepeats(f *fixture) {
	f.once(f.sink(watermill.Config{}))
	keys := f.insertRange(0, 2000)
	var calls atomic.Int64
	f.broker.beforeEach(func(string) error {
		if calls.Add(1)%100 == 0 {
			return errors.New("the broker is overloaded")
		}
		return nil
	})
	f.once(f.sink(watermill.Config{}))
	f.await("insert " + strings.Join(keys, ", insert "))
	if repeats := calls.Load() - 2000; repeats*10 >= calls.Load() {
		f.t.Errorf("%d of %d calls were repeats", repeats, calls.Load())
	}
}

func projectorsChooseTheMessages(f *fixture) {
	type order struct{ N int }
	parity := watermill.Project("orders", func(_ context.Context, c pipeline.Change[order]) ([]watermill.Message, error) {
		switch c.Document.N {
		case 1:
			return nil, nil
		case 2:
			return []watermill.Message{{Topic: "lost"}, {}}, nil
		}
		return []watermill.Message{
			{Topic: "numbers", Payload: fmt.Append(nil, c.Document.N), Metadata: message.Metadata{"name": "Number"}},
			{Topic: "audit", ID: "own-" + c.Key},
		}, nil
	})
	f.insertRange(0, 4)
	f.once(watermill.New(&f.broker, f.ledger, watermill.Config{}, parity, keysTo("keys")), pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park}))
	var got []string
	for _, msg := range f.broker.all() {
		got = append(got, fmt.Sprintf("%s:%s:%s", msg.Metadata["topic"], msg.Metadata[watermill.MetadataName], msg.Payload))
	}
	want := "numbers:Number:0 audit:orders: keys:orders:k00000 keys:orders:k00001 numbers:Number:3 audit:orders: keys:orders:k00003"
	if strings.Join(got, " ") != want {
		f.t.Fatalf("the messages are %s", got)
	}
	if ids := f.broker.ids(); distinct(ids) != len(ids) || ids[1] != "own-k00000" || uuid.Validate(ids[0]) != nil {
		f.t.Errorf("the ids are %q", ids)
	}
	f.awaitStatus("the change whose message has no topic is parked", func(s pipeline.Status) bool { return s.Parked == 1 })
}
