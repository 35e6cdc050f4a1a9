package postgres

import (
	"context"
	"encoding/json"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
	sinkledger "github.com/tidemark-cdc/tidemark/sinks/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
)

// lease joins the ledger's lease to the sink whose projectors its attempts run.
type lease struct {
	held *ledger.Lease
	sink *Sink
	park bool
}

var _ pipeline.Diagnoser = (*lease)(nil)

// Acquire implements pipeline.Sink.
func (s *Sink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	return s.AcquireAsLedger(ctx, bid)
}

// AcquireAsLedger makes the sink an atleastonce.Ledger. Programs do not call it.
func (s *Sink) AcquireAsLedger(ctx context.Context, bid pipeline.Bid) (sinkledger.Lease, error) {
	held, err := s.leases.Acquire(ctx, bid)
	if err != nil {
		return nil, err
	}
	return &lease{held: held, sink: s, park: bid.Park}, nil
}

func (l *lease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	return l.BeginAsLedger(ctx, lane)
}

func (l *lease) BeginAsLedger(ctx context.Context, lane int) (sinkledger.Attempt, dedup.Row, error) {
	tx, row, err := l.held.Begin(ctx, lane)
	if err != nil {
		return nil, row, err
	}
	return &attempt{sink: l.sink, park: l.park, tx: tx, layouts: table.Layouts{Tx: tx, Set: l.sink.tables}}, row, nil
}

func (l *lease) Epoch() dedup.Epoch { return l.held.Epoch() }

func (l *lease) Fence(ctx context.Context) error { return l.held.Fence(ctx) }

func (l *lease) Renew(ctx context.Context, report json.RawMessage) error {
	return l.held.Renew(ctx, report)
}

func (l *lease) Release(ctx context.Context, report json.RawMessage) error {
	return l.held.Release(ctx, report)
}

func (l *lease) Rewrite(ctx context.Context, from, to checkpoint.Ledger, gap *checkpoint.Gap) error {
	return l.held.Rewrite(ctx, from, to, gap)
}

func (l *lease) Diagnose(ctx context.Context, lane int) (string, error) {
	return l.held.Diagnose(ctx, lane)
}
