package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// verdict is what a walk has found of one id. It is stored.
type verdict string

const (
	right     verdict = "" // stored as NULL
	missing   verdict = "missing"
	extra     verdict = "extra"
	different verdict = "different"
	duplicate verdict = "duplicate"
	unfit     verdict = "unfit"
	// evicted is a row that a repair has deleted to make way for another, before it came to it.
	evicted verdict = "evicted"
)

// unrepaired returns the verdict of a document that a repair has found wrong, and that is still wrong after it.
func (v verdict) unrepaired() verdict { return v + ", unrepaired" }

// The states of a walk, which are stored.
const (
	comparing = "comparing"
	summing   = "summing"
	ended     = "ended"
	abandoned = "abandoned"
)

const (
	abandonWalks = `update tidemark.walks set state = 'abandoned', place = null where stream = $1 and target = $2 and state in ('comparing', 'summing')`
	forgetWalks  = `
delete from tidemark.walks where number in (
    select number from tidemark.walks where stream = $1 and target = $2 and state = 'ended' order by number desc offset 4)`
	addWalk  = `insert into tidemark.walks (stream, target, id, mode) values ($1, $2, $3, $4)`
	readWalk = `
select number, state, swept, encode(place, 'hex'), found, checked from tidemark.walks
where stream = $1 and target = $2 and id = $3 order by number desc limit 1`

	meet = `insert into tidemark.met as m (walk, key) select $1, unnest($2) on conflict (walk, key) do update `
	// A repair keeps the count of what it has mended.
	meetVerify = meet + `set verdict = null where m.verdict is not null`
	meetRepair = meet + `set verdict = case m.verdict when 'evicted' then 'different' end where m.verdict in ('evicted', 'unfit', 'duplicate')`
	voidSummed = `
with unsummed as (delete from tidemark.met where walk = $1 and key = any($2))
delete from tidemark.findings where walk = $1 and key = any($2)`
)

// walkRow is a row of tidemark.walks.
type walkRow struct {
	number  param
	state   string
	swept   int
	place   []byte // nil at the start
	found   map[verdict]int64
	checked int64
}

// findWalk returns nil if there is no such walk.
func findWalk(ctx context.Context, s *session, stream param, walk pipeline.Walk) (*walkRow, error) {
	rows, err := s.query(ctx, readWalk, stream, text(walk.Target), text(walk.ID))
	if err != nil || len(rows) == 0 {
		return nil, ownFault("read a walk", err)
	}
	row := rows[0]
	found := &walkRow{number: bigint(integer(row[0])), state: string(row[1]), swept: int(integer(row[2])), checked: integer(row[5])}
	if row[3] != nil {
		found.place, _ = hex.AppendDecode([]byte{}, row[3])
	}
	if err := json.Unmarshal(row[4], &found.found); err != nil {
		return nil, fmt.Errorf("%w: tidemark.walks: %w", checkpoint.ErrFormat, err)
	}
	return found, nil
}

// openWalk returns a walk that compares, and its mirror.
func (w *work) openWalk(ctx context.Context, walk pipeline.Walk) (*walkRow, *mirror, error) {
	t, err := w.sink.target(walk.Target)
	if err != nil {
		return nil, nil, err
	}
	w.due = append(w.due, "set local jit = off") // a plan of many lookups seems worth compiling, and is not
	row, err := findWalk(ctx, w.session, w.stream, walk)
	if err == nil && (row == nil || row.state == abandoned || t.mirror == nil) {
		// To go on with a new record would take the rows that it had met for extra ones.
		err = &recovery.Fault{Cause: recovery.SinkFailed,
			Err: fmt.Errorf("tidemark.walks has no record of the walk %s that compares %s: %w", walk.ID, walk.Target, pipeline.ErrWalkLost)}
	}
	return row, t.mirror, err
}

