package postgres

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/view"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file has what pipeline.Pause and pipeline.Forget need of the sink.

var (
	_ pipeline.Lister      = (*Sink)(nil)
	_ pipeline.Interrupter = (*Sink)(nil)
	_ pipeline.Forgetter   = (*lease)(nil)
)

// StreamsUnder implements pipeline.Lister.
func (s *Sink) StreamsUnder(ctx context.Context, name string) ([]string, error) {
	return ledger.StreamsUnder(ctx, s.pool, name)
}

// Interrupt implements pipeline.Interrupter. It ends the builds of the stream's indexes and the refreshes of its views.
func (s *Sink) Interrupt(ctx context.Context, stream string) error {
	return ledger.Interrupt(ctx, s.pool, stream)
}

// Forget implements pipeline.Forgetter. It also stops the stream's views, so that their triggers no longer slow down
// whoever writes the tables next.
func (l *lease) Forget(ctx context.Context) error {
	return l.Remove(ctx, func(session *wire.Session) error {
		return view.Step{Set: l.sink.views, Session: session, Group: l.bid.Group}.StopAll(ctx)
	})
}
