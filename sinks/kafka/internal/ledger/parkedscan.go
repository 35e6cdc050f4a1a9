package ledger

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	pageBytes = 4 << 20
	// parkedScanMaxAge is how long after one page the next may continue its scan. It is far shorter than the time
	// for which the checkpoint topic keeps a tombstone.
	parkedScanMaxAge = 30 * time.Second
)

// parkedEntry is what is kept in memory of a parked event.
type parkedEntry struct {
	document  documentID
	target    unique.Handle[string]
	whole     bool
	redaction Redaction
	parts     int
	// Only a scan sets these: the offsets of the first and the last part, and the size of all parts.
	first, last int64
	bytes       int
}

// parkedEntries holds the entries by their numbers.
type parkedEntries map[int64]parkedEntry

// parkedScan holds the entries before the offset next, so that a listing of many pages scans the topic only once.
type parkedScan struct {
	mu      sync.Mutex
	entries parkedEntries // nil if the next page must scan from the start
	next    int64
	scanned time.Time
}

// Parked returns a page of the parked events whose numbers are above after, in order.
func (t *Topic) Parked(ctx context.Context, after int64) ([]pipeline.Parked, error) {
	if exists, err := t.client.Exists(ctx, t.Name); err != nil || !exists {
		return nil, err
	}
	s := &t.parked
	s.mu.Lock()
	defer s.mu.Unlock()
	for range maxReads {
		tail, err := t.readRecent(ctx)
		if err != nil {
			return nil, err
		}
		count := tail.State.Parked
		if count.Count == 0 || after >= count.Last {
			s.entries = nil
			return nil, nil
		}
		if s.entries == nil || after == 0 || time.Since(s.scanned) > parkedScanMaxAge {
			s.entries, s.next = parkedEntries{}, 0
		}
		s.scanned = time.Now()
		s.next, err = t.scanParked(ctx, s.entries, s.next, tail)
		if err != nil {
			s.entries = nil
			return nil, err
		}
		page, complete, err := t.fetchParked(ctx, s.entries, s.entries.firstPage(s.entries.numbers(after, count)))
		for i := range page {
			page[i].Reason += redactionNotes[s.entries[page[i].Number].redaction]
		}
		if err != nil || complete {
			return page, err
		}
	}
	return nil, t.errPartDeleted()
}

func (t *Topic) errPartDeleted() error {
	return fmt.Errorf("%w: part of a parked event has been deleted from the topic %s", checkpoint.ErrFormat, t.Name)
}

// scanParked updates the entries from an offset to at least the tail's last stable offset, and returns where to continue.
func (t *Topic) scanParked(ctx context.Context, entries parkedEntries, from int64, tail *Tail) (next int64, err error) {
	alive := heartbeat.From(ctx)
	extent, err := t.scan(ctx, from, tail.Extent.End, func(r kafkawire.Stored) error {
		alive.Beat()
		return entries.apply(r)
	})
	return extent.Stable, err
}

func (entries parkedEntries) apply(r kafkawire.Stored) error {
	number, index, ok := parsePartKey(r.Key)
	switch entry, found := entries[number]; {
	case !ok:
	case index > 0:
		if found && r.Value != nil {
			entry.last, entry.bytes = r.Offset, entry.bytes+len(r.Value)
			entries[number] = entry
		}
	case r.Value == nil:
		delete(entries, number)
	default:
		first, err := decode[parkedPart](r, recordFormat)
		if err != nil {
			return err
		}
		entries[number] = parkedEntry{
			document: first.Document, target: unique.Make(first.Target), whole: first.Whole, redaction: first.Redaction, parts: max(1, first.Parts),
			first: r.Offset, last: r.Offset, bytes: len(r.Value),
		}
	}
	return nil
}

// numbers lists the entries above after, in order. It skips any that the ledger has not counted, which a fault can
// cause without transactions. The stream then delivers their events again, and those replace them.
func (entries parkedEntries) numbers(after int64, count ParkedCount) []int64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(entries)), func(n int64) bool { return n <= after || n > count.Last })
}

// firstPage returns as many of the numbers as fit in a page, and at least one if there are any.
func (entries parkedEntries) firstPage(numbers []int64) []int64 {
	size := 0
	for i, n := range numbers {
		size += entries[n].bytes
		if size > pageBytes && i > 0 {
			return numbers[:i]
		}
	}
	return numbers
}

// fetchParked reads parked events. The result is incomplete if one was replaced and compacted away since the scan.
func (t *Topic) fetchParked(ctx context.Context, entries parkedEntries, numbers []int64) (page []pipeline.Parked, complete bool, err error) {
	found, from, to := map[int64][]kafkawire.Stored{}, int64(math.MaxInt64), int64(noOffset)
	for _, n := range numbers {
		found[n], from, to = nil, min(from, entries[n].first), max(to, entries[n].last)
	}
	err = t.client.Range(ctx, t.partition, from, to, func(r kafkawire.Stored) {
		n, index, ok := parsePartKey(r.Key)
		if parts, wanted := found[n]; ok && wanted && index == len(parts) && r.Offset >= entries[n].first && r.Value != nil {
			r.Key, r.Value = slices.Clone(r.Key), slices.Clone(r.Value) // Otherwise each would keep its whole reply in memory.
			found[n] = append(parts, r)
		}
	})
	if err != nil {
		return nil, false, err
	}
	for _, n := range numbers {
		if len(found[n]) < entries[n].parts {
			return nil, false, nil
		}
		parked, err := joinParts(n, found[n][:entries[n].parts])
		if err != nil {
			return nil, false, err
		}
		page = append(page, parked)
	}
	return page, true, nil
}
