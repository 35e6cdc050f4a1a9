package ledger

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// The package parking states the rules for parked events. This file stores them in tidemark.parked.

const (
	// An entry that is replaced keeps its number, so that one pass over the entries sees it only once.
	parkEvents = `
insert into tidemark.parked (stream, key, target, collection, whole, event, reason)
select $1, unnest($2), unnest($3), unnest($4), $5, unnest($6), unnest($7)
on conflict (stream, key, target, collection, (case when whole then number else 0 end))
do update set event = excluded.event, reason = excluded.reason, parked_at = excluded.parked_at`

	unparkDocuments = `
delete from tidemark.parked
where stream = $1 and key = any($2) and not whole and (key, collection) in (select unnest($2), unnest($3))`
	unparkOfTarget    = unparkDocuments + ` and target = $4`
	unparkCollections = `delete from tidemark.parked where stream = $1 and target = $2 and collection = any($3) and not whole`
	unparkNumbers     = `delete from tidemark.parked where stream = $1 and number = any($2)`
	setReason         = `update tidemark.parked set reason = $3 where stream = $1 and number = $2`
	redactReasons     = `update tidemark.parked set reason = 'it was parked before its table was rebuilt' where stream = $1 and target = $2`
	heldDocuments     = `select distinct target, collection, key from tidemark.parked where stream = $1 and key = any($2) and whole`
	parkedAmong       = `select distinct collection, key from tidemark.parked where stream = $1 and key = any($2) and target = $3`
	parkedCollections = `select distinct collection from tidemark.parked where stream = $1 and target = $2`
	entriesOfKeys     = `
select number, target, collection, key, whole from tidemark.parked where stream = $1 and key = any($2) order by number`

	// listParked returns up to 1000 entries and about 4 MiB. It returns the first entry whatever its size.
	listParked = `
select number, target, event, reason, (extract(epoch from parked_at) * 1000000)::bigint
from (select *, sum(octet_length(event)) over (order by number) - octet_length(event) as before
      from (select * from tidemark.parked where stream = $1 and number > $2 order by number limit 1000) page) sized
where before < 4 << 20 order by number`
)

// Document identifies one document of one target, or one aggregate of its event log. Key is from parking.Queue.
type Document struct{ Target, Collection, Key string }

// Entry is an event that is to be parked for one target.
type Entry struct {
	Target string
	Event  *pipeline.Event
	Reason string
}

