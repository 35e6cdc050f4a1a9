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

// How long a fetch waits for records. Between two, the stream attends to requests.
const idleWait, hurriedWait = 500 * time.Millisecond, 50 * time.Millisecond

// openPatience is how long a transaction may hold a reader up before that is a warning.
const openPatience = 30 * time.Second

type reader struct {
	*scanner
	// from is the position of the last span, or before the first that of the checkpoint.
	from   checkpoint.Position
	stored tombstones // as the checkpoint at that position has it
	opened bool
	// blockedAt is the offset of the open transaction that the reader has stood before since blockedSince.
	blockedAt    int64
	blockedSince time.Time
}

// Reader implements pipeline.Feed.
func (f *feed) Reader(intent recovery.Intent) (pipeline.Reader, error) {
	at, err := decodePlace(intent.From.Notes)
	if err != nil {
		return nil, err
	}
	return &reader{scanner: f.scan(at, intent.From.Position, false), from: intent.From.Position, stored: at.Tombstones}, nil
}

// Opening implements pipeline.Reader. The offset comes from the notes, and is checked against the token.
func (r *reader) Opening() recovery.Opening {
	return recovery.Opening{Method: recovery.ResumeAfter, Token: strconv.FormatInt(r.at.Next, 10), DropThrough: r.from, Source: r.source}
}

// Next implements pipeline.Reader.
func (r *reader) Next(ctx context.Context) (span pipeline.Span, err error) {
	wait := idleWait
	if !r.opened || r.chunked {
		wait = 0
	} else if r.request.Hurry {
		wait = hurriedWait
	}
	r.opened, r.chunked = true, false
	if err := r.fetch(ctx, wait); err != nil {
		return span, err
	}
	span.Events, span.Bytes, err = r.take(ctx, noEnd, maxSpanEvents)
	if err != nil {
		return span, err
	}
	span.Checkpoint, span.CaughtUp = r.at.checkpoint(r.base), r.at.Next >= r.page.Stable
	switch {
	case span.Checkpoint.Position.After(r.from):
		r.from, r.stored = span.Checkpoint.Position, r.at.Tombstones
	case r.at.Tombstones.worthStoring(r.stored): // a checkpoint is stored only at a new position
		r.from, r.stored = r.from.Next(), r.at.Tombstones
	}
	span.Checkpoint.Position = r.from
	span.Warning = r.warning()
	return span, nil
}

// warning says what keeps the reader from going on: a delete that it waits for, or a transaction that stays open.
func (r *reader) warning() string {
	if r.awaiting && time.Since(r.ahead.grew) > deleteGrace {
		return fmt.Sprintf("the update at offset %d of %s has no document, and the reader waits for the producer to write the delete "+
			"that would explain that", r.page.Records[0].Offset, r.request.Partition.Name)
	}
	switch {
	case r.at.Next < r.page.Stable || r.at.Next >= r.page.End:
		r.blockedSince = time.Time{}
	case r.blockedSince.IsZero() || r.blockedAt != r.page.Stable:
		r.blockedAt, r.blockedSince = r.page.Stable, time.Now()
	case time.Since(r.blockedSince) >= r.patience:
		return fmt.Sprintf("a Kafka transaction stays open at offset %d of %s, and no later record can be read until it ends; "+
			"the broker aborts it after its producer's transaction.timeout.ms", r.blockedAt, r.request.Partition.Name)
	}
	return ""
}

// Close implements pipeline.Reader. A broker keeps no cursor.
func (*reader) Close(context.Context) {}
