package pipeline

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/shrink"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/lanes"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file shrinks the batches of a stream whose attempts keep failing. A batch may be too large for a timeout, or so
// large that an occasional error hits it every time. The source cuts the smaller spans, because only it knows where
// its transactions end, and it looks documents up as they were at the end of a span.

// SpanLimiter is a Reader that can return smaller spans, which a stream asks for after its attempts have failed.
type SpanLimiter interface {
	// LimitSpans asks that the next spans have at most this many events, or removes the limit if that is 0. A span may
	// have more in order to keep a source transaction whole.
	LimitSpans(events int)
}

// batchSizer limits a stream's spans and chunks, from one session to the next. It is safe for concurrent use.
type batchSizer struct {
	// limit counts the events that are read, and not those that are applied, because the reader runs ahead.
	limit shrink.Limit
	// serial limits the chunks of a SerialSink.
	serial plan.SerialLimit
	// failing says that an attempt has failed, and that none has committed an event since.
	failing atomic.Bool
	// committed says that an attempt has committed an event since the last call of progressedInParts.
	committed atomic.Bool
}

// noteCommit records that an attempt has committed some events.
func (b *batchSizer) noteCommit() {
	b.failing.Store(false)
	b.committed.Store(true)
}

// progressedInParts reports whether the session that has just ended has committed events in small batches. The stream
// shows its fault until it has passed the whole batch that first failed, but it need not wait longer and longer.
func (b *batchSizer) progressedInParts() bool {
	return b.committed.Swap(false) && b.maxSpanEvents() > 0
}

// noteFailure shrinks the batches at the second failure in a row, or at the first if they are still small or if the sink
// has said that this one was too large.
func (b *batchSizer) noteFailure(err error) {
	if b.failing.Swap(true) || b.maxSpanEvents() > 0 || shrink.IsTooLarge(err) {
		b.limit.Restart()
	}
}

// maxSpanEvents returns the most events that the next span should have, or 0 for no limit.
func (b *batchSizer) maxSpanEvents() int {
	if n := b.limit.Apply(lanes.MaxJoinedEvents); n < lanes.MaxJoinedEvents {
		return n
	}
	return 0
}

// maxChunk returns the most documents that the sink's next chunk should have, which would otherwise be usual.
func (b *batchSizer) maxChunk(sink Sink, usual int) int {
	if serial, ok := sink.(SerialSink); ok && serial.DeliversSerially() {
		usual = b.serial.Apply(usual)
	}
	return b.limit.Apply(usual)
}

// nextSpan reads a span of the present size.
func (b *batchSizer) nextSpan(ctx context.Context, reader Reader) (Span, error) {
	if limiter, ok := reader.(SpanLimiter); ok {
		limiter.LimitSpans(b.maxSpanEvents())
	}
	span, err := reader.Next(ctx)
	b.limit.Count(len(span.Events))
	return span, err
}

// smallerBatchMayPass reports whether an attempt's error may depend on what its batch holds.
func smallerBatchMayPass(err error) bool {
	unrelated := []error{dedup.ErrDeposed, dedup.ErrRewound, ErrReopen, ErrDestinationChanged, ErrWalkLost}
	if slices.ContainsFunc(unrelated, func(target error) bool { return errors.Is(err, target) }) {
		return false
	}
	cause := sinkFault(err).Cause
	return cause == recovery.ProjectorFailed || cause == recovery.SinkFailed
}
