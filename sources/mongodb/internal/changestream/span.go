package changestream

import (
	"context"
	"maps"
	"slices"
	"sort"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/history"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
)

const (
	// maxTimeBytes is the most that one cluster time may hold and still be applied whole.
	maxTimeBytes = 32 << 20
	// EventOverhead is the memory that an event takes beyond its BSON.
	EventOverhead = 640
)

// ready returns how many of the first events can make a span now.
func (b *buffer) ready() int {
	barrier := slices.IndexFunc(b.events, func(e pipeline.Event) bool { return !e.Op.OnDocument() })
	n := b.countThrough(b.closed)
	switch {
	case barrier == 0:
		return 1
	case barrier > 0:
		n = barrier
	case n > 0: // the events whose times are closed make the span
	case b.sharded && b.quiet && !b.midTransaction && !slices.ContainsFunc(b.details, detail.isTransactional):
		n = len(b.events) // an idle shard could take ten seconds to close their time, and only transactions must be whole
	case b.bytes > maxTimeBytes:
		// The last event stays, because it is not known yet whether it ends its transaction.
		n = len(b.events) - 1
	}
	// The events before one that will halt the stream get a span of their own, so that they are applied.
	if defect := slices.IndexFunc(b.events[:n], func(e pipeline.Event) bool { return e.Defect != nil }); defect > 0 {
		if earlier := b.countThrough(b.events[defect].ClusterTime - 1); earlier > 0 {
			return earlier
		}
	}
	return n
}

// LimitSpans implements pipeline.SpanLimiter.
func (r *Reader) LimitSpans(events int) { r.buffer.maxEvents = events }

// limited returns how many of the first n events fit in a span of maxEvents. It never divides a transaction.
func (b *buffer) limited(n int) int {
	if b.maxEvents == 0 || n <= b.maxEvents {
		return n
	}
	last := b.events[b.maxEvents-1].ClusterTime
	first, end := b.countThrough(last-1), min(n, b.countThrough(last))
	if (first == 0 && b.midTransaction) || slices.ContainsFunc(b.details[first:end], detail.isTransactional) {
		return end
	}
	return b.maxEvents // the inserts of a bulk write share a time, but need not be applied together
}

// endsInsideTransaction reports whether a span of the first n events leaves part of a transaction behind.
// Through mongos, other shards' writes of the same cluster time may come between the transaction's.
func (b *buffer) endsInsideTransaction(n int) bool {
	if !b.splitsTime(n) {
		return false
	}
	first := b.countThrough(b.events[n].ClusterTime - 1)
	return (first == 0 && b.midTransaction) || slices.ContainsFunc(b.details[first:n], detail.isTransactional)
}

// splitsTime reports whether the changes on both sides of the first n events have one cluster time.
func (b *buffer) splitsTime(n int) bool {
	if n == len(b.events) {
		return false
	}
	last, next := &b.events[n-1], &b.events[n]
	return last.ClusterTime == next.ClusterTime && last.Op.OnDocument() && next.Op.OnDocument()
}

func (d detail) isTransactional() bool { return d.inTransaction }

// countThrough returns how many events are at or before t.
func (b *buffer) countThrough(t checkpoint.Time) int {
	return sort.Search(len(b.events), func(i int) bool { return b.events[i].ClusterTime > t })
}

// cutSpan returns the next span. If there is nothing new, the span has only the last checkpoint again.
func (r *Reader) cutSpan(ctx context.Context) (pipeline.Span, error) {
	b := &r.buffer
	if err := r.skipHarmlessKeyChanges(ctx); err != nil {
		return pipeline.Span{}, err
	}
	n, found, err := r.lookUp(ctx, b.limited(b.ready()))
	if err != nil {
		return pipeline.Span{}, err
	}
	next, ok := r.checkpointAfter(n)
	if !ok {
		return pipeline.Span{Checkpoint: r.last, Partial: b.midTransaction}, nil
	}
	var span pipeline.Span
	if n > 0 {
		if last := &b.events[n-1]; last.Op.OnDocument() {
			r.notes.LastEvent = history.LastEvent{Namespace: last.Namespace.String(), Time: last.ClusterTime}
			if b.splitsTime(n) {
				r.splitAt = last.ClusterTime
			}
			if err := r.learnUUIDs(ctx, last.Namespace); err != nil {
				return pipeline.Span{}, err
			}
		} else {
			r.askedUUIDs = false
			delete(r.notes.Owners, last.Namespace.String())
		}
		span.Partial = b.endsInsideTransaction(n)
		b.midTransaction = span.Partial
		span.Events, span.Bytes = r.take(n, found)
		if last := span.Events[len(span.Events)-1].Position; last.After(next.Position) {
			next.Position = last // useDocumentKeys has turned the last change into two events
		}
	}
	next.Source, next.Fingerprint, next.Notes = r.plan.source.Identity, r.fingerprint, r.notes.Encode()
	span.Checkpoint, r.last = next, next
	return span, nil
}

// take removes the first n events from the buffer. It returns them as a sink gets them, and the memory that they use.
func (r *Reader) take(n int, found *lookups) ([]pipeline.Event, int) {
	r.apply(found)
	var details []detail
	if r.stream.Settings.Watched.DocumentKey {
		details = slices.Clone(r.buffer.details[:n])
	}
	events, size := r.buffer.take(n)
	if details != nil {
		events = useDocumentKeys(events, details, r.buffer.sharded)
	}
	return events, size + len(events)*EventOverhead + int(found.bytes.Load())
}

// checkpointAfter returns the furthest checkpoint that has the first n events behind it and the rest
// ahead. It reports false if that is no further than the last.
func (r *Reader) checkpointAfter(n int) (checkpoint.Checkpoint, bool) {
	b, generation := &r.buffer, r.last.Position
	if n == len(b.events) && (n == 0 || b.events[n-1].ClusterTime <= b.closed) {
		c := checkpoint.Checkpoint{
			Position: oplog.After(generation, b.closed), Time: b.reached.time, Through: b.closed,
			Token: oplog.FormatToken(b.reached.token), Invalidated: b.reached.invalidate,
		}
		// A cursor that was opened by time can reach an invalidate that the stream has already passed. Every later
		// cursor would too, unless the invalidate's token is stored.
		unstored := c.Token != r.last.Token || r.last.Fingerprint != r.fingerprint
		if c.Invalidated && unstored && !c.Position.After(r.last.Position) {
			c.Position = r.last.Position.Next()
		}
		return c, c.Position.After(r.last.Position)
	}
	if n == 0 {
		return checkpoint.Checkpoint{}, false
	}
	last := &b.events[n-1]
	c := checkpoint.Checkpoint{Position: last.Position, Time: last.ClusterTime, Through: last.ClusterTime - 1, Token: oplog.FormatToken(b.details[n-1].token)}
	if last.ClusterTime <= b.closed && b.events[n].ClusterTime > last.ClusterTime {
		c.Position, c.Through = oplog.After(generation, last.ClusterTime), last.ClusterTime
	}
	return c, true
}

// learnUUIDs adds UUIDs to notes that have none, because no watched collection existed when the cursor opened.
func (r *Reader) learnUUIDs(ctx context.Context, changed pipeline.Namespace) error {
	if r.askedUUIDs || len(r.notes.UUIDs) > 0 {
		return nil
	}
	collections, _, err := r.client.DescribeCollections(ctx, append(r.stream.Settings.Watched.Namespaces(), changed))
	maps.Copy(r.notes.UUIDs, history.UUIDsOf(collections))
	r.askedUUIDs = true
	return err
}
