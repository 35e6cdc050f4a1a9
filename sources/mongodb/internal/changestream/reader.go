package changestream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/timeslice"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/history"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

const (
	// A reply should be large enough to spread the cost of a round trip, and small enough that
	// reading the next one overlaps applying it.
	batchBytes = 2 << 20

	// The first getMore after events must not wait, because an empty reply to it is what closes their time.
	closingAwait = time.Millisecond
	idleAwait    = 250 * time.Millisecond
	// quietAwait replaces idleAwait after quietReplies empty replies in a row, which saves an idle process most of its
	// work. An event ends the wait at once, but a command may be noticed that much later.
	quietAwait   = time.Second
	quietReplies = 20
	// quietAwaitAmongMany replaces quietAwait in a process with many streams.
	quietAwaitAmongMany = 4 * time.Second
	// trialTimeout replaces the usual timeout of a getMore for a stream that starts behind, and so may face a long scan.
	trialTimeout = 250 * time.Millisecond
)

// Reader turns one cursor's replies into spans. It implements pipeline.Reader.
type Reader struct {
	stream      *Stream
	client      *server.Client
	plan        Plan
	fingerprint string
	command     bson.Raw

	cursors *timeslice.Reader[*server.Cursor, server.Batch] // nil until the first is open
	// prefetched waits for a getMore that the server works on while the previous reply is parsed, looked up and queued.
	// It is nil if there is none. Nothing else may use the cursors until it has returned.
	prefetched     func() (server.Batch, error)
	cancelPrefetch context.CancelFunc

	buffer buffer
	last   checkpoint.Checkpoint // the one last returned
	notes  history.Notes
	end    error // returned once the buffer has given all that it can

	batchSize int
	asked     int // how many events the last getMore asked for
	await     time.Duration
	empty     int // the empty replies in a row
	dense     int // while sampling, the watched events in a row that came with few stubs
	caughtUp  bool
	onTrial   bool
	nudgedAt  time.Time

	lookupLimit int             // the most documents to look up for one span
	splitAt     checkpoint.Time // the last time that was too large for one span
	askedUUIDs  bool            // the collections' UUIDs have been requested since the last drop
}

// NewReader prepares a cursor that starts as the intent says. It does no I/O. The reader keeps shardKeys up to date,
// and no other reader may use them.
func (s *Stream) NewReader(plan Plan, intent recovery.Intent, shardKeys server.ShardKeys) (*Reader, error) {
	command, err := plan.command(intent, s.Settings.Client.Stream)
	if err != nil {
		return nil, fmt.Errorf("build the change stream's request: %w", err)
	}
	s.tuning.opened = true
	r := &Reader{
		stream: s, client: s.Settings.Client, plan: plan, fingerprint: plan.Fingerprint(), command: command, last: intent.From,
		notes: plan.source.Notes, batchSize: samplingBatch, await: closingAwait, lookupLimit: server.MaxBatch, onTrial: plan.trial,
	}
	if plan.oneAtATime {
		r.batchSize = 1
	}
	r.notes.UUIDs, r.notes.Owners = maps.Clone(r.notes.UUIDs), history.OwnersAt(intent.From)
	r.buffer = newBuffer(&s.Settings, &plan, intent.From, r.notes.UUIDs, shardKeys)
	return r, nil
}

// Opening implements pipeline.Reader.
func (r *Reader) Opening() recovery.Opening {
	opening := recovery.Opening{DropThrough: r.buffer.dropThrough, Source: r.plan.source.Identity, Fingerprint: r.fingerprint}
	opening.Method, opening.Token, opening.Time = startOf(r.command)
	return opening
}

// Next implements pipeline.Reader.
func (r *Reader) Next(ctx context.Context) (pipeline.Span, error) {
	span, err := r.next(ctx)
	if err == nil {
		err = r.stream.Settings.CheckEvents(ctx, span.Events)
	}
	switch {
	case err == nil:
		span.CaughtUp, span.Warning = r.caughtUp && len(r.buffer.events) == 0, r.plan.source.Warning
		if (len(span.Events) > 0 || span.CaughtUp) && !span.Partial {
			r.client.Replies.Progressed()
			r.client.Lookups.Progressed()
		}
		span.Late = r.last.Through < r.stream.LateUntil
		if span.Late {
			span.Warning = "the stream is behind the source's snapshot window, so updates carry their documents' latest state: " +
				"tables converge, but show the source's transactions whole only once it has caught up"
		}
		return span, nil
	case errors.Is(err, pipeline.ErrReopen):
		return span, err
	case errcode.Of(err) == errcode.HistoryLost && r.buffer.sharded && !r.plan.source.V2:
		err = history.ExplainLoss(ctx, r.client, r.last.Time, err)
	}
	return span, r.client.Classify(err)
}

// SkipNextWait makes the next getMore return at once, because a copy has more chunks to read.
func (r *Reader) SkipNextWait() { r.await, r.empty = closingAwait, 0 }

func (r *Reader) next(ctx context.Context) (span pipeline.Span, err error) {
	if r.cursors == nil {
		return pipeline.Span{Checkpoint: r.last}, r.open(ctx)
	}
	if r.end == nil && r.buffer.ready() == 0 {
		if err := r.fetch(ctx); err != nil {
			return span, err
		}
	}
	previous := r.last.Position
	span, err = r.cutSpan(ctx)
	if err == nil && r.end != nil && span.Checkpoint.Position == previous {
		err = r.end
	}
	return span, err
}

