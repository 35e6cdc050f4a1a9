package mongodb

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
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// A reply should be large enough to spread the cost of a round trip, and small enough that
	// reading the next overlaps applying it.
	maxBatch   = 4096
	batchBytes = 2 << 20

	// The first getMore after events must not wait: its being empty is what closes their time.
	closingAwait = time.Millisecond
	idleAwait    = 250 * time.Millisecond
	// replyPatience bounds a getMore, so that a dead connection becomes a fault. It doubles each time
	// that it runs out until the stream has caught up, because a long scan looks the same.
	replyPatience = 15 * time.Second
	// trialPatience takes its place for a stream that starts behind, and may meet a long scan.
	trialPatience = 250 * time.Millisecond
)

// reader turns one cursor's replies into spans.
type reader struct {
	feed        *feed
	command     bson.Raw
	fingerprint string
	cursor      *cursor
	ahead       *prefetch // of the next reply, if it has been asked for

	backlog backlog
	last    checkpoint.Checkpoint // the one last returned
	notes   notes
	end     error // returned once the backlog has given all that it can

	batchSize int
	await     time.Duration
	dense     int // watched events in a row, while scanning, that were not outnumbered by stubs
	caughtUp  bool
	onTrial   bool
	nudged    time.Time

	lookupLimit int             // documents to look up for one span
	splitAt     checkpoint.Time // the last time that was too large for one span
	learnt      bool            // the collections' UUIDs have been asked for since the last drop
}

func newReader(f *feed, command bson.Raw, from checkpoint.Checkpoint) *reader {
	r := &reader{
		feed: f, command: command, fingerprint: f.plan.fingerprint(), last: from, notes: f.notes,
		batchSize: scanBatch, await: closingAwait, lookupLimit: maxBatch, onTrial: f.plan.trial,
	}
	if f.plan.singly {
		r.batchSize = 1
	}
	clear(f.shardKeys)
	r.notes.UUIDs, r.notes.Owners = maps.Clone(r.notes.UUIDs), ownersIn(from.Notes)
	r.backlog = newBacklog(f, from, r.notes.UUIDs)
	return r
}

// Opening implements pipeline.Reader.
func (r *reader) Opening() recovery.Opening {
	opening := recovery.Opening{DropThrough: r.backlog.dropThrough, Source: r.feed.identity, Fingerprint: r.fingerprint}
	opening.Method, opening.Token, opening.Time = startOf(r.command)
	return opening
}

// Next implements pipeline.Reader.
func (r *reader) Next(ctx context.Context) (pipeline.Span, error) {
	span, err := r.next(ctx)
	if err == nil {
		err = r.feed.auditor.admitEvents(ctx, span.Events)
	}
	switch {
	case err == nil:
		span.CaughtUp = r.caughtUp && len(r.backlog.events) == 0
		span.Warning = r.warning()
		return span, nil
	case errors.Is(err, pipeline.ErrReopen):
		return span, err
	case code(err) == codeHistoryLost && r.feed.server.sharded && !r.feed.plan.v2:
		err = r.feed.explainLoss(ctx, r.last.Time, err)
	}
	return span, r.feed.classify(err)
}

func (r *reader) next(ctx context.Context) (pipeline.Span, error) {
	if r.cursor == nil {
		var err error
		r.cursor, err = openCursor(ctx, r.feed, r.feed.plan.scope, r.command)
		if err != nil && r.feed.fallBack(r.feed.plan, err) {
			r.end, err = pipeline.ErrReopen, pipeline.ErrReopen
		}
		return pipeline.Span{Checkpoint: r.last}, err
	}
	if r.end == nil && r.backlog.ready() == 0 {
		if err := r.fetch(ctx); err != nil {
			return pipeline.Span{}, err
		}
	}
	stood := r.last.Position
	span, err := r.cut(ctx)
	if err == nil && r.end != nil && span.Checkpoint.Position == stood {
		err = r.end
	}
	return span, err
}

