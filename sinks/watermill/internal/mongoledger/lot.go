package mongoledger

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// maxParkedBytes keeps the stream's document far below MongoDB's 16 MiB. It is about 10,000 entries.
	maxParkedBytes = 4 << 20
)

var _ parking.Lot = (*attempt)(nil)

type document struct{ collection, key string }

// slot is an entry with its document.
type slot struct {
	entry
	document document
}

// lot is what a holder knows of its stream's parked events.
type lot struct {
	slots   map[int64]*slot
	numbers map[document]int64
	// last and bytes count what open attempts have parked, too.
	last  int64
	bytes int
}

func newLot(doc stored) (lot, error) {
	l := lot{slots: map[int64]*slot{}, numbers: map[document]int64{}, last: doc.LastParked}
	for key, e := range doc.Parked {
		p, err := e.decode(key)
		if err != nil {
			return l, err
		}
		l.put(p.Number, &slot{e, document{p.Event.Match, p.Event.Key}})
	}
	return l, nil
}

// put replaces an entry, or with nil removes it.
func (l *lot) put(number int64, s *slot) {
	if old := l.slots[number]; old != nil {
		l.bytes -= old.size()
		delete(l.slots, number)
		if l.numbers[old.document] == number {
			delete(l.numbers, old.document)
		}
	}
	if s != nil {
		l.slots[number], l.numbers[s.document] = s, number
		l.bytes += s.size()
	}
}

// numberOf returns 0 if the document has had no entry. The caller holds the lease's mu.
func (a *attempt) numberOf(d document) int64 {
	if number := a.numbered[d]; number != 0 {
		return number
	}
	return a.lease.lot.numbers[d]
}

// Keep implements parking.Lot.
func (a *attempt) Keep(_ context.Context, target string, e *pipeline.Event, reason error) error {
	event, err := parking.Encode(e, false)
	if err != nil {
		return err
	}
	why := reason.Error()
	if len(why) > limits.MaxReasonBytes {
		why = why[:limits.MaxReasonBytes] + "..."
	}
	s := &slot{entry{Target: target, Event: event, Reason: strings.ToValidUTF8(why, "\uFFFD"), At: time.Now()}, document{e.Match, e.Key}}

	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	lot, number, growth := &a.lease.lot, a.numberOf(s.document), s.size()
	if old := a.kept[number]; old != nil {
		growth -= old.size()
	} else if old := lot.slots[number]; old != nil {
		growth -= old.size()
	}
	// An entry that is replaced has more room, so that a retry in a full lot can give a longer reason.
	if limit := maxParkedBytes * (1 + int(min(number, 1))); growth > 0 && lot.bytes+growth > limit {
		full := decoding.BadEvent(e, fmt.Errorf("the parked events fill the %d MiB that a ledger in MongoDB keeps, and this one would join them: %s",
			maxParkedBytes>>20, s.Reason))
		full.Remedy = "Mend their cause and call pipeline.RetryParked, or give them up with pipeline.DropParked"
		return full
	}
	if number == 0 {
		lot.last++
		number = lot.last
	}
	a.kept[number], a.numbered[s.document] = s, number
	a.reserved, lot.bytes = a.reserved+growth, lot.bytes+growth
	return nil
}

// Clear implements parking.Lot.
func (a *attempt) Clear(_ context.Context, events []*pipeline.Event) error {
	a.lease.mu.Lock()
	defer a.lease.mu.Unlock()
	a.mattered = true // it follows every publication
	for _, e := range events {
		if number := a.numberOf(document{e.Match, e.Key}); number != 0 {
			a.kept[number] = nil
		}
	}
	return nil
}

// Drop implements parking.Lot.
func (a *attempt) Drop(_ context.Context, numbers []int64) error {
	for _, number := range numbers {
		a.kept[number] = nil
	}
	return nil
}

// update returns the update that sets the fields and makes the attempt's changes to the lot.
func (a *attempt) update(set bson.M) bson.M {
	update, unset, last := bson.M{"$set": set}, bson.M{}, int64(0)
	for number, s := range a.kept {
		if field := "parked." + strconv.FormatInt(number, 10); s == nil {
			unset[field], update["$unset"] = "", unset
		} else {
			set[field], last = s.entry, max(last, number)
			update["$max"] = bson.M{"last_parked": last}
		}
	}
	return update
}