// Parked returns a page of the entries whose numbers are above after.
func Parked(ctx context.Context, pool *wire.Pool, stream string, after int64) ([]pipeline.Parked, error) {
	var rows wire.Result
	err := readSchema(ctx, pool, TargetsVersion, func(s *wire.Session, _ int) (err error) {
		rows, err = s.QueryByIndex(ctx, wire.SQL(listParked, wire.Text(stream), wire.Bigint(after)).InBinary())
		return err
	})
	if err != nil {
		return nil, err
	}
	entries := make([]pipeline.Parked, len(rows))
	for i, row := range rows {
		number, micros := int64(binary.BigEndian.Uint64(row[0])), int64(binary.BigEndian.Uint64(row[4]))
		entries[i] = pipeline.Parked{Number: number, Target: string(row[1]), Reason: string(row[3]), At: time.UnixMicro(micros).UTC()}
		entries[i].Event, entries[i].Whole, err = parking.Decode(row[2])
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// AnyParked reports whether any of the lane's documents may have a parked event.
func (tx *Tx) AnyParked() bool { return tx.anyParked }

// exec and query run a statement whose first parameter is the stream. doing goes into its error.
func (tx *Tx) exec(ctx context.Context, doing, query string, params ...wire.Param) error {
	_, err := tx.query(ctx, doing, query, params...)
	return err
}

func (tx *Tx) query(ctx context.Context, doing, query string, params ...wire.Param) (wire.Result, error) {
	rows, err := tx.Session.Query(ctx, query, append([]wire.Param{wire.Text(tx.Stream)}, params...)...)
	return rows, wire.InternalFault(doing, err)
}

// Park stores the entries, either all whole or all by reference.
func (tx *Tx) Park(ctx context.Context, whole bool, entries ...Entry) error {
	for len(entries) > 0 {
		keys, targets, collections, reasons := wire.NewTextArray(), wire.NewTextArray(), wire.NewTextArray(), wire.NewTextArray()
		var events [][]byte
		for size := 0; len(entries) > 0 && size < wire.MaxParamBytes; entries = entries[1:] {
			entry := entries[0]
			event, err := parking.Encode(entry.Event, whole)
			if err != nil {
				return err
			}
			keys.AddText(parking.Queue(entry.Event, entry.Target))
			targets.AddText(entry.Target)
			collections.AddText(entry.Event.Match)
			events, size = append(events, event), size+len(event)
			reasons.AddText(entry.Reason)
			tx.ReportParked(entry.Target, entry.Event)
		}
		tx.anyParked = true
		err := tx.exec(ctx, "park an event", parkEvents, keys.Param(), targets.Param(), collections.Param(), wire.Bool(whole), wire.Byteas(events), reasons.Param())
		if err != nil {
			return err
		}
	}
	return nil
}

// ParkRejected parks by reference those of the events that were rejected. It removes the target's entries
// for the documents of the other events, which have been written.
func (tx *Tx) ParkRejected(ctx context.Context, target string, events []*pipeline.Event, rejected map[*pipeline.Event]error) error {
	if !tx.anyParked && len(rejected) == 0 {
		return nil
	}
	var bad []Entry
	keys, collections := wire.NewTextArray(), wire.NewTextArray()
	for _, e := range events {
		if rejected[e] != nil {
			bad = append(bad, Entry{target, e, parking.Reason(rejected[e])})
		} else {
			keys.AddText(e.Key)
			collections.AddText(e.Match)
		}
	}
	if tx.anyParked && keys.Len() > 0 {
		if err := tx.exec(ctx, "remove parked events", unparkOfTarget, keys.Param(), collections.Param(), wire.Text(target)); err != nil {
			return err
		}
	}
	return tx.Park(ctx, false, bad...)
}

// Supersede removes the entries by reference of the events' documents, for all targets.
func (tx *Tx) Supersede(ctx context.Context, events []*pipeline.Event) error {
	keys, collections := wire.NewTextArray(), wire.NewTextArray()
	for _, e := range events {
		keys.AddText(e.Key)
		collections.AddText(e.Match)
	}
	return tx.exec(ctx, "remove parked events", unparkDocuments, keys.Param(), collections.Param())
}

// Drop removes the entries with these numbers.
func (tx *Tx) Drop(ctx context.Context, numbers []int64) error {
	if len(numbers) == 0 {
		return nil
	}
	return tx.exec(ctx, "remove parked events", unparkNumbers, wire.Bigints(numbers))
}

// SetReason stores why the retry of an entry has failed.
func (tx *Tx) SetReason(ctx context.Context, number int64, why error) error {
	return tx.exec(ctx, "retry parked events", setReason, wire.Bigint(number), wire.Text(parking.Reason(why)))
}

// RedactReasons replaces the reasons of a target's entries as a walk begins, because they may quote a value that is now
// masked. The walk gives a new reason to each document that is still bad.
func (tx *Tx) RedactReasons(ctx context.Context, target string) error {
	return tx.exec(ctx, "begin a walk", redactReasons, wire.Text(target))
}

// FindHeld adds to held the documents with these keys that have an entry which is parked whole.
func (tx *Tx) FindHeld(ctx context.Context, keys []string, held map[Document]bool) error {
	if len(keys) == 0 {
		return nil
	}
	rows, err := tx.query(ctx, "look for parked events", heldDocuments, wire.Texts(keys))
	for _, row := range rows {
		held[Document{string(row[0]), string(row[1]), string(row[2])}] = true
	}
	return err
}

// ParkedAmong returns the target's documents that have one of the keys, and an entry.
func (tx *Tx) ParkedAmong(ctx context.Context, target string, keys []string) (found []Document, err error) {
	rows, err := tx.query(ctx, "look for parked events", parkedAmong, wire.Texts(keys), wire.Text(target))
	for _, row := range rows {
		found = append(found, Document{target, string(row[0]), string(row[1])})
	}
	return found, err
}

// ParkedCollections returns the collections that have an entry for the target.
func (tx *Tx) ParkedCollections(ctx context.Context, target string) ([]string, error) {
	rows, err := tx.query(ctx, "look for parked events", parkedCollections, wire.Text(target))
	return rows.Strings(), err
}

// DropParkedOf removes the target's entries for these collections, except the whole ones, which no later state replaces.
func (tx *Tx) DropParkedOf(ctx context.Context, target string, collections []string) error {
	if len(collections) == 0 {
		return nil
	}
	return tx.exec(ctx, "remove parked events", unparkCollections, wire.Text(target), wire.Texts(collections))
}

// Retryable returns, in order, those of the entries that are still parked and do not wait behind an entry which is not
// among them. The caller may have listed the entries before an attempt that has since committed.
func (tx *Tx) Retryable(ctx context.Context, entries []pipeline.Parked) (due []*pipeline.Parked, err error) {
	keys, given := wire.NewTextArray(), map[int64]*pipeline.Parked{}
	for i := range entries {
		keys.AddText(parking.Queue(&entries[i].Event, entries[i].Target))
		given[entries[i].Number] = &entries[i]
	}
	rows, err := tx.query(ctx, fmt.Sprintf("retry %d parked events", len(entries)), entriesOfKeys, keys.Param())
	blocked := map[Document]bool{}
	for _, row := range rows {
		doc, entry := Document{string(row[1]), string(row[2]), string(row[3])}, given[wire.Int(row[0])]
		switch whole := wire.IsTrue(row[4]); {
		case entry == nil:
			blocked[doc] = blocked[doc] || whole
		case !whole || !blocked[doc]:
			due = append(due, entry)
		}
	}
	return due, err
}
