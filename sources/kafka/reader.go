package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

// These bound how long a fetch waits for records. The stream handles operators' requests between fetches.
const idleWait, hurriedWait = 500 * time.Millisecond, 50 * time.Millisecond

// reader turns a scanner's events into spans.
type reader struct {
	feed    *feed
	scanner *scanner
	// from is the position of the last span, or of the checkpoint before the first span.
	from   checkpoint.Position
	stored tombstones // as in the checkpoint at that position
	opened bool
	// maxEvents, if it is not 0, is the most that a span should have.
	maxEvents int
	// blockedAt is the offset of the open transaction that has blocked the reader since blockedSince.
	blockedAt    int64
	blockedSince time.Time
}

// Reader implements pipeline.Feed.
func (f *feed) Reader(intent recovery.Intent) (pipeline.Reader, error) {
	at, err := decodeState(intent.From.Notes)
	if err != nil {
		return nil, err
	}
	return &reader{feed: f, scanner: f.newScanner(at, intent.From.Position, false), from: intent.From.Position, stored: at.Tombstones}, nil
}

// Opening implements pipeline.Reader. The offset comes from the notes, and is checked against the token.
func (r *reader) Opening() recovery.Opening {
	return recovery.Opening{Method: recovery.ResumeAfter, Token: strconv.FormatInt(r.scanner.at.Next, 10), DropThrough: r.from, Source: r.feed.identity}
}

// LimitSpans implements pipeline.SpanLimiter.
func (r *reader) LimitSpans(events int) { r.maxEvents = events }

// Next implements pipeline.Reader.
func (r *reader) Next(ctx context.Context) (span pipeline.Span, err error) {
	s, wait := r.scanner, idleWait
	if !r.opened || r.feed.chunked {
		wait = 0
	} else if r.feed.request.Hurry {
		wait = hurriedWait
	}
	r.opened, r.feed.chunked = true, false
	err = s.fetch(ctx, wait)
	if kafkawire.Throttled(err) && ctx.Err() == nil { // The broker is answering, so this is no outage.
		span.Checkpoint, span.Warning = s.at.checkpoint(s.base), r.warning()
		span.Checkpoint.Position = r.from
		return span, nil
	}
	if err != nil {
		return span, err
	}
	span.Events, span.Bytes, err = s.take(ctx, noEnd, min(maxSpanEvents, cmp.Or(r.maxEvents, maxSpanEvents)))
	if err != nil {
		return span, err
	}
	span.Checkpoint, span.CaughtUp = s.at.checkpoint(s.base), s.at.Next >= s.page.Stable
	switch {
	case span.Checkpoint.Position.After(r.from):
		r.from, r.stored = span.Checkpoint.Position, s.at.Tombstones
	case s.at.Tombstones.worthStoring(r.stored): // a checkpoint is stored only at a new position
		r.from, r.stored = r.from.Next(), s.at.Tombstones
	}
	span.Checkpoint.Position = r.from
	span.Warning = r.warning()
	return span, nil
}

// warning says what blocks the reader: a delete that it waits for, a transaction that stays open, or a quota.
func (r *reader) warning() string {
	s := r.scanner
	if s.awaitingDelete && time.Since(s.search.lastRecordsAt) > deleteGrace {
		return fmt.Sprintf("the update at offset %d of %s has no document, and the reader waits for the producer to write the delete "+
			"that would explain that", s.page.Records[0].Offset, r.feed.request.Partition.Name)
	}
	switch {
	case s.at.Next < s.page.Stable || s.at.Next >= s.page.End:
		r.blockedSince = time.Time{}
	case r.blockedSince.IsZero() || r.blockedAt != s.page.Stable:
		r.blockedAt, r.blockedSince = s.page.Stable, time.Now()
	case time.Since(r.blockedSince) >= r.feed.source.openTransactionGrace:
		return fmt.Sprintf("a Kafka transaction stays open at offset %d of %s, and no later record can be read until it ends; "+
			"the broker aborts it after its producer's transaction.timeout.ms", r.blockedAt, r.feed.request.Partition.Name)
	}
	return strings.Join(r.feed.client.Warnings(), " ")
}

// Close implements pipeline.Reader. A broker keeps no cursor.
func (*reader) Close(context.Context) {}

const (
	// A span is small enough that even a slow projector hands a partition over within a second or two.
	maxSpanEvents = 1024
	maxSpanBytes  = 1 << 20
	eventBytes    = 576 // the size of an Event, its position and its readState, without the data that it points to

	topicCheckInterval = 2 * time.Second // while no records arrive
	noEnd              = math.MaxInt64
)

// scanner turns a partition's records into events, for a reader or for a replay.
type scanner struct {
	feed *feed
	at   readState
	base checkpoint.Position // gives the events' positions their generation
	// replays is true if the stream has already passed these records, so drops and renames are skipped.
	replays bool

	page      kafkawire.Page // its Records are those that have not been taken yet
	fetchedAt time.Time      // when the page was requested
	settings  topicSettings  // as they were at that time
	checkedAt time.Time      // when checkTopic last passed
	// continuous is true once the log has been found to still hold what was read before this scanner started.
	continuous bool

	decoder recordDecoder
	lastNS  pipeline.Namespace
	last    *watch.Collection // caches watchOf(lastNS)
	search  *deleteSearch
	// earlier reads the records before a drop again, while their documents are deleted.
	earlier *scanner
	// awaitingDelete is true if the next record is an update without its document, whose delete may yet be written.
	awaitingDelete bool
}

