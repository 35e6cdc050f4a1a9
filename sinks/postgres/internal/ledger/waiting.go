package ledger

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file stores the changes that wait for other rows, as pipeline.Settler describes, in tidemark.waiting. The streams
// of one source's partitions share them, because changes in two partitions may wait for each other. A stream that applies
// them holds an advisory lock alone, and one that replaces them shares it. So an older state never overwrites a newer one.

// WaitingKind says what a waiting change does.
type WaitingKind string

// These kinds are stored.
const (
	WaitingWrite  WaitingKind = "write"
	WaitingDelete WaitingKind = "delete"
	// WaitingMarked writes the last state of a deleted document to a table with soft deletes.
	WaitingMarked WaitingKind = "marked"
	// WaitingExtra is a repair's removal of a row that has no document.
	WaitingExtra WaitingKind = "extra"
)

// Writes reports whether a change of this kind has rows to write.
func (k WaitingKind) Writes() bool { return k == WaitingWrite || k == WaitingMarked }

const (
	// waitingVersion is the first version of the schema with tidemark.waiting.
	waitingVersion = 4

	// The changes of one page can be written in one statement, if they depend on each other.
	waitingPageRows, waitingPageBytes = 20_000, 16 << 20
	// appendedBytes is how much of a large document's rows one statement stores. Postgres copies what is there each time.
	appendedBytes = 16 << 20

	lockWaiting  = `select pg_advisory_xact_lock(hashtextextended('tidemark.waiting ' || $1, 0))`
	shareWaiting = `select pg_advisory_xact_lock_shared(hashtextextended('tidemark.waiting ' || $1, 0))`

	addWaiting = `
insert into tidemark.waiting (stream_group, stream, target, id_hash, kind, masking, event, mapping, layout, sizes, id, data)
select $1, $2, unnest($3), unnest($4), unnest($5), unnest($6)::boolean, unnest($7), unnest($8), unnest($9), unnest($10), unnest($11), unnest($12)
on conflict (stream_group, target, id_hash) do update
set (stream, kind, masking, event, mapping, layout, sizes, id, data) = (
    excluded.stream, excluded.kind, excluded.masking, excluded.event, excluded.mapping, excluded.layout, excluded.sizes, excluded.id, excluded.data)`
	appendWaiting = `update tidemark.waiting set data = data || $4 where stream_group = $1 and target = $2 and id_hash = $3`
	readWaiting   = `select substring(data from ($2 * $3 + 1)::integer for $3::integer) from tidemark.waiting where number = $1`

	// dropWaitingRows returns the place in $3, from 1, of each change that was masking.
	dropWaitingRows = `
with dropped as (delete from tidemark.waiting where stream_group = $1 and target = $2 and id_hash = any($3) returning id_hash, masking)
select place from dropped join unnest($3) with ordinality given (id_hash, place) using (id_hash) where masking`
	// markWaiting turns writes into marked ones, with the events in $4. It drops the rows' earlier deletes.
	markWaiting = `
with dropped as (delete from tidemark.waiting where stream_group = $1 and target = $2 and id_hash = any($3) and kind in ('delete', 'extra'))
update tidemark.waiting w set kind = 'marked', event = d.event from unnest($3, $4) d (id_hash, event)
where w.stream_group = $1 and w.target = $2 and w.id_hash = d.id_hash and w.kind = 'write'`
	markMasking = `update tidemark.waiting set masking = true where stream_group = $1 and target = $2 and id_hash = any($3)`

	dropWaitingTarget  = `delete from tidemark.waiting where stream_group = $1 and target = $2`
	dropWaitingNumbers = `delete from tidemark.waiting where number = any($1)`
	countWaiting       = `
select target, kind, stream = $2, count(*), max(number) from tidemark.waiting where stream_group = $1 group by 1, 2, 3 order by 1, 2, 3`

	// waitingOrigin is the value of the first field in a change's id, which is the origin if its mapping has one.
	waitingOrigin      = `substring(id from 5 for get_byte(id, 2) * 256 + get_byte(id, 3))`
	dropWaitingOrigins = dropWaitingTarget + ` and ` + waitingOrigin + ` = any($3)`
	listWaitingOrigins = `select distinct ` + waitingOrigin + ` from tidemark.waiting where target = $1 and split_part(mapping, ' ', 2) = $2`

	// listWaiting returns the first change whatever its size, but leaves out data that is larger than $7.
	listWaiting = `
select number::text, target, kind, event, mapping, layout, sizes, id, case when octet_length(data) <= $7 then data end, masking::text
from (select *, sum(octet_length(data)) over (order by number) - octet_length(data) as before
      from (select * from tidemark.waiting w where stream_group = $1 and number > $2 and %s order by number limit $3) page) sized
where before < $4 order by sized.number`

	// HasWaitingWrite is the SQL condition that a write waits for a row. It takes expressions for the stream's group, the
	// target and the row's id.
	HasWaitingWrite = `exists (select from tidemark.waiting w
where w.stream_group = %s and w.target = %s and w.id_hash = sha256(convert_to(%s::text, 'UTF8')) and w.kind = 'write')`
)

