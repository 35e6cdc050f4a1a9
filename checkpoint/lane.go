package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cespare/xxhash/v2"
)

const (
	laneFormat = 2 // the JSON of a Lane. Format 1, which has no plan, is still read.
	laneHash   = 1 // the function in LaneOf
)

// ErrFormat is wrapped by the error for stored state that this release cannot read.
var ErrFormat = errors.New("unreadable ledger")

// Lane is what a sink stores for one of a stream's parallel workers, in the same transaction as
// that worker's effects. Its JSON is the stored form, and is versioned.
type Lane struct {
	// Checkpoint is the place up to which the lane has applied its share of the events.
	Checkpoint Checkpoint
	// Of is the number of lanes among which the events were shared.
	Of int
	// Applied counts the changes that the lane has applied or parked.
	Applied int64
	// Counts has the lane's counts for each target, since they were last moved to the plan.
	Counts Counts
	// Deleted counts the events that were deleted from event logs, by DATABASE.COLLECTION.
	Deleted map[string]int64
	// Plan belongs to the pipeline, which records in it how each target was filled and how far each copy
	// has come. Revision rises whenever it changes. All lanes of a ledger have the same plan.
	Plan     json.RawMessage
	Revision int64
}

// LaneOf returns which of n lanes applies the changes to a document. Stored lanes depend on the
// answer, so another function needs another laneHash.
func LaneOf(database, collection, key string, n int) int {
	if n == 1 {
		return 0
	}
	var digest xxhash.Digest
	digest.Reset()
	for _, part := range [...]string{database, ".", collection, "\x00", key} {
		_, _ = digest.WriteString(part) // never fails
	}
	return int(digest.Sum64() % uint64(n))
}

type storedLane struct {
	Format  int   `json:"format"`
	Hash    int   `json:"hash"`
	Of      int   `json:"of"`
	Applied int64 `json:"applied"`
	Checkpoint
	Revision int64            `json:"revision,omitempty"`
	Plan     json.RawMessage  `json:"plan,omitempty"`
	Deleted  map[string]int64 `json:"deleted,omitempty"`
	Counts   Counts           `json:"counts,omitzero"`
}

// MarshalJSON returns the stored form.
func (l Lane) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedLane{
		Format: laneFormat, Hash: laneHash, Of: l.Of, Applied: l.Applied, Checkpoint: l.Checkpoint, Revision: l.Revision, Plan: l.Plan,
		Deleted: l.Deleted, Counts: l.Counts,
	})
}

// UnmarshalJSON reads the stored form. Its error wraps ErrFormat.
func (l *Lane) UnmarshalJSON(data []byte) error {
	var stored storedLane
	err := json.Unmarshal(data, &stored)
	switch {
	case stored.Format > laneFormat || stored.Hash > laneHash:
		return fmt.Errorf("%w: a newer tidemark wrote it (format %d, hash %d; this one reads %d and %d)",
			ErrFormat, stored.Format, stored.Hash, laneFormat, laneHash)
	case err != nil:
		return fmt.Errorf("%w: %w", ErrFormat, err)
	case stored.Format < 1 || stored.Hash < 1 || stored.Of < 1 || stored.Position.IsZero():
		return fmt.Errorf("%w: a lane lacks its format, hash, count or position", ErrFormat)
	}
	*l = Lane{
		Checkpoint: stored.Checkpoint, Of: stored.Of, Applied: stored.Applied, Counts: stored.Counts, Deleted: stored.Deleted,
		Plan: stored.Plan, Revision: stored.Revision,
	}
	return nil
}
