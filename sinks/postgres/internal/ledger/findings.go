package ledger

import (
	"context"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	// PageRows is how many rows or keys a sweep handles at once. One attempt goes on to another page only after a short one.
	PageRows = 5000
	// MaxNamed is how many keys are kept for each verdict.
	MaxNamed = 1000

	nameFound = `insert into tidemark.findings (walk, key, verdict) select $1, unnest($2), unnest($3)`

	// takeMet deletes a page of keys, and returns those that have a verdict. If the page is full, it also returns its last key.
	takeMet = `
with last as (select key from tidemark.met where walk = $1 and key >= $2 order by key offset $3 - 1 limit 1),
taken as (delete from tidemark.met where walk = $1 and key between $2 and coalesce((select key from last), decode('ff', 'hex'))
          returning key, verdict)
select encode(key, 'hex'), verdict from taken where verdict is not null
union all select encode(key, 'hex'), null from last`

	firstAbandoned = `select number, encode(place, 'hex') from tidemark.walks where stream = $1 and target = $2 and state = 'abandoned' limit 1`
)

// BeginSumming records that all the tables have been swept.
func (w *Walk) BeginSumming() { w.state, w.Place = summing, nil }

// SumPage moves one page of verdicts into the findings, and reports whether there is more to do. The first calls delete
// what abandoned walks have left behind instead.
func (w *Walk) SumPage(ctx context.Context) (more bool, err error) {
	if more, err := w.clearAbandoned(ctx); more || err != nil {
		return more, err
	}
	rows, next, err := w.takePage(ctx, w.number, w.Place)
	if err != nil {
		return false, err
	}
	keys, verdicts := wire.NewByteaArray(), wire.NewTextArray()
	for _, row := range rows {
		v := Verdict(row[1])
		if v == evicted { // no chunk has brought its document
			v = Extra
		}
		w.found[v]++
		if w.found[v] <= MaxNamed {
			keys.AddBytes(row[0])
			verdicts.AddText(string(v))
		}
	}
	w.Place = next
	if next == nil {
		w.state = ended
	}
	return next != nil, wire.InternalFault("sum up a walk", w.session.Exec(ctx, wire.SQL(nameFound, w.number, keys.Param(), verdicts.Param())))
}

// takePage deletes the page of a walk's keys that starts at place. It returns those that have a verdict, in order, and
// the next place, which is nil after the last page.
func (w *Walk) takePage(ctx context.Context, number wire.Param, place []byte) (rows wire.Result, next []byte, err error) {
	taken, err := w.session.QueryByIndex(ctx, wire.SQL(takeMet, number, wire.Bytea(append([]byte{}, place...)), wire.Bigint(PageRows)))
	for _, row := range taken {
		if key, verdict := wire.Hex(row[0]), row[1]; verdict == nil {
			next = key
		} else {
			rows = append(rows, wire.Row{key, verdict})
		}
	}
	slices.SortFunc(rows, func(a, b wire.Row) int { return slices.Compare(a[0], b[0]) })
	return rows, next, wire.InternalFault("sum up a walk", err)
}

// clearAbandoned deletes one page of what the target's abandoned walks have left behind, and reports whether it found any.
func (w *Walk) clearAbandoned(ctx context.Context) (bool, error) {
	rows, err := w.session.Query(ctx, firstAbandoned, wire.Text(w.stream), wire.Text(w.target))
	if err != nil || len(rows) == 0 {
		return false, wire.InternalFault("read a walk", err)
	}
	number := wire.Bigint(wire.Int(rows[0][0]))
	_, place, err := w.takePage(ctx, number, wire.Hex(rows[0][1]))
	if err != nil {
		return false, err
	}
	next := wire.SQL(`update tidemark.walks set place = $2 where number = $1`, number, wire.Bytea(place))
	if place == nil {
		next = wire.SQL(`delete from tidemark.walks where number = $1`, number)
	}
	return true, wire.InternalFault("record a walk", w.session.Exec(ctx, next))
}

// Findings returns what a walk has found, and false if the walk has not ended.
func Findings(ctx context.Context, pool *wire.Pool, stream string, walk pipeline.Walk) (pipeline.Findings, bool, error) {
	var row *Walk
	var named wire.Result
	err := readSchema(ctx, pool, TargetsVersion, func(s *wire.Session, _ int) (err error) {
		row, err = findWalk(ctx, s, stream, walk)
		if row == nil || !row.Ended() {
			return err
		}
		named, err = s.Query(ctx, `select encode(key, 'hex'), verdict from tidemark.findings where walk = $1 order by key`, row.number)
		return wire.InternalFault("read a walk's findings", err)
	})
	if err != nil || row == nil || !row.Ended() {
		return pipeline.Findings{}, false, err
	}
	withVerdict := func(verdicts ...Verdict) (keys pipeline.Keys) {
		for _, one := range named {
			if !slices.Contains(verdicts, Verdict(one[1])) {
				continue
			}
			keys.Count++ // count the named keys as they are now, since a change may have withdrawn one after the sum
			if len(keys.First) < MaxNamed {
				keys.First = append(keys.First, strings.TrimPrefix(string(wire.Hex(one[0])), rowlessPrefix))
			}
		}
		for _, v := range verdicts {
			keys.Count += max(row.found[v]-MaxNamed, 0)
		}
		return keys
	}
	return pipeline.Findings{
		Target: walk.Target, Checked: row.checked,
		Missing:    withVerdict(Missing, Missing.Unrepaired()),
		Extra:      withVerdict(Extra, Extra.Unrepaired()),
		Different:  withVerdict(Different, Different.Unrepaired()),
		Duplicate:  withVerdict(Duplicate),
		Unfit:      withVerdict(Unfit),
		Unrepaired: withVerdict(Missing.Unrepaired(), Extra.Unrepaired(), Different.Unrepaired()),
	}, true, nil
}
