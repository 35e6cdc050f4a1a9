package postgres

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/compare"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/view"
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
	begun   bool
	// lane is the locked lane, as it was before the attempt.
	lane       checkpoint.Lane
	laneNumber int
	// group is the name that the stream's partitions share, and partition says that the stream is one.
	group     string
	partition bool
	// rowLimits holds the limits of the targets that the attempt has written to.
	rowLimits map[*wire.RowLimit]bool
	// inParts says that a transaction of the source comes in several calls, and transaction is its cluster time.
	inParts     bool
	transaction checkpoint.Time
	unmasked    unmaskedRows
	// keepsViews says that the tables may have views. pausesIndexBuilds says that the attempt holds Sink.buildingIndexes.
	keepsViews, pausesIndexBuilds bool
	// assumed says that BeginAssuming has begun the attempt. unfinished is then the call whose statements the commit waits for.
	assumed    bool
	unfinished *call
	ahead      *write.Ahead
	lease      *lease
}

var _ interface {
	pipeline.LogKeeper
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
	// projectorFailed says that the last call of a Go projector has failed.
	projectorFailed bool
	// comparison is set if the events are a chunk of a walk that compares.
	comparison *compare.Walk
	began      time.Time
}

// do runs one of the attempt's calls, and classifies its error. It waits for all that the call has sent, unless the call
// leaves that to the commit.
func (a *attempt) do(ctx context.Context, run func(*call) error) error {
	session := a.tx.Session
	session.Heartbeat = heartbeat.From(ctx)
	c := &call{
		attempt: a, sink: a.sink, session: session, ledger: a.tx, held: map[ledger.Document]bool{}, began: time.Now(),
		write: &write.Call{Tx: a.tx, Layouts: &a.layouts, Queue: &a.queue, Park: a.park, InParts: a.inParts, Ahead: a.ahead},
		tx:    Tx{scope: &txScope{session: session, conn: session.Conn.Conn(), heartbeat: session.Heartbeat}},
	}
	defer c.tx.scope.ended.Store(true)
	err := a.sink.invalid
	if err == nil && !a.begun {
		a.begun = true
		c.beginViews()
		err = a.layouts.CheckEarly(ctx)
	}
	if err == nil {
		err = run(c)
	}
	if err == nil && a.unfinished == c {
		return nil
	}
	err = session.Finish(err)
	if err == nil {
		err = c.protectUnmasked(ctx)
	}
	if err == nil {
		err = c.finishViews(ctx)
	}
	if err == nil {
		err = session.Settle(ctx)
	}
	if err != nil {
		return c.fault(ctx, err)
	}
	c.growStatements(time.Since(c.began))
	return nil
}

