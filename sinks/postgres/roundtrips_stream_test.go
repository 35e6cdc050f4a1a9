package postgres_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// claimCounter is a sink that counts the claims which take a round trip of their own.
type claimCounter struct {
	*postgres.Sink
	// assumesWrongly makes Postgres find each lane other than the attempt has assumed.
	assumesWrongly bool
	claims         atomic.Int64
}

func (s *claimCounter) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	lease, err := s.Sink.Acquire(ctx, bid)
	if err != nil {
		return nil, err
	}
	return claimCountingLease{lease, s}, nil
}

type claimCountingLease struct {
	pipeline.Lease
	sink *claimCounter
}

func (l claimCountingLease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	l.sink.claims.Add(1)
	return l.Lease.Begin(ctx, lane)
}

func (l claimCountingLease) BeginAssuming(ctx context.Context, lane int, row dedup.Row, events []pipeline.Event) (pipeline.Attempt, error) {
	if l.sink.assumesWrongly {
		row.Lane.Applied++
	}
	return l.Lease.(pipeline.ClaimAssumer).BeginAssuming(ctx, lane, row, events)
}

func TestStreamClaimsOnlyAfterARoundTripHasFailed(t *testing.T) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	s := newShop(t, pg, pg.URL())
	runOnce := func(assumesWrongly bool) (claims int64) {
		sink := &claimCounter{Sink: postgres.New(s.sinkPool, postgres.Mirror("orders", pgx.Identifier{"orders"})), assumesWrongly: assumesWrongly}
		s.must(pipeline.Run(t.Context(), "s", s.source, sink, pipeline.Once(), pipeline.WithLogger(slog.New(slog.DiscardHandler))))
		return sink.claims.Load()
	}
	runOnce(false) // the copy
	s.insertAtBothEnds()
	if claims := runOnce(false); claims != 0 {
		t.Errorf("%d claims have taken a round trip of their own", claims)
	}
	s.insertAtBothEnds()
	if runOnce(true) == 0 {
		t.Error("no lane was claimed after a wrong assumption")
	}
	s.want(`select count(*) from orders`, "304")
	s.want(`select state->>'applied' from tidemark.lanes`, "4")
}