func (f *feed) newScanner(from readState, base checkpoint.Position, replays bool) *scanner {
	own := f.watched.find(f.namespace)
	return &scanner{
		feed: f, at: from, base: base, replays: replays, page: kafkawire.Page{Next: from.Next}, lastNS: f.namespace, last: own,
		decoder: f.source.newDecoder(format.Decoder{
			Format: string(f.source.config.Format), DocumentKey: own != nil && own.DocumentKey, Collection: f.watched.onlyCollection(f.partition.Topic),
		}),
	}
}

// fetch gets more records, unless some remain. A fetch identifies its topic only by name, so the topic is checked
// afterwards, to show that it has been neither created again nor repartitioned.
func (s *scanner) fetch(ctx context.Context, wait time.Duration) error {
	if s.awaitingDelete {
		return s.search.fetch(ctx, s.feed, wait)
	}
	if s.at.Next < s.page.Next {
		return nil
	}
	asked := time.Now()
	page, err := s.feed.client.Read(ctx, s.feed.partition, s.at.Next, wait)
	if errors.Is(err, kafkago.OffsetOutOfRange) {
		return s.outOfRange(ctx, err)
	}
	if err != nil {
		return classify(err)
	}
	moved := page.Next > s.at.Next
	if moved || time.Since(s.checkedAt) > topicCheckInterval {
		if err := s.feed.checkTopic(ctx, s.at); err != nil {
			return err
		}
		s.checkedAt = time.Now()
	}
	// One leader's records follow each other, so only another epoch can be the sign of a truncation.
	if !s.continuous || (moved && page.FirstEpoch != s.at.Tail.Epoch) {
		if err := s.feed.checkTail(ctx, s.at); err != nil {
			return err
		}
		s.continuous = true
	}
	s.settings, err = s.feed.settingsFor(ctx, page)
	if err != nil {
		return err
	}
	page, err = s.beforeLostDeletes(page)
	if err != nil {
		return err
	}
	s.page, s.fetchedAt = page, asked
	return nil
}

// take returns the events of the fetched records that lie before end, up to about limit of them, and moves past
// those records. A drop or a rename is returned alone. At an update whose delete may yet be written, take stops early
// and sets awaitingDelete. The scanner must not be used after an error.
func (s *scanner) take(ctx context.Context, end int64, limit int) (events []pipeline.Event, size int, err error) {
	events = make([]pipeline.Event, 0, min(limit, len(s.page.Records)))
	states := make([]readState, 0, cap(events)) // one allocation for all the events' ResumePoints
	s.awaitingDelete = false
	var e format.Decoded
	for len(s.page.Records) > 0 && s.page.Records[0].Offset < end {
		if len(events) >= limit || size >= maxSpanBytes {
			return events, size, nil
		}
		record := &s.page.Records[0]
		s.decoder.State = s.at.Decoder
		wanted, err := s.read(ctx, record, &e)
		if errors.Is(err, errAwaitingDelete) {
			s.awaitingDelete = true
			return events, size, nil
		}
		if err != nil {
			return nil, 0, err
		}
		barrier := wanted && !e.Op.OnDocument() && !s.replays
		if barrier && len(events) > 0 {
			return events, size, nil
		}
		if barrier && s.deletesDocuments(&e.Event) {
			if s.at.Floor < record.Offset {
				return s.takeDeletes(ctx, &e.Event, record.Offset, limit)
			}
			if err := s.checkDeletes(ctx, &e.Event); err != nil {
				return nil, 0, err
			}
		}
		s.trackRecord(record)
		s.at.Next, s.at.Decoder, s.at.Drop = record.Offset+1, s.decoder.State, 0
		s.at.Tail = tail{Next: s.at.Next, Epoch: record.Epoch, Record: record.Offset, Stamp: record.Time.UnixMilli()}
		if wanted && (barrier || e.Op.OnDocument()) {
			s.at.Time = e.ClusterTime
			if !barrier && !s.replays {
				states = append(states, s.at)
				e.ResumePoint = &states[len(states)-1]
			}
			events, size = append(events, e.Event), size+e.Bytes+eventBytes
		}
		s.page.Records = s.page.Records[1:]
		if barrier {
			s.at.Floor = s.at.Next
			return events, size, nil
		}
	}
	if s.at.Next < s.page.Next && s.page.Next <= end { // markers or aborted records follow the last record
		s.at.Tail.Next, s.at.Tail.Epoch = s.page.Next, s.page.LastEpoch
	}
	s.at.Next = max(s.at.Next, min(s.page.Next, end))
	if s.at.Next > s.at.Drop { // compaction has removed the drop
		s.at.Drop = 0
	}
	if len(s.page.Records) == 0 {
		s.page.Records = nil // this frees the fetched bytes
	}
	s.trackPage()
	return events, size, nil
}