// Waiting is a change that waits.
type Waiting struct {
	Number int64
	Target string
	Kind   WaitingKind
	// Event is stored without its documents.
	Event *pipeline.Event
	// Masking says that the change is from a walk that may be the first to mask its row.
	Masking bool
	// RowID is the row's id as text. It is stored only as a hash.
	RowID string
	// Mapping, Layout and Sizes say how ID and Data are encoded.
	Mapping, Layout string
	Sizes, ID       []byte
	// Data holds the rows, in pieces. It is nil in a listed change whose rows must be read with ReadWaiting.
	Data [][]byte
}

// WaitingCount counts a target's waiting changes of one kind.
type WaitingCount struct {
	Target string
	Kind   WaitingKind
	// Own says that they are this stream's, and not another partition's.
	Own         bool
	Count, Last int64
}

// Group returns the name that the stream shares with those of its source's other partitions.
func (tx *Tx) Group() string { return cmp.Or(tx.lease.bid.Group, tx.Stream) }

func hashOf(id string) []byte {
	sum := sha256.Sum256([]byte(id))
	return sum[:]
}

// AddWaiting stores changes to different rows.
func (tx *Tx) AddWaiting(ctx context.Context, changes []Waiting) error {
	targets, kinds, masking, mappings, layouts := wire.NewTextArray(), wire.NewTextArray(), wire.NewTextArray(), wire.NewTextArray(), wire.NewTextArray()
	hashes, events, sizes, ids, data := wire.NewByteaArray(), wire.NewByteaArray(), wire.NewByteaArray(), wire.NewByteaArray(), wire.NewByteaArray()
	group := wire.Text(tx.Group())
	var appends []wire.Statement
	for _, c := range changes {
		event, err := parking.Encode(c.Event, false)
		if err != nil {
			return err
		}
		targets.AddText(c.Target)
		hashes.AddBytes(hashOf(c.RowID))
		kinds.AddText(string(c.Kind))
		masking.AddText(strconv.FormatBool(c.Masking))
		events.AddBytes(event)
		mappings.AddText(c.Mapping)
		layouts.AddText(c.Layout)
		sizes.AddBytes(c.Sizes)
		ids.AddBytes(c.ID)
		if c.size() <= wire.MaxParamBytes {
			data.AddBytes(slices.Concat(c.Data...))
			continue
		}
		data.AddBytes(nil)
		for _, piece := range c.Data {
			for part := range slices.Chunk(piece, appendedBytes) {
				appends = append(appends, wire.SQL(appendWaiting, group, wire.Text(c.Target), wire.Bytea(hashOf(c.RowID)), wire.Bytea(part)))
			}
		}
	}
	add := wire.SQL(addWaiting, group, wire.Text(tx.Stream), targets.Param(), hashes.Param(), kinds.Param(), masking.Param(), events.Param(),
		mappings.Param(), layouts.Param(), sizes.Param(), ids.Param(), data.Param())
	for _, statement := range append([]wire.Statement{add}, appends...) {
		if err := tx.Session.Exec(ctx, statement); err != nil {
			return wire.InternalFault("store the changes that wait for other rows", err)
		}
	}
	return nil
}

