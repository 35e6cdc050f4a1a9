package postgres

import (
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// A trigger on one table may read another that has nothing attached to it. Folded, that one would show the trigger
// its state at the span's end. The catalog does not say what a function reads, but reading a table leaves a lock
// that our own writes do not take. Once a table has shown that lock, it is written in order beside triggers.

const readTables = `
select name from unnest($1) name where to_regclass(name) in (
    select relation from pg_locks where pid = pg_backend_pid() and locktype = 'relation' and mode = 'AccessShareLock')`

var errFoldedTableRead = errors.New("a trigger has read a table whose changes were folded")

// triggerScope says what the triggers of some deliveries could read.
type triggerScope struct {
	// fires says that one of the deliveries is for a table with a trigger.
	fires bool
	// folded holds the mirrors that are then folded all the same, by the quoted names of their tables.
	folded map[string]*mirror
}

func (w *work) triggerScope(ctx context.Context, byRoute map[*route][]*pipeline.Event) (scope triggerScope, err error) {
	var plain []*mirror
	for r := range byRoute {
		m := r.target.mirror
		if m == nil {
			continue
		}
		l, err := w.layoutOf(ctx, m)
		if err != nil {
			return scope, err
		}
		scope.fires = scope.fires || l.triggers
		if w.mayFold(l) && !m.readByTrigger.Load() {
			plain = append(plain, m)
		}
	}
	if scope.fires {
		scope.folded = map[string]*mirror{}
		for _, m := range plain {
			for _, r := range m.relations {
				scope.folded[r.name.String()] = m
			}
		}
	}
	return scope, nil
}

// unlessFoldedRead runs write, and undoes it if it has read one of the folded tables. The caller must then write
// again, with every table in order. So it must after a refusal, which a trigger may have raised over what it read.
func (w *work) unlessFoldedRead(ctx context.Context, folded map[string]*mirror, write func() error) (undone bool, err error) {
	if len(folded) == 0 {
		return false, write()
	}
	names, refusals := newTexts(), w.refusals
	for name := range folded {
		names.addText(name)
	}
	refusal, err := w.tryQueued(func(err error) bool { return errors.Is(err, errFoldedTableRead) || isBad(err) }, func() error {
		if err := write(); err != nil {
			return err
		}
		if w.refusals != refusals { // the locks of a statement that was refused are gone
			return errFoldedTableRead
		}
		read, err := w.query(ctx, readTables, names.param())
		if err != nil || len(read) == 0 {
			return ownFault("find the tables that triggers read", err)
		}
		for _, row := range read {
			folded[string(row[0])].readByTrigger.Store(true)
		}
		return errFoldedTableRead
	})
	return refusal != nil, err
}
