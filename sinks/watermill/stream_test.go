package watermill_test

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func copyParkAndRebuild(f *fixture) {
	ctx, source, sink := f.t.Context(), mongodb.Watch(f.db), f.sink(watermill.Config{})
	f.broker.beforeEach(func(key string) error {
		if key == "b" || key == "d" {
			return pipeline.Permanent(errors.New("too large"))
		}
		return nil
	})
	f.insert("a", "b")
	f.run(sink, pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park}))
	f.await("copy a")
	f.awaitStatus("the copy's end", func(status pipeline.Status) bool { return status.Parked == 1 && len(status.Walks) == 0 })
	f.insert("c", "d", "e")
	f.await("copy a, insert c, insert e")
	f.awaitStatus("two parked events", func(status pipeline.Status) bool { return status.Parked == 2 })

	f.broker.reject.Store(nil)
	f.must(pipeline.RetryParked(ctx, f.stream, source, sink, nil, quiet))
	const retried = "copy a, insert c, insert e, replace b, replace d"
	f.await(retried)
	_, err := pipeline.Rebuild(ctx, f.stream, source, sink, nil, quiet)
	f.must(err)
	f.await(retried + ", copy a, copy b, copy c, copy d, copy e")
}

// The copy's first chunk is published in part and never committed, and then its documents change.
func failedCopyLosesNoChange(f *fixture) {
	sink := f.sink(watermill.Config{})
	f.broker.beforeEach(func(key string) error {
		if key == "c" {
			return errors.New("the broker is down")
		}
		return nil
	})
	f.insert("a", "b", "c")
	stop := f.run(sink)
	f.await("copy a, copy b")
	stop()
	_, err := f.db.Collection("orders").ReplaceOne(f.t.Context(), bson.M{"_id": "a"}, bson.M{"n": 2})
	f.must(err)
	_, err = f.db.Collection("orders").DeleteOne(f.t.Context(), bson.M{"_id": "b"})
	f.must(err)
	f.broker.reject.Store(nil)
	f.run(sink)
	f.awaitStatus("both changes", func(status pipeline.Status) bool { return status.Applied == 2 && len(status.Walks) == 0 })
	if ops := f.broker.metadata(watermill.MetadataOp); !slices.Contains(ops, "replace") || !slices.Contains(ops, "delete") {
		f.t.Fatalf("the messages are %q", ops)
	}
}

func idleStreamOnlyRenews(f *fixture) {
	ctx, sink := f.t.Context(), f.sink(watermill.Config{})
	f.insert("a")
	f.run(sink, pipeline.WithLanes(2), pipeline.WithLease(3*time.Second))
	f.await("copy a")
	writes, err := f.db.Collection("tidemark_streams").Watch(ctx, mongo.Pipeline{})
	f.must(err)
	defer func() { _ = writes.Close(ctx) }()
	// Wait for three renewals in a row, with no commit between them.
	for renewals, all := 0, 0; renewals < 3; all++ {
		if !writes.Next(ctx) || all > 40 {
			f.t.Fatalf("after %d writes the stream still commits (%v)", all, writes.Err())
		}
		var write struct {
			Description struct {
				Updated bson.M `bson:"updatedFields"`
			} `bson:"updateDescription"`
			Whole bson.M `bson:"fullDocument"`
		}
		f.must(writes.Decode(&write))
		renewals++
		if write.Description.Updated["expires_at"] == nil && write.Whole == nil {
			renewals = 0
		}
	}
	f.must(pipeline.Wait(ctx, f.stream, mongodb.Watch(f.db), sink, quiet))
	f.insert("b")
	f.await("copy a, insert b")
}

func hungPublishIsNotOvertaken(f *fixture) {
	hung := make(chan struct{})
	release := sync.OnceFunc(func() { close(hung) })
	defer release()
	var calls atomic.Int64
	f.broker.beforeEach(func(string) error {
		calls.Add(1)
		<-hung
		return nil
	})
	f.insert("a")
	stop := f.run(f.sink(watermill.Config{Timeout: 100 * time.Millisecond}), pipeline.WithLease(time.Second))
	f.awaitStatus("BUSY", func(status pipeline.Status) bool { return status.Cause == recovery.Busy })
	if n := calls.Load(); n != 1 {
		f.t.Fatalf("Publish was called %d times while a call hung", n)
	}
	release()
	f.awaitStatus("the copy's end", func(status pipeline.Status) bool { return status.Copied == 1 && len(status.Walks) == 0 })
	f.await("copy a")
	stop()
}
