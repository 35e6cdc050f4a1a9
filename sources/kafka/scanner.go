package kafka

import (
	"context"
	"errors"
	"math"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

const (
	// A span is small enough that even a slow projector hands a partition over within a second or two.
	maxSpanEvents = 1024
	maxSpanBytes  = 1 << 20
	eventBytes    = 384 // the size of an Event and its position, without the data that it points to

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

	decoder format.Decoder
	lastNS  pipeline.Namespace
	last    *watch.Collection // caches watchOf(lastNS)
	search  *deleteSearch
	// awaitingDelete is true if the next record is an update without its document, whose delete may yet be written.
	awaitingDelete bool
}

func (f *feed) newScanner(from readState, base checkpoint.Position, replays bool) *scanner {
	own := f.watched.find(f.namespace)
	return &scanner{
		feed: f, at: from, base: base, replays: replays, page: kafkawire.Page{Next: from.Next}, lastNS: f.namespace, last: own,
		decoder: format.Decoder{Format: string(f.source.config.Format), DocumentKey: own != nil && own.DocumentKey},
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

func (s *scanner) outOfRange(ctx context.Context, rangeErr error) error {
	if err := s.feed.checkTopic(ctx, s.at); err != nil {
		return err
	}
	first, err := s.feed.client.Start(ctx, s.feed.partition)
	if err != nil {
		return classify(err)
	}
	if first > s.at.Next {
		return s.feed.trimmed(s.at.Next, first, s.replays)
	}
	if err := s.feed.checkTail(ctx, s.at); err != nil {
		return err
	}
	end, err := s.feed.client.End(ctx, s.feed.partition)
	if err == nil && end < s.at.Next {
		return s.feed.truncated(s.at.Next, end)
	}
	return classify(errors.Join(err, rangeErr))
}

// take returns the events of the fetched records that lie before end, up to about limit of them, and moves past
// those records. A drop or a rename is returned alone. At an update whose delete may yet be written, take stops early
// and sets awaitingDelete. The scanner must not be used after an error.
func (s *scanner) take(ctx context.Context, end int64, limit int) (events []pipeline.Event, size int, err error) {
	events = make([]pipeline.Event, 0, min(limit, len(s.page.Records)))
	s.awaitingDelete = false
	var e format.Decoded
	for len(s.page.Records) > 0 && s.page.Records[0].Offset < end {
		if len(events) >= limit || size >= maxSpanBytes {
			return events, size, nil
		}
		record := &s.page.Records[0]
		s.decoder.Trail = s.at.Trail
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
		s.trackRecord(record)
		s.at.Next, s.at.Trail, s.at.Tail = record.Offset+1, s.decoder.Trail, tailOf(record)
		if wanted && (barrier || e.Op.OnDocument()) {
			events, size, s.at.Time = append(events, e.Event), size+e.Bytes+eventBytes, e.ClusterTime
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
	if len(s.page.Records) == 0 {
		s.page.Records = nil // this frees the fetched bytes
	}
	s.trackPage()
	return events, size, nil
}
