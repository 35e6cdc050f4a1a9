package mongoledger

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// maxParkedBytes keeps the stream's document far below MongoDB's 16 MiB. It is about 10,000 entries.
const maxParkedBytes = 4 << 20

type document struct{ collection, key string }

type parkedEntry struct {
	stored entry
	// document is the queue instead if the event is parked whole.
	document document
	whole    bool
}

// parkedIndex is the holder's copy of its stream's parked entries.
type parkedIndex struct {
	entries map[int64]*parkedEntry
	numbers map[document]int64
	// last and bytes include what open attempts have parked.
	last  int64
	bytes int
}

func newParkedIndex(doc stored) (parkedIndex, error) {
	x := parkedIndex{entries: map[int64]*parkedEntry{}, numbers: map[document]int64{}, last: doc.LastParked}
	for key, e := range doc.Parked {
		p, err := e.decode(key)
		if err != nil {
			return x, err
		}
		x.put(p.Number, &parkedEntry{stored: e, document: queueOf(&p.Event), whole: p.Whole})
	}
	return x, nil
}

// put sets the entry with that number, or removes it if p is nil.
func (x *parkedIndex) put(number int64, p *parkedEntry) {
	if old := x.entries[number]; old != nil {
		x.bytes -= old.stored.size()
		delete(x.entries, number)
		if x.numbers[old.document] == number {
			delete(x.numbers, old.document)
		}
	}
	if p != nil {
		x.entries[number] = p
		x.bytes += p.stored.size()
	}
	if p != nil && !p.whole {
		x.numbers[p.document] = number
	}
}

// numberOf returns the number of the document's entry, or 0 if it has none. The caller must have locked lease.mu.
func (a *attempt) numberOf(d document) int64 { return cmp.Or(a.numbers[d], a.lease.parked.numbers[d]) }

func (a *attempt) Park(_ context.Context, target string, e *pipeline.Event, reason error) error {
	event, err := parking.Encode(e, false)
	if err != nil {
		return err
	}
	p := &parkedEntry{stored: entry{Target: target, Event: event, Reason: parking.Reason(reason), At: time.Now()}, document: document{e.Match, e.Key}}

	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	return a.put(a.numberOf(p.document), p, e)
}

// put sets the entry of an event under a number, or under a new one if that is 0. The caller must have locked lease.mu.
func (a *attempt) put(number int64, p *parkedEntry, e *pipeline.Event) error {
	index := &a.lease.parked
	growth, limit := p.stored.size(), maxParkedBytes
	if old := cmp.Or(a.edits[number], index.entries[number]); old != nil {
		growth -= old.stored.size()
	}
	if number != 0 {
		limit *= 2 // A retry must be able to store a longer reason even when the ledger is full.
	}
	if growth > 0 && index.bytes+growth > limit {
		return parking.Full(e, fmt.Sprintf("the parked events fill the %d MiB that a ledger in MongoDB keeps", maxParkedBytes>>20), p.stored.Reason)
	}
	if number == 0 {
		index.last++
		number = index.last
	}
	a.edits[number] = p
	if !p.whole {
		a.numbers[p.document] = number
	}
	a.reserved, index.bytes = a.reserved+growth, index.bytes+growth
	return nil
}

func (a *attempt) Supersede(_ context.Context, events []*pipeline.Event) error {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	a.hasChanges = true // The sink calls this after every write.
	for _, e := range events {
		if number := a.numberOf(document{e.Match, e.Key}); number != 0 {
			a.edits[number] = nil
		}
	}
	return nil
}

func (a *attempt) Drop(_ context.Context, numbers []int64) error {
	for _, number := range numbers {
		a.edits[number] = nil
	}
	return nil
}

// update returns an update that sets the given fields and applies the attempt's edits of parked entries.
func (a *attempt) update(set bson.M) bson.M {
	update, unset, last := bson.M{"$set": set}, bson.M{}, int64(0)
	for number, p := range a.edits {
		if field := "parked." + strconv.FormatInt(number, 10); p == nil {
			unset[field], update["$unset"] = "", unset
		} else {
			set[field], last = p.stored, max(last, number)
			update["$max"] = bson.M{"last_parked": last}
		}
	}
	return update
}
