package kafka

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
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

// Next implements pipeline.Reader.
func (r *reader) Next(ctx context.Context) (span pipeline.Span, err error) {
	s, wait := r.scanner, idleWait
	if !r.opened || r.feed.chunked {
		wait = 0
	} else if r.feed.request.Hurry {
		wait = hurriedWait
	}
	r.opened, r.feed.chunked = true, false
	if err := s.fetch(ctx, wait); err != nil {
		return span, err
	}
	span.Events, span.Bytes, err = s.take(ctx, noEnd, maxSpanEvents)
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

// warning says what blocks the reader: a delete that it waits for, or a transaction that stays open.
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
	return ""
}

// Close implements pipeline.Reader. A broker keeps no cursor.
func (*reader) Close(context.Context) {}
