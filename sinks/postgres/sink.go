// Package postgres is the sink that runs projectors in Postgres. A span's effects and its checkpoint
// commit in one transaction, so a projector needs no idempotence of its own.
//
// The ledger lives in the schema tidemark of the same database.
package postgres

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Sink is a pipeline.Sink in one Postgres database.
type Sink struct {
	pool       *pgxpool.Pool
	projectors []routed
	// perChange holds the projectors made by Project, and routes all routes, by collection.
	perChange map[string][]routed
	routes    map[string][]*route
	targets   map[string]*target
	mirrors   []*mirror
	// fills holds the quoted names of the mirrors' tables.
	fills map[string]bool
	// invalid is what is wrong with the projectors. Prepare returns it.
	invalid  error
	wary     wariness
	renewals renewals
	reserved reservedTables
	empty    emptyHeaps
	// altersOwnTables says that a projector or a trigger has altered a mirror's table inside an attempt.
	altersOwnTables atomic.Bool
}

var _ interface {
	pipeline.Sink
	pipeline.Counter
	pipeline.Fitter
	pipeline.Mailbox
	pipeline.Parker
	pipeline.Verifier
} = (*Sink)(nil)

// New returns a sink that runs the projectors on connections from the pool. Each lane uses one while
// it applies a span. The lease has one more, outside the pool and with its settings; many leases share two.
//
// In a span, the projectors made by ProjectBatch and Mirror run first, in the order given here. Mirrors
// with keys or triggers that no ProjectBatch stands between are written together, in the source's order. Then
// the projectors made by Project get the changes one by one, in the source's order across all collections.
func New(pool *pgxpool.Pool, projectors ...Projector) *Sink {
	s := &Sink{
		pool: pool, perChange: map[string][]routed{}, routes: map[string][]*route{}, targets: map[string]*target{}, fills: map[string]bool{},
	}
	for _, p := range projectors {
		s.invalid = cmp.Or(s.invalid, s.add(p))
	}
	s.invalid = cmp.Or(s.invalid, s.checkTables(), s.checkSources())
	return s
}

// checkSources refuses a table that Mirrors of several collections would fill.
func (s *Sink) checkSources() error {
	for _, m := range s.mirrors {
		if from := s.targets[m.target].collections; len(from) > 1 {
			return &recovery.Fault{Cause: recovery.Misconfigured, Remedy: remedyOwnTable, Err: fmt.Errorf(
				"the Mirror of %s fills the table %s, and so would that of %s, so documents with equal _ids would overwrite each other",
				from[0], m.name(), from[1])}
		}
	}
	return nil
}

// Needs implements pipeline.Sink.
func (s *Sink) Needs() []pipeline.Need {
	needs := make([]pipeline.Need, len(s.projectors))
	for i, p := range s.projectors {
		needs[i] = p.route.need(p.need)
	}
	return needs
}

// Counters implements pipeline.Counter. replaced_characters counts each NUL and each invalid UTF-8
// sequence that a Mirror has written as U+FFFD.
func (s *Sink) Counters() map[string]int64 {
	var replaced int64
	for _, m := range s.mirrors {
		replaced += m.replaced.Load()
	}
	return map[string]int64{"replaced_characters": replaced}
}
