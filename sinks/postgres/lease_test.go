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

func take(t *testing.T, sink *postgres.Sink, owner string) pipeline.Lease {
	t.Helper()
	lease, err := sink.Acquire(t.Context(), pipeline.Bid{Stream: "s", Owner: owner, Lease: time.Hour, Report: report})
	check(t, err)
	t.Cleanup(func() { _ = lease.Release(t.Context(), report) })
	return lease
}

// started returns a stream of two lanes whose holder's lease has run out.
func started(t *testing.T) (*integration.Postgres, *postgres.Sink, pipeline.Lease, checkpoint.Ledger) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	sink := postgres.New(pg.Pool())
	check(t, sink.Prepare(t.Context()))
	lease, ledger := take(t, sink, "first"), checkpoint.NewLedger(at("a"), 2)
	check(t, lease.Rewrite(t.Context(), nil, ledger, nil))
	_, err := sink.Acquire(t.Context(), pipeline.Bid{Stream: "s", Owner: "early", Lease: time.Hour, Report: report})
	if held, ok := errors.AsType[*dedup.HeldError](err); !ok || held.Owner != "first" {
		t.Fatalf("taking a live lease gave %v", err)
	}
	_, err = pg.Pool().Exec(t.Context(), `update tidemark.streams set expires_at = now()`)
	check(t, err)
	return pg, sink, lease, ledger
}

func TestDeposedHolderCanWriteNothing(t *testing.T) {
	_, sink, old, ledger := started(t)
	ctx := t.Context()
	open, _, err := old.Begin(ctx, 0)
	check(t, err)
	defer open.Rollback(ctx)

	successor := take(t, sink, "second")
	check(t, successor.Fence(ctx))
	if open.Commit(ctx, checkpoint.Lane{Checkpoint: at("b"), Of: 2}) == nil {
		t.Error("an attempt from before the fence committed")
	}
	theirs, _, err := successor.Begin(ctx, 0)
	check(t, err)
	defer theirs.Rollback(ctx)

	late, row, err := old.Begin(ctx, 1)
	check(t, err)
	late.Rollback(ctx)
	_, _, beginErr := old.Begin(ctx, 0)
	for name, err := range map[string]error{
		"a free lane": old.Epoch().Admit(row.Epoch), "a held lane": beginErr, "Fence": old.Fence(ctx), "Renew": old.Renew(ctx, report),
		"Rewrite": old.Rewrite(ctx, ledger, ledger.Move(at("z")), nil), "Release": old.Release(ctx, report),
	} {
		if !errors.Is(err, dedup.ErrDeposed) {
			t.Errorf("%s gave %v, want ErrDeposed", name, err)
		}
	}
	check(t, theirs.Commit(ctx, ledger[0])) // the old holder's Fence did not end it
	record, err := sink.Read(ctx, "s")
	if err != nil || record.Owner != "second" || !record.Ledger.Same(ledger) {
		t.Fatalf("the record is %+v (%v)", record, err)
	}
}

func TestDeposedHolderThatFreezesOnAStampedLaneIsEnded(t *testing.T) {
	_, sink, old, _ := started(t)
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
	pg, _, old, _ := started(t)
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

	err = take(t, postgres.New(pool), "second").Fence(ctx)
	if busy, ok := errors.AsType[*dedup.BusyError](err); !ok || !strings.Contains(busy.Holder, "tidemark epoch 1") {
		t.Fatalf("Fence gave %v, want BUSY with the holder", err)
	}
}

func TestRewriteIsAllOrNothingAndOnlyFromTheStoredLedger(t *testing.T) {
	_, sink, lease, ledger := started(t)
	ctx, gap := t.Context(), &checkpoint.Gap{Cause: "moved", Effect: "a NUL \x00 and a ' stay text"}
	one, _ := ledger.Reshape(1)
	if lease.Rewrite(ctx, ledger.Advance(at("b")), one, gap) == nil {
		t.Fatal("a rewrite from another ledger was taken")
	}
	check(t, lease.Rewrite(ctx, ledger, one, gap))
	record, err := sink.Read(ctx, "s")
	if err != nil || !record.Ledger.Same(one) || len(record.Gaps) != 1 || record.Gaps[0] != *gap {
		t.Fatalf("the record is %+v (%v)", record, err)
	}
}
