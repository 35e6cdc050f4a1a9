package watermill

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/internal/renewal"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// lease is the ledger's lease. That fences the checkpoint, but nothing fences a publisher. So the holder
// publishes only while it knows that nobody else can have the lease.
type lease struct {
	pipeline.Lease
	sink    *Sink
	bid     pipeline.Bid
	report  atomic.Pointer[json.RawMessage]
	renewed renewal.Last
	ended   atomic.Bool

	encoding sync.Mutex
	encoder  *format.Encoder
}

// Acquire implements pipeline.Sink.
func (s *Sink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	encoder, err := format.New(s.config.options())
	if err != nil {
		return nil, err
	}
	l := &lease{sink: s, bid: bid, encoder: encoder}
	l.report.Store(&bid.Report)
	l.renewed.Confirm(renewal.Now())
	l.Lease, err = s.ledger.Acquire(ctx, bid)
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *lease) Renew(ctx context.Context, report json.RawMessage) error {
	l.report.Store(&report)
	return l.confirm(ctx)
}

func (l *lease) confirm(ctx context.Context) error {
	sent := renewal.Now()
	err := l.Lease.Renew(ctx, *l.report.Load())
	if err == nil {
		l.renewed.Confirm(sent)
	} else if errors.Is(err, dedup.ErrDeposed) {
		l.ended.Store(true)
	}
	return err
}

func (l *lease) Release(ctx context.Context, report json.RawMessage) error {
	l.ended.Store(true)
	return l.Lease.Release(ctx, report)
}

// stillHeld costs nothing while the renewals go through.
func (l *lease) stillHeld(ctx context.Context) error {
	switch {
	case l.ended.Load():
		return dedup.ErrDeposed
	case l.renewed.Within(l.bid.Lease):
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, l.bid.Lease)
	defer cancel()
	err := l.confirm(ctx)
	if err == nil || errors.Is(err, dedup.ErrDeposed) {
		return err
	}
	return recovery.Classify(err, recovery.SinkFailed)
}

func (l *lease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	if err := l.sink.courier.busy(l.bid.Stream); err != nil {
		return nil, dedup.Row{}, err
	}
	inner, row, err := l.Lease.Begin(ctx, lane)
	if err != nil {
		return nil, dedup.Row{}, err
	}
	lot, ok := inner.(parking.Lot)
	if !ok {
		inner.Rollback(ctx)
		return nil, dedup.Row{}, &recovery.Fault{
			Cause: recovery.Misconfigured, Err: errors.New("a Watermill sink's ledger must come from MongoLedger or from postgres.New"),
		}
	}
	return &attempt{Attempt: inner, lot: lot, lease: l}, row, nil
}
