// Package batchsink implements the sinks that write to a destination which has no transactions: atleastonce and
// watermill. It writes a span in batches and then commits the checkpoint to a separate ledger, so a fault can repeat a
// write but cannot lose one.
package batchsink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/leasetrust"
	"github.com/tidemark-cdc/tidemark/internal/ledgercollection"
	"github.com/tidemark-cdc/tidemark/internal/shrink"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
)

const (
	defaultTimeout = 30 * time.Second
	// The size of a batch bounds memory, and what a deposed holder can still write. The item that takes a batch past
	// maxBatchBytes is its last.
	defaultBatchSize = 100
	maxBatchBytes    = 1 << 20

	defaultRemedy = "Check the destination. If it can never take the change, mark the error with pipeline.Permanent"
)

// Sink has the methods of a sink that New returns.
type Sink interface {
	pipeline.Sink
	pipeline.Mailbox
	pipeline.Parker
	pipeline.Fitter
	pipeline.Planner
	pipeline.Counter
	pipeline.Locator
	pipeline.Lister
}

// Config describes a destination that takes items of type T.
type Config[T any] struct {
	// Needs selects the collections. New sets their Refill.
	Needs []pipeline.Need
	// NewEncoder is called once for each lease.
	NewEncoder func(pipeline.Bid) (Encoder[T], error)
	// Write returns nil once the destination has the items. It may modify the slice.
	Write func(ctx context.Context, items []T) error
	// Describe names a call of Write in messages, such as "publish to shop.orders".
	Describe func(items []T) string
	// OneLane says that the changes to different documents must stay in order too.
	OneLane bool
	// Remedy is the advice after a call has failed. It may be empty.
	Remedy string
	// BatchSize is the most items in a call of Write, and Timeout bounds the call. Zero chooses the default.
	BatchSize int
	Timeout   time.Duration
}

type sink[T any] struct {
	batchledger.Ledger
	config    Config[T]
	abandoned abandonedCalls
	// limit keeps batches small after a failure, since a batch that fails is repeated whole.
	limit        shrink.Limit
	failedWrites atomic.Int64
}

// New does no I/O. If the arguments are invalid, or the caller passes an error about its own, every method of the
// sink that can fail returns that error.
func New[T any](store batchledger.Ledger, config Config[T], invalid error) Sink {
	for i := range config.Needs {
		config.Needs[i].Refill = pipeline.RefillRepeat
	}
	if err := cmp.Or(invalid, config.validate(store)); err != nil {
		return misconfigured{needs: config.Needs, err: &recovery.Fault{Cause: recovery.Misconfigured, Err: err}}
	}
	config.BatchSize, config.Timeout = cmp.Or(config.BatchSize, defaultBatchSize), cmp.Or(config.Timeout, defaultTimeout)
	config.Remedy = cmp.Or(config.Remedy, defaultRemedy)
	return &sink[T]{Ledger: store, config: config}
}

func (c *Config[T]) validate(store batchledger.Ledger) error {
	switch {
	case store == nil:
		return errors.New("the sink needs a ledger: use postgres.New(pool) or MongoLedger(db)")
	case len(store.Needs()) > 0:
		return errors.New("a Postgres sink that serves as a ledger must have no projectors, since it is given no changes")
	case c.Timeout < 0:
		return fmt.Errorf("the Timeout is %s, which is below zero", c.Timeout)
	case c.BatchSize < 0:
		return fmt.Errorf("the BatchSize is %d, which is below zero", c.BatchSize)
	}
	for _, need := range c.Needs {
		if ledgercollection.Matches(need.Collection) {
			return fmt.Errorf("the collection %s holds ledgers, so a stream cannot read it", need.Collection)
		}
	}
	return nil
}

func (s *sink[T]) Needs() []pipeline.Need { return s.config.Needs }

// Counters shows the calls that have failed, since one that succeeds at the next try causes no fault.
func (s *sink[T]) Counters() map[string]int64 {
	return map[string]int64{"failed_writes": s.failedWrites.Load()}
}