func (w Waiting) size() (size int) {
	for _, piece := range w.Data {
		size += len(piece)
	}
	return size
}

// ReadWaiting returns one part of a waiting change's rows. The parts are counted from 0.
func (tx *Tx) ReadWaiting(ctx context.Context, number, part int64) ([]byte, error) {
	var rows wire.Result
	err := tx.Session.Exec(ctx, wire.SQL(readWaiting, wire.Bigint(number), wire.Bigint(part), wire.Bigint(wire.MaxParamBytes)).InBinary().Into(&rows))
	if err == nil && (len(rows) == 0 || len(rows[0][0]) == 0) {
		err = errors.New("tidemark.waiting has lost some of its rows")
	}
	if err != nil {
		return nil, wire.InternalFault("read a change that waits for other rows", err)
	}
	return rows[0][0], nil
}

// SupersedeWaiting removes the waiting changes to the rows with these ids, by target, since newer changes have come. It
// returns, by target, the ids of those that were Masking.
func (tx *Tx) SupersedeWaiting(ctx context.Context, ids map[string][]string) (masking map[string]map[string]bool, err error) {
	var statements []wire.Statement
	masking = map[string]map[string]bool{}
	for target, ofTarget := range ids {
		masking[target] = map[string]bool{}
		drop := wire.SQL(dropWaitingRows, wire.Text(tx.Group()), wire.Text(target), hashesOf(ofTarget))
		statements = append(statements, drop.Each(func(row wire.Row) { masking[target][ofTarget[wire.Int(row[0])-1]] = true }))
	}
	return masking, tx.dropWaiting(ctx, statements...)
}

// MarkWaiting takes the soft deletes of some rows, by id. A write that waits for one of those rows becomes a WaitingMarked.
func (tx *Tx) MarkWaiting(ctx context.Context, target string, deletes map[string]*pipeline.Event) error {
	hashes, events := wire.NewByteaArray(), wire.NewByteaArray()
	for id, e := range deletes {
		event, err := parking.Encode(e, false)
		if err != nil {
			return err
		}
		hashes.AddBytes(hashOf(id))
		events.AddBytes(event)
	}
	return tx.dropWaiting(ctx, wire.SQL(markWaiting, wire.Text(tx.Group()), wire.Text(target), hashes.Param(), events.Param()))
}

// MarkMasking sets Masking in the waiting changes to the rows with these ids, if they have any.
func (tx *Tx) MarkMasking(ctx context.Context, target string, ids []string) error {
	mark := wire.SQL(markMasking, wire.Text(tx.Group()), wire.Text(target), hashesOf(ids))
	return wire.InternalFault("store the changes that wait for other rows", tx.Session.Exec(ctx, mark))
}

func hashesOf(ids []string) wire.Param {
	hashes := wire.NewByteaArray()
	for _, id := range ids {
		hashes.AddBytes(hashOf(id))
	}
	return hashes.Param()
}

// DropWaitingOf removes all of a target's waiting changes.
func (tx *Tx) DropWaitingOf(ctx context.Context, target string) error {
	return tx.dropWaiting(ctx, wire.SQL(dropWaitingTarget, wire.Text(tx.Group()), wire.Text(target)))
}

// DropWaitingOfOrigins removes a target's waiting changes to the rows that have these origins.
func (tx *Tx) DropWaitingOfOrigins(ctx context.Context, target string, origins []string) error {
	values := wire.NewByteaArray()
	for _, origin := range origins {
		values.AddText(origin)
	}
	return tx.dropWaiting(ctx, wire.SQL(dropWaitingOrigins, wire.Text(tx.Group()), wire.Text(target), values.Param()))
}

// WaitingOrigins returns the origins of a target's waiting changes, in any stream. fingerprint is that of its mapping.
func WaitingOrigins(ctx context.Context, s *wire.Session, target, fingerprint string) ([]string, error) {
	var rows wire.Result
	err := s.Exec(ctx, wire.SQL(listWaitingOrigins, wire.Text(target), wire.Text(fingerprint)).InBinary().Into(&rows))
	return rows.Strings(), wire.InternalFault("read the changes that wait for other rows", err)
}

