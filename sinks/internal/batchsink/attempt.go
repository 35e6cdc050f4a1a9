package batchsink

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
)

// commitInterval is how often a long attempt commits what it has written, and so about how much work a crash repeats.
const commitInterval = 250 * time.Millisecond

// attempt decorates an attempt of the ledger. Its methods return only when everything is written, so the ledger's
// Commit never comes before a write.
type attempt[T any] struct {
	batchledger.Attempt
	lease  *lease[T]
	report pipeline.ParkReport
}

var _ interface {
	pipeline.IncrementalProjector
	pipeline.ParkReporter
	pipeline.Unparker
} = (*attempt[string])(nil)

func (a *attempt[T]) Project(ctx context.Context, events []pipeline.Event) error {
	return a.newWriter(a.lease.bid.Park).writeAll(ctx, events)
}

func (a *attempt[T]) ProjectIncrementally(ctx context.Context, events []pipeline.Event, commit pipeline.CommitThrough) error {
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	w := a.newWriter(a.lease.bid.Park)
	w.commit, w.commitDue = commit, ticker.C
	err := w.writeAll(ctx, events)
	if err != nil {
		_ = w.commitDone() // If this fails too, the events are only repeated.
	}
	return err
}

func (a *attempt[T]) Retry(ctx context.Context, entries []pipeline.Parked) error {
	return a.newWriter(true).retry(ctx, entries)
}

func (a *attempt[T]) CommitReporting(ctx context.Context, report func(pipeline.ParkReport) checkpoint.Lane) error {
	return a.Commit(ctx, report(a.report))
}

func (a *attempt[T]) newWriter(park bool) *writer[T] {
	return &writer[T]{lease: a.lease, ledger: a.Attempt, report: &a.report, park: park}
}
