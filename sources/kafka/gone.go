package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// clockSlack allows for the clocks of MongoDB and of the producer.
	clockSlack = 10 * time.Second
	// deleteGrace is how long the log's end is watched, at the least, for a delete that the producer has yet to write.
	deleteGrace = 3 * time.Second
	// restartGrace is how long a producer that looks documents up may pause between an update and its delete.
	restartGrace = 15 * time.Second
	// maxLagGrace bounds the further wait for a producer that is behind. A run that is to end waits less.
	maxLagGrace, maxHurriedLagGrace = 10 * time.Minute, 15 * time.Second
	// maxTracked bounds the documents whose deletes one lookahead watches for.
	maxTracked = 1 << 18
)

var errAwaitingDelete = errors.New("the delete that would explain an update may yet be written")

// lookahead reads on from an update that has no document, to find the delete that explains it. It notes the
// other such updates on its way, so that a run of them reads the log once.
type lookahead struct {
	decoder format.Decoder
	records []kafkawire.Stored // fetched, and not yet looked at
	next    int64              // the offset of the next fetch
	grew    time.Time          // when a fetch last found records
	idle    time.Time          // when the last fetch found none, or zero if it found some

	// gone has the hash of the key of each update without a document, with the offset of the last record that explains it.
	gone map[uint64]int64
	// tracked is the offset before which gone has every such update.
	tracked int64
	barrier int64     // the offset of the last drop or rename
	reached time.Time // the time of the last change
}

// wasGone tells an update whose document was looked up in vain from one whose producer looked nothing up. Their
// records are alike. But a document that was gone had been deleted before the record was written, so that delete
// follows in the partition. It returns errAwaitingDelete if it is too early to say that none does.
func (s *scanner) wasGone(ctx context.Context, e *format.Decoded, record *kafkawire.Stored) (bool, error) {
	if e.Gone {
		return true, nil
	}
	key := xxhash.Sum64String(e.Key)
	if s.ahead == nil || s.ahead.tracked <= record.Offset {
		s.ahead = &lookahead{
			decoder: format.Decoder{Format: s.decoder.Format, DocumentKey: s.decoder.DocumentKey, Trail: s.decoder.Trail},
			records: s.page.Records[1:], next: s.page.Next, grew: time.Now(),
			gone: map[uint64]int64{key: 0}, tracked: record.Offset + 1,
		}
	}
	a := s.ahead
	for max(a.gone[key], a.barrier) <= record.Offset {
		switch {
		case a.reached.After(record.Time.Add(clockSlack)):
			return false, nil // the producer has passed the time of the lookup
		case len(a.records) > 0:
			a.lookAtNext()
		case a.idle.IsZero():
			if err := a.fetch(ctx, s.feed, 0); err != nil {
				return false, err
			}
		case a.idle.Sub(a.grew) > deleteGrace && a.idle.After(s.deleteDue(&e.Event, record)):
			return false, nil
		default:
			return false, errAwaitingDelete
		}
	}
	return true, nil
}

// deleteDue returns the time by which a working producer has written the delete that explains an update.
func (s *scanner) deleteDue(e *pipeline.Event, record *kafkawire.Stored) time.Time {
	if s.at.Looked == 0 || record.Time.After(time.Now().Add(clockSlack)) {
		return time.Time{} // it has never sent a document, or its clock is of no use
	}
	limit := maxLagGrace
	if s.request.Hurry {
		limit = maxHurriedLagGrace
	}
	// The delete happened between the update and the writing of its record, and the producer has that much to catch up.
	lag := max(0, record.Time.Sub(e.Time))
	return record.Time.Add(restartGrace + min(lag, limit))
}

// fetch gets more records, once all that it has were looked at.
func (a *lookahead) fetch(ctx context.Context, f *feed, wait time.Duration) error {
	page, err := f.client.Read(ctx, f.partition, a.next, wait)
	if err != nil {
		return fault(err)
	}
	if page.Next > a.next {
		a.grew, a.idle = time.Now(), time.Time{}
	} else {
		a.idle = time.Now()
	}
	a.records, a.next = page.Records, page.Next
	return nil
}

func (a *lookahead) lookAtNext() {
	record := &a.records[0]
	a.records = a.records[1:]
	var e format.Decoded
	_ = a.decoder.Decode(record.Key, record.Value, &e) // the scanner reports it when it gets there
	key := xxhash.Sum64String(e.Key)
	_, watched := a.gone[key]
	hasRoom := len(a.gone) < maxTracked
	if hasRoom {
		a.tracked = record.Offset + 1
	}
	switch e.Op {
	case pipeline.OpUpdate:
		if e.Document == nil && !watched && hasRoom {
			a.gone[key] = 0
		}
	case pipeline.OpDelete, pipeline.OpMoved, pipeline.OpReplace, pipeline.OpInsert:
		// A document that has moved to another shard has one of the last three in place of its delete.
		if watched {
			a.gone[key] = record.Offset
		}
	case pipeline.OpDrop, pipeline.OpRename, pipeline.OpDropDatabase:
		a.barrier = record.Offset
	default:
	}
	if e.Op != pipeline.OpCopy && e.Time.After(a.reached) { // a copy may be stamped with the producer's clock
		a.reached = e.Time
	}
}
