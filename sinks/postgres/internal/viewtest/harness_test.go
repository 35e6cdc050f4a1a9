package viewtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
)

const stream = "shop"

// The sink stores these for the pipeline, and does not read them.
var (
	emptyReport = []byte(`{}`)
	lane0       = checkpoint.NewLedger(checkpoint.Checkpoint{Position: checkpoint.Position{}.Next()}, 1)[0]
)

// view is a view under test.
type view struct {
	name, sql string
	key       []string
	full      bool
	// anyScale names the columns whose numerics need to be equal only in value.
	anyScale []string
	// refusal is why the sink would not keep the view incrementally, if it is full for that reason.
	refusal error

	filled bool
	// answer is the query's result at the last comparison, and changes counts how often that has changed.
	answer  string
	changes int
	// hadRows says that some answer had a row with a value in it.
	hadRows bool
}

func (v *view) projector() postgres.Projector {
	options := []views.Option{views.Key(v.key...)}
	if v.full {
		options = append(options, views.FullRefresh())
	}
	return views.New(pgx.Identifier{v.name}, v.sql, options...)
}

// harness drives a sink as the pipeline would. After every commit, it compares each filled view with its query.
type harness struct {
	*testing.T
	pool    *pgxpool.Pool
	mirrors []postgres.Projector
	// views are in an order in which they can be filled.
	views []*view
	park  bool

	sink  *postgres.Sink
	lease pipeline.Lease
	// lastWrite describes the last attempt, for messages.
	lastWrite string
}

// newHarness empties the database. That is much quicker than a new one, whose connections must read the catalog again.
func newHarness(t *testing.T, pg *integration.Postgres, mirrors []postgres.Projector, all ...*view) *harness {
	h := &harness{T: t, pool: pg.Pool(), mirrors: mirrors, views: all}
	_, err := h.pool.Exec(t.Context(), `drop schema if exists tidemark, public cascade; create schema public`)
	h.must(err)
	t.Cleanup(h.release)
	return h
}

func (h *harness) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *harness) release() {
	if h.lease != nil {
		h.must(h.lease.Release(context.WithoutCancel(h.Context()), emptyReport))
		h.lease = nil
	}
}

// tryStart does what a new process would. It returns the first view that the sink refuses, if any.
func (h *harness) tryStart() (*view, error) {
	h.Helper()
	h.release()
	projectors := slices.Clone(h.mirrors)
	for _, v := range h.views {
		projectors = append(projectors, v.projector())
	}
	h.sink = postgres.New(h.pool, projectors...)
	h.must(h.sink.Prepare(h.Context()))
	lease, err := h.sink.Acquire(h.Context(), pipeline.Bid{Stream: stream, Owner: "test", Lease: time.Hour, Report: emptyReport, Park: h.park})
	h.must(err)
	h.lease = lease
	return h.fit()
}

func (h *harness) fit() (*view, error) {
	h.Helper()
	for _, need := range h.sink.Needs() {
		_, err := h.sink.Fit(h.Context(), need.Target, true)
		h.must(err)
	}
	for _, v := range h.views {
		if _, err := h.sink.Fit(h.Context(), v.name, true); err != nil {
			return v, fmt.Errorf("%w\nthe query of %s is:\n%s", err, v.name, v.sql)
		}
	}
	return nil, nil
}

func (h *harness) start() {
	h.Helper()
	_, err := h.tryStart()
	h.must(err)
}

func hasCause(err error, cause recovery.Cause) bool {
	fault, ok := errors.AsType[*recovery.Fault](err)
	return ok && fault.Cause == cause
}

// startWithFallback does what a user would about a refusal: it makes that view a full one.
func (h *harness) startWithFallback() {
	h.Helper()
	for {
		refused, err := h.tryStart()
		if err == nil {
			return
		}
		if refused.full || !hasCause(err, recovery.Misconfigured) {
			h.Fatal(err)
		}
		refused.full, refused.refusal = true, err
	}
}

type attempt interface {
	pipeline.Attempt
	pipeline.PartialProjector
	pipeline.Unparker
	pipeline.ViewWriter
	pipeline.Walker
}

// errAbandoned makes tryWrite roll its attempt back.
var errAbandoned = errors.New("the test has abandoned the attempt")

