package postgres

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// pageRows bounds one call of Sweep, which goes on to another page only after a short one.
	pageRows = 5000
	// maxNamed is how many ids of each verdict are kept.
	maxNamed = 1000

	storeWalk   = `update tidemark.walks set state = $2, swept = $3, place = $4, found = $5::json where number = $1`
	recordExtra = `insert into tidemark.met (walk, key, verdict) select $1, unnest($2), 'extra'`
	recordKept  = `update tidemark.met set verdict = $3 where walk = $1 and key = any($2)`
	nameFound   = `insert into tidemark.findings (walk, key, verdict) select $1, unnest($2), unnest($3)`

	// takeMet deletes a page, and returns its keys that have a verdict. If it is full, it also returns its last.
	takeMet = `
with last as (select key from tidemark.met where walk = $1 and key >= $2 order by key offset $3 - 1 limit 1),
taken as (delete from tidemark.met where walk = $1 and key between $2 and coalesce((select key from last), decode('ff', 'hex'))
          returning key, verdict)
select encode(key, 'hex'), verdict from taken where verdict is not null
union all select encode(key, 'hex'), null from last`

	firstAbandoned = `select number, encode(place, 'hex') from tidemark.walks where stream = $1 and target = $2 and state = 'abandoned' limit 1`
)

// Sweep implements pipeline.Walker. It passes over each of the target's tables, then over the keys that
// were met. A row that the stream writes meanwhile, on either side of the place, is met in its own span.
func (a *attempt) Sweep(ctx context.Context, walk pipeline.Walk) (done bool, err error) {
	err = a.do(ctx, func(w *work) error {
		row, m, err := w.openWalk(ctx, walk)
		if err != nil {
			return err
		}
		wr, err := m.writer(ctx, w)
		repairs := walk.Mode == pipeline.WalkRepair
		var owed leftovers
		if err == nil && repairs && row.state == comparing {
			owed, err = w.owed(ctx, m)
		}
		for more := false; err == nil && !more && row.state != ended; {
			if row.state == comparing {
				more, err = wr.sweepPage(ctx, row, repairs, owed)
			} else if more, err = w.clearAbandoned(ctx, walk.Target); err == nil && !more {
				more, err = w.sumPage(ctx, row)
			}
		}
		if err != nil {
			return err
		}
		found, err := json.Marshal(row.found)
		if err != nil {
			return err
		}
		done = row.state == ended
		return ownFault("record a walk", w.exec(ctx,
			sql(storeWalk, row.number, text(row.state), bigint(int64(row.swept)), bytea(row.place), text(string(found)))))
	})
	return done && err == nil, err
}

// sweepPage finds the extra rows in a page of a table, and reports whether the page was full. It also empties
// what the repair owes.
func (w *writer) sweepPage(ctx context.Context, walk *walkRow, repairs bool, owed leftovers) (bool, error) {
	if walk.swept >= len(w.layout.tables) {
		walk.state, walk.place = summing, nil
		return false, w.forgetLeftovers(ctx, w.m, owed)
	}
	if walk.swept == 0 && walk.place == nil { // first, since their rows may refer to the parent's
		if more, err := w.emptyFormerChildren(ctx, owed); more || err != nil {
			return more, err
		}
	}
	t := w.layout.tables[walk.swept]
	page := sql(t.firstPage)
	if walk.place != nil {
		page = sql(t.nextPage, untyped(walk.place))
	}
	rows, err := w.byIndex(ctx, page.sql, page.params...)
	if err != nil {
		return false, ownFault("read the table "+t.name.String(), err)
	}
	ids := make([]string, len(rows))
	for i, row := range rows {
		ids[i] = string(row[0])
	}
	if err := w.emptyFormerColumns(ctx, owed, walk.swept, ids); err != nil {
		return false, err
	}
	walk.place = nil
	if len(ids) == pageRows {
		walk.place = []byte(ids[pageRows-1])
	} else {
		walk.swept++
	}
	ids, err = unmet(ctx, w.work, walk, slices.Compact(ids), metKey, true)
	if err != nil || len(ids) == 0 {
		return walk.place != nil, err
	}
	keys := newByteas()
	for _, id := range ids {
		keys.addText(metKey(id))
	}
	if err = ownFault("record a walk", w.exec(ctx, sql(recordExtra, walk.number, keys.param()))); err == nil && repairs {
		if err = w.remove(ctx, ids); err == nil {
			err = w.exec(ctx, sql("set constraints all immediate"), sql("set constraints all deferred"))
		}
	}
	if isBad(err) { // no event is to blame
		return false, &recovery.Fault{
			Cause: recovery.SinkRefused, Err: fmt.Errorf("delete rows of %s that the source does not have: %w", t.name, err),
			Remedy: "Remove what refers to them, and the repair goes on by itself",
		}
	}
	if err == nil && repairs && w.layout.mayIgnoreWrites() {
		err = ownFault("look for rows that were kept", w.recordKept(ctx, walk, ids))
	}
	return walk.place != nil, err
}