// fetch adds one reply to the backlog.
func (r *reader) fetch(ctx context.Context) error {
	f := r.feed
	b, err := r.receive(ctx)
	if mongo.IsTimeout(err) && code(err) == 0 && ctx.Err() == nil {
		if r.onTrial {
			r.end = pipeline.ErrReopen
			return nil
		}
		err = fmt.Errorf("no reply in %s: %w", r.getMore().patience, err)
		f.overdue++
	}
	if code(err) == codeTooLarge && !f.plan.split {
		// The stage that splits costs every event something, so it is added only now.
		f.needSplit, r.end = true, pipeline.ErrReopen
		return nil
	}
	if err != nil {
		return err
	}
	count := b.count()
	full := count == r.batchSize
	r.await = idleAwait
	if count > 0 {
		r.await = closingAwait
		// It grows by steps, so that the sink has work while the first large reply is read.
		r.batchSize = min(max(1, batchBytes/(len(b.events)/count)), max(2*r.batchSize, scanBatch), maxBatch)
	}
	if full && !b.last && !f.plan.scan { // steerScan chooses a size from what the reply holds
		r.ahead = r.getMore().prefetch(ctx, r.cursor)
	}
	had := len(r.backlog.events)
	r.backlog.events = slices.Grow(r.backlog.events, count)
	if err := r.backlog.add(b); err != nil {
		return err
	}
	// A reply that the server cut short for time may be empty in the middle of anything.
	exhausted := count == 0 && (!f.plan.limit || b.took < responseLimit)
	if exhausted {
		r.backlog.exhausted()
	}
	r.caughtUp = exhausted && (!f.server.sharded || r.backlog.closed >= f.server.now)

	if r.caughtUp {
		f.overdue, r.onTrial = 0, false
	}

	switch {
	case r.backlog.ended:
		r.end = pipeline.ErrReopen
	case b.last:
		r.end = errors.New("the server closed the change stream's cursor")
	case f.plan.scan:
		r.steerScan(len(r.backlog.events)-had, count)
	case f.server.sharded && exhausted:
		r.nudge(ctx)
	}
	return nil
}

func (r *reader) getMore() getMore {
	g := getMore{size: r.batchSize, await: r.await, patience: replyPatience << r.feed.overdue}
	if r.onTrial {
		g.patience = trialPatience
	}
	return g
}

// receive returns the cursor's next reply.
func (r *reader) receive(ctx context.Context) (batch, error) {
	if r.feed.copying {
		r.feed.copying, r.await = false, closingAwait
	}
	if ahead := r.ahead; ahead != nil {
		r.ahead = nil
		return ahead.wait(ctx)
	}
	return r.getMore().send(ctx, r.cursor)
}

// steerScan leaves the sampling cursor once the stream has caught up, or has been dense for longer
// than a plain cursor's reply. If that cursor then hangs in a long scan and is interrupted, the
// events that it held back are too few to make the next sampling cursor leave again.
func (r *reader) steerScan(watched, count int) {
	r.batchSize = min(r.batchSize, scanBatch)
	r.dense += watched
	if watched*10 < count*9 {
		r.dense = 0
	}
	if r.feed.plan.singly {
		r.batchSize = min(r.batchSize, max(1, r.dense/4))
	}
	if r.dense > maxBatch || r.caughtUp || r.backlog.closed >= r.feed.server.now {
		r.feed.skipScan, r.end = true, pipeline.ErrReopen
	}
}

func (r *reader) nudge(ctx context.Context) {
	f, every := r.feed, r.feed.nudge
	// A sink may keep its own transaction open until the time of the source's is closed.
	if r.backlog.midTransaction || (f.request.Hurry && r.backlog.closed < f.server.now) {
		every = idleAwait
	}
	if every > 0 && time.Since(r.nudged) >= every {
		r.nudged = time.Now()
		if r.backlog.midTransaction {
			f.advanceShards(ctx)
		} else if !f.noNudge {
			f.nudgeShards(ctx)
		}
	}
	if every > 0 {
		r.await = min(r.await, every)
	}
}

func (r *reader) warning() string {
	if r.last.Through < r.feed.lateUntil {
		return "the stream is behind the source's snapshot window, so updates carry their documents' latest state: " +
			"tables converge, but show the source's transactions whole only once it has caught up"
	}
	return r.feed.caveat
}

// Close implements pipeline.Reader.
func (r *reader) Close(ctx context.Context) {
	if r.ahead != nil {
		r.ahead.cancel()
		_, _ = r.ahead.wait(ctx) // nobody wants its reply
	}
	if r.cursor != nil {
		r.cursor.close(ctx)
	}
	if !errors.Is(r.end, pipeline.ErrReopen) {
		r.feed.skipScan = false // whatever ended this cursor may have cut a scan short
	}
}
