package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Start implements pipeline.Feed.
func (f *feed) Start(ctx context.Context) (checkpoint.Checkpoint, error) {
	// A checkpoint is for good, so none is stored for names that would have to be corrected.
	if _, err := f.Audit(ctx); err != nil {
		return checkpoint.Checkpoint{}, err
	}
	switch {
	case f.start.copies, f.start.now:
		return f.Now(ctx)
	case f.start.token != nil || f.start.clusterTime != 0:
		return f.place(ctx, func(s server) (checkpoint.Checkpoint, error) { return f.takeOver(ctx, s) })
	}
	return f.At(ctx, f.start.at)
}

// Now implements pipeline.Copier.
func (f *feed) Now(ctx context.Context) (checkpoint.Checkpoint, error) {
	return f.place(ctx, func(s server) (checkpoint.Checkpoint, error) {
		return checkpoint.Checkpoint{Position: after(checkpoint.Position{}, s.now), Time: s.now, Through: s.now}, nil
	})
}

// Head implements pipeline.HeadReader.
func (f *feed) Head(ctx context.Context, mark checkpoint.Checkpoint) (checkpoint.Position, error) {
	s, err := f.describe(ctx)
	return after(mark.Position, s.now), f.classify(err)
}

// Nudge implements pipeline.HeadReader. A replica set's cursor needs none.
func (f *feed) Nudge(ctx context.Context) {
	if f.server.name == "" {
		ctx, cancel := context.WithTimeout(ctx, nudgeTimeout)
		defer cancel()
		if h, err := f.hello(ctx); err == nil {
			f.server = h.server()
		}
	}
	if f.server.sharded && !f.noNudge {
		f.nudgeShards(ctx)
	}
}

// takeOver returns the checkpoint at a place that another reader had reached. It has no token to
// resume from, because that reader's filter may have been another.
func (f *feed) takeOver(ctx context.Context, s server) (checkpoint.Checkpoint, error) {
	t := f.start.clusterTime
	c := startingAt(checkpoint.Position{}, t, s)
	if f.start.token != nil {
		order, at, err := tokenOrder(nil, f.start.token)
		if err != nil {
			return c, &recovery.Fault{Cause: recovery.Misconfigured, Err: errors.New("the token to start after is no resume token")}
		}
		t, c = at, startingAt(checkpoint.Position{}, at, s)
		c.Position = c.Position.At(order)
	}
	if t > s.now+1 {
		return c, &recovery.Fault{Cause: recovery.SourceChanged, Remedy: "Check that it was read from this cluster",
			Err: fmt.Errorf("the place to start from (%s) is later than the source's newest change (%s)", t, s.now)}
	}
	f.server = s
	return c, f.reaches(ctx, c.Time, false)
}

// At implements pipeline.Seeker.
func (f *feed) At(ctx context.Context, t time.Time) (checkpoint.Checkpoint, error) {
	return f.place(ctx, func(s server) (checkpoint.Checkpoint, error) {
		// The server would accept a time to come, and skip every write until then.
		if t.Unix() < 1 || t.Unix() > min(math.MaxUint32, max(s.clock.Unix(), int64(s.now.Seconds()))) {
			return checkpoint.Checkpoint{}, &recovery.Fault{Cause: recovery.Misconfigured,
				Err: fmt.Errorf("cannot start at %s, which is in the future or before 1970: the source's clock says %s",
					t.UTC().Format(time.RFC3339), s.clock.UTC().Format(time.RFC3339)),
				Remedy: "Choose a time that has passed"}
		}
		return startingAt(checkpoint.Position{}, checkpoint.NewTime(uint32(t.Unix()), 0), s), nil
	})
}

// startingAt returns the checkpoint, in p's generation, before the events at t. An idle server's newest
// write can be earlier than a time that has passed; the cursor then starts at that write.
func startingAt(p checkpoint.Position, t checkpoint.Time, s server) checkpoint.Checkpoint {
	return checkpoint.Checkpoint{Position: before(p, t), Time: min(t, s.now), Through: min(t-1, s.now)}
}

