package watermill_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// An outbox deletes its documents, and the insert that was parked must outlast that.
func projectorMissesNoParkedChange(f *fixture) {
	var mended atomic.Bool
	sink := watermill.New(&f.broker, f.ledger, watermill.Config{},
		watermill.Project("orders", func(_ context.Context, c pipeline.Change[bson.Raw]) ([]watermill.Message, error) {
			if c.Key == "a" && c.Op == pipeline.OpInsert && !mended.Load() {
				return nil, pipeline.Permanent(errors.New("it is not understood"))
			}
			return []watermill.Message{{Topic: "orders"}}, nil
		}))
	park := pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park})
	f.once(sink, park)
	f.insert("a", "b")
	_, err := f.db.Collection("orders").DeleteOne(f.t.Context(), bson.M{"_id": "a"})
	f.must(err)
	f.once(sink, park)
	f.await("insert b")
	mended.Store(true)
	f.must(pipeline.RetryParked(f.t.Context(), f.stream, mongodb.Watch(f.db), sink, nil, park, quiet))
	f.await("insert b, insert a, delete a")
}

// The _ids fall as the versions rise. A live event is acknowledged alone, so its sequence commits in the middle of a span.
func subscriberGetsALogInSequence(f *fixture) {
	type event struct {
		ID      int `bson:"_id"`
		Version int
	}
	log := f.db.Collection("events")
	_, err := log.Indexes().CreateOne(f.t.Context(), mongo.IndexModel{Keys: bson.M{"version": 1}, Options: options.Index().SetUnique(true)})
	f.must(err)
	appendVersions := func(versions ...int) {
		var events []event
		for _, v := range versions {
			events = append(events, event{-v, v})
		}
		_, err := log.InsertMany(f.t.Context(), events)
		f.must(err)
	}
	projector := watermill.Project("events", func(_ context.Context, c pipeline.Change[event]) ([]watermill.Message, error) {
		return []watermill.Message{{Topic: "events", Payload: fmt.Append(nil, c.Document.Version)}}, nil
	}, watermill.EventLog("", "version"))

	appendVersions(1, 2, 3)
	sub := f.runSubscriber(patient, projector)
	messages := f.subscribe(sub, "events")
	for _, version := range []string{"1", "2", "3"} {
		f.receive(messages, version).Ack()
	}
	f.awaitStatus("the copy's end", func(s pipeline.Status) bool { return s.Copied == 3 && len(s.Walks) == 0 })
	appendVersions(4, 5, 6)
	f.receive(messages, "4").Ack()
	f.receive(messages, "5")
	f.awaitStatus("the mark passes one event", func(s pipeline.Status) bool { return s.Applied == 1 })
	f.must(sub.Close())

	messages = f.subscribe(f.runSubscriber(patient, projector), "events")
	f.receive(messages, "5").Ack()
	f.receive(messages, "6").Ack()
}
