package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestDiagnoseSaysWhatAnAttemptWaitsFor(t *testing.T) {
	t.Parallel()
	pg, beats := integration.StartPostgres(t), new(heartbeat.Counter)
	ctx := heartbeat.With(t.Context(), beats)
	_, err := pg.Pool().Exec(ctx, `create table totals (n int); insert into totals values (0)`)
	check(t, err)

	// A second lease makes the diagnosis, because stalling the link stalls all of the first lease's connections.
	link := pg.Link()
	pool, err := pgxpool.New(ctx, link.URL())
	check(t, err)
	t.Cleanup(pool.Close)
	t.Cleanup(link.Heal)
	statements, ended := make(chan string), make(chan error, 1)
	sink := postgres.New(pool, postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error {
		for statement := range statements {
			_, _ = tx.Exec(ctx, statement) // some are cancelled
		}
		return nil
	}))
	direct := postgres.New(pg.Pool())
	check(t, sink.Prepare(ctx))
	lease := acquire(t, sink, "a")
	check(t, lease.Rewrite(ctx, nil, checkpoint.NewLedger(at("a"), 1), nil))
	_, err = pg.Pool().Exec(ctx, `update tidemark.streams set expires_at = now()`)
	check(t, err)
	observer := acquire(t, direct, "b").(pipeline.Diagnoser)
	want := func(text string) {
		t.Helper()
		integration.Eventually(t, text, func() error {
			finding, err := observer.Diagnose(ctx, 0)
			if err == nil && (!strings.Contains(finding, text) || strings.Contains(finding, "4111")) {
				err = fmt.Errorf("it says %q", finding)
			}
			return err
		})
	}
	want("it has no transaction in Postgres")

	attempt, _, err := lease.Begin(ctx, 0)
	check(t, err)
	go func() {
		defer attempt.Rollback(ctx)
		ended <- attempt.Project(ctx, []pipeline.Event{{Match: "orders", Op: pipeline.OpDelete, Key: "1"}})
	}()
	defer func() { link.Heal(); close(statements); <-ended }()
	statements <- `savepoint s`
	want("its projector has not returned")

	for lock, on := range map[string]string{`lock totals`: "totals", `update totals set n = 1`: "a row"} {
		blocker, err := pg.Pool().Begin(ctx)
		check(t, err)
		defer blocker.Rollback(ctx) //nolint:errcheck // it matters only if the test fails
		_, err = blocker.Exec(ctx, lock)
		check(t, err)
		statements <- `update totals set n = 4111; rollback to s`
		want(fmt.Sprintf("waits for a lock on %s, behind Postgres backend %d (user", on, blocker.Conn().PgConn().PID()))
		check(t, blocker.Rollback(ctx))
		want("its projector has not returned")
	}

	signal := func(function string) {
		_, err := pg.Pool().Exec(ctx, `select `+function+`(pid) from pg_stat_activity where application_name = 'tidemark epoch 1'`)
		check(t, err)
	}
	statements <- `do $$ begin perform pg_sleep(600); exception when query_canceled then null; end $$`
	want("is still running one statement\nLook for a slow trigger")
	signal("pg_cancel_backend")
	want("its projector has not returned")

	link.Stall()
	statements <- `select 1`
	want("waits for it, so its connection is dead")
	signal("pg_terminate_backend")
	want("no longer has its transaction, so its connection is dead")
}