// Fit reports every target as occupied, so that the pipeline never skips a change on the grounds that the copy has
// yet to reach its document. A chunk may have been written even though its commit failed. The destination would then
// miss a delete, or take the document's newer state for a duplicate, because a repeated copy has the same id.
func (s *sink[T]) Fit(context.Context, string, bool) (pipeline.Shape, error) {
	return pipeline.Shape{Occupied: true, OneLane: s.config.OneLane}, nil
}

// target returns the pipeline's name for the target that a collection belongs to.
func (s *sink[T]) target(collection string) string {
	target := format.PatternTarget
	for _, need := range s.config.Needs {
		if need.Collection == collection {
			return cmp.Or(need.Target, collection)
		}
		if need.Target != "" && need.Selects(collection) {
			target = need.Target
		}
	}
	return target
}

// misconfigured is a Sink that only returns an error.
type misconfigured struct {
	needs []pipeline.Need
	err   error
}

func (m misconfigured) Needs() []pipeline.Need                              { return m.needs }
func (m misconfigured) Counters() map[string]int64                          { return nil }
func (m misconfigured) Prepare(context.Context) error                       { return m.err }
func (m misconfigured) Post(context.Context, string, json.RawMessage) error { return m.err }

func (m misconfigured) Posted(context.Context, string) (json.RawMessage, error) { return nil, m.err }

func (m misconfigured) StreamsUnder(context.Context, string) ([]string, error) { return nil, m.err }

func (m misconfigured) Acquire(context.Context, pipeline.Bid) (pipeline.Lease, error) {
	return nil, m.err
}

func (m misconfigured) Read(context.Context, string) (pipeline.Record, error) {
	return pipeline.Record{}, m.err
}

func (m misconfigured) Parked(context.Context, string, int64) ([]pipeline.Parked, error) {
	return nil, m.err
}

func (m misconfigured) Fit(context.Context, string, bool) (pipeline.Shape, error) {
	return pipeline.Shape{}, m.err
}

// lease decorates the ledger's lease. That lease fences the checkpoint, but nothing fences the destination, so the
// holder writes only while it knows that no other process can have the lease.
type lease[T any] struct {
	batchledger.Lease
	sink    *sink[T]
	bid     pipeline.Bid
	encoder Encoder[T]
	trust   *leasetrust.Tracker
	report  atomic.Pointer[json.RawMessage]
}

func (s *sink[T]) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	encoder, err := s.config.NewEncoder(bid)
	if err != nil {
		return nil, err
	}
	sent := leasetrust.Now()
	inner, err := s.AcquireAsLedger(ctx, bid)
	if err != nil {
		return nil, err
	}
	l := &lease[T]{Lease: inner, sink: s, bid: bid, encoder: encoder, trust: leasetrust.New(bid.Lease)}
	l.trust.Record(sent, nil)
	l.report.Store(&bid.Report)
	return l, nil
}

func (l *lease[T]) Renew(ctx context.Context, report json.RawMessage) error {
	l.report.Store(&report)
	return l.renew(ctx)
}

func (l *lease[T]) renew(ctx context.Context) error {
	sent := leasetrust.Now()
	err := l.Lease.Renew(ctx, *l.report.Load())
	l.trust.Record(sent, err)
	return err
}

func (l *lease[T]) Release(ctx context.Context, report json.RawMessage) error {
	l.trust.End()
	return l.Lease.Release(ctx, report)
}

// checkHeld returns an error unless this process may write to the destination.
func (l *lease[T]) checkHeld(ctx context.Context) error {
	err := l.trust.Check(ctx, l.renew)
	if err == nil || errors.Is(err, dedup.ErrDeposed) {
		return err
	}
	return recovery.Classify(err, recovery.SinkFailed)
}

func (l *lease[T]) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	if err := l.sink.abandoned.busy(l.bid.Stream); err != nil {
		return nil, dedup.Row{}, err
	}
	inner, row, err := l.BeginAsLedger(ctx, lane)
	if err != nil {
		return nil, dedup.Row{}, err
	}
	return &attempt[T]{Attempt: inner, lease: l}, row, nil
}
