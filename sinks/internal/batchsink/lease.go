package batchsink

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/leasetrust"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/internal/ledger"
)

// lease decorates the ledger's lease. That lease fences the checkpoint, but nothing fences the destination, so the
// holder writes only while it knows that no other process can have the lease.
type lease[T any] struct {
	ledger.Lease
	sink   *sink[T]
	bid    pipeline.Bid
	encode Encoder[T]
	trust  *leasetrust.Tracker
	report atomic.Pointer[json.RawMessage]
}

func (s *sink[T]) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	encode, err := s.config.NewEncoder(bid)
	if err != nil {
		return nil, err
	}
	sent := leasetrust.Now()
	inner, err := s.AcquireAsLedger(ctx, bid)
	if err != nil {
		return nil, err
	}
	l := &lease[T]{Lease: inner, sink: s, bid: bid, encode: encode, trust: leasetrust.New(bid.Lease)}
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
