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

func copyParkAndRebuild(s *shop) {
	ctx, source, sink := s.Context(), mongodb.Watch(s.db), s.sink(watermill.Config{})
	s.on(func(key string) error {
		if key == "b" || key == "d" {
			return pipeline.Permanent(errors.New("too large"))
		}
		return nil
	})
	s.insert("a", "b")
	s.run(sink, pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park}))
	s.await("copy a")
	s.awaitStatus("the copy's end", func(status pipeline.Status) bool { return status.Parked == 1 && len(status.Walks) == 0 })
	s.insert("c", "d", "e")
	s.await("copy a, insert c, insert e")
	s.awaitStatus("two parked events", func(status pipeline.Status) bool { return status.Parked == 2 })

	s.refuse.Store(nil)
	s.must(pipeline.RetryParked(ctx, s.stream, source, sink, nil, quiet))
	const retried = "copy a, insert c, insert e, replace b, replace d"
	s.await(retried)
	_, err := pipeline.Rebuild(ctx, s.stream, source, sink, nil, quiet)
	s.must(err)
	s.await(retried + ", copy a, copy b, copy c, copy d, copy e")
}

// The copy's first chunk is published in part and never committed, and then its documents change.
func failedCopyLosesNoChange(s *shop) {
	sink := s.sink(watermill.Config{})
	s.on(func(key string) error {
		if key == "c" {
			return errors.New("the broker is down")
		}
		return nil
	})
	s.insert("a", "b", "c")
	stop := s.run(sink)
	s.await("copy a, copy b")
	stop()
	_, err := s.db.Collection("orders").ReplaceOne(s.Context(), bson.M{"_id": "a"}, bson.M{"n": 2})
	s.must(err)
	_, err = s.db.Collection("orders").DeleteOne(s.Context(), bson.M{"_id": "b"})
	s.must(err)
	s.refuse.Store(nil)
	s.run(sink)
	s.awaitStatus("both changes", func(status pipeline.Status) bool { return status.Applied == 2 && len(status.Walks) == 0 })
	if ops := s.metadata(watermill.MetadataOp); !slices.Contains(ops, "replace") || !slices.Contains(ops, "delete") {
		s.Fatalf("the messages are %q", ops)
	}
}

func idleStreamOnlyRenews(s *shop) {
	ctx, sink := s.Context(), s.sink(watermill.Config{})
	s.insert("a")
	s.run(sink, pipeline.WithLanes(2), pipeline.WithLease(3*time.Second))
	s.await("copy a")
	writes, err := s.db.Collection("tidemark_streams").Watch(ctx, mongo.Pipeline{})
	s.must(err)
	defer func() { _ = writes.Close(ctx) }()
	// Three renewals in a row that store the progress, with no write between them.
	for renewals, all := 0, 0; renewals < 3; all++ {
		if !writes.Next(ctx) || all > 40 {
			s.Fatalf("after %d writes the stream still commits (%v)", all, writes.Err())
		}
		var write struct {
			Description struct {
				Updated bson.M `bson:"updatedFields"`
			} `bson:"updateDescription"`
			Whole bson.M `bson:"fullDocument"`
		}
		s.must(writes.Decode(&write))
		renewals++
		if write.Description.Updated["expires_at"] == nil && write.Whole == nil {
			renewals = 0
		}
	}
	s.must(pipeline.Wait(ctx, s.stream, mongodb.Watch(s.db), sink, quiet))
	s.insert("b")
	s.await("copy a, insert b")
}

func hungPublishIsNotPassed(s *shop) {
	hung := make(chan struct{})
	free := sync.OnceFunc(func() { close(hung) })
	defer free()
	var calls atomic.Int64
	s.on(func(string) error {
		calls.Add(1)
		<-hung
		return nil
	})
	s.insert("a")
	stop := s.run(s.sink(watermill.Config{Timeout: 100 * time.Millisecond}), pipeline.WithLease(time.Second))
	s.awaitStatus("BUSY", func(status pipeline.Status) bool { return status.Cause == recovery.Busy })
	if n := calls.Load(); n != 1 {
		s.Fatalf("Publish was called %d times beside a call that hangs", n)
	}
	free()
	s.awaitStatus("the copy's end", func(status pipeline.Status) bool { return status.Copied == 1 && len(status.Walks) == 0 })
	s.await("copy a")
	stop()
}
