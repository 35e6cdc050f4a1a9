package pipeline

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// skippedChanges describes changes of a collection that a target skips, because its origin will be repaired.
type skippedChanges struct {
	target, collection string
	cause              recovery.Cause
	why                string
}

// skipGaps makes sure that a gap is stored before a target with KeepsPast skips changes. Only the load of the ledger can
// store one, so a session that needs a gap ends, and the next one may skip.
type skipGaps struct {
	due      *skippedChanges
	recorded map[skippedChanges]bool
}

// request asks the next load of the ledger to store a gap.
func (g *skipGaps) request(skipped skippedChanges) { g.due = &skipped }

// addTo joins the gap that is due, if any, to another, which may be nil.
func (g *skipGaps) addTo(gap *checkpoint.Gap) *checkpoint.Gap {
	if g.due == nil {
		return gap
	}
	return joinGaps(gap, g.due.cause, fmt.Sprintf("%s skips changes to %s, because %s. It gets the documents' last state, and not the states in between.",
		g.due.target, g.due.collection, g.due.why))
}

// markRecorded says that the gap from addTo is stored.
func (g *skipGaps) markRecorded() {
	if g.due == nil {
		return
	}
	if g.recorded == nil {
		g.recorded = map[skippedChanges]bool{}
	}
	g.recorded[*g.due], g.due = true, nil
}
