package postgres

import (
	"context"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
	sinkledger "github.com/tidemark-cdc/tidemark/sinks/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
)

// lease decorates the ledger's lease, so that its attempts run the sink's projectors.
type lease struct {
	*ledger.Lease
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
	return &lease{Lease: held, sink: s, park: bid.Park}, nil
}

func (l *lease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	return l.BeginAsLedger(ctx, lane)
}

func (l *lease) BeginAsLedger(ctx context.Context, lane int) (sinkledger.Attempt, dedup.Row, error) {
	tx, row, err := l.Lease.Begin(ctx, lane)
	if err != nil {
		return nil, row, err
	}
	return &attempt{sink: l.sink, park: l.park, tx: tx, layouts: table.Layouts{Tx: tx, Set: l.sink.tables}}, row, nil
}