// place returns the checkpoint that where chooses, bound to the source as it is now.
func (f *feed) place(ctx context.Context, where func(server) (checkpoint.Checkpoint, error)) (_ checkpoint.Checkpoint, err error) {
	defer func() { err = f.classify(err) }()
	s, err := f.describe(ctx)
	if err != nil {
		return checkpoint.Checkpoint{}, err
	}
	name, evidence, err := f.identify(ctx, s, nil)
	if err != nil {
		return checkpoint.Checkpoint{}, err
	}
	// A checkpoint is for good, so none is stored for a source that cannot be read as configured.
	if _, err := f.usesV2(ctx, s); err != nil {
		return checkpoint.Checkpoint{}, err
	}
	c, err := f.openProbe(ctx, f.scope, field("operationType", "invalidate"), s.now)
	if err != nil {
		return checkpoint.Checkpoint{}, err
	}
	c.close(ctx)
	at, err := where(s)
	if err == nil {
		evidence.Shards, err = f.firstRoster(ctx, s, at)
	}
	at.Source, at.Notes = name, evidence.encode()
	return at, err
}

// Past implements pipeline.Seeker.
func (f *feed) Past(ctx context.Context, cause recovery.Cause, mark checkpoint.Checkpoint) (to checkpoint.Checkpoint, lost string, err error) {
	defer func() { err = f.classify(err) }()
	f.server, err = f.describe(ctx)
	if err != nil {
		return to, "", err
	}
	identity, evidence, err := f.recognise(ctx, mark)
	if err == nil {
		_, err = recovery.Resume(mark, recovery.Facts{Source: identity})
	}
	if err != nil {
		return to, "", err
	}
	v2, err := f.usesV2(ctx, f.server)
	if err != nil {
		return to, "", err
	}
	if cause == recovery.ShardRemoved {
		same, resumes, err := f.pastRoster(ctx, mark, evidence)
		if resumes || err != nil {
			return same, onlyRemovedShardsLost(mark.Time, f.server.now), err
		}
	}
	var from checkpoint.Time
	switch {
	case cause == recovery.ShardRemoved && v2:
		evidence.LenientUntil = f.server.now
		mark.Notes = evidence.encode()
		return mark, onlyRemovedShardsLost(mark.Time, f.server.now), nil
	case cause == recovery.ShardRemoved:
		evidence.Shards = nil // it names the removed shard
		from, err = f.afterRemoval(ctx, mark.Time)
		lost = "Every shard's changes between %s and %s are lost, not only the removed one's: the v1 reader cannot start before a removal."
	default:
		from, err = f.oldest(ctx, mark.Time, v2)
		lost = "Changes between %s and %s are lost: their documents stay out of date until they change again."
	}
	if err != nil {
		return to, "", err
	}
	to = startingAt(mark.Position, from, f.server)
	if !to.Position.After(mark.Position) {
		return to, "", nothingToSkip("the source has nothing later than the checkpoint to go on from yet")
	}
	to.Source, to.Notes = identity, evidence.encode()
	return to, fmt.Sprintf(lost, clock(mark.Time), clock(to.Time)), nil
}

func onlyRemovedShardsLost(from, to checkpoint.Time) string {
	return fmt.Sprintf("Changes made on removed shards between %s and %s are lost. The other shards' changes all arrive.", clock(from), clock(to))
}

// oldest bisects for the earliest time after lost at which a cursor can start: first for its second,
// and then from below for its increment, which is small.
func (f *feed) oldest(ctx context.Context, lost checkpoint.Time, v2 bool) (checkpoint.Time, error) {
	if err := f.reaches(ctx, lost, v2); code(err) != codeHistoryLost {
		return 0, cmp.Or(err, nothingToSkip("the oplog reaches the checkpoint"))
	}
	kept := f.server.now
	for lost+1 < kept {
		middle := min(lost+(kept-lost)/2, lost+checkpoint.Time(lost.Increment())+1)
		if second := lost.Seconds()/2 + kept.Seconds()/2; second > lost.Seconds() {
			middle = checkpoint.NewTime(second, 0)
		} else if next := checkpoint.NewTime(lost.Seconds()+1, 0); next < kept {
			middle = next
		}
		switch err := f.reaches(ctx, middle, v2); {
		case err == nil:
			kept = middle
		case code(err) == codeHistoryLost || code(err) == codeOvertaken:
			lost = middle
		default:
			return 0, err
		}
	}
	return kept, nil
}

func nothingToSkip(why string) error {
	return &recovery.Fault{Cause: recovery.SourceFailed, Err: errors.New(why), Remedy: "Run the stream again"}
}

func clock(t checkpoint.Time) string {
	return fmt.Sprintf("%s (%s)", t.Wall().Format(time.RFC3339), t)
}
