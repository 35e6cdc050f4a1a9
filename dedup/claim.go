// Package dedup decides who may apply a span, and which of its events are still to do.
// It does no I/O. Only the authors of sinks need it.
package dedup

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// Outcome is the answer to a claim.
type Outcome string

// The outcomes of a claim.
const (
	// Claimed: the span is ours to apply, from the lane's stored position on.
	Claimed Outcome = "CLAIMED"
	// Busy: a live attempt holds the lane. It may yet commit or roll back, so the span is neither
	// ours nor done, and nothing later in its lane may pass it.
	Busy Outcome = "BUSY"
	// Applied: the whole span has been applied already.
	Applied Outcome = "APPLIED"
)

// ErrRewound says that a lane is not as its holder left it: the sink has lost commits, as a crash
// or a failover to a lagging replica can make it. The effects went with them, so reading the ledger
// again and replaying from it repairs everything.
var ErrRewound = errors.New("the ledger is behind what was committed to it")

// BusyError is how a sink says that a live attempt holds a lane.
type BusyError struct {
	// Holder describes that attempt well enough for an operator to find it.
	Holder string
}

func (e *BusyError) Error() string { return "the lane is held by " + e.Holder }

// Row is a lane as a sink found it when it locked it.
type Row struct {
	Epoch Epoch
	Lane  checkpoint.Lane
}

// Claim asks to apply one lane's share of the events in (After, End].
type Claim struct {
	Epoch Epoch
	// Of is the number of lanes among which the events were shared.
	Of         int
	After, End checkpoint.Position
	// Waived lists the events that the holder has permission to skip. The stored lane must list them
	// too. If it does not, the sink has lost the commit that recorded the skip, which no position would show.
	Waived []checkpoint.Position
	// Revision identifies the plan under which the span was made. The plan decides which changes are left to a copy.
	Revision int64
	// Exact says that the span is valid only at one position, as a chunk of a copy is. Such
	// spans are not cut the same way twice, so none is ever found APPLIED, whole or in part.
	Exact bool
}

// Decide answers the claim, given the result of trying to lock its lane.
func (c Claim) Decide(row Row, lockErr error) (Outcome, error) {
	if _, busy := errors.AsType[*BusyError](lockErr); busy {
		return Busy, nil
	}
	if lockErr != nil {
		return "", lockErr
	}
	if err := c.Epoch.Admit(row.Epoch); err != nil {
		return "", err
	}
	stored := row.Lane.Checkpoint.Position
	waiverLost := slices.ContainsFunc(c.Waived, func(p checkpoint.Position) bool { return !row.Lane.Checkpoint.MayPass(p) })
	switch {
	case row.Lane.Of != c.Of, c.After.After(stored), waiverLost:
		return "", ErrRewound
	case row.Lane.Revision != c.Revision, c.Exact && stored != c.After:
		return "", fmt.Errorf("%w, or a commit that the stream had abandoned has taken effect since", ErrRewound)
	case c.End.After(stored):
		return Claimed, nil
	}
	return Applied, nil
}
