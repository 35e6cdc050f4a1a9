package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// While a table is being repaired, a stale row may hold a value of the user's unique key that a right row needs.
// It must give that value up now. That is safe for any row that the walk has not met: either its document is gone
// and the sweep will remove it, or the walk will come to it and write it. The row is deleted if nothing of the user's
// goes with it. Otherwise it stays, with a temporary value.

const (
	openRepair = `select number from tidemark.walks where stream = $1 and target = $2 and mode = 'repair' and state = 'comparing'`

	// The name of each unique key of a table, and the key as ON CONFLICT names it.
	conflictTargets = `
select relname,
       (select '(' || string_agg('(' || pg_get_indexdef(indexrelid, k, true) || ')', ', ' order by k) || ')' from generate_series(1, indnkeyatts) k)
       || coalesce(' where ' || pg_get_expr(indpred, indrelid), '')
from pg_index join pg_class i on i.oid = indexrelid where indrelid = to_regclass($1) and indisunique and indisvalid and indimmediate`

	probeKey    = `%s on conflict %s do update set %[3]s = t.%[3]s returning t.%[3]s::text`
	markEvicted = `insert into tidemark.met (walk, key, verdict) values ($1, $2, 'evicted') on conflict do nothing`
)

// holder is a row, or a child's rows, with a value of a unique key that a change needs.
type holder struct {
	key uniqueKey
	id  string
}

func (w *writer) noteWritten(e *pipeline.Event) {
	if !w.layout.otherKeys {
		return
	}
	if w.written[w.m] == nil {
		w.written[w.m] = map[string]bool{}
	}
	if id, ok := w.m.rowID(e); ok {
		w.written[w.m][id] = true
	}
}

// evict takes from stale rows the values that keep the changes out, and reports whether there were any.
func (o *orderedWriter) evict(ctx context.Context, changes []*change) (evicted bool, err error) {
	for _, m := range o.sink.mirrors {
		own := filtered(changes, func(c *change) bool { return c.mirror() == m })
		refused := filtered(own, func(c *change) bool { return isTaken(c.refusal) })
		if len(refused) == 0 || o.sink.targets[m.target].noCopy { // NoCopy ends a walk without a word to the sink
			continue
		}
		walks, err := o.query(ctx, openRepair, o.stream, text(m.target))
		if err != nil {
			return false, ownFault("look for a repair", err)
		}
		if len(walks) == 0 {
			continue
		}
		walk, waiting := &walkRow{number: bigint(integer(walks[0][0]))}, map[string]bool{}
		for _, c := range own {
			id, _ := m.rowID(c.event)
			waiting[id] = true
		}
		for _, c := range refused {
			found, err := o.evictFor(ctx, c, walk, waiting)
			if err != nil {
				return false, err
			}
			evicted = evicted || found
		}
	}
	return evicted, nil
}

func (o *orderedWriter) evictFor(ctx context.Context, c *change, walk *walkRow, waiting map[string]bool) (evicted bool, err error) {
	w := o.writerOf(c.mirror())
	holders, err := o.holders(ctx, c)
	if err != nil {
		return false, err
	}
	holders = slices.DeleteFunc(holders, func(h holder) bool { return waiting[h.id] || w.written[w.m][h.id] })
	holders, err = unmet(ctx, o.work, walk, holders, func(h holder) string { return metKey(h.id) }, true)
	if err != nil {
		return false, err
	}
	keepsRows := slices.ContainsFunc(w.layout.tables, func(t *tableSQL) bool { return t.keepsRows() })
	for _, h := range holders {
		released := true
		if keepsRows {
			released, err = o.releaseHolder(ctx, c, h)
		} else if err = ownFault("record a repair", o.exec(ctx, sql(markEvicted, walk.number, bytea([]byte(metKey(h.id)))))); err == nil {
			err = w.m.failed(w.remove(ctx, []string{h.id}))
		}
		if err != nil {
			return false, err
		}
		evicted = evicted || released
	}
	return evicted, nil
}

// releaseHolder gives a stale row a temporary value, and reports whether there is one that lets the change past it.
func (o *orderedWriter) releaseHolder(ctx context.Context, c *change, h holder) (bool, error) {
	w := o.writerOf(c.mirror())
	updates, err := w.temporaryUpdates(ctx, h.key)
	if err != nil {
		return false, err
	}
	params := append(w.m.relations[h.key.relation].params(mapper.Rows{}), texts([]string{h.id}))
	for _, update := range updates {
		refusal, err := o.try(isUndone, func() error {
			if err := o.exec(ctx, statement{update, params}); err != nil {
				return w.m.failed(err)
			}
			holders, err := o.holders(ctx, c)
			if err == nil && slices.Contains(holders, h) {
				return errUndo
			}
			return err
		})
		if refusal == nil {
			return err == nil, err
		}
	}
	return false, nil
}

// holders returns the rows that have a unique value of the change's rows. Only an insert can tell, since the keys
// may be of expressions or of columns that triggers fill.
func (o *orderedWriter) holders(ctx context.Context, c *change) (holders []holder, err error) {
	w := o.writerOf(c.mirror())
	p := w.m.newPiece()
	defer p.free()
	if _, err := o.encodeChange(ctx, p, c); err != nil {
		return nil, err
	}
	own := texts([]string{w.m.idText(p.id)})
	for i, t := range w.layout.tables {
		keys, err := w.query(ctx, conflictTargets, text(t.name.String()))
		if err != nil {
			return nil, ownFault("read a unique key", err)
		}
		for _, key := range keys {
			probe := []statement{{fmt.Sprintf(probeKey, t.insert, key[1], t.id), t.params(p.rows[i])}}
			if i > 0 {
				probe = slices.Insert(probe, 0, sql(t.remove, own))
			}
			_, err := w.try(isUndone, func() error {
				results, err := w.run(ctx, probe...)
				if err != nil {
					return err
				}
				for _, row := range results[len(results)-1] {
					if h := (holder{uniqueKey{w.m, i, string(key[0])}, string(row[0])}); !slices.Contains(holders, h) {
						holders = append(holders, h)
					}
				}
				return errUndo
			})
			if err != nil {
				return nil, w.m.failed(err)
			}
		}
	}
	return holders, nil
}

// remove deletes the rows of these ids, and their children's.
func (w *writer) remove(ctx context.Context, ids []string) error {
	var statements []statement
	for i := range w.layout.tables {
		statements = append(statements, sql(w.layout.tables[len(w.layout.tables)-1-i].remove, texts(ids)))
	}
	return w.exec(ctx, statements...)
}
