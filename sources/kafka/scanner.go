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
)

const (
	// A span is small enough that even a slow projector hands a partition over within a second or two.
	maxSpanEvents = 1024
	maxSpanBytes  = 1 << 20
	eventBytes    = 384 // an Event and its position, without what it points to

	verifyEvery = 2 * time.Second // while no records come
	noEnd       = math.MaxInt64
)

// scanner turns a partition's records into events, from a place on.
type scanner struct {
	*feed
	at   place
	base checkpoint.Position
	// replays says that it reads what the stream has passed, and so gives no drop and no rename.
	replays bool

	page      kafkawire.Page // whose Records are those that are left
	fetchedAt time.Time      // when the page was asked for
	settings  topicSettings  // as they were then
	verified  time.Time
	// continuous says that the log has been found to hold what was read before the scanner's first place.
	continuous bool

	decoder format.Decoder
	lastNS  pipeline.Namespace
	last    *watch
	ahead   *lookahead
	// awaiting says that the next record is an update without its document, and that its delete may yet be written.
	awaiting bool
}

func (f *feed) scan(from place, base checkpoint.Position, replays bool) *scanner {
	own := f.watched.find(f.own)
	return &scanner{
		feed: f, at: from, base: base, replays: replays, page: kafkawire.Page{Next: from.Next}, lastNS: f.own, last: own,
		decoder: format.Decoder{Format: string(f.config.Format), DocumentKey: own != nil && own.documentKey},
	}
}

// fetch gets more records, unless some are left. A fetch names its topic, so only a look at the topic
// afterwards shows that the records are not another's, nor of keys that have moved.
func (s *scanner) fetch(ctx context.Context, wait time.Duration) error {
	if s.awaiting {
		return s.ahead.fetch(ctx, s.feed, wait)
	}
	if s.at.Next < s.page.Next {
		return nil
	}
	asked := time.Now()
	page, err := s.client.Read(ctx, s.partition, s.at.Next, wait)
	if errors.Is(err, kafkago.OffsetOutOfRange) {
		return s.outOfRange(ctx, err)
	}
	if err != nil {
		return fault(err)
	}
	moved := page.Next > s.at.Next
	if moved || time.Since(s.verified) > verifyEvery {
		if err := s.verify(ctx, s.at); err != nil {
			return err
		}
		s.verified = time.Now()
	}
	// One leader's records follow each other, so only another epoch can be the sign of a truncation.
	if !s.continuous || (moved && page.FirstEpoch != s.at.Tail.Epoch) {
		if err := s.checkTail(ctx, s.at); err != nil {
			return err
		}
		s.continuous = true
	}
	s.settings, err = s.settingsFor(ctx, page)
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

func (s *scanner) outOfRange(ctx context.Context, refusal error) error {
	if err := s.verify(ctx, s.at); err != nil {
		return err
	}
	first, err := s.client.Start(ctx, s.partition)
	if err != nil {
		return fault(err)
	}
	if first > s.at.Next {
		return s.trimmed(s.at.Next, first, s.replays)
	}
	if err := s.checkTail(ctx, s.at); err != nil {
		return err
	}
	end, err := s.client.End(ctx, s.partition)
	if err == nil && end < s.at.Next {
		return s.truncated(s.at.Next, end)
	}
	return fault(errors.Join(err, refusal))
}

// take returns the events of the fetched records that lie before end, up to about limit of them, and moves on
// past those. A drop or a rename comes alone. It stops early, and sets awaiting, at an update that it cannot judge
// yet. After an error the scanner is of no more use.
func (s *scanner) take(ctx context.Context, end int64, limit int) (events []pipeline.Event, size int, err error) {
	events = make([]pipeline.Event, 0, min(limit, len(s.page.Records)))
	s.awaiting = false
	var e format.Decoded
	for len(s.page.Records) > 0 && s.page.Records[0].Offset < end {
		if len(events) >= limit || size >= maxSpanBytes {
			return events, size, nil
		}
		record := &s.page.Records[0]
		s.decoder.Trail = s.at.Trail
		wanted, err := s.read(ctx, record, &e)
		if errors.Is(err, errAwaitingDelete) {
			s.awaiting = true
			return events, size, nil
		}
		if err != nil {
			return nil, 0, err
		}
		barrier := wanted && !e.Op.OnDocument() && !s.replays
		if barrier && len(events) > 0 {
			return events, size, nil
		}
		s.noteRecord(record)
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
		s.page.Records = nil // which frees the fetch
	}
	s.notePage()
	return events, size, nil
}
