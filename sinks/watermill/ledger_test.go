package watermill_test

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
)

func (f *fixture) editLedger(fields bson.M) {
	f.t.Helper()
	_, err := f.db.Collection("tidemark_streams").UpdateByID(f.t.Context(), f.stream, bson.M{"$set": fields})
	f.must(err)
}

// The server compares the fence and the lane, so a holder whose memory is out of date cannot commit.
func staleCommitFails(f *fixture) {
	lease := f.takeLease(f.sink(watermill.Config{}), time.Hour)
	moved, err := laneAt(7).MarshalJSON()
	f.must(err)
	for _, fields := range []bson.M{{"fence": "a later one"}, {"lanes.0": string(moved)}} {
		f.editLedger(fields)
		if err := f.commitSpan(lease, eventOf(pipeline.OpInsert, "a")); !errors.Is(err, dedup.ErrRewound) {
			f.t.Fatalf("with %v the commit gave %v", fields, err)
		}
		f.must(lease.Fence(f.t.Context()))
	}
	f.must(f.commitSpan(lease, eventOf(pipeline.OpInsert, "a")))
	if record, err := f.ledger.Read(f.t.Context(), f.stream); err != nil || record.Ledger.Applied() != 8 {
		f.t.Fatalf("the record is %+v (%v)", record, err)
	}
}

func fullLedgerHalts(f *fixture) {
	lease := f.takeLease(f.sink(watermill.Config{}), time.Hour)
	f.broker.beforeEach(func(string) error { return pipeline.Permanent(errors.New("no")) })
	large := func(from, to int) (events []pipeline.Event) {
		for i := from; i < to; i++ {
			events = append(events, eventOf(pipeline.OpInsert, strconv.Itoa(i)+strings.Repeat("k", 100<<10)))
		}
		return events
	}
	f.must(f.commitSpan(lease, large(0, 15)...))
	wantFault(f.t, f.commitSpan(lease, large(15, 25)...), recovery.BadEvent, "fill the 4 MiB")
	f.must(f.commitSpan(lease, large(10, 18)...)) // The failed span takes no room, and each document has only one entry.
	if entries, err := f.ledger.Parked(f.t.Context(), f.stream, 0); err != nil || len(entries) != 18 {
		f.t.Fatalf("%d events are parked (%v)", len(entries), err)
	}
}

func unreadableLedgersAreKept(f *fixture) {
	ctx, sink := f.t.Context(), f.sink(watermill.Config{})
	f.must(f.takeLease(sink, time.Hour).Release(ctx, nil))
	f.editLedger(bson.M{"lanes.0": "{"})
	_, err := sink.Read(ctx, f.stream)
	wantFault(f.t, err, recovery.UnreadableLedger, "a lane")

	f.editLedger(bson.M{"format": 2, "lanes": "of another type"})
	_, readErr := sink.Read(ctx, f.stream)
	_, acquireErr := sink.Acquire(ctx, pipeline.Bid{Stream: f.stream, Owner: "old", Lease: time.Hour})
	for _, err := range []error{readErr, acquireErr, sink.Post(ctx, f.stream, []byte(`{}`))} {
		wantFault(f.t, err, recovery.UnreadableLedger, "newer tidemark")
	}
}
