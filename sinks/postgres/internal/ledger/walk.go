package ledger

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// A walk that compares has a row in tidemark.walks. It notes in tidemark.met each key that a chunk or a change has
// touched, with a verdict if the rows were wrong. When it has swept the tables, it sums those verdicts up into
// tidemark.findings and deletes the keys. A walk of only some origins also has a key for each of those, without a verdict.

// Verdict is what a walk has found for one id.
type Verdict string

// These verdicts are stored.
const (
	Correct   Verdict = "" // stored as NULL
	Missing   Verdict = "missing"
	Extra     Verdict = "extra"
	Different Verdict = "different"
	Duplicate Verdict = "duplicate"
	Unfit     Verdict = "unfit"
	// evicted marks a row that a repair has deleted before reaching it, because another row needed its unique value.
	evicted Verdict = "evicted"
)

// Unrepaired returns the verdict for a document that is still wrong after a repair has written it.
func (v Verdict) Unrepaired() Verdict { return v + ", unrepaired" }

// These states of a walk are stored.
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
	// addOrigins follows addWalk. openRepair returns a row for each of those keys, or one with a NULL.
	addOrigins = `
insert into tidemark.met (walk, key)
select (select max(number) from tidemark.walks where stream = $1 and target = $2), unnest($3)`
	openRepair = `
select number, encode(key, 'hex') from tidemark.walks
left join lateral (select key from tidemark.met where walk = number and key >= decode('0000', 'hex') and key < decode('0001', 'hex') offset 0) origins on true
where stream = $1 and target = $2 and mode = 'repair' and state = 'comparing'`
	storeWalk    = `update tidemark.walks set state = $2, swept = $3, place = $4, found = $5::json where number = $1`
	countChecked = `update tidemark.walks set checked = checked + $2 where number = $1`

	// A row that was evicted did exist, and was wrong.
	recordVerdicts = `
insert into tidemark.met as m (walk, key, verdict) select $1, unnest($2), nullif(unnest($3), '')
on conflict (walk, key) do update set verdict = case
    when m.verdict = 'evicted' and excluded.verdict = 'missing' then 'different'
    when m.verdict = 'evicted' and excluded.verdict is null then 'extra'
    else excluded.verdict end`
	recordExtra = `insert into tidemark.met (walk, key, verdict) select $1, unnest($2), 'extra'`
	recordKept  = `update tidemark.met set verdict = $3 where walk = $1 and key = any($2)`
	markEvicted = `insert into tidemark.met (walk, key, verdict) values ($1, $2, 'evicted') on conflict do nothing`
	findUnmet   = `
select n from (select unnest($2) k, generate_series(0, cardinality($2) - 1) n) keys
left join lateral (select true as met from tidemark.met where walk = $1 and key = k and ($3 or verdict is distinct from 'evicted') limit 1) m on true
where met is null order by n`

	meet       = `insert into tidemark.met as m (walk, key) select $1, unnest($2) on conflict (walk, key) do update `
	meetVerify = meet + `set verdict = null where m.verdict is not null`
	// A repair keeps its verdicts on the rows that it has fixed, so that they are counted.
	meetRepair = meet + `set verdict = case m.verdict when 'evicted' then 'different' end where m.verdict in ('evicted', 'unfit', 'duplicate')`
	voidSummed = `
with unsummed as (delete from tidemark.met where walk = $1 and key = any($2))
delete from tidemark.findings where walk = $1 and key = any($2)`
)

// rowlessPrefix starts the key of a document whose _id does not fit the id column. No id contains it.
const rowlessPrefix = "\x00"

// originPrefix starts the key that records one of a walk's origins. No document's key begins so.
const originPrefix = "\x00\x00"

// RowKey returns a row's key in a walk. That is its id, unless the id is too long for an index.
func RowKey(id string) string {
	if len(id) <= bsonjson.MaxKeySize {
		return id
	}
	return fmt.Sprintf("%s#%x", strings.ToValidUTF8(id[:bsonjson.MaxKeySize], ""), sha256.Sum256([]byte(id)))
}

// RowlessKey returns the key in a walk of a document that can have no row.
func RowlessKey(key string) string { return rowlessPrefix + key }

