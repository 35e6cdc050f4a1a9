// Package postgres is the sink that applies MongoDB's changes to a Postgres database. The effects of a span of changes
// commit in one transaction with its checkpoint, so each change takes effect exactly once, and a projector does not
// need to be idempotent.
//
// Make a sink with [New], give it one or more projectors, and pass it to pipeline.Run:
//
//   - [Mirror] keeps a table equal to a collection. With [Mapped] it has typed columns, child tables, a filter and masks.
//   - [MirrorMany] fills one table from many collections, such as one for each tenant.
//   - [Project] calls your function for each change, with the transaction in which to write.
//   - [ProjectBatch] calls your function with many changes at once.
//   - [Fold] keeps a row for each aggregate of an event log, from a pure function of state and event.
//   - New in the package views keeps a table equal to a query over the mirrors.
//
// The sink keeps its ledger in the schema tidemark of the same database, and creates that schema when it first runs. If
// its user may not create anything, have an administrator run [Sink.Script].
package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/internal/bisect"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/damage"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/view"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const prepareTimeout = 20 * time.Second

// Sink is a pipeline.Sink in one Postgres database. Programs pass it to the package pipeline, which calls its methods.
type Sink struct {
	pool   *wire.Pool
	leases ledger.Leases

	// projectors is in the order given to New.
	projectors []routedProjector
	// perChange holds the projectors made by Project, and routes holds all the routes. Both are keyed by collection.
	perChange map[string][]routedProjector
	routes    map[string][]*route
	// manyRoutes holds the routes of MirrorMany, which are not in routes.
	manyRoutes []manyRoute
	targets    map[string]target
	tables     *table.Set
	views      *view.Set
	// invalid is what is wrong with the projectors. Prepare returns it.
	invalid error

	// rowLimits has an entry for each target.
	rowLimits map[string]*wire.RowLimit
	// commitRejected is set once a deferred constraint has rejected a commit. Attempts then check those before they commit.
	commitRejected atomic.Bool

	// buildingIndexes is a lock, so that the streams of many partitions do not all begin the same build.
	buildingIndexes chan struct{}

	emptyHeaps damage.EmptyHeaps
	rejections bisect.RecentRejections
	// rejectedTransaction is one more than the cluster time of the last transaction that came in parts and that a
	// deferred constraint or a view rejected, or zero.
	rejectedTransaction atomic.Uint64
	// sources is Sources of the last reservation, or nil.
	sources atomic.Pointer[map[string][]pipeline.Namespace]
}

var _ interface {
	pipeline.Sink
	pipeline.Checker
	pipeline.Counter
	pipeline.Fitter
	pipeline.Indexer
	pipeline.Inspector
	pipeline.Mailbox
	pipeline.Parker
	pipeline.Reserver
	pipeline.Verifier
} = (*Sink)(nil)

// New returns a sink that runs the projectors on connections from the pool. Each lane uses one connection while it
// applies a span. The lease is renewed on another, which is outside the pool but has its settings. Many sinks may be given
// the same pool. They then take turns at its connections, and their leases share two to four.
// The pool needs no timeouts. While its connects hang or lead to a standby, the sink uses a copy of it that has timeouts
// and accepts only a writable server.
//
// In a span, the projectors made by ProjectBatch and Mirror run first, in the order given here. Mirrors with keys or
// triggers are written together, in the source's order, unless a ProjectBatch stands between them. Then the projectors
// made by Project get the changes one by one, in the source's order across all collections.
func New(pool *pgxpool.Pool, projectors ...Projector) *Sink {
	bounded := wire.NewPool(pool)
	s := &Sink{
		pool: bounded, leases: ledger.Leases{Pool: bounded}, tables: table.NewSet(), buildingIndexes: make(chan struct{}, 1),
		perChange: map[string][]routedProjector{}, routes: map[string][]*route{}, targets: map[string]target{},
	}
	s.views = &view.Set{Tables: s.tables, Pool: bounded, Locate: s.Locate}
	for _, p := range slices.Concat(projectors, historiesOf(projectors)) {
		if p.view == nil {
			s.invalid = cmp.Or(s.invalid, s.add(p))
		}
	}
	for _, p := range projectors {
		if p.view != nil {
			s.invalid = cmp.Or(s.invalid, s.addView(*p.view))
		}
	}
	s.rowLimits = map[string]*wire.RowLimit{}
	for name := range s.targets {
		s.rowLimits[name] = new(wire.RowLimit)
	}
	return s
}

// Needs implements pipeline.Sink.
func (s *Sink) Needs() []pipeline.Need {
	var needs []pipeline.Need
	for _, p := range s.projectors {
		need, options := p.projector.need, p.route.target.options()
		need.Target, need.Version, need.NoCopy = options.name, options.version, options.noCopy
		for _, ofCollection := range p.projector.collections().needs(need) {
			needs = append(needs, p.route.target.complete(ofCollection))
		}
	}
	return needs
}

// Counters implements pipeline.Counter. replaced_characters counts each NUL and each invalid UTF-8 sequence that a Mirror
// has written as U+FFFD, and nulled_values each invalid value that it has written as NULL.
func (s *Sink) Counters() map[string]int64 {
	var replaced, nulled int64
	for _, m := range s.tables.Mirrors {
		replaced += m.Replaced.Load()
		nulled += m.Nulled.Load()
	}
	return map[string]int64{"replaced_characters": replaced, "nulled_values": nulled}
}

// Read implements pipeline.Sink.
func (s *Sink) Read(ctx context.Context, stream string) (pipeline.Record, error) {
	return ledger.Read(ctx, s.pool, stream)
}

// Post implements pipeline.Mailbox. It fails for a stream whose lease has never been taken.
func (s *Sink) Post(ctx context.Context, stream string, request json.RawMessage) error {
	return ledger.Post(ctx, s.pool, stream, request)
}

// Posted implements pipeline.Mailbox. It works before Prepare.
func (s *Sink) Posted(ctx context.Context, stream string) (json.RawMessage, error) {
	return ledger.Posted(ctx, s.pool, stream)
}

// Parked implements pipeline.Parker.
func (s *Sink) Parked(ctx context.Context, stream string, after int64) ([]pipeline.Parked, error) {
	return ledger.Parked(ctx, s.pool, stream, after)
}

// Findings implements pipeline.Verifier. It names a row by its id, and a document that can have no row by its Key. The
// last five walks of each target are kept.
func (s *Sink) Findings(ctx context.Context, stream string, walk pipeline.Walk) (pipeline.Findings, bool, error) {
	return ledger.Findings(ctx, s.pool, stream, walk)
}
