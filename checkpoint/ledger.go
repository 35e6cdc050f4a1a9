package checkpoint

import (
	"encoding/json"
	"fmt"
	"slices"
)

// Ledger is a stream's lanes, by number. It is empty until the stream has started. No method
// changes its receiver.
type Ledger []Lane

// NewLedger returns the ledger of a stream that starts at start with n lanes.
func NewLedger(start Checkpoint, n int) Ledger {
	return slices.Repeat(Ledger{{Checkpoint: start, Of: n}}, n)
}

// Validate reports a ledger that has lost a lane, whose mark would be too high.
// Its error wraps ErrFormat.
func (l Ledger) Validate() error {
	for i, lane := range l {
		if lane.Of != len(l) {
			return fmt.Errorf("%w: lane %d is one of %d, but %d are stored", ErrFormat, i, lane.Of, len(l))
		}
	}
	return nil
}

// Mark returns the high-water mark: the checkpoint up to which every event is applied. Each lane
// applies its share in order, so that is the checkpoint of the lane that is furthest behind.
func (l Ledger) Mark() Checkpoint {
	if len(l) == 0 {
		return Checkpoint{}
	}
	return slices.MinFunc(l, byPosition).Checkpoint
}

// Furthest returns the position after which no event is applied.
func (l Ledger) Furthest() Position {
	if len(l) == 0 {
		return Position{}
	}
	return slices.MaxFunc(l, byPosition).Checkpoint.Position
}

// Applied returns the number of changes that the stream has applied or parked in its life.
func (l Ledger) Applied() int64 {
	var sum int64
	for _, lane := range l {
		sum += lane.Applied
	}
	return sum
}

// Deleted returns the sums of the lanes' counts of deleted events, or nil if there are none.
func (l Ledger) Deleted() (sums map[string]int64) {
	for _, lane := range l {
		for collection, n := range lane.Deleted {
			if sums == nil {
				sums = map[string]int64{}
			}
			sums[collection] += n
		}
	}
	return sums
}

// Same reports whether every lane has the same position and the same revision of the plan in l and in other.
func (l Ledger) Same(other Ledger) bool {
	return slices.EqualFunc(l, other, func(a, b Lane) bool { return byPosition(a, b) == 0 && a.Revision == b.Revision })
}

// Replan returns the ledger with another plan, under the next revision.
func (l Ledger) Replan(plan json.RawMessage) Ledger {
	next := slices.Clone(l)
	for i := range next {
		next[i].Plan, next[i].Revision = plan, l[0].Revision+1
	}
	return next
}

// Reshape returns the ledger with n lanes. It reports false while any lane is ahead of the mark,
// because only the stored number of lanes tells which events that lane has applied.
func (l Ledger) Reshape(n int) (Ledger, bool) {
	if l.Furthest() != l.Mark().Position {
		return l, false
	}
	return l.restart(l.Mark(), n), true
}

// Advance returns the ledger with no lane behind to. Lanes that are ahead of it stay there, so
// that nothing is applied twice.
func (l Ledger) Advance(to Checkpoint) Ledger {
	next := slices.Clone(l)
	for i := range next {
		if !next[i].Checkpoint.Position.After(to.Position) {
			next[i].Checkpoint = to
		}
	}
	return next
}

// Move returns the ledger with every lane at to, in a new generation. Events after to are applied,
// whether or not they were before.
func (l Ledger) Move(to Checkpoint) Ledger {
	to.Position.generation = l.Furthest().generation + 1
	return l.restart(to, max(len(l), 1))
}

// Waive returns the ledger with permission to skip the event at p.
func (l Ledger) Waive(p Position) Ledger {
	next := slices.Clone(l)
	for i := range next {
		if c := &next[i].Checkpoint; !c.MayPass(p) {
			c.Waived = append(slices.Clone(c.Waived), p)
		}
	}
	return next
}

// Waived returns the events after the mark that the stream may skip. Every lane that has not
// passed such an event yet must list it.
func (l Ledger) Waived() []Position {
	return slices.DeleteFunc(slices.Clone(l.Mark().Waived), func(p Position) bool {
		return slices.ContainsFunc(l, func(lane Lane) bool { return !lane.Checkpoint.MayPass(p) })
	})
}

func (l Ledger) restart(at Checkpoint, n int) Ledger {
	next := NewLedger(at, n)
	next[0].Applied, next[0].Counts, next[0].Deleted = l.Applied(), l.Counts(), l.Deleted()
	for i := 0; i < n && len(l) > 0; i++ {
		next[i].Plan, next[i].Revision = l[0].Plan, l[0].Revision
	}
	return next
}

func byPosition(a, b Lane) int { return a.Checkpoint.Position.Compare(b.Checkpoint.Position) }
