package write

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// While a table is being repaired, a stale row may hold a value of the user's unique key that a correct row needs. The
// stale row must give that value up now. That is safe for any row that the walk has not met: either its document is gone
// and the sweep will remove it, or the walk will reach it and write it. The row is deleted if that loses nothing of the
// user's. Otherwise it gets a temporary value, which readers see until the walk corrects or removes the row.
// A row whose origin the walk does not cover is never stale in this sense.

const (
	// conflictTargets returns the name of each of a table's unique keys, and the key as ON CONFLICT names it.
	conflictTargets = `
select relname,
       (select '(' || string_agg('(' || pg_get_indexdef(indexrelid, k, true) || ')', ', ' order by k) || ')' from generate_series(1, indnkeyatts) k)
       || coalesce(' where ' || pg_get_expr(indpred, indrelid), '')
from pg_index join pg_class i on i.oid = indexrelid where indrelid = to_regclass($1) and indisunique and indisvalid and indimmediate`

	probeKey = `%s on conflict %s do update set %[3]s = t.%[3]s returning %s`
)

// blocker is a row, or a child's rows, with a value of a unique key that a change needs.
type blocker struct {
	key uniqueKey
	id  string
}

// rowID identifies a document by the id of its rows.
type rowID struct {
	mirror *table.Mirror
	id     string
}

func (w *Writer) recordWritten(e *pipeline.Event) {
	if !w.Layout.OtherUniqueKeys {
		return
	}
	if w.call.written == nil {
		w.call.written = map[rowID]bool{}
	}
	if id, ok := w.mirror.RowID(e); ok {
		w.call.written[rowID{w.mirror, id}] = true
	}
}

// evict takes away from stale rows the values that the changes need, and reports whether it found any such row.
func (o *orderedWriter) evict(ctx context.Context, changes []*Change) (evicted bool, err error) {
	for _, m := range o.call.Layouts.Set.Mirrors {
		own := filtered(changes, func(c *Change) bool { return c.mirror == m })
		rejected := filtered(own, func(c *Change) bool { return wire.IsUniqueViolation(c.rejection) })
		if len(rejected) == 0 || m.NoCopy { // NoCopy ends a walk without telling the sink, so its record may be stale
			continue
		}
		walk, err := o.call.Tx.RunningRepair(ctx, m.Target)
		if err != nil {
			return false, err
		}
		if walk == nil {
			continue
		}
		waiting := map[string]bool{}
		for _, c := range own {
			id, _ := m.RowID(c.event)
			waiting[id] = true
		}
		for _, c := range rejected {
			found, err := o.evictFor(ctx, c, walk, waiting)
			if err != nil {
				return false, err
			}
			evicted = evicted || found
		}
	}
	return evicted, nil
}

func (o *orderedWriter) evictFor(ctx context.Context, c *Change, walk *ledger.Walk, waiting map[string]bool) (evicted bool, err error) {
	w := o.writerOf(c.mirror)
	blockers, err := o.blockers(ctx, c)
	if err != nil {
		return false, err
	}
	blockers = slices.DeleteFunc(blockers, func(h blocker) bool {
		return !table.Covers(walk.Origins, h.id) || waiting[h.id] || o.call.written[rowID{w.mirror, h.id}]
	})
	blockers, err = ledger.Unmet(ctx, walk, blockers, func(h blocker) string { return ledger.RowKey(h.id) }, true)
	if err != nil {
		return false, err
	}
	keepsRows := slices.ContainsFunc(w.Layout.Tables, (*table.Table).KeepsRows)
	for _, h := range blockers {
		released := true
		switch {
		case w.mirror.KeepsPast():
			released, err = o.markBlocker(ctx, c, walk, h)
		case keepsRows:
			released, err = o.releaseBlocker(ctx, c, h)
		default:
			err = walk.Evict(ctx, h.id)
			if err == nil {
				err = w.mirror.WriteError(w.Delete(ctx, []string{h.id}))
			}
		}
		if err != nil {
			return false, err
		}
		evicted = evicted || released
	}
	return evicted, nil
}

// releaseBlocker gives a stale row a temporary value, and reports whether it has found one that frees the change.
func (o *orderedWriter) releaseBlocker(ctx context.Context, c *Change, h blocker) (bool, error) {
	w := o.writerOf(c.mirror)
	updates, err := w.temporaryUpdates(ctx, h.key)
	if err != nil {
		return false, err
	}
	params := append(w.mirror.Relations[h.key.relation].Params(mapper.Rows{}), wire.Texts([]string{h.id}))
	for _, update := range updates {
		rejection, err := o.session.Try(isRollBack, func() error {
			if err := o.session.Exec(ctx, wire.SQL(update, params...)); err != nil {
				return w.mirror.WriteError(err)
			}
			blockers, err := o.blockers(ctx, c)
			if err == nil && slices.Contains(blockers, h) {
				return errRollBack
			}
			return err
		})
		if rejection == nil {
			return err == nil, err
		}
	}
	return false, nil
}

// blockers returns the rows that have one of the unique values of the change's rows. Only an insert can find them, since
// a key may be on an expression, or on a column that a trigger fills.
func (o *orderedWriter) blockers(ctx context.Context, c *Change) (blockers []blocker, err error) {
	w := o.writerOf(c.mirror)
	buf := o.call.NewBuffer(w.mirror)
	defer buf.Free()
	if _, err := o.encodeChange(ctx, buf, c); err != nil {
		return nil, err
	}
	own := wire.Texts([]string{w.mirror.IDText(buf.ID)})
	for i, t := range w.Layout.Tables {
		keys, err := w.session.Query(ctx, conflictTargets, wire.Text(t.Name.String()))
		if err != nil {
			return nil, wire.InternalFault("read a unique key", err)
		}
		for _, key := range keys {
			probe := wire.SQL(fmt.Sprintf(probeKey, t.Insert, key[1], t.QuotedColumns[0], t.IDText("t")), t.Relation.Params(buf.Rows[i])...).Each(func(row wire.Row) {
				if h := (blocker{uniqueKey{w.mirror, i, string(key[0])}, string(row[0])}); !slices.Contains(blockers, h) {
					blockers = append(blockers, h)
				}
			})
			var statements []wire.Statement
			if i > 0 {
				for _, child := range append(w.mirror.Descendants(i), i) {
					statements = append(statements, wire.SQL(w.Layout.Tables[child].Delete, own))
				}
			}
			statements = append(statements, probe)
			_, err := w.session.Try(isRollBack, func() error { return cmp.Or(w.session.Exec(ctx, statements...), errRollBack) })
			if err != nil {
				return nil, w.mirror.WriteError(err)
			}
		}
	}
	return blockers, nil
}
