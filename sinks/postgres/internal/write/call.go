// Package write writes changes to mirrors' tables, in one of two ways.
//
// If nothing can observe the order of the writes, a Writer folds the changes to each document's last state, and stores
// those with COPY or a few upserts. If a table has triggers, foreign keys, further unique keys or the user's own columns,
// an orderedWriter writes the changes in the source's order, and queues those that must wait for later ones.
package write

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Call writes to the mirrors during one call on an attempt.
type Call struct {
	// Tx, Layouts and Queue belong to the attempt.
	Tx      *ledger.Tx
	Layouts *table.Layouts
	Queue   *Queue
	// Park says that bad events are parked, and do not fail the call.
	Park bool
	// InParts says that the attempt gets a transaction of the source in several calls. Partial says that more calls follow.
	InParts, Partial bool
	// Comparing says that the events are a chunk of a walk that compares.
	Comparing bool
	// Retrying says that the events are parked already.
	Retrying bool
	// Sweeping says that the call removes extra rows, and has no events.
	Sweeping bool
	// InsertsAreNew says that the call may fail if an inserted or a copied document has a row already.
	InsertsAreNew bool
	// Ahead holds the rows that were encoded before the attempt began. It may be nil.
	Ahead *Ahead
	// Events counts the events, or in a sweep the extra rows, that the call has been given.
	Events int

	// triggersFire says that the events being applied fire triggers, and foldNothing that every table must be written in order.
	triggersFire, foldNothing bool
	// rejections counts how often a change that was written in order has been rejected.
	rejections int
	// written holds the rows that were written to tables with further unique keys.
	written map[rowID]bool
	// temporaryTables counts those that a stager has created.
	temporaryTables int
	// accepted holds the mirrors whose tables have accepted a document's rows that were written in order.
	accepted map[*table.Mirror]bool
	// rejectedValues holds what CheckValues has found.
	rejectedValues map[*table.Mirror]rejectedValues
}

// Try is Session.Try for a write that may change the queue. After a rejection it restores the queue too.
func (c *Call) Try(rejects func(error) bool, write func() error) (rejection, err error) {
	before := *c.Queue
	before.waiting, before.recent = maps.Clone(before.waiting), slices.Clip(before.recent)
	rejection, err = c.Tx.Session.Try(rejects, write)
	if rejection != nil {
		*c.Queue = before
	}
	return rejection, err
}

// mayFold reports whether it is enough to write each document's last state. It is not if the order can be observed, or
// if a change to the same document may be waiting or may come in a later call.
func (c *Call) mayFold(l *table.Layout) bool {
	readByTrigger := c.triggersFire && l.Mirror.ReadByTrigger.Load()
	return l.AnyOrder && !readByTrigger && !c.InParts && c.Queue.Len() == 0
}

// Fold writes the last state of each of the events' documents. If it returns false, it has written nothing, and the
// events must be given to InOrder.
func (c *Call) Fold(ctx context.Context, m *table.Mirror, events []*pipeline.Event) (folded bool, err error) {
	w, err := c.Writer(ctx, m)
	if err == nil {
		err = w.Layout.CheckDeletes(ctx, w.session, events)
	}
	if err == nil {
		err = w.CheckValues(ctx, events)
	}
	if err != nil || c.foldNothing || !c.mayFold(w.Layout) || marksAny(m, events) {
		return false, err
	}
	return true, w.fold(ctx, events)
}

// InOrder writes changes in the source's order. last says that no more changes follow in this attempt, so that none may
// remain in the queue.
func (c *Call) InOrder(ctx context.Context, changes []*Change, last bool) error {
	o := c.ordered(c.Queue)
	switch err := o.write(ctx, changes); {
	case err != nil || c.Partial:
		return err
	case last:
		return o.finish(ctx)
	}
	if err := o.retryRecent(ctx); err != nil {
		return err
	}
	return o.unparkStored(ctx)
}

// Postpone puts an event that was rejected into the queue, where it waits for Finish.
func (c *Call) Postpone(ctx context.Context, m *table.Mirror, e *pipeline.Event, rejection error) error {
	if _, err := c.Layouts.Of(ctx, m); err != nil {
		return err
	}
	for _, change := range AppendChange(nil, m, e) {
		change.rejection = rejection
		c.Queue.addForEnd(change)
	}
	return nil
}

// Finish writes the changes that are in the queue. Any that is still rejected is parked, or becomes the error.
func (c *Call) Finish(ctx context.Context) error { return c.ordered(c.Queue).finish(ctx) }

// A trigger on one table may read another table that has nothing attached to it. If that table were folded, the trigger
// would see its state at the end of the span. The catalog does not say what a function reads, but reading a table takes a
// lock that our own writes do not take. Once that lock has been seen on a table, the table is written in order whenever
// triggers fire.

const readTables = `
select name from unnest($1) name where to_regclass(name) in (
    select relation from pg_locks where pid = pg_backend_pid() and locktype = 'relation' and mode = 'AccessShareLock')`

var errFoldedTableRead = errors.New("a trigger has read a table whose changes were folded")

// WatchTriggers runs write, which applies events to these mirrors. If a trigger has read a table that was folded, it rolls
// back and runs write again with every table in order. It does the same after a rejection, because a trigger may have
// raised that over what it read.
func (c *Call) WatchTriggers(ctx context.Context, mirrors []*table.Mirror, write func() error) error {
	c.triggersFire, c.foldNothing = false, false
	for _, m := range mirrors {
		l, err := c.Layouts.Of(ctx, m)
		if err != nil {
			return err
		}
		c.triggersFire = c.triggersFire || l.Triggers
	}
	folded := map[string]*table.Mirror{} // by the quoted names of their tables
	for _, m := range mirrors {
		if c.triggersFire && c.mayFold(c.Layouts.Taken(m)) {
			for _, r := range m.Relations {
				folded[r.Name.String()] = m
			}
		}
	}
	if len(folded) == 0 {
		return write()
	}
	rejection, err := c.Try(func(err error) bool { return errors.Is(err, errFoldedTableRead) || wire.IsBadEvent(err) }, func() error {
		return c.writeAndFindReads(ctx, folded, write)
	})
	if rejection == nil {
		return err
	}
	c.foldNothing = true
	return write()
}

// writeAndFindReads runs write, and returns errFoldedTableRead if it may have read one of the folded tables.
func (c *Call) writeAndFindReads(ctx context.Context, folded map[string]*table.Mirror, write func() error) error {
	before := c.rejections
	if err := write(); err != nil {
		return err
	}
	if c.rejections != before { // a statement that was rejected has released its locks
		return errFoldedTableRead
	}
	read, err := c.Tx.Session.Query(ctx, readTables, wire.Texts(slices.Collect(maps.Keys(folded))))
	if err != nil || len(read) == 0 {
		return wire.InternalFault("find the tables that triggers read", err)
	}
	for _, row := range read {
		folded[string(row[0])].ReadByTrigger.Store(true)
	}
	return errFoldedTableRead
}
