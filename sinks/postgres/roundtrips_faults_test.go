package postgres_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestOneRoundTripUnderFaults(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"a holder freezes before it sends":                  holderFreezesBeforeItSends,
		"a holder freezes in a COPY":                        holderFreezesInACopy,
		"a holder is deposed after it has sent the commit":  holderIsDeposedAfterItSentTheCommit,
		"a large COPY fails at its first row":               largeCopyFailsAtItsFirstRow,
		"an earlier failure is not blamed on a value check": earlierFailureIsNotBlamedOnAValueCheck,
	})
}

// beginFrozen starts a holder whose attempt has projected the events. It returns the function that commits that attempt.
func (r *harness) beginFrozen(events []pipeline.Event) (commit func() error) {
	r.start(halting, mirror(orders))
	row, frozen := r.storeLane(nil), r.lease
	attempt, err := frozen.(pipeline.ClaimAssumer).BeginAssuming(r.Context(), 0, row, events)
	r.must(err)
	end := func() {
		attempt.Rollback(r.Context())
		_ = frozen.Release(r.Context(), report) // it has been deposed
	}
	if err := attempt.Project(r.Context(), events); err != nil {
		end()
		r.Fatal(err)
	}
	r.lease = nil
	return func() error {
		defer end()
		row.Lane.Applied += int64(len(events))
		return attempt.Commit(r.Context(), row.Lane)
	}
}

// takeOver replaces the holder. The lane's state stays the same, so only its epoch can stop the old holder.
func (r *harness) takeOver() {
	r.sql(`update tidemark.streams set expires_at = '-infinity'`)
	lease, err := r.sink.Acquire(r.Context(), pipeline.Bid{Stream: "s", Owner: "successor", Lease: time.Hour, Report: report})
	r.must(err)
	r.lease = lease
	r.must(lease.Fence(r.Context()))
}

// wantNothingCommitted takes the result of a deposed holder's commit.
func (r *harness) wantNothingCommitted(err error) {
	r.Helper()
	if err == nil {
		r.Fatal("the deposed holder has committed")
	}
	r.want(`select count(*) from orders`, "0")
	r.want(`select coalesce(state->>'applied', '0') from tidemark.lanes`, "0")
}

// largeInserts returns inserts of 10 KB each.
func largeInserts(n int) []pipeline.Event {
	return many(n, func(i int) pipeline.Event { return insert(i, "n", i, "email", strings.Repeat("x", 10_000)) })
}

func holderFreezesBeforeItSends(r *harness) {
	commit := r.beginFrozen([]pipeline.Event{insert(1)})
	r.takeOver()
	err := commit()
	r.wantFailedAssumption(err)
	r.wantNothingCommitted(err)
}

func holderFreezesInACopy(r *harness) {
	commit := r.beginFrozen(largeInserts(20)) // the last rows are still in the buffer
	r.awaitValue(`select count(*) from pg_stat_progress_copy where datname = current_database()`, "1")
	r.takeOver()
	r.wantNothingCommitted(commit())
}

// Postgres has the whole transaction here, so it would commit without the holder as soon as it got the lock.
func holderIsDeposedAfterItSentTheCommit(r *harness) {
	commit := r.beginFrozen([]pipeline.Event{insert(1)})
	blocker, err := r.pool.Begin(r.Context())
	r.must(err)
	defer blocker.Rollback(context.WithoutCancel(r.Context())) //nolint:errcheck // it has ended unless the test has failed
	_, err = blocker.Exec(r.Context(), `lock table orders`)
	r.must(err)
	result := make(chan error, 1)
	go func() { result <- commit() }()
	r.awaitValue(`select count(*) from pg_locks where relation = 'orders'::regclass and not granted`, "1")
	r.takeOver()
	r.must(blocker.Rollback(r.Context()))
	r.wantNothingCommitted(<-result)
}

// The rows are more than the sockets' buffers hold, and nothing reads the error until all are sent.
func largeCopyFailsAtItsFirstRow(r *harness) {
	r.start(halting, postgres.Mirror("orders", pgx.Identifier{"copied"}))
	row := r.storeLane(nil)
	stale, events := row, largeInserts(1000)
	r.must(r.assume(&row, events[0]))
	r.wantFailedAssumption(r.assume(&stale, events...)) // Postgres skips the COPY
	r.wantFailedAssumption(r.assume(&row, events...))   // the first row exists
	r.must(r.assume(&row, events[:10]...))
	r.want(`select count(*) from copied`, "10")
}

// The check of a domain's values is the first statement that waits, so it is the one that meets any earlier failure.
func earlierFailureIsNotBlamedOnAValueCheck(r *harness) {
	r.sql(`create domain address as text; create table orders (id bigint primary key, n integer, email address)`)
	r.start(parking, postgres.Mirror("orders", pgx.Identifier{"first"}), mirror(orders))
	r.sql(`alter table first add check (id <> '2')`)
	r.fit("first", false)
	row := r.storeLane(nil)
	events := []pipeline.Event{insert(1, "email", "a"), insert(2, "email", "b")}
	for _, assumed := range []dedup.Row{{Epoch: row.Epoch + 1, Lane: row.Lane}, row} {
		r.wantFailedAssumption(r.assume(&assumed, events...))
	}
	r.must(r.attemptOnce(func(ctx context.Context, a fullAttempt) error { return a.Project(ctx, events) }))
	r.want(`select id from first`, "1")
	r.want(`select target || ':' || key from tidemark.parked`, "first:2")
}