func (r *Reader) open(ctx context.Context) error {
	first, err := server.OpenCursor(ctx, r.client, r.plan.scope, r.command)
	switch {
	case err == nil:
		r.cursors = r.newCursors(ctx, first)
	case r.stream.tuning.fallBack(&r.plan, err):
		r.client.Log.Debug("the server rejected an option of the change stream, which is opened again without it", "error", err)
		r.end, err = pipeline.ErrReopen, pipeline.ErrReopen
	}
	return err
}

// fetch adds one reply to the buffer.
func (r *Reader) fetch(ctx context.Context) error {
	b, tuning := &r.buffer, &r.stream.tuning
	reply, err := r.receive(ctx)
	if r.onTrial && mongo.IsTimeout(err) && errcode.Of(err) == 0 && ctx.Err() == nil {
		r.end = pipeline.ErrReopen
		return nil
	}
	if code := errcode.Of(err); code == errcode.TooLarge || code == errcode.TooLargeToSplit {
		r.end = tuning.adaptToLargeEvent(&r.plan)
		return nil
	}
	if err != nil {
		return err
	}
	r.cursors.Delivered(ctx, reply)
	count := reply.Count()
	r.await, r.empty = r.awaitWhenIdle(), r.empty+1
	if count > 0 {
		r.await, r.empty = closingAwait, 0
		// The size grows in steps, so that the sink has work while the first large reply is read.
		r.batchSize = min(max(1, batchBytes/reply.EventBytes()), max(2*r.batchSize, samplingBatch), server.MaxBatch)
	}
	// While sampling, adjustSampling first chooses a size from what the reply holds.
	if count >= r.asked && !reply.Last && !r.plan.sampling && !r.cursors.Pending() {
		r.prefetch(ctx)
	}
	had := len(b.events)
	b.events = slices.Grow(b.events, count)
	if err := b.add(reply); err != nil {
		return err
	}
	// A reply that the server cut short for time may be empty although more events follow.
	exhausted := count == 0 && (!r.plan.limitReplies || reply.Took < replyLimit)
	if exhausted {
		b.markExhausted()
	}
	r.caughtUp = exhausted && (!b.sharded || b.closed >= r.plan.source.Server.Now)
	if r.caughtUp {
		r.onTrial = false
		r.cursors.Stop()
	}

	switch {
	case b.ended:
		r.end = pipeline.ErrReopen
	case reply.Last:
		r.end = errors.New("the server closed the change stream's cursor")
	case r.plan.sampling:
		r.adjustSampling(len(b.events)-had, count)
	case b.sharded && exhausted:
		r.nudge(ctx)
	}
	return nil
}

// awaitWhenIdle returns how long the getMore after an empty reply may wait for an event.
func (r *Reader) awaitWhenIdle() time.Duration {
	switch {
	case r.empty < quietReplies, r.onTrial, r.buffer.sharded: // mongos holds an event back until every shard's wait has ended
		return idleAwait
	case r.plan.limitReplies: // a reply that takes as long as the limit counts as cut short
		return replyLimit / 2
	case r.stream.Settings.AmongMany:
		return quietAwaitAmongMany
	}
	return quietAwait
}

// adjustSampling sizes the next reply. It ends the sampling cursor once the stream has caught up, or has been dense for
// longer than a plain cursor's reply. If the plain cursor then hangs in a long scan and is interrupted, the events that
// it held back are too few to end the next sampling cursor again.
func (r *Reader) adjustSampling(watched, count int) {
	r.batchSize = min(r.batchSize, samplingBatch)
	r.dense += watched
	if watched*10 < count*9 {
		r.dense = 0
	}
	if r.plan.oneAtATime {
		r.batchSize = min(r.batchSize, max(1, r.dense/4))
	}
	if r.dense > server.MaxBatch || r.caughtUp || r.buffer.closed >= r.plan.source.Server.Now {
		r.stream.tuning.skipSampling, r.end = true, pipeline.ErrReopen
	}
}

// nudge advances idle shards, if that is due.
func (r *Reader) nudge(ctx context.Context) {
	interval := r.stream.Settings.NudgeInterval
	// A sink may keep its own transaction open until the time of the source's transaction is closed.
	if r.buffer.midTransaction || (r.stream.Settings.Hurry && r.buffer.closed < r.plan.source.Server.Now) {
		interval = idleAwait
	}
	if interval <= 0 {
		return
	}
	r.await = min(r.await, interval)
	if time.Since(r.nudgedAt) >= interval {
		r.nudgedAt = time.Now()
		if r.buffer.midTransaction {
			r.client.AdvanceShards(ctx)
		} else {
			r.client.Nudge(ctx)
		}
	}
}

// Close implements pipeline.Reader.
func (r *Reader) Close(context.Context) {
	if r.prefetched != nil {
		r.cancelPrefetch()
		_, _ = r.prefetched() // the reply is no longer wanted
	}
	if r.cursors != nil {
		r.cursors.Close()
	}
	if !errors.Is(r.end, pipeline.ErrReopen) {
		r.stream.tuning.skipSampling = false // whatever ended this cursor may have cut a scan short
	}
	r.prefetched, r.cursors, r.buffer = nil, nil, buffer{} // the feed refers to its last reader until there is another
}