// BeginWalk implements pipeline.Walker.
func (a *attempt) BeginWalk(ctx context.Context, walk pipeline.Walk) error {
	return a.do(ctx, func(w *work) error {
		t, err := w.sink.target(walk.Target)
		if err != nil {
			return err
		}
		name, resets := text(t.name), walk.Mode == pipeline.WalkCopy && len(t.resets) > 0
		statements := []statement{sql(abandonWalks, w.stream, name), sql(forgetWalks, w.stream, name)}
		if walk.Mode.Compares() {
			statements = append(statements, sql(addWalk, w.stream, name, text(walk.ID), text(string(walk.Mode))))
		}
		if resets {
			statements = append(statements, sql(`delete from tidemark.parked where stream = $1 and target = $2`, w.stream, name))
		}
		switch err := w.exec(ctx, statements...); {
		case err != nil:
			return ownFault("begin a walk", err)
		case t.mirror != nil:
			return w.beginMaskedWalk(ctx, t.mirror, walk)
		case !resets:
			return nil
		}
		for _, reset := range t.resets {
			if err := w.inspect(reset(ctx, w.tx)); isBad(err) { // no event is to blame
				return &recovery.Fault{Cause: recovery.ProjectorFailed, Err: fmt.Errorf("reset %s: %s", t.name, reason(err))}
			} else if err != nil {
				return fmt.Errorf("reset %s: %w", t.name, err)
			}
		}
		return nil
	})
}

// Met implements pipeline.Walker.
func (a *attempt) Met(ctx context.Context, walk pipeline.Walk, events []*pipeline.Event) error {
	return a.do(ctx, func(w *work) error {
		row, m, err := w.openWalk(ctx, walk)
		if err != nil {
			return err
		}
		if err := w.blankParked(ctx, walk, events); err != nil { // the walk will pass over these documents
			return err
		}
		keys, seen := newByteas(), make(map[string]bool, len(events))
		for _, e := range events {
			if !e.Op.OnDocument() {
				continue
			}
			if key := m.metKey(e); !seen[key] {
				seen[key] = true
				keys.addText(key)
			}
		}
		query := meetVerify
		switch repairs := walk.Mode == pipeline.WalkRepair; {
		case row.state == comparing && repairs:
			query = meetRepair
		case repairs:
			return nil
		case row.state != comparing:
			query = voidSummed
		}
		return ownFault("record a walk's changes", w.exec(ctx, sql(query, row.number, keys.param())))
	})
}

// metKey returns the key in tidemark.met of a row's id, which is the id unless that is too long for an index.
func metKey(id string) string {
	if len(id) <= bsonjson.MaxKeySize {
		return id
	}
	return fmt.Sprintf("%s#%x", strings.ToValidUTF8(id[:bsonjson.MaxKeySize], ""), sha256.Sum256([]byte(id)))
}

// rowless starts the key of a document whose _id no row can have. No id holds it.
const rowless = "\x00"

func (m *mirror) metKey(e *pipeline.Event) string {
	if id, ok := m.rowID(e); ok {
		return metKey(id)
	}
	return rowless + e.Key
}

const findUnmet = `
select n from (select unnest($2) k, generate_series(0, cardinality($2) - 1) n) keys
left join lateral (select true as met from tidemark.met where walk = $1 and key = k and ($3 or verdict is distinct from 'evicted') limit 1) m on true
where met is null order by n`

// unmet returns those of the items whose keys the walk has not met. An evicted one counts as met if settled.
func unmet[T any](ctx context.Context, w *work, walk *walkRow, items []T, key func(T) string, settled bool) ([]T, error) {
	keys := newByteas()
	for _, item := range items {
		keys.addText(key(item))
	}
	rows, err := w.query(ctx, findUnmet, walk.number, keys.param(), boolean(settled))
	kept := make([]T, len(rows))
	for i, row := range rows {
		kept[i] = items[integer(row[0])]
	}
	return kept, ownFault("read a walk", err)
}
