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
	// deleteGrace is the least time for which the log's end is watched for a delete that the producer has yet to write.
	deleteGrace = 3 * time.Second
	// restartGrace is how long a producer that looks documents up may pause between an update and its delete.
	restartGrace = 15 * time.Second
	// maxLagGrace bounds the further wait for a producer that is behind. A run that ends at the head waits less.
	maxLagGrace, maxHurriedLagGrace = 10 * time.Minute, 15 * time.Second
	// maxTracked bounds the documents whose deletes one search looks for.
	maxTracked = 1 << 18
)

var errAwaitingDelete = errors.New("the delete that would explain an update may yet be written")

// deleteSearch reads ahead from an update that has no document, to find the delete that explains it. It tracks the
// other such updates on its way, so that a series of them reads the log only once.
type deleteSearch struct {
	decoder       recordDecoder
	records       []kafkawire.Stored // fetched but not yet examined
	next          int64              // the offset of the next fetch
	lastRecordsAt time.Time          // when a fetch last found records
	emptyFetchAt  time.Time          // when the last fetch found none, or zero if it found some

	// deletes maps the key's hash of each update without a document to the offset of the last record that explains it.
	deletes map[uint64]int64
	// tracked is the offset up to which deletes has every such update.
	tracked int64
	barrier int64     // the offset of the last drop or rename
	reached time.Time // the time of the last change
}

// wasDeleted reports whether an update has no document because the producer's lookup found it deleted, and not because
// the producer looks nothing up. The two records look alike. But in the first case the delete happened before the record
// was written, so it follows in the partition. The error is errAwaitingDelete if it is too early to tell.
func (s *scanner) wasDeleted(ctx context.Context, e *format.Decoded, record *kafkawire.Stored) (bool, error) {
	if e.Gone {
		return true, nil
	}
	key := xxhash.Sum64String(e.Key)
	if s.search == nil || s.search.tracked <= record.Offset {
		s.search = &deleteSearch{
			decoder: s.feed.source.newDecoder(format.Decoder{
				Format: s.decoder.Format, DocumentKey: s.decoder.DocumentKey, Collection: s.decoder.Collection, State: s.decoder.State,
			}),
			records: s.page.Records[1:], next: s.page.Next, lastRecordsAt: time.Now(),
			deletes: map[uint64]int64{key: 0}, tracked: record.Offset + 1,
		}
	}
	d := s.search
	for max(d.deletes[key], d.barrier) <= record.Offset {
		switch {
		case d.reached.After(record.Time.Add(clockSlack)):
			return false, nil // the producer has passed the time of the lookup
		case len(d.records) > 0:
			if err := d.examineNext(ctx); err != nil {
				return false, err
			}
		case d.emptyFetchAt.IsZero():
			if err := d.fetch(ctx, s.feed, 0); err != nil {
				return false, err
			}
		case d.emptyFetchAt.Sub(d.lastRecordsAt) > deleteGrace && d.emptyFetchAt.After(s.deleteDue(&e.Event, record)):
			return false, nil
		default:
			return false, errAwaitingDelete
		}
	}
	return true, nil
}

// deleteDue returns the time by which a working producer has written the delete that explains an update.
func (s *scanner) deleteDue(e *pipeline.Event, record *kafkawire.Stored) time.Time {
	if s.at.LastLookup == 0 || record.Time.After(time.Now().Add(clockSlack)) {
		return time.Time{} // the producer has never sent a document, or its clock is ahead
	}
	limit := maxLagGrace
	if s.feed.request.Hurry {
		limit = maxHurriedLagGrace
	}
	// The delete happened between the update and the writing of its record, and the producer has that much to catch up.
	lag := max(0, record.Time.Sub(e.Time))
	return record.Time.Add(restartGrace + min(lag, limit))
}

// fetch gets more records. Call it only when all earlier ones have been examined.
func (d *deleteSearch) fetch(ctx context.Context, f *feed, wait time.Duration) error {
	page, err := f.client.Read(ctx, f.partition, d.next, wait)
	if err != nil {
		return classify(err)
	}
	if page.Next > d.next {
		d.lastRecordsAt, d.emptyFetchAt = time.Now(), time.Time{}
	} else {
		d.emptyFetchAt = time.Now()
	}
	d.records, d.next = page.Records, page.Next
	return nil
}

func (d *deleteSearch) examineNext(ctx context.Context) error {
	record := &d.records[0]
	var e format.Decoded
	if _, err := d.decoder.decode(ctx, record, &e); err != nil { // the scanner reports an unreadable record when it reaches it
		return err
	}
	d.records = d.records[1:]
	key := xxhash.Sum64String(e.Key)
	_, isTracked := d.deletes[key]
	hasRoom := len(d.deletes) < maxTracked
	if hasRoom {
		d.tracked = record.Offset + 1
	}
	switch e.Op {
	case pipeline.OpUpdate:
		if e.Document == nil && !isTracked && hasRoom {
			d.deletes[key] = 0
		}
	case pipeline.OpDelete, pipeline.OpMoved, pipeline.OpReplace, pipeline.OpInsert:
		// A document that has moved to another shard has one of the last three in place of its delete.
		if isTracked {
			d.deletes[key] = record.Offset
		}
	case pipeline.OpDrop, pipeline.OpRename, pipeline.OpDropDatabase:
		d.barrier = record.Offset
	default:
	}
	if e.Op != pipeline.OpCopy && e.Time.After(d.reached) { // a copy may be stamped with the producer's clock
		d.reached = e.Time
	}
	return nil
}
