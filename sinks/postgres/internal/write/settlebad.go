package write

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file deals with the waiting changes that are still rejected when they can wait no longer.

// reject parks the final changes that remain. If bad events are not parked, it returns one of them.
func (s *settler) reject(ctx context.Context) (bad *pipeline.BadChange, err error) {
	if err := s.checkTemporary(ctx); err != nil {
		return nil, err
	}
	var refused error
	visit := func(page []*Change) (bool, error) {
		left, err := s.writePage(ctx, page, true)
		if err != nil {
			return false, err
		}
		extra := filtered(left, func(c *Change) bool { return c.extra })
		// Only an operator can free such a row, and the other changes may only be waiting for its removal.
		if at := slices.IndexFunc(extra, s.isHeldByUnmappedTable); at >= 0 {
			return false, RemovalRefused(extra[at].mirror.Name(), extra[at].rejection)
		}
		if len(extra) > 0 {
			refused = RemovalRefused(extra[0].mirror.Name(), extra[0].rejection)
		}
		marked := filtered(left, isMarked)
		for _, m := range s.call.Layouts.Set.Mirrors {
			if err := s.blankAndRemove(ctx, m, filtered(marked, func(c *Change) bool { return c.mirror == m })); err != nil {
				return false, err
			}
		}
		left = without(left, slices.Concat(extra, marked))
		if len(left) > 0 && !s.call.Park {
			c := firstBad(left)
			bad = &pipeline.BadChange{Number: int64(c.number), Target: c.mirror.Target, Event: c.event, Err: firstFault(left).Err}
			return false, nil
		}
		return true, s.park(ctx, left)
	}
	if s.firstAtFault > 0 && !s.call.Park { // earlier changes may only be waiting for this one
		err = s.eachPage(ctx, ledger.WaitingFilter{OwnThrough: s.final, After: s.firstAtFault - 1}, visit)
	}
	if err == nil && bad == nil {
		err = s.eachPage(ctx, ledger.WaitingFilter{OwnThrough: s.final}, visit)
	}
	switch {
	case err != nil:
		return nil, err
	case refused != nil && bad == nil:
		return nil, refused
	}
	return bad, s.count(ctx)
}

// isHeldByUnmappedTable reports whether a foreign key of a table that no mirror fills has rejected a change.
func (s *settler) isHeldByUnmappedTable(c *Change) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](c.rejection)
	return ok && !slices.ContainsFunc(s.call.Layouts.Set.Mirrors, func(m *table.Mirror) bool { return m.RelationOf(pgErr) >= 0 })
}

// checkTemporary returns a fault if the changes fill more than a page and could not be staged, since they may all be good.
func (s *settler) checkTemporary(ctx context.Context) error {
	lacking, err := s.call.Tx.Session.Query(ctx, `select where not has_database_privilege(current_database(), 'temporary')`)
	if err != nil || len(lacking) == 0 {
		return wire.InternalFault("read the user's privileges", err)
	}
	page, err := s.call.Tx.ListWaiting(ctx, ledger.WaitingFilter{})
	if err != nil || int64(len(page)) >= s.total() {
		return err
	}
	return wire.Refused(errors.New("so many changes wait for other rows that they can only be written by way of temporary tables"),
		"Grant the user TEMPORARY on the database, and the stream goes on by itself")
}

// park moves bad changes to the parked events.
func (s *settler) park(ctx context.Context, bad []*Change) error {
	for _, m := range s.call.Layouts.Set.Mirrors {
		own := filtered(bad, func(c *Change) bool { return c.mirror == m })
		if len(own) == 0 {
			continue
		}
		if err := s.parkUnlessParked(ctx, m, own); err != nil {
			return err
		}
		if err := s.giveUp(ctx, m, own); err != nil {
			return err
		}
	}
	return nil
}

// parkUnlessParked leaves out the documents that have a parked entry, which is newer than their waiting change.
func (s *settler) parkUnlessParked(ctx context.Context, m *table.Mirror, bad []*Change) error {
	parked, err := m.ParkedAmong(ctx, s.call.Tx, eventsOf(bad))
	if err != nil {
		return err
	}
	var entries []ledger.Entry
	for _, c := range bad {
		if !parked[m.DocumentKey(c.event)] {
			entries = append(entries, ledger.Entry{Target: m.Target, Event: c.event, Reason: parking.Reason(c.rejection)})
		}
	}
	return s.call.Tx.Park(ctx, false, entries...)
}

// giveUp removes waiting changes that will not be written. It records them in the findings of a repair.
func (s *settler) giveUp(ctx context.Context, m *table.Mirror, changes []*Change) error {
	tx := s.call.Tx
	walk, err := tx.RunningRepair(ctx, m.Target)
	if err == nil && walk != nil {
		covered := filtered(changes, func(c *Change) bool { return walk.Origins.IsZero() || walk.Origins.Has(m.OriginOf(c.event.Match)) })
		err = walk.Record(ctx, eventsOf(covered), func(e *pipeline.Event) (string, ledger.Verdict) { return m.WalkKey(e), ledger.Unfit })
	}
	if err != nil {
		return err
	}
	return s.blankAndRemove(ctx, m, changes)
}

// blankAndRemove removes waiting changes, and blanks their rows if those may have been written before a mask.
func (s *settler) blankAndRemove(ctx context.Context, m *table.Mirror, changes []*Change) error {
	if len(changes) == 0 {
		return nil
	}
	unmasked, err := m.HasUnmaskedRows(ctx, s.call.Tx.Session)
	if err != nil {
		return err
	}
	var ids []string
	for _, c := range changes {
		if id, ok := m.RowID(c.event); ok && (unmasked || c.masking) {
			ids = append(ids, id)
		}
	}
	if err := m.Blank(ctx, s.call.Layouts, ids); err != nil {
		return err
	}
	return s.remove(ctx, changes)
}

// DropWaiting implements pipeline.Settler.DropWaiting.
func (c *Call) DropWaiting(ctx context.Context, number int64) error {
	s := &settler{call: c, codecs: map[string]*waitingCodec{}}
	for _, m := range c.Layouts.Set.Mirrors {
		s.codecs[m.Target] = newWaitingCodec(m)
	}
	return s.eachPage(ctx, ledger.WaitingFilter{After: number - 1, OwnThrough: number}, func(page []*Change) (bool, error) {
		if len(page) == 0 { // its target is gone, so Settle drops it
			return false, nil
		}
		return false, s.giveUp(ctx, page[0].mirror, page)
	})
}
