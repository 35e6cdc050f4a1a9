package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// maxListed bounds Logs.Skipped after a drop of parked events, because every commit stores the plan.
const maxListed = 100

// PatternLogs is the entry of Logs.LaneKeys that says that the stream has logs which a pattern selects. It chooses no
// lane, because no collection can have this name.
const PatternLogs = "$patterns"

// Logs is what a plan records about the event logs that its stream reads.
type Logs struct {
	// LaneKeys has, by DATABASE.COLLECTION, the path of the key that chooses an event's lane. Like the number of lanes,
	// it changes only while all lanes are at one position.
	LaneKeys map[string]string `json:"lane_keys,omitempty"`
	// Skipped lists the events that an operator has skipped or dropped, oldest first. One without a Target was skipped
	// for all targets. Unlisted counts the older ones, which the sink stores in their place.
	Skipped  []Document `json:"skipped,omitempty"`
	Unlisted int64      `json:"unlisted,omitempty"`
	// Forgotten counts how often an operator has made the stream forget them all. It is part of their keys in the sink.
	Forgotten int `json:"forgotten,omitempty"`
	// RepeatsThrough is the latest time from which an operator has moved the stream back.
	RepeatsThrough checkpoint.Time `json:"repeats_through,omitzero"`
	// Lacking has, by target, how many events had been deleted from its logs when its last copy ended.
	Lacking map[string]int64 `json:"lacking,omitempty"`
	// Swaps counts, by target, how often new tables have replaced the old ones. See Group.
	Swaps map[string]int `json:"swaps,omitempty"`
}

// IsZero reports whether there is nothing to store. The other fields mean nothing without these.
func (l Logs) IsZero() bool {
	return len(l.LaneKeys) == 0 && l.CountSkipped() == 0 && l.Forgotten == 0
}

// Group returns the group in which the sink stores the last sequences of a target, or those of its new tables. A target
// that swaps its tables uses two groups in turn, so that a swap need not touch them.
func (l Logs) Group(target string, staged bool) string {
	swaps := l.Swaps[target]
	if staged {
		swaps++
	}
	if swaps == 0 {
		return target
	}
	return fmt.Sprintf("%s (tables %d)", target, swaps%2)
}

func (l *Logs) countSwap(target string) {
	swaps := map[string]int{} // queued batches share the old map
	maps.Copy(swaps, l.Swaps)
	swaps[target]++
	l.Swaps = swaps
}

// CountSkipped returns the number of skipped events, listed or not.
func (l Logs) CountSkipped() int64 { return int64(len(l.Skipped)) + l.Unlisted }

// Skip adds events to the list. It leaves the old list as it is, because queued batches share that.
func (l *Logs) Skip(events ...Document) { l.Skipped = slices.Concat(l.Skipped, events) }

// Shorten removes the oldest events of single targets from a list that is too long, and returns them.
func (l *Logs) Shorten() (unlisted []Document) {
	var listed []Document
	for _, d := range l.Skipped {
		if d.Target != "" && len(l.Skipped)-len(unlisted) > maxListed {
			unlisted = append(unlisted, d)
		} else {
			listed = append(listed, d)
		}
	}
	l.Skipped, l.Unlisted = listed, l.Unlisted+int64(len(unlisted))
	return unlisted
}

// Forget makes later copies read the skipped events again.
func (l *Logs) Forget() { l.Skipped, l.Unlisted, l.Forgotten = nil, 0, l.Forgotten+1 }
