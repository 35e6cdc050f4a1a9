package pipeline

import (
	"context"
	"slices"
)

// Settler is an Attempt whose targets have keys between documents, such as foreign keys and unique keys. Its Fitter
// sets Shape.Linked for those targets.
//
// Such a key may reject a valid change while the targets are not all at one position of the stream: during a copy or a
// rebuild, after late lookups, and between the partitions of a log. The stream then sets Event.MayWait, and the sink
// stores a rejected change instead of failing. It keeps only the last change to each document. The stream calls Settle
// from time to time, and once more when the targets are at one position again.
//
// A Settler's writes take effect only on Commit.
type Settler interface {
	// RemoveExtra does the part of Walker.Sweep that removes rows, and reports whether that is done. A removal that a
	// key rejects waits like a change. Sweep is called afterwards, to total the findings.
	RemoveExtra(ctx context.Context, walk Walk) (done bool, err error)
	// Settle applies the waiting changes that the keys now accept, including those of the other partitions' streams.
	// This stream's changes whose numbers are at most final can wait no longer: any that is still rejected is a bad
	// event.
	Settle(ctx context.Context, final int64) (Waiting, error)
	// DropWaiting discards the waiting change with this number, which an operator has skipped. It does nothing if a later
	// change has replaced that one.
	DropWaiting(ctx context.Context, number int64) error
}

// Waiting describes the changes of one stream that still wait after a call of Settler.Settle.
type Waiting struct {
	// Last is the highest of their numbers, or 0 if none waits. A later change has a higher number.
	Last int64
	// Writes and Deletes name the targets that have waiting changes of each kind.
	Writes, Deletes []string
	// Bad is set if one of the changes is a bad event, and bad events are not parked.
	Bad *BadChange
}

func (w Waiting) targets() []string { return distinct(slices.Concat(w.Writes, w.Deletes)) }

// BadChange is a waiting change that a key still rejects. Its Event has no documents.
type BadChange struct {
	Number int64
	Target string
	Event  *Event
	// Err names the event and the key.
	Err error
}
