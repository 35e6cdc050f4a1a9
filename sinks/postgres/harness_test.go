package postgres_test

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// harness drives a sink as the pipeline would, with events that the test builds.
type harness struct {
	*testing.T
	pool  *pgxpool.Pool
	sink  *postgres.Sink
	lease pipeline.Lease
	// comparing is the running walk that compares, if any. Each span reports its changes to it through Met.
	comparing *pipeline.Walk
}

// runCases runs each case in its own database, on one server.
func runCases(t *testing.T, all map[string]func(*harness)) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	for name, run := range all {
		t.Run(name, func(t *testing.T) { inOwnDatabase(t, pg, run) })
	}
}

func inOwnDatabase(t *testing.T, pg *integration.Postgres, run func(*harness)) {
	config := pg.Pool().Config()
	config.ConnConfig.Database = "case_" + strings.ToLower(rand.Text())
	_, err := pg.Pool().Exec(t.Context(), "create database "+config.ConnConfig.Database)
	check(t, err)
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(t.Context()), config)
	check(t, err)
	defer func() {
		pool.Close()
		_, _ = pg.Pool().Exec(t.Context(), "drop database "+config.ConnConfig.Database+" with (force)") // the server may outlive the test
	}()
	r := &harness{T: t, pool: pool}
	defer r.release()
	run(r)
}

func (r *harness) must(err error) {
	r.Helper()
	check(r.T, err)
}

func (r *harness) release() {
	if r.lease != nil {
		r.must(r.lease.Release(r.Context(), report))
		r.lease = nil
	}
}

// prepare creates and prepares a new sink, as a new process would.
func (r *harness) prepare(projectors ...postgres.Projector) error {
	r.sink = postgres.New(r.pool, projectors...)
	return r.sink.Prepare(r.Context())
}

const (
	halting = false
	parking = true
)

func (r *harness) start(park bool, projectors ...postgres.Projector) {
	r.Helper()
	r.release()
	r.must(r.prepare(projectors...))
	lease, err := r.sink.Acquire(r.Context(), pipeline.Bid{Stream: "s", Owner: "test", Lease: time.Hour, Report: report, Park: park})
	r.must(err)
	r.lease = lease
	for _, need := range r.sink.Needs() {
		r.fit(need.Target, true)
	}
}

func (r *harness) fit(target string, alter bool) pipeline.Shape {
	r.Helper()
	shape, err := r.sink.Fit(r.Context(), target, alter)
	r.must(err)
	return shape
}

type fullAttempt interface {
	pipeline.Attempt
	pipeline.Walker
	pipeline.Unparker
}

// attempt runs and commits an attempt. If the tables were altered, it fits them again and repeats the attempt.
func (r *harness) attempt(do func(context.Context, fullAttempt) error) error {
	r.Helper()
	err := r.attemptOnce(do)
	if !errors.Is(err, pipeline.ErrDestinationChanged) {
		return err
	}
	for _, need := range r.sink.Needs() {
		if _, err := r.sink.Fit(r.Context(), need.Target, false); err != nil {
			return err
		}
	}
	return r.attemptOnce(do)
}

func (r *harness) attemptOnce(do func(context.Context, fullAttempt) error) error {
	r.Helper()
	attempt, _, err := r.lease.Begin(r.Context(), 0)
	r.must(err)
	defer attempt.Rollback(r.Context())
	if err := do(r.Context(), attempt.(fullAttempt)); err != nil {
		return err
	}
	return attempt.Commit(r.Context(), checkpoint.NewLedger(at("a"), 1)[0])
}

func (r *harness) trySpan(events ...pipeline.Event) error {
	r.Helper()
	return r.attempt(func(ctx context.Context, a fullAttempt) error {
		if err := a.Project(ctx, events); err != nil || r.comparing == nil || events[0].Walk != nil {
			return err
		}
		var met []*pipeline.Event
		for i := range events {
			met = append(met, &events[i])
		}
		return a.Met(ctx, *r.comparing, met)
	})
}

func (r *harness) span(events ...pipeline.Event) {
	r.Helper()
	r.must(r.trySpan(events...))
}

func (r *harness) beginWalk(target string, mode pipeline.WalkMode) pipeline.Walk {
	r.Helper()
	return r.begin(pipeline.Walk{ID: rand.Text(), Target: target, Mode: mode})
}

func (r *harness) begin(walk pipeline.Walk) pipeline.Walk {
	r.Helper()
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) error { return a.BeginWalk(ctx, walk) }))
	r.comparing = nil
	if walk.Mode.Compares() {
		r.comparing = &walk
	}
	return walk
}

func chunkOf(walk pipeline.Walk, events ...pipeline.Event) (chunk []pipeline.Event) {
	for _, e := range events {
		e.Op, e.Walk = pipeline.OpCopy, &walk
		chunk = append(chunk, e)
	}
	return chunk
}

func (r *harness) sweep(walk pipeline.Walk) (done bool) {
	r.Helper()
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) (err error) {
		done, err = a.Sweep(ctx, walk)
		return err
	}))
	return done
}

func (r *harness) finish(walk pipeline.Walk) pipeline.Findings {
	r.Helper()
	for !r.sweep(walk) {
		if _, ended, _ := r.sink.Findings(r.Context(), "s", walk); ended {
			r.Fatal("a walk has findings before it has ended")
		}
	}
	r.comparing = nil
	findings, ended, err := r.sink.Findings(r.Context(), "s", walk)
	if err != nil || !ended {
		r.Fatalf("the walk has no findings (%v)", err)
	}
	return findings
}

// compare runs a whole walk of the target orders, with the documents as its only chunk.
func (r *harness) compare(mode pipeline.WalkMode, documents ...pipeline.Event) pipeline.Findings {
	r.Helper()
	walk := r.beginWalk("orders", mode)
	r.span(chunkOf(walk, documents...)...)
	return r.finish(walk)
}

func (r *harness) sql(script string) {
	r.Helper()
	_, err := r.pool.Exec(r.Context(), script)
	r.must(err)
}

// value returns a query's rows, with spaces between them.
func (r *harness) value(query string) (got string) {
	r.Helper()
	r.must(r.pool.QueryRow(r.Context(), `select coalesce(string_agg(v::text, ' '), '') from (`+query+`) q (v)`).Scan(&got))
	return got
}

func (r *harness) want(query, want string) {
	r.Helper()
	if got := r.value(query); got != want {
		r.Fatalf("%s\n got: %s\nwant: %s", query, got, want)
	}
}

func (r *harness) wantFault(err error, cause recovery.Cause, texts ...string) {
	r.Helper()
	_ = r.fault(err, cause, texts...)
}

func (r *harness) fault(err error, cause recovery.Cause, texts ...string) *recovery.Fault {
	r.Helper()
	fault, ok := errors.AsType[*recovery.Fault](err)
	if !ok || fault.Cause != cause {
		r.Fatalf("got %v, want a fault of %s", err, cause)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			r.Fatalf("%q is missing from: %v", text, err)
		}
	}
	return fault
}