func (h *harness) attemptOnce(do func(context.Context, attempt) error) error {
	h.Helper()
	a, _, err := h.lease.Begin(h.Context(), 0)
	h.must(err)
	defer a.Rollback(h.Context())
	if err := do(h.Context(), a.(attempt)); err != nil {
		return err
	}
	return a.Commit(h.Context(), lane0)
}

// tryWrite runs and commits an attempt. The views must be right afterwards, whether or not it fails.
func (h *harness) tryWrite(what string, do func(context.Context, attempt) error) error {
	h.Helper()
	h.lastWrite = what
	err := h.attemptOnce(do)
	if errors.Is(err, pipeline.ErrDestinationChanged) {
		_, err = h.fit()
		h.must(err)
		err = h.attemptOnce(do)
	}
	h.compareViews()
	return err
}

func (h *harness) write(what string, do func(context.Context, attempt) error) {
	h.Helper()
	if err := h.tryWrite(what, do); err != nil {
		var queries strings.Builder
		for _, v := range h.views {
			fmt.Fprintf(&queries, "%s: %s\n", v.name, v.sql)
		}
		h.Fatalf("%v\nin %s\nwith the views\n%s", err, what, &queries)
	}
}

func fill(v *view, force bool) func(context.Context, attempt) error {
	return func(ctx context.Context, a attempt) error {
		obstacle, err := a.FillView(ctx, v.name, force)
		if err == nil && obstacle != "" {
			err = errors.New(obstacle)
		}
		if err != nil {
			return fmt.Errorf("fill %s: %w; its query is\n\t%s", v.name, err, v.sql)
		}
		return nil
	}
}

// fillViews fills each view in an attempt of its own.
func (h *harness) fillViews() {
	h.Helper()
	for _, v := range h.views {
		h.must(h.attemptOnce(fill(v, false)))
		v.filled = true
		h.compareColumns(v)
	}
	h.lastWrite = "the first fill"
	h.compareViews()
}

func (h *harness) span(events ...pipeline.Event) {
	h.Helper()
	h.write("the span\n"+describe(events), func(ctx context.Context, a attempt) error { return a.Project(ctx, events) })
}

// spanInParts applies the events as a large transaction is applied.
func (h *harness) spanInParts(size int, events ...pipeline.Event) {
	h.Helper()
	h.write(fmt.Sprintf("the transaction, in parts of %d,\n%s", size, describe(events)), func(ctx context.Context, a attempt) error {
		for part := range slices.Chunk(events, size) {
			if err := a.ProjectPartial(ctx, part); err != nil {
				return err
			}
		}
		return a.Project(ctx, nil)
	})
}

// abandonSpan applies the events and rolls them back.
func (h *harness) abandonSpan(events ...pipeline.Event) {
	h.Helper()
	err := h.tryWrite("the rollback of\n"+describe(events), func(ctx context.Context, a attempt) error {
		if err := a.Project(ctx, events); err != nil {
			return err
		}
		return errAbandoned
	})
	if !errors.Is(err, errAbandoned) {
		h.Fatalf("%v\nin %s", err, h.lastWrite)
	}
}

// walk runs a whole walk of a table, with the documents as its only chunk.
func (h *harness) walk(walk pipeline.Walk, documents []pipeline.Event) {
	h.Helper()
	walk.ID = rand.Text()
	what := fmt.Sprintf("a %s of %s, with the documents\n%s", walk.Mode, walk.Target, describe(documents))
	h.write("the start of "+what, func(ctx context.Context, a attempt) error { return a.BeginWalk(ctx, walk) })
	if len(documents) > 0 {
		for i := range documents {
			documents[i].Walk = &walk
		}
		h.write("the chunk of "+what, func(ctx context.Context, a attempt) error { return a.Project(ctx, documents) })
	}
	for done := !walk.Mode.Compares(); !done; {
		h.write("the sweep of "+what, func(ctx context.Context, a attempt) (err error) {
			done, err = a.Sweep(ctx, walk)
			return err
		})
	}
}

func (h *harness) repair(target string, documents []pipeline.Event) {
	h.Helper()
	h.walk(pipeline.Walk{Target: target, Mode: pipeline.WalkRepair}, documents)
}

// dropTenant does what the pipeline does when a tenant's collection is dropped.
func (h *harness) dropTenant(s source, tenant string) {
	h.Helper()
	delete(s, "visits_"+tenant)
	h.walk(pipeline.Walk{Target: "visits", Mode: pipeline.WalkRepair, Origins: pipeline.NewOriginSet(tenant)}, nil)
}
