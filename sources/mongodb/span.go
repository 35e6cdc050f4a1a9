package mongodb

import (
	"context"
	"maps"
	"slices"
	"sort"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	// maxTimeBytes is the most that one cluster time may hold and still be applied whole.
	maxTimeBytes = 32 << 20
	// eventOverhead is what an event takes in memory beyond its BSON.
	eventOverhead = 640
)

// ready returns how many of the first events can make a span now.
func (b *backlog) ready() int {
	barrier := slices.IndexFunc(b.events, func(e pipeline.Event) bool { return !e.Op.OnDocument() })
	n := b.through(b.closed)
	switch {
	case barrier == 0:
		return 1
	case barrier > 0:
		n = barrier
	case n > 0:
	case b.sharded && b.quiet && !b.midTransaction && !slices.ContainsFunc(b.details, detail.isTransactional):
		n = len(b.events) // closing their time could take an idle shard ten seconds, and they need not be whole
	case b.bytes > maxTimeBytes:
		// The last event stays, because nothing says yet whether it is the last of its transaction.
		n = len(b.events) - 1
	}
	// What comes before an event that will halt the stream goes in a span of its own, and is applied.
	if defect := slices.IndexFunc(b.events[:n], func(e pipeline.Event) bool { return e.Defect != nil }); defect > 0 {
		if earlier := b.through(b.events[defect].ClusterTime - 1); earlier > 0 {
			return earlier
		}
	}
	return n
}

// endsInsideTransaction reports whether a span of the first n events leaves part of a transaction behind.
// Through mongos, other shards' writes of the same cluster time may stand among the transaction's.
func (b *backlog) endsInsideTransaction(n int) bool {
	if !b.splitsTime(n) {
		return false
	}
	first := b.through(b.events[n].ClusterTime - 1)
	return (first == 0 && b.midTransaction) || slices.ContainsFunc(b.details[first:n], detail.isTransactional)
}

// splitsTime reports whether the changes on both sides of the first n events have one cluster time.
func (b *backlog) splitsTime(n int) bool {
	if n == len(b.events) {
		return false
	}
	last, next := &b.events[n-1], &b.events[n]
	return last.ClusterTime == next.ClusterTime && last.Op.OnDocument() && next.Op.OnDocument()
}

func (d detail) isTransactional() bool { return d.inTransaction }

// through returns how many events are at or before t.
func (b *backlog) through(t checkpoint.Time) int {
	return sort.Search(len(b.events), func(i int) bool { return b.events[i].ClusterTime > t })
}

// cut returns the next span, which is only the last checkpoint again if there is nothing new.
func (r *reader) cut(ctx context.Context) (pipeline.Span, error) {
	b := &r.backlog
	if err := r.passHarmlessKeyChanges(ctx); err != nil {
		return pipeline.Span{}, err
	}
	n, found, err := r.lookUp(ctx, b.ready())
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
			r.notes.Witness = witness{Namespace: last.Namespace.String(), Time: last.ClusterTime}
			if b.splitsTime(n) {
				r.splitAt = last.ClusterTime
			}
			if err := r.learnUUIDs(ctx, last.Namespace); err != nil {
				return pipeline.Span{}, err
			}
		} else {
			r.learnt = false
			delete(r.notes.Owners, last.Namespace.String())
		}
		span.Partial = b.endsInsideTransaction(n)
		b.midTransaction = span.Partial
		span.Events, span.Bytes = r.take(n, found)
		if last := span.Events[len(span.Events)-1].Position; last.After(next.Position) {
			next.Position = last // its change has become two events
		}
	}
	next.Source, next.Fingerprint, next.Notes = r.feed.identity, r.fingerprint, r.notes.encode()
	span.Checkpoint, r.last = next, next
	return span, nil
}

// take removes the first n events from the backlog, and returns them as a sink gets them, with their memory.
func (r *reader) take(n int, found *lookups) ([]pipeline.Event, int) {
	r.apply(found)
	var details []detail
	if r.feed.watched.byDocumentKey {
		details = slices.Clone(r.backlog.details[:n])
	}
	events, size := r.backlog.take(n)
	if details != nil {
		events = r.feed.useDocumentKeys(events, details)
	}
	return events, size + len(events)*eventOverhead + found.bytes
}

// checkpointAfter returns the furthest checkpoint that has the first n events behind it and the rest
// ahead. It reports false if that is no further than the last.
func (r *reader) checkpointAfter(n int) (checkpoint.Checkpoint, bool) {
	b, generation := &r.backlog, r.last.Position
	if n == len(b.events) && (n == 0 || b.events[n-1].ClusterTime <= b.closed) {
		c := checkpoint.Checkpoint{
			Position: after(generation, b.closed), Time: b.frontier.time, Through: b.closed,
			Token: tokenText(b.frontier.token), Invalidated: b.frontier.invalidate,
		}
		// A cursor that was opened by time meets an invalidate that the stream has passed, and would
		// again for ever, unless its token is stored.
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
	c := checkpoint.Checkpoint{Position: last.Position, Time: last.ClusterTime, Through: last.ClusterTime - 1, Token: tokenText(b.details[n-1].token)}
	if last.ClusterTime <= b.closed && b.events[n].ClusterTime > last.ClusterTime {
		c.Position, c.Through = after(generation, last.ClusterTime), last.ClusterTime
	}
	return c, true
}

// learnUUIDs gets the evidence of identity for collections that did not exist when the cursor opened.
func (r *reader) learnUUIDs(ctx context.Context, met pipeline.Namespace) error {
	if r.learnt || len(r.notes.UUIDs) > 0 {
		return nil
	}
	collections, _, err := r.feed.listCollections(ctx, append(r.feed.watched.namespaces(), met))
	maps.Copy(r.notes.UUIDs, uuidsOf(collections))
	r.learnt = true
	return err
}
