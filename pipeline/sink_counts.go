package pipeline

import (
	"context"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// ParkReporter is an Attempt that tells the stream what it has parked, so that those events are not counted as applied
// or copied.
type ParkReporter interface {
	// CommitReporting takes the place of Commit. It calls report to get the lane that it must store. If it parks more
	// events after that, it calls report again with all of them, and stores the last lane.
	CommitReporting(ctx context.Context, report func(ParkReport) checkpoint.Lane) error
}

// ParkReport says what one attempt has done with bad events.
type ParkReport struct {
	// Parked lists the events that the attempt has parked. It is ignored if the attempt is a retry.
	Parked []ParkedEvent
	// Retried has the numbers of the entries that Unparker.Retry has applied and removed.
	Retried []int64
}

// Add adds an event that was parked for a target.
func (r *ParkReport) Add(target string, e *Event) {
	r.Parked = append(r.Parked, ParkedEvent{target: target, collection: e.Match, key: e.Key, position: e.Position, copied: e.isCopied()})
}

// ParkedEvent identifies an event that was parked for one target. It keeps none of the event's documents in memory.
type ParkedEvent struct {
	target, collection, key string
	position                checkpoint.Position
	copied                  bool
}

// isCopied reports whether the event counts as a copied document, and not as an applied change.
func (e *Event) isCopied() bool { return e.Walk != nil || e.Op == OpCopy }