func keysOf[T any](items []T, key func(T) string) wire.Param {
	keys := wire.NewByteaArray()
	for _, item := range items {
		keys.AddText(key(item))
	}
	return keys.Param()
}

// Walk is a row of tidemark.walks.
type Walk struct {
	// Swept counts the tables that have been swept. Place is where the current pass continues, or nil at its start.
	Swept int
	Place []byte
	// Origins is that of the pipeline.Walk. Only RunningRepair sets it.
	Origins pipeline.OriginSet

	session        *wire.Session
	stream, target string
	number         wire.Param
	state          string
	found          map[Verdict]int64
	checked        int64
}

// BeginWalk abandons the target's unfinished walks and records the new one. dropParked removes the target's parked events.
func (tx *Tx) BeginWalk(ctx context.Context, walk pipeline.Walk, dropParked bool) error {
	return wire.InternalFault("begin a walk", tx.Session.Exec(ctx, tx.beginStatements(walk, dropParked)...))
}

// BeginWalks is BeginWalk for several walks, and keeps their parked events.
func (tx *Tx) BeginWalks(ctx context.Context, walks []pipeline.Walk) error {
	var statements []wire.Statement
	for _, walk := range walks {
		statements = append(statements, tx.beginStatements(walk, false)...)
	}
	return wire.InternalFault("begin the walks", tx.Session.Exec(ctx, statements...))
}

func (tx *Tx) beginStatements(walk pipeline.Walk, dropParked bool) []wire.Statement {
	stream, target := wire.Text(tx.Stream), wire.Text(walk.Target)
	statements := []wire.Statement{wire.SQL(abandonWalks, stream, target), wire.SQL(forgetWalks, stream, target)}
	if walk.Mode.Compares() {
		statements = append(statements, wire.SQL(addWalk, stream, target, wire.Text(walk.ID), wire.Text(storedMode(walk))))
	}
	if walk.Mode.Compares() && !walk.Origins.IsZero() {
		keys := keysOf(walk.Origins.List(), func(origin string) string { return originPrefix + origin })
		statements = append(statements, wire.SQL(addOrigins, stream, target, keys))
	}
	if dropParked {
		statements = append(statements, wire.SQL(`delete from tidemark.parked where stream = $1 and target = $2`, stream, target))
	}
	return statements
}

// storedMode keeps RunningRepair from finding the repair of one row. That must not evict other rows, since it would not
// write them again.
func storedMode(walk pipeline.Walk) string {
	if walk.Row.Only {
		return string(walk.Mode) + " one row"
	}
	return string(walk.Mode)
}

// findWalk returns nil if there is no such walk.
func findWalk(ctx context.Context, s *wire.Session, stream string, walk pipeline.Walk) (*Walk, error) {
	rows, err := s.Query(ctx, readWalk, wire.Text(stream), wire.Text(walk.Target), wire.Text(walk.ID))
	if err != nil || len(rows) == 0 {
		return nil, wire.InternalFault("read a walk", err)
	}
	row := rows[0]
	found := &Walk{
		session: s, stream: stream, target: walk.Target, number: wire.Bigint(wire.Int(row[0])),
		state: string(row[1]), Swept: int(wire.Int(row[2])), Place: wire.Hex(row[3]), checked: wire.Int(row[5]),
	}
	if err := json.Unmarshal(row[4], &found.found); err != nil {
		return nil, fmt.Errorf("%w: tidemark.walks: %w", checkpoint.ErrFormat, err)
	}
	return found, nil
}

// OpenWalk returns the record of a walk that compares.
func (tx *Tx) OpenWalk(ctx context.Context, walk pipeline.Walk) (*Walk, error) {
	tx.Session.RunWithNext("set local jit = off") // Postgres would compile a plan with many lookups, which does not pay
	w, err := findWalk(ctx, tx.Session, tx.Stream, walk)
	if err == nil && (w == nil || w.state == abandoned) {
		return nil, WalkLost(walk)
	}
	return w, err
}

// WalkLost returns the fault for a walk that has no record. If the walk went on with a new record, it would treat the
// rows that it had already met as extra ones.
func WalkLost(walk pipeline.Walk) error {
	return &recovery.Fault{Cause: recovery.SinkFailed,
		Err: fmt.Errorf("tidemark.walks has no record of the walk %s that compares %s: %w", walk.ID, walk.Target, pipeline.ErrWalkLost)}
}

