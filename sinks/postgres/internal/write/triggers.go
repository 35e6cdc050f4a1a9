package write

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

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
