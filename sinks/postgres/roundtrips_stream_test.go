package postgres_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// claimCounter is a sink that counts the claims which take a round trip of their own.
type claimCounter struct {
	*postgres.Sink
	// beforeAssuming is called before each attempt that assumes its claim. It may change the row, or fail the attempt.
	beforeAssuming func(row *dedup.Row, events []pipeline.Event) error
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
	if err := l.sink.beforeAssuming(&row, events); err != nil {
		return nil, err
	}
	return l.Lease.(pipeline.ClaimAssumer).BeginAssuming(ctx, lane, row, events)
}

func TestStreamThatAssumesItsClaims(t *testing.T) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	link := pg.Link()
	s := newShop(t, pg, link.URL())
	runOnce := func(beforeAssuming func(*dedup.Row, []pipeline.Event) error) (claims int64) {
		sink := &claimCounter{Sink: postgres.New(s.sinkPool, postgres.Mirror("orders", pgx.Identifier{"orders"})), beforeAssuming: beforeAssuming}
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		s.must(pipeline.Run(ctx, "s", s.source, sink, pipeline.Once(), pipeline.WithLanes(1), pipeline.WithLogger(slog.New(slog.DiscardHandler))))
		s.want(`select count(*) from orders`, strconv.Itoa(s.inserted))
		s.want(`select coalesce(state->>'applied', '0') from tidemark.lanes`, strconv.Itoa(s.inserted-shopOrders))
		return sink.claims.Load()
	}
	undisturbed := func(*dedup.Row, []pipeline.Event) error { return nil }
	runOnce(undisturbed) // the copy

	s.insertAtBothEnds()
	if claims := runOnce(undisturbed); claims != 0 {
		t.Errorf("%d claims have taken a round trip of their own", claims)
	}

	s.insertAtBothEnds()
	claims := runOnce(func(row *dedup.Row, _ []pipeline.Event) error {
		row.Lane.Applied++
		return nil
	})
	if claims == 0 {
		t.Error("no lane was claimed after a wrong assumption")
	}

	s.insert(1001, 1002, 1003, 1004, 1005) // enough for a COPY
	loseReply := sync.OnceValue(link.LoseCommitReply)
	runOnce(func(_ *dedup.Row, events []pipeline.Event) error {
		if len(events) > 0 {
			loseReply()
		}
		return nil
	})
	select {
	case <-loseReply():
	default:
		t.Error("no reply to a commit was lost")
	}

	s.insertAtBothEnds()
	var failures atomic.Int64
	runOnce(func(_ *dedup.Row, events []pipeline.Event) error {
		if len(events) == 0 {
			return nil
		}
		if failures.Add(1) > 2 { // each of the two changes may have a batch of its own
			t.Error("a batch that has failed was not claimed in the usual way")
			return nil
		}
		return errors.New("this fails only in an attempt that assumes its claim")
	})
}
