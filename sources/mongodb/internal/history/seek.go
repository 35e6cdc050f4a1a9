package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/errcode"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// Now returns the checkpoint after the newest change.
func (c *Checker) Now(ctx context.Context) (checkpoint.Checkpoint, error) {
	return c.newCheckpoint(ctx, func(s server.Info) (checkpoint.Checkpoint, error) {
		return checkpoint.Checkpoint{Position: oplog.After(checkpoint.Position{}, s.Now), Time: s.Now, Through: s.Now}, nil
	})
}

// At returns the checkpoint before the changes in the second of t.
func (c *Checker) At(ctx context.Context, t time.Time) (checkpoint.Checkpoint, error) {
	return c.newCheckpoint(ctx, func(s server.Info) (checkpoint.Checkpoint, error) {
		// The server would accept a future time, and skip every write until then.
		if t.Unix() < 1 || t.Unix() > min(math.MaxUint32, max(s.Clock.Unix(), int64(s.Now.Seconds()))) {
			return checkpoint.Checkpoint{}, &recovery.Fault{Cause: recovery.Misconfigured,
				Err: fmt.Errorf("cannot start at %s, which is in the future or before 1970: the source's clock says %s",
					t.UTC().Format(time.RFC3339), s.Clock.UTC().Format(time.RFC3339)),
				Remedy: "Choose a time that has passed"}
		}
		return startingAt(checkpoint.Position{}, checkpoint.NewTime(uint32(t.Unix()), 0), s), nil
	})
}

// Import returns the checkpoint that another consumer had reached: after its token or, if that is nil, before the
// changes at t. The checkpoint has no token to resume from, because that consumer may have used another filter.
func (c *Checker) Import(ctx context.Context, token bson.Raw, t checkpoint.Time) (checkpoint.Checkpoint, error) {
	return c.newCheckpoint(ctx, func(s server.Info) (checkpoint.Checkpoint, error) {
		at := startingAt(checkpoint.Position{}, t, s)
		if token != nil {
			order, tokenTime, err := oplog.TokenOrder(nil, token)
			if err != nil {
				return at, &recovery.Fault{Cause: recovery.Misconfigured, Err: errors.New("the token to start after is not a resume token")}
			}
			t, at = tokenTime, startingAt(checkpoint.Position{}, tokenTime, s)
			at.Position = at.Position.At(order)
		}
		if t > s.Now+1 {
			return at, &recovery.Fault{Cause: recovery.SourceChanged, Remedy: "Check that it was read from this cluster",
				Err: fmt.Errorf("the position to start from (%s) is later than the source's newest change (%s)", t, s.Now)}
		}
		return at, c.Client.CheckStart(ctx, s, at.Time, false)
	})
}

// startingAt returns the checkpoint, in p's generation, before the events at t. An idle server's newest
// write can be earlier than a time that has passed; the cursor then starts at that write.
func startingAt(p checkpoint.Position, t checkpoint.Time, s server.Info) checkpoint.Checkpoint {
	return checkpoint.Checkpoint{Position: oplog.Before(p, t), Time: min(t, s.Now), Through: min(t-1, s.Now)}
}

// newCheckpoint returns the checkpoint that choose makes, with the identity of the source as it is now.
func (c *Checker) newCheckpoint(ctx context.Context, choose func(server.Info) (checkpoint.Checkpoint, error)) (at checkpoint.Checkpoint, err error) {
	defer func() { err = c.Client.Classify(err) }()
	in, err := c.identify(ctx, nil)
	if err != nil {
		return at, err
	}
	// A checkpoint is permanent, so none is stored for a source that cannot be read as configured.
	if _, err := c.Client.UsesV2(ctx, in.Server); err != nil {
		return at, err
	}
	cursor, err := c.Client.OpenProbe(ctx, server.Probe{Scope: c.Watched.Scope, Operations: []string{"invalidate"}, From: in.Server.Now})
	if err != nil {
		return at, err
	}
	cursor.Close(ctx)
	at, err = choose(in.Server)
	if err == nil {
		in.Notes.Shards, err = c.firstShardList(ctx, in.Server, at.Time)
	}
	at.Source, at.Notes = in.Identity, in.Notes.Encode()
	return at, err
}

