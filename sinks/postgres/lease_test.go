package postgres_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

var report = []byte(`{}`)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func at(order string) checkpoint.Checkpoint {
	return checkpoint.Checkpoint{Position: checkpoint.Position{}.At([]byte(order))}
}

func acquire(t *testing.T, sink *postgres.Sink, owner string) pipeline.Lease {
	t.Helper()
	lease, err := sink.Acquire(t.Context(), pipeline.Bid{Stream: "s", Owner: owner, Lease: time.Hour, Report: report})
	check(t, err)
	t.Cleanup(func() { _ = lease.Release(t.Context(), report) })
	return lease
}

// expiredLease starts a stream with two lanes, and returns its holder's lease after making that expire.
func expiredLease(t *testing.T) (*integration.Postgres, *postgres.Sink, pipeline.Lease) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	sink := postgres.New(pg.Pool())
	check(t, sink.Prepare(t.Context()))
	lease, ledger := acquire(t, sink, "first"), checkpoint.NewLedger(at("a"), 2)
	check(t, lease.Rewrite(t.Context(), nil, ledger, nil))
	_, err := sink.Acquire(t.Context(), pipeline.Bid{Stream: "s", Owner: "early", Lease: time.Hour, Report: report})
	if held, ok := errors.AsType[*dedup.HeldError](err); !ok || held.Owner != "first" {
		t.Fatalf("taking a live lease gave %v", err)
	}
	_, err = pg.Pool().Exec(t.Context(), `update tidemark.streams set expires_at = now()`)
	check(t, err)
	return pg, sink, lease
}

func TestDeposedHolderThatFreezesOnAStampedLaneIsTerminated(t *testing.T) {
	_, sink, old := expiredLease(t)
	ctx := t.Context()
	successor, err := sink.Acquire(ctx, pipeline.Bid{Stream: "s", Owner: "second", Lease: time.Second, Report: report})
	check(t, err)
	defer successor.Release(ctx, report) //nolint:errcheck // the server ends with the test
	check(t, successor.Fence(ctx))
	frozen, _, err := old.Begin(ctx, 0)
	check(t, err)
	defer frozen.Rollback(ctx)
	integration.Eventually(t, "the lane to be freed", func() error {
		attempt, _, err := successor.Begin(ctx, 0)
		if err == nil {
			attempt.Rollback(ctx)
		}
		return err
	})
}

func TestFenceSaysWhoItMayNotTerminate(t *testing.T) {
	pg, _, old := expiredLease(t)
	ctx := t.Context()
	open, _, err := old.Begin(ctx, 1)
	check(t, err)
	defer open.Rollback(ctx)
	config := pg.Pool().Config()
	config.ConnConfig.User, config.ConnConfig.Password = "other_"+config.ConnConfig.Database, "pw"
	_, err = pg.Pool().Exec(ctx, `create role `+config.ConnConfig.User+` login password 'pw' in role pg_read_all_data, pg_write_all_data`)
	check(t, err)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	check(t, err)
	t.Cleanup(pool.Close)

	err = acquire(t, postgres.New(pool), "second").Fence(ctx)
	if busy, ok := errors.AsType[*dedup.BusyError](err); !ok || !strings.Contains(busy.Holder, "tidemark epoch 1") {
		t.Fatalf("Fence gave %v, want BUSY with the holder", err)
	}
}
