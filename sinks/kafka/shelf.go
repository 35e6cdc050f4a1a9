package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	pageBytes = 4 << 20
	// shelfMaxAge is how long after one page the next may build on its scan. It is far under the time
	// for which the checkpoint topic keeps a tombstone.
	shelfMaxAge = 30 * time.Second
)

var _ pipeline.Parker = (*Sink)(nil)

// shelf says where a checkpoint topic's parked entries are, as far as it has been scanned.
type shelf struct {
	slots   map[int64]slot // by number
	next    int64
	scanned time.Time
}

// slot is what is kept in memory of an entry.
type slot struct {
	document documentID
	whole    bool
	withheld withheld
	pieces   int
	// A scan sets these: the offsets of the first and last piece, and the size of all.
	first, last int64
	bytes       int
}

// pager keeps a shelf from one call of Parked to the next, so that a listing scans the topic once.
type pager struct {
	mu sync.Mutex
	shelf
}

// scan brings the shelf up to a view's last stable offset, or further.
func (s *shelf) scan(ctx context.Context, j *journal, v *view) error {
	if s.slots == nil {
		s.slots = map[int64]slot{}
	}
	alive, began := heartbeat.From(ctx), time.Now()
	var unreadable error
	extent, err := j.client.Scan(ctx, j.partition, s.next, v.End, func(r kafkawire.Stored) {
		alive.Beat()
		unreadable = cmp.Or(unreadable, s.apply(r))
	})
	if err = cmp.Or(err, unreadable); err != nil {
		*s = shelf{}
		return err
	}
	s.next, s.scanned = extent.Stable, began
	return nil
}

func (s *shelf) apply(r kafkawire.Stored) error {
	number, index, ok := parsePieceKey(r.Key)
	switch known, found := s.slots[number]; {
	case !ok:
	case index > 0:
		if found && r.Value != nil {
			known.last, known.bytes = r.Offset, known.bytes+len(r.Value)
			s.slots[number] = known
		}
	case r.Value == nil:
		delete(s.slots, number)
	default:
		head, err := decode[piece](r)
		if err != nil {
			return err
		}
		s.slots[number] = slot{
			document: head.Document, whole: head.Whole, withheld: head.Withheld, pieces: head.Pieces,
			first: r.Offset, last: r.Offset, bytes: len(r.Value),
		}
	}
	return nil
}

// numbers lists the entries above after, in order. Without transactions, a fault can leave entries that
// no ledger has counted. Their events come again, and take their place.
func (s *shelf) numbers(after int64, counted tally) []int64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.slots)), func(n int64) bool { return n <= after || n > counted.Last })
}

// Parked implements pipeline.Parker.
func (s *Sink) Parked(ctx context.Context, stream string, after int64) ([]pipeline.Parked, error) {
	j, err := s.journal(stream)
	if err != nil {
		return nil, err
	}
	if exists, err := s.client.Exists(ctx, j.partition.Topic); err != nil || !exists {
		return nil, fault(err)
	}
	entries, err := j.parked(ctx, after)
	return entries, fault(err)
}

func (j *journal) parked(ctx context.Context, after int64) ([]pipeline.Parked, error) {
	p := &j.pager
	p.mu.Lock()
	defer p.mu.Unlock()
	for range lostAfter {
		v, err := j.readRecent(ctx)
		if err != nil {
			return nil, err
		}
		if after == 0 || time.Since(p.scanned) > shelfMaxAge {
			p.shelf = shelf{}
		}
		if v.state.Parked.Count == 0 || after >= v.state.Parked.Last {
			p.shelf = shelf{}
			return nil, nil
		}
		if err := p.scan(ctx, j, v); err != nil {
			return nil, err
		}
		entries, complete, err := p.fetch(ctx, j, p.firstPage(p.numbers(after, v.state.Parked)))
		for i := range entries {
			entries[i].Reason += p.slots[entries[i].Number].withheld.note()
		}
		if err != nil || complete {
			return entries, err
		}
	}
	return nil, j.errPieceDeleted()
}

func (j *journal) errPieceDeleted() error {
	return fmt.Errorf("%w: part of a parked event has been deleted from the topic %s", checkpoint.ErrFormat, j.partition.Topic)
}

// firstPage returns as many of the entries' numbers as fit in a page, and at least one if there are any.
func (s *shelf) firstPage(numbers []int64) []int64 {
	size := 0
	for i, n := range numbers {
		size += s.slots[n].bytes
		if size > pageBytes && i > 0 {
			return numbers[:i]
		}
	}
	return numbers
}

// readRecent returns a view with the last commit in it, whose marker may still be on its way. It does
// not wait out the transaction of a holder that has died.
func (j *journal) readRecent(ctx context.Context) (*view, error) {
	v, err := j.read(ctx)
	if err != nil {
		return nil, err
	}
	settled, err := j.settle(ctx, v, releaseSettling)
	if _, open := errors.AsType[*dedup.BusyError](err); open {
		return v, nil
	}
	return settled, err
}

// fetch reads entries. They are incomplete if one was replaced and compacted away since the scan.
func (s *shelf) fetch(ctx context.Context, j *journal, numbers []int64) (entries []pipeline.Parked, complete bool, err error) {
	found, from, to := map[int64][]kafkawire.Stored{}, s.next, int64(nowhere)
	for _, n := range numbers {
		found[n], from, to = nil, min(from, s.slots[n].first), max(to, s.slots[n].last)
	}
	err = j.client.Range(ctx, j.partition, from, to, func(r kafkawire.Stored) {
		n, index, ok := parsePieceKey(r.Key)
		if pieces, wanted := found[n]; ok && wanted && index == len(pieces) && r.Offset >= s.slots[n].first && r.Value != nil {
			r.Key, r.Value = slices.Clone(r.Key), slices.Clone(r.Value) // or each would keep its whole reply alive
			found[n] = append(pieces, r)
		}
	})
	if err != nil {
		return nil, false, err
	}
	for _, n := range numbers {
		if len(found[n]) < max(1, s.slots[n].pieces) {
			return nil, false, nil
		}
		entry, err := assemble(n, found[n][:max(1, s.slots[n].pieces)])
		if err != nil {
			return nil, false, err
		}
		entries = append(entries, entry)
	}
	return entries, true, nil
}

func assemble(number int64, records []kafkawire.Stored) (entry pipeline.Parked, err error) {
	var event []byte
	for i, r := range records {
		p, err := decode[piece](r)
		if err != nil {
			return entry, err
		}
		event = append(event, p.Event...)
		if i == 0 {
			entry = pipeline.Parked{Number: number, Target: p.Target, Reason: p.Reason, At: p.At}
		}
	}
	entry.Event, entry.Whole, err = parking.Decode(event)
	return entry, err
}