// DropWaitingNumbers removes the waiting changes with these numbers.
func (tx *Tx) DropWaitingNumbers(ctx context.Context, numbers []int64) error {
	if len(numbers) == 0 {
		return nil
	}
	return tx.dropWaiting(ctx, wire.SQL(dropWaitingNumbers, wire.Bigints(numbers)))
}

func (tx *Tx) dropWaiting(ctx context.Context, deletes ...wire.Statement) error {
	if len(deletes) == 0 {
		return nil
	}
	statements := append([]wire.Statement{wire.SQL(shareWaiting, wire.Text(tx.Group()))}, deletes...)
	return wire.InternalFault("remove changes that wait for other rows", tx.Session.Exec(ctx, statements...))
}

// LockWaiting keeps the other partitions' streams from applying or replacing waiting changes until the attempt ends. It
// must come before any other call that removes such changes, since two streams that share the lock cannot both get it.
func (tx *Tx) LockWaiting(ctx context.Context) error {
	return wire.InternalFault("lock the changes that wait for other rows", tx.Session.Exec(ctx, wire.SQL(lockWaiting, wire.Text(tx.Group()))))
}

// CountWaiting counts the waiting changes of the stream's group.
func (tx *Tx) CountWaiting(ctx context.Context) (counts []WaitingCount, err error) {
	rows, err := tx.Session.Query(ctx, countWaiting, wire.Text(tx.Group()), wire.Text(tx.Stream))
	for _, row := range rows {
		counts = append(counts, WaitingCount{string(row[0]), WaitingKind(row[1]), wire.IsTrue(row[2]), wire.Int(row[3]), wire.Int(row[4])})
	}
	return counts, wire.InternalFault("count the changes that wait for other rows", err)
}

// WaitingFilter selects some of a group's waiting changes. The zero filter selects all of them.
type WaitingFilter struct {
	// After is the number after which they begin.
	After int64
	// OwnThrough, if set, selects only this stream's changes, up to that number.
	OwnThrough int64
	// OnlyMasking selects only the changes that are Masking.
	OnlyMasking bool
	// Except names tables whose column entry holds the numbers to leave out.
	Except []string
}

// ListWaiting returns the first page of the changes that the filter selects, in order.
func (tx *Tx) ListWaiting(ctx context.Context, filter WaitingFilter) ([]Waiting, error) {
	condition := "($5 = 0 or (stream = $6 and number <= $5))"
	if filter.OnlyMasking {
		condition += " and masking"
	}
	for _, table := range filter.Except {
		condition += " and not exists (select from " + table + " e where e.entry = w.number)"
	}
	list := wire.SQL(fmt.Sprintf(listWaiting, condition), wire.Text(tx.Group()), wire.Bigint(filter.After), wire.Bigint(waitingPageRows),
		wire.Bigint(waitingPageBytes), wire.Bigint(filter.OwnThrough), wire.Text(tx.Stream), wire.Bigint(wire.MaxParamBytes))
	tx.Session.RunWithNext("set local jit = off") // a plan that is forced to use an index looks costly enough to compile
	rows, err := tx.Session.QueryByIndex(ctx, list.InBinary())
	if err != nil {
		return nil, wire.InternalFault("read the changes that wait for other rows", err)
	}
	changes := make([]Waiting, len(rows))
	for i, row := range rows {
		event, _, err := parking.Decode(row[3])
		if err != nil {
			return nil, err
		}
		changes[i] = Waiting{
			Number: wire.Int(row[0]), Target: string(row[1]), Kind: WaitingKind(row[2]), Event: &event,
			Mapping: string(row[4]), Layout: string(row[5]), Sizes: row[6], ID: row[7], Masking: string(row[9]) == "true",
		}
		if row[8] != nil {
			changes[i].Data = [][]byte{row[8]}
		}
	}
	return changes, nil
}
