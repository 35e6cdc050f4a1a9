package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// Apply gives hand-made changes to projectors, through the real sink and in one transaction. It
// needs no MongoDB, and can be called any number of times on one pool.
//
// If a projector fails, or Postgres rejects the commit, nothing takes effect and Apply returns an
// error that wraps theirs. It does not retry. A change that no stream could give these projectors,
// such as one to a collection that none of them names, fails the test.
//
// A change with the Op OpCopy goes to each projector of its collection that takes copies. No reset
// hook is called. The tables of postgres.Tables are created if they do not exist.
//
// Documents are encoded as BSON and decoded again, so T need not be the projectors' type. What a
// change leaves out is filled in:
//
//   - Op: an update if it has a Delta or both documents, a delete if it has only Before, and an
//     insert if it has only Document. An update's Delta is empty.
//   - ID: the _id of its documents, else the Key as a string, else a new ObjectID.
//   - Key: the text of the ID.
//   - Namespace: the database "test", and the projectors' collection if they name only one.
//   - Time and ClusterTime: each from the other, else now. Cluster times rise from change to change.
func Apply[T any](t testing.TB, pool *pgxpool.Pool, changes []pipeline.Change[T], projectors ...postgres.Projector) error {
	t.Helper()
	sink := postgres.New(pool, projectors...)
	events, err := handMadeEvents(changes, sink.Needs())
	if err != nil {
		t.Fatal(err)
	}
	var rejection error
	must(t, "apply the changes", func(ctx context.Context) (err error) {
		rejection, err = applyEvents(ctx, sink, events)
		return err
	})
	return rejection
}

// applyEvents does for one span what the holder of a new stream would. It keeps the span's own
// failure apart from any other, which a test that expects an error must not mistake for it.
func applyEvents(ctx context.Context, sink pipeline.Sink, events []pipeline.Event) (rejection, err error) {
	if err := sink.Prepare(ctx); err != nil {
		return nil, err
	}
	if fitter, ok := sink.(pipeline.Fitter); ok {
		for _, need := range sink.Needs() {
			if _, err := fitter.Fit(ctx, need.Target, false); err != nil {
				return nil, err
			}
		}
	}
	report, stream := json.RawMessage(`{}`), freshDatabaseName()
	lease, err := sink.Acquire(ctx, pipeline.Bid{Stream: stream, Group: stream, Owner: "integration.Apply", Lease: faultLimit, Report: report})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, lease.Release(ctx, report)) }()
	if reserver, ok := sink.(pipeline.Reserver); ok {
		if err := reserver.Reserve(ctx, pipeline.Reservation{Stream: stream, Group: stream, New: true}); err != nil {
			return nil, err
		}
	}

	ledger := checkpoint.NewLedger(checkpoint.Checkpoint{Position: checkpoint.Position{}.Next()}, 1)
	if err := lease.Rewrite(ctx, nil, ledger, nil); err != nil {
		return nil, fmt.Errorf("start a ledger: %w", err)
	}
	attempt, _, err := lease.Begin(ctx, 0)
	if err != nil {
		return nil, err
	}
	defer attempt.Rollback(ctx)
	return commitSpans(ctx, attempt, ledger[0], spansOf(events, sink.Needs())), nil
}

func commitSpans(ctx context.Context, attempt pipeline.Attempt, lane checkpoint.Lane, spans [][]pipeline.Event) error {
	for _, span := range spans {
		for i := range span {
			lane.Checkpoint.Position = lane.Checkpoint.Position.Next()
			span[i].Position = lane.Checkpoint.Position
			lane.Applied++
		}
		if err := attempt.Project(ctx, span); err != nil {
			return err
		}
	}
	return attempt.Commit(ctx, lane)
}