// Past returns the first checkpoint from which the stream can continue after lost history or a removed shard, and a
// sentence that says what is lost.
func (c *Checker) Past(ctx context.Context, cause recovery.Cause, mark checkpoint.Checkpoint) (to checkpoint.Checkpoint, lost string, err error) {
	in, err := c.recognize(ctx, mark)
	if err == nil {
		_, err = recovery.Resume(mark, recovery.Facts{Source: in.Identity})
	}
	if err == nil {
		in.V2, err = c.Client.UsesV2(ctx, in.Server)
	}
	if err != nil {
		return to, "", err
	}
	var from checkpoint.Time
	if cause == recovery.ShardRemoved {
		if same, ok, err := c.withoutRemovedShards(ctx, in, mark); ok || err != nil {
			return same, fmt.Sprintf("Changes made on removed shards between %s and %s are lost. The other shards' changes all arrive.",
				oplog.FormatTime(mark.Time), oplog.FormatTime(in.Server.Now)), err
		}
		in.Notes.Shards = nil // the list names the removed shard
		from, err = c.afterRemoval(ctx, in.Server, mark.Time)
		lost = "Every shard's changes between %s and %s are lost, not only the removed one's: the v1 reader cannot start before a removal."
	} else {
		from, err = c.oldestStart(ctx, in, mark.Time)
		lost = "Changes between %s and %s are lost: their documents stay out of date until they change again."
	}
	if err != nil {
		return to, "", err
	}
	to = startingAt(mark.Position, from, in.Server)
	if !to.Position.After(mark.Position) {
		return to, "", nothingToSkip("the source has nothing later than the checkpoint to go on from yet")
	}
	to.Source, to.Notes = in.Identity, in.Notes.Encode()
	return to, fmt.Sprintf(lost, oplog.FormatTime(mark.Time), oplog.FormatTime(to.Time)), nil
}

// withoutRemovedShards returns the mark again, with notes that accept the loss of the removed shards' changes. It
// reports false if the server cannot read the remaining shards from the mark.
func (c *Checker) withoutRemovedShards(ctx context.Context, in Inspection, mark checkpoint.Checkpoint) (checkpoint.Checkpoint, bool, error) {
	needsList, err := c.needsShardList(ctx, in.Server)
	if err != nil {
		return mark, false, err
	}
	if !needsList { // the v2 reader is newer than the servers that need a list
		in.Notes.IgnoreRemovedShardsUntil = in.Server.Now
		mark.Notes = in.Notes.Encode()
		return mark, in.V2, nil
	}
	if err := c.Client.CheckStart(ctx, in.Server, mark.Time, false); err != nil {
		return mark, false, errcode.IgnoreUnsupported(err, errcode.HistoryLost)
	}
	now, err := c.listShards(ctx)
	// The token and the last event may have been on the removed shard.
	in.Notes.Shards, in.Notes.LastEvent = &now, LastEvent{}
	mark.Token, mark.Invalidated, mark.Notes = "", false, in.Notes.Encode()
	return mark, err == nil, err
}

// afterRemoval returns the earliest time after t at which the v1 reader can start.
func (c *Checker) afterRemoval(ctx context.Context, s server.Info, t checkpoint.Time) (checkpoint.Time, error) {
	changes, err := c.Client.TopologyChanges(ctx, t)
	if errcode.IgnoreUnsupported(err) != nil {
		return 0, err
	}
	for i, change := range changes {
		if i == len(changes)-1 {
			return change + 1, nil // if this start is rejected too, history is lost, which is a separate decision
		}
		err := c.checkChangeLog(ctx, s, change+1)
		if err == nil {
			err = c.Client.CheckStart(ctx, s, change+1, false)
		}
		fault, isFault := errors.AsType[*recovery.Fault](err)
		if removed := isFault && fault.Cause == recovery.ShardRemoved; !removed && errcode.Of(err) != errcode.HistoryLost {
			return change + 1, err
		}
	}
	return s.Now, nil
}

// oldestStart returns the earliest time after lost at which a cursor can start. It bisects for the second,
// and then searches upwards for the increment, which is small.
func (c *Checker) oldestStart(ctx context.Context, in Inspection, lost checkpoint.Time) (checkpoint.Time, error) {
	if err := c.Client.CheckStart(ctx, in.Server, lost, in.V2); errcode.Of(err) != errcode.HistoryLost {
		return 0, cmp.Or(err, nothingToSkip("the oplog reaches the checkpoint"))
	}
	kept := in.Server.Now
	for lost+1 < kept {
		middle := min(lost+(kept-lost)/2, lost+checkpoint.Time(lost.Increment())+1)
		if second := lost.Seconds()/2 + kept.Seconds()/2; second > lost.Seconds() {
			middle = checkpoint.NewTime(second, 0)
		} else if next := checkpoint.NewTime(lost.Seconds()+1, 0); next < kept {
			middle = next
		}
		switch err := c.Client.CheckStart(ctx, in.Server, middle, in.V2); {
		case err == nil:
			kept = middle
		case errcode.Of(err) == errcode.HistoryLost || errcode.Of(err) == errcode.CappedPositionLost:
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