// RunningRepair returns the repair that is comparing the target, or nil. The result serves only for Unmet and Evict.
func (tx *Tx) RunningRepair(ctx context.Context, target string) (*Walk, error) {
	rows, err := tx.query(ctx, "look for a repair", openRepair, wire.Text(target))
	if len(rows) == 0 {
		return nil, err
	}
	var origins []string
	for _, row := range rows {
		if row[1] != nil {
			origins = append(origins, strings.TrimPrefix(string(wire.Hex(row[1])), originPrefix))
		}
	}
	return &Walk{session: tx.Session, number: wire.Bigint(wire.Int(rows[0][0])), Origins: pipeline.NewOriginSet(origins...)}, nil
}

// Comparing reports whether the walk is still comparing chunks or sweeping tables.
func (w *Walk) Comparing() bool { return w.state == comparing }

// Ended reports whether the walk's findings are complete.
func (w *Walk) Ended() bool { return w.state == ended }

// exec runs a statement whose first parameter is the walk's number.
func (w *Walk) exec(ctx context.Context, query string, params ...wire.Param) error {
	return wire.InternalFault("record a walk", w.session.Exec(ctx, wire.SQL(query, append([]wire.Param{w.number}, params...)...)))
}

// Save stores the progress of the sweep.
func (w *Walk) Save(ctx context.Context) error {
	return w.exec(ctx, storeWalk, wire.Text(w.state), wire.Bigint(int64(w.Swept)), wire.Bytea(w.Place), wire.Text(Encode(w.found)))
}

// CountChecked adds to the number of documents that the walk has checked.
func (w *Walk) CountChecked(ctx context.Context, n int) error {
	return w.exec(ctx, countChecked, wire.Bigint(int64(n)))
}

// Record stores the key and the verdict that judge returns for each of a chunk's documents.
func (w *Walk) Record(ctx context.Context, events []*pipeline.Event, judge func(*pipeline.Event) (string, Verdict)) error {
	if len(events) == 0 {
		return nil
	}
	keys, verdicts := wire.NewByteaArray(), wire.NewTextArray()
	for _, e := range events {
		key, verdict := judge(e)
		keys.AddText(key)
		verdicts.AddText(string(verdict))
	}
	return w.exec(ctx, recordVerdicts, keys.Param(), verdicts.Param())
}

// RecordExtra records the rows that have no document.
func (w *Walk) RecordExtra(ctx context.Context, ids []string) error {
	return w.exec(ctx, recordExtra, keysOf(ids, RowKey))
}

// RecordKept records the extra rows that are still there after a repair has deleted them.
func (w *Walk) RecordKept(ctx context.Context, ids []string) error {
	return w.exec(ctx, recordKept, keysOf(ids, RowKey), wire.Text(string(Extra.Unrepaired())))
}

// Evict records that a row is being deleted before the repair has reached it.
func (w *Walk) Evict(ctx context.Context, id string) error {
	return w.exec(ctx, markEvicted, wire.Bytea([]byte(RowKey(id))))
}

// Meet records that changes have written the rows with these distinct keys. A verify withdraws its verdicts on them.
func (w *Walk) Meet(ctx context.Context, keys *wire.Array, repairs bool) error {
	switch {
	case repairs && w.Comparing():
		return w.exec(ctx, meetRepair, keys.Param())
	case repairs:
		return nil
	case w.Comparing():
		return w.exec(ctx, meetVerify, keys.Param())
	}
	return w.exec(ctx, voidSummed, keys.Param())
}

// Unmet returns the items whose keys the walk has not met. An evicted key counts as met if evictedIsMet is set.
func Unmet[T any](ctx context.Context, w *Walk, items []T, key func(T) string, evictedIsMet bool) ([]T, error) {
	rows, err := w.session.Query(ctx, findUnmet, w.number, keysOf(items, key), wire.Bool(evictedIsMet))
	kept := make([]T, len(rows))
	for i, row := range rows {
		kept[i] = items[wire.Int(row[0])]
	}
	return kept, wire.InternalFault("read a walk", err)
}