// recordKept records those of the extra ids that still have a row after they were deleted.
func (w *writer) recordKept(ctx context.Context, walk *walkRow, ids []string) error {
	var stays []string
	for _, t := range w.layout.tables {
		stays = append(stays, fmt.Sprintf("exists (select from %s t where t.%s = d.id::%s offset 0)", t.name, t.id, t.idType))
	}
	rows, err := w.query(ctx, "select d.id from unnest($1) d (id) where "+strings.Join(stays, " or "), texts(ids))
	if err != nil {
		return err
	}
	keys := newByteas()
	for _, row := range rows {
		keys.addText(metKey(string(row[0])))
	}
	return w.exec(ctx, sql(recordKept, walk.number, keys.param(), text(string(extra.unrepaired()))))
}

// takePage deletes the page of met keys at a place. It returns those with a verdict, in order, and the
// next place, which is nil after the last page.
func (w *work) takePage(ctx context.Context, walk param, place []byte) (rows result, next []byte, err error) {
	rows, err = w.byIndex(ctx, takeMet, walk, bytea(append([]byte{}, place...)), bigint(pageRows))
	if err != nil {
		return nil, nil, ownFault("sum up a walk", err)
	}
	rows = slices.DeleteFunc(rows, func(row [][]byte) bool {
		row[0], _ = hex.AppendDecode([]byte{}, row[0])
		if row[1] == nil {
			next = row[0]
		}
		return row[1] == nil
	})
	slices.SortFunc(rows, func(a, b [][]byte) int { return slices.Compare(a[0], b[0]) })
	return rows, next, nil
}

func (w *work) sumPage(ctx context.Context, walk *walkRow) (more bool, err error) {
	rows, next, err := w.takePage(ctx, walk.number, walk.place)
	if err != nil {
		return false, err
	}
	keys, verdicts := newByteas(), newTexts()
	for _, row := range rows {
		v := verdict(row[1])
		if v == evicted { // and its document never came
			v = extra
		}
		walk.found[v]++
		if walk.found[v] <= maxNamed {
			keys.addBytes(row[0])
			verdicts.addText(string(v))
		}
	}
	walk.place = next
	if next == nil {
		walk.state = ended
	}
	return next != nil, ownFault("sum up a walk", w.exec(ctx, sql(nameFound, walk.number, keys.param(), verdicts.param())))
}

// clearAbandoned deletes a page of what earlier walks left behind, and reports whether there was one.
func (w *work) clearAbandoned(ctx context.Context, target string) (bool, error) {
	rows, err := w.query(ctx, firstAbandoned, w.stream, text(target))
	if err != nil || len(rows) == 0 {
		return false, ownFault("read a walk", err)
	}
	number := bigint(integer(rows[0][0]))
	place, _ := hex.AppendDecode(nil, rows[0][1])
	_, place, err = w.takePage(ctx, number, place)
	if err != nil {
		return false, err
	}
	next := sql(`update tidemark.walks set place = $2 where number = $1`, number, bytea(place))
	if place == nil {
		next = sql(`delete from tidemark.walks where number = $1`, number)
	}
	return true, ownFault("record a walk", w.exec(ctx, next))
}

// Findings implements pipeline.Verifier. It names a row by its id, and a document that can have no row by
// its Key. The last five walks of each target are kept.
func (s *Sink) Findings(ctx context.Context, stream string, walk pipeline.Walk) (pipeline.Findings, bool, error) {
	conn, err := acquire(ctx, s.pool)
	if err != nil {
		return pipeline.Findings{}, false, err
	}
	defer conn.Release()
	if version, err := ledgerVersion(ctx, conn); err != nil || version < targetsVersion {
		return pipeline.Findings{}, false, ledgerFault(err)
	}
	session := newSession(ctx, conn.Conn())
	row, err := findWalk(ctx, session, text(stream), walk)
	if err != nil || row == nil || row.state != ended {
		return pipeline.Findings{}, false, err
	}
	named, err := session.query(ctx, `select encode(key, 'hex'), verdict from tidemark.findings where walk = $1 order by key`, row.number)
	if err != nil {
		return pipeline.Findings{}, false, ownFault("read a walk's findings", err)
	}
	keysOf := func(verdicts ...verdict) (keys pipeline.Keys) {
		for _, one := range named {
			if !slices.Contains(verdicts, verdict(one[1])) {
				continue
			}
			keys.Count++
			if len(keys.First) < maxNamed { // a change may have voided a named one since it was summed
				key, _ := hex.AppendDecode(nil, one[0])
				keys.First = append(keys.First, strings.TrimPrefix(string(key), rowless))
			}
		}
		for _, v := range verdicts {
			keys.Count += max(row.found[v]-maxNamed, 0)
		}
		return keys
	}
	return pipeline.Findings{
		Target: walk.Target, Checked: row.checked,
		Missing:    keysOf(missing, missing.unrepaired()),
		Extra:      keysOf(extra, extra.unrepaired()),
		Different:  keysOf(different, different.unrepaired()),
		Duplicate:  keysOf(duplicate),
		Unfit:      keysOf(unfit),
		Unrepaired: keysOf(missing.unrepaired(), extra.unrepaired(), different.unrepaired()),
	}, true, nil
}
