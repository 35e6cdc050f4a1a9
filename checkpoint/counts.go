package checkpoint

import (
	"encoding/json"
	"fmt"
	"maps"
)

const countsFormat = 1

// Count is a number of changes from the stream, and a number of documents from copies and rebuilds.
type Count struct{ Applied, Copied int64 }

// Plus returns the sum of two counts.
func (c Count) Plus(other Count) Count {
	return Count{Applied: c.Applied + other.Applied, Copied: c.Copied + other.Copied}
}

// Minus returns the difference of two counts.
func (c Count) Minus(other Count) Count {
	return Count{Applied: c.Applied - other.Applied, Copied: c.Copied - other.Copied}
}

// Counts says what has taken effect in each target. A stream's totals are the sum of the Counts of its lanes and of its
// plan, so one of these alone may have negative numbers. No method changes its receiver or its argument.
type Counts struct {
	// Targets has no entry for a target whose count is zero.
	Targets map[string]Count
	// Parked counts what was parked and has not been retried with success. Lane.Applied and the plan's number of copied
	// documents include that.
	Parked Count
}

// IsZero reports whether nothing is counted.
func (c Counts) IsZero() bool { return len(c.Targets) == 0 && c.Parked == Count{} }

// Plus returns the sum of two Counts.
func (c Counts) Plus(other Counts) Counts { return c.combine(other, Count.Plus) }

// Minus returns the difference of two Counts.
func (c Counts) Minus(other Counts) Counts { return c.combine(other, Count.Minus) }

func (c Counts) combine(other Counts, operation func(Count, Count) Count) Counts {
	c.Parked = operation(c.Parked, other.Parked)
	if len(other.Targets) == 0 {
		return c
	}
	targets := make(map[string]Count, max(len(c.Targets), len(other.Targets)))
	maps.Copy(targets, c.Targets)
	for name, count := range other.Targets {
		targets[name] = operation(targets[name], count)
		if targets[name] == (Count{}) {
			delete(targets, name)
		}
	}
	c.Targets = targets
	return c
}

// Counts returns the sum of the lanes' Counts.
func (l Ledger) Counts() (sum Counts) {
	for _, lane := range l {
		sum = sum.Plus(lane.Counts)
	}
	return sum
}

// storedCounts has each count as the pair [applied, copied], because it is written with every commit.
type storedCounts struct {
	Format  int                 `json:"format"`
	Targets map[string][2]int64 `json:"targets,omitempty"`
	Parked  [2]int64            `json:"parked,omitzero"`
}

// MarshalJSON returns the stored form.
func (c Counts) MarshalJSON() ([]byte, error) {
	stored := storedCounts{Format: countsFormat, Targets: map[string][2]int64{}, Parked: [2]int64{c.Parked.Applied, c.Parked.Copied}}
	for name, count := range c.Targets {
		stored.Targets[name] = [2]int64{count.Applied, count.Copied}
	}
	return json.Marshal(stored)
}

// UnmarshalJSON reads the stored form.
func (c *Counts) UnmarshalJSON(data []byte) error {
	var stored storedCounts
	err := json.Unmarshal(data, &stored)
	if stored.Format > countsFormat {
		return fmt.Errorf("a newer tidemark wrote its counts (format %d; this one reads %d)", stored.Format, countsFormat)
	}
	*c = Counts{Targets: make(map[string]Count, len(stored.Targets)), Parked: Count{Applied: stored.Parked[0], Copied: stored.Parked[1]}}
	for name, pair := range stored.Targets {
		c.Targets[name] = Count{Applied: pair[0], Copied: pair[1]}
	}
	return err
}