func (a *attempt) Project(ctx context.Context, events []pipeline.Event) error {
	if comparesSeveralWalks(events) {
		return a.projectEachWalk(ctx, events)
	}
	return a.do(ctx, func(c *call) error {
		if replayed, err := c.replayChunk(ctx, events); replayed || err != nil {
			return err
		}
		if err := c.project(ctx, events); err != nil {
			return err
		}
		if err := c.checkStagedChunk(ctx, events); err != nil || len(events) == 0 || events[0].Walk == nil || !a.tx.AnyParked() {
			return err
		}
		return c.afterChunks(ctx, events)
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

func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	if n := len(a.layouts.Used); n > 0 {
		a.lease.tablesWritten.Store(int64(n))
	}
	statements := append(a.layouts.CommitChecks(), a.sink.emptyHeaps.CountFills(a.layouts.Used)...)
	if a.keepsViews {
		statements = append(statements, view.End())
	}
	err := a.tx.Commit(ctx, lane, statements)
	if failure := a.tx.Session.Finish(nil); failure != nil && a.assumed {
		return a.explainUnfinished(ctx, failure)
	}
	if a.assumed && wire.IsBadEvent(err) {
		return pipeline.ErrAssumptionFailed
	}
	if errors.Is(err, ledger.ErrCheckFailed) {
		return a.layouts.ExplainFailedCheck(ctx)
	}
	if wire.IsBadEvent(err) && !a.sink.commitRejected.Swap(true) {
		return applyAgain("a span", err)
	}
	return err
}

func (a *attempt) Rollback(ctx context.Context) {
	a.tx.Rollback(ctx)
	a.resumeIndexBuilds()
}

// lease decorates the ledger's lease, so that its attempts run the sink's projectors.
type lease struct {
	*ledger.Lease
	sink *Sink
	bid  pipeline.Bid
	// ahead holds, by lane, the rows that EncodeAhead has encoded for the next attempt.
	ahead [limits.MaxLanes]atomic.Pointer[write.Ahead]
	// insertConflict is when an attempt last assumed that an inserted document had no row, and was wrong. It may be nil.
	insertConflict atomic.Pointer[time.Time]
	// tablesWritten counts the mirrors of the last attempt that has written any.
	tablesWritten atomic.Int64
}

var _ interface {
	pipeline.BatchScaler
	pipeline.Diagnoser
} = (*lease)(nil)

// tablesPerScale is how many tables cost an attempt about as much as a thousand rows do, since each needs its own statement.
const tablesPerScale = 48

// BatchScale implements pipeline.BatchScaler.
func (l *lease) BatchScale() int { return 1 + int(l.tablesWritten.Load())/tablesPerScale }

// Acquire implements pipeline.Sink.
func (s *Sink) Acquire(ctx context.Context, bid pipeline.Bid) (pipeline.Lease, error) {
	return s.AcquireAsLedger(ctx, bid)
}

// AcquireAsLedger makes the sink an atleastonce.Ledger. Programs do not call it.
func (s *Sink) AcquireAsLedger(ctx context.Context, bid pipeline.Bid) (batchledger.Lease, error) {
	held, err := s.leases.Acquire(ctx, bid)
	if err != nil {
		return nil, err
	}
	return &lease{Lease: held, sink: s, bid: bid}, nil
}

func (l *lease) Begin(ctx context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	return l.BeginAsLedger(ctx, lane)
}

func (l *lease) BeginAsLedger(ctx context.Context, lane int) (batchledger.Attempt, dedup.Row, error) {
	tx, row, err := l.Lease.Begin(ctx, lane)
	if err != nil {
		return nil, row, err
	}
	return l.newAttempt(tx, lane, row), row, nil
}

func (l *lease) newAttempt(tx *ledger.Tx, lane int, row dedup.Row) *attempt {
	return &attempt{
		sink: l.sink, lease: l, park: l.bid.Park, group: l.bid.Group, partition: l.bid.Partition,
		tx: tx, layouts: table.Layouts{Tx: tx, Set: l.sink.tables}, lane: row.Lane, laneNumber: lane, ahead: l.ahead[lane].Swap(nil),
	}
}

func (a *attempt) BeginWalk(ctx context.Context, walk pipeline.Walk) error {
	return a.do(ctx, func(c *call) error {
		t, err := a.sink.target(walk.Target)
		if err != nil {
			return err
		}
		return t.beginWalk(ctx, c, walk)
	})
}

func (a *attempt) Met(ctx context.Context, walk pipeline.Walk, events []*pipeline.Event) error {
	return a.do(ctx, func(c *call) error {
		comparison, err := c.openAnyComparison(ctx, walk)
		if err != nil {
			return err
		}
		return comparison.Met(ctx, events)
	})
}

func (a *attempt) Sweep(ctx context.Context, walk pipeline.Walk) (done bool, err error) {
	err = a.do(ctx, func(c *call) error {
		comparison, err := c.openAnyComparison(ctx, walk)
		if err == nil {
			done, err = comparison.Sweep(ctx)
		}
		return err
	})
	return done && err == nil, err
}

func (c *call) openComparison(ctx context.Context, walk pipeline.Walk) error {
	t, err := c.sink.target(walk.Target)
	if err == nil {
		c.limitStatements(walk.Target)
		c.comparison, err = t.openWalk(ctx, c, walk)
	}
	return err
}

// compareChunk applies a chunk of a walk that compares. In such a chunk, a defective event is the second document with
// the same _id. size is the number of documents in the chunk.
func (c *call) compareChunk(ctx context.Context, walk pipeline.Walk, deliveries, defective []delivery, size int) error {
	if err := c.openComparison(ctx, walk); err != nil {
		return err
	}
	c.write.Comparing, c.write.Park = true, c.write.Park && walk.Mode == pipeline.WalkRepair
	var duplicates []*pipeline.Event
	var entries []ledger.Entry
	for _, d := range defective {
		duplicates, entries = append(duplicates, d.event), append(entries, d.toPark(parking.Reason(d.event.Defect)))
	}
	err := c.comparison.Record(ctx, ledger.Duplicate, duplicates...)
	if err == nil && c.write.Park {
		err = c.ledger.Park(ctx, false, entries...)
	}
	if err == nil {
		err = c.deliver(ctx, deliveries)
	}
	if err != nil {
		return err
	}
	return c.comparison.CountChecked(ctx, size)
}
