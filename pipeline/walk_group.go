package pipeline

import (
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file lets many small walks take their steps together, and one chunk hold many small collections. plan.Plan.Group
// says why. A walk that takes its steps alone is a group of one.

// groupStepTime is how long one step may go from walk to walk, which is how long it delays the changes after it.
const groupStepTime = 400 * time.Millisecond

// WalkGrouper is a Sink whose attempts can serve many small walks at once, which saves a few commits for each.
//
// Project may then get a chunk with the documents of several collections and of several walks, which all have one mode.
// SplitByWalk separates those. One attempt may get a call of BeginWalk, ReadTarget or Sweep for each of the walks. Walks
// that are Staged, that read an event log or that fill a Linked target are never grouped.
type WalkGrouper interface {
	// GroupsWalks reports whether the target's walks may be grouped. It does no I/O.
	GroupsWalks(target string) bool
}

// GroupWalker is a Walker that can begin several walks faster than with one call for each.
type GroupWalker interface {
	BeginWalks(ctx context.Context, walks []Walk) error
}

// SplitByWalk returns the runs of consecutive events that have the same Walk.
func SplitByWalk(events []Event) iter.Seq[[]Event] {
	return func(yield func([]Event) bool) {
		for rest := events; len(rest) > 0; {
			n := 1
			for n < len(rest) && rest[n].Walk == rest[0].Walk {
				n++
			}
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// GroupCopier is a Copier that can read several collections at once.
type GroupCopier interface {
	// Chunks returns what Copier.Chunk returns for each request with a nil cursor. To bound its memory it may answer only
	// the first few requests, but it answers at least one.
	Chunks(ctx context.Context, at checkpoint.Checkpoint, requests []ChunkRequest) ([]Chunk, error)
}

// ChunkRequest asks for up to Limit of the first documents of a collection.
type ChunkRequest struct {
	Collection string
	Limit      int
}

// mayShareSteps reports whether a walk may share its steps with other walks, and its chunks among collections.
func (w *walker) mayShareSteps(walk *plan.Walk) bool {
	s := w.stream
	grouper, sinkCan := s.sink.(WalkGrouper)
	_, sourceCan := s.copier.(GroupCopier)
	return sinkCan && sourceCan && !s.partitioned && walk.MayShareSteps(s.targets.Find(walk.Target), w.settling.links) && grouper.GroupsWalks(walk.Target)
}

// groupOf returns the walks that take their steps together with first. It begins with first.
func (w *walker) groupOf(first *plan.Walk) []*plan.Walk {
	waiting := w.settling.last.targets() // applyWaitingBefore must see each of their walks begin
	return w.queue.plan.Group(first, w.throttle.Rate, func(walk *plan.Walk) bool {
		return w.mayShareSteps(walk) && !slices.Contains(waiting, walk.Target)
	})
}

func publicWalks(walks []*plan.Walk) []Walk {
	ids := make([]Walk, len(walks))
	for i, walk := range walks {
		ids[i] = publicWalk(walk)
	}
	return ids
}

// stepThrough commits one step that calls do for the numbers from 0 to n-1 in turn. It stops when a call reports that it
// has more to do, or when the step has taken long enough. It returns how many of the calls were done.
func stepThrough(ctx context.Context, queue *dispatcher, n int, do func(ctx context.Context, attempt Attempt, i int) (done bool, err error)) (int, error) {
	var finished atomic.Int64
	err := queue.stepAndWait(ctx, func(ctx context.Context, attempt Attempt) error {
		finished.Store(0) // the step may run again in another attempt
		for i, began := 0, time.Now(); i < n && (i == 0 || time.Since(began) < groupStepTime); i++ {
			if done, err := do(ctx, attempt, i); !done || err != nil {
				return err
			}
			finished.Add(1)
		}
		return nil
	})
	return int(finished.Load()), err
}
