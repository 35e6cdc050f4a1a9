package postgres

import (
	"cmp"
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/compare"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/write"
)

// maxWaiting bounds the changes that wait for a later part of their transaction. Each keeps about 700 bytes besides its
// rows. A test lowers it.
var maxWaiting = 100_000

// attempt is one transaction of the sink, which has locked one lane.
type attempt struct {
	sink    *Sink
	park    bool
	tx      *ledger.Tx
	layouts table.Layouts
	queue   write.Queue
	// begun is set by the first call.
	begun bool
	// inParts says that a transaction of the source comes in several calls, and transaction is its cluster time.
	inParts     bool
	transaction checkpoint.Time
}

var _ interface {
	pipeline.PartialProjector
	pipeline.Unparker
	pipeline.Walker
} = (*attempt)(nil)

// call holds the state of one call on an attempt, such as Project or Sweep.
type call struct {
	attempt *attempt
	sink    *Sink
	session *wire.Session
	ledger  *ledger.Tx
	write   *write.Call
	// tx is what Go projectors get.
	tx Tx
	// held holds the documents whose events must be parked behind an entry that is parked whole.
	held map[ledger.Document]bool
	// failedAt is the event at which a Go projector seems to have failed last.
	failedAt *pipeline.Event
	// comparison is set if the events are a chunk of a walk that compares.
	comparison *compare.Walk
}

// do runs one of the attempt's calls, waits for all that it has sent, and classifies its error.
func (a *attempt) do(ctx context.Context, run func(*call) error) error {
	session := wire.NewSession(ctx, a.tx.Session.Conn)
	a.tx.Session = session
	c := &call{
		attempt: a, sink: a.sink, session: session, ledger: a.tx, held: map[ledger.Document]bool{},
		write: &write.Call{Tx: a.tx, Layouts: &a.layouts, Queue: &a.queue, Park: a.park, InParts: a.inParts},
		tx:    Tx{scope: &txScope{conn: session.Conn.Conn(), heartbeat: session.Heartbeat}},
	}
	defer c.tx.scope.ended.Store(true)
	err := a.sink.invalid
	if err == nil && !a.begun {
		a.begun = true
		err = a.layouts.CheckEarly(ctx)
	}
	if err == nil {
		err = session.Finish(run(c))
	}
	if err == nil {
		err = session.Exec(ctx)
	}
	if err == nil {
		return nil
	}
	fault := session.SpanFault(err, recovery.ProjectorFailed)
	return cmp.Or(a.layouts.Recheck(ctx), fault)
}

func (a *attempt) Project(ctx context.Context, events []pipeline.Event) error {
	return a.do(ctx, func(c *call) error {
		if err := c.project(ctx, events); err != nil || len(events) == 0 || events[0].Walk == nil || !a.tx.AnyParked() {
			return err
		}
		if t := a.sink.targets[events[0].Walk.Target]; t != nil {
			return t.afterChunk(ctx, c, events)
		}
		return nil
	})
}

// ProjectPartial implements pipeline.PartialProjector. A row that depends on a later part of the transaction is written
// by the call that brings that part, or by the closing Project.
func (a *attempt) ProjectPartial(ctx context.Context, events []pipeline.Event) error {
	if len(events) == 0 {
		return nil
	}
	a.inParts, a.transaction = true, events[len(events)-1].ClusterTime
	return a.do(ctx, func(c *call) error {
		c.write.Partial = true
		if err := c.project(ctx, events); err != nil {
			return err
		}
		return c.write.SaveWaiting(ctx, maxWaiting)
	})
}

// Commit checks that the tables have not been altered, raises the fill counts, stores the lane and commits, all in one
// round trip.
func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	err := a.tx.Commit(ctx, lane, append(a.layouts.CommitChecks(), a.sink.emptyHeaps.CountFills(a.layouts.Used)...))
	if errors.Is(err, ledger.ErrCheckFailed) {
		return a.layouts.ExplainFailedCheck(ctx)
	}
	return err
}

func (a *attempt) Rollback(ctx context.Context) { a.tx.Rollback(ctx) }
