package sinktest

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var errOutage = errors.New("the suite has made this effect fail")

func isBadEvent(err error) bool { return decoding.AsBadEvent(err) != nil }

func commitsTogether(t *ruleTest) {
	h := t.start(longLease, 1)
	open := h.begin(0, 2, "a", "b")
	t.require(h.read().Ledger.Same(ledgerAt(1, 1)), "the lane has moved before Commit")
	if !t.traits.AtLeastOnce {
		t.wantNoEffect("a")
	}
	t.must("Commit", open.commit(laneAt(2, 1)))
	t.awaitLedger(ledgerAt(2, 1))
	t.wantEffects("a", "b")
}

func rollsBackTogether(t *ruleTest) {
	h := t.start(longLease, 1)
	h.begin(0, 2, "undone").end()
	t.require(h.read().Ledger.Same(ledgerAt(1, 1)), "the lane has moved")
	h.apply(2, "done")
	h.wantLedger(ledgerAt(2, 1))
	if !t.traits.AtLeastOnce {
		t.wantEffects("done")
	}
}

// failedSpan makes the second event of a span fail, and returns the span's error. It checks that the span committed
// nothing, and that it succeeds when it is tried again.
func (h *holder) failedSpan(rejection error) error {
	h.t.rejections.Store("b", rejection)
	err := h.trySpan(2, inserts(2, "a", "b", "c"))
	h.t.require(err != nil, "the span committed without one of its effects")
	h.wantLedger(ledgerAt(1, 1))
	h.t.wantNoEffect("c")
	h.t.rejections.Store("b", nil)
	h.apply(2, "a", "b", "c")
	h.t.wantEffects("a", "b", "c")
	return err
}

func failureCommitsNothing(t *ruleTest) {
	err := t.start(longLease, 1).failedSpan(errOutage)
	t.require(!isBadEvent(err), "the error has the cause BadEvent: %v", err)
}

func badEventIsAFault(t *ruleTest) {
	err := t.start(longLease, 1).failedSpan(pipeline.Permanent(errOutage))
	t.require(isBadEvent(err), "the error is %v", err)
}

func order(t *ruleTest) {
	h := t.start(longLease, 1)
	var want []string
	for step, size := range []int{1, 250, 3} {
		keys := make([]string, size)
		for i := range keys {
			keys[i] = fmt.Sprint("k", (len(want)+i)*37%101) // The keys are unsorted, and some repeat.
		}
		h.apply(step+2, keys...)
		want = append(want, keys...)
	}
	t.wantEffects(want...)
}

func progress(t *ruleTest) {
	h := t.start(longLease, 1)
	idle := laneAt(2, 1)
	idle.Applied = 1
	t.must("Commit", h.begin(0, 2).commit(idle))
	t.must("Renew", h.lease.Renew(t.ctx, reportOf("idle")))
	t.awaitLedger(checkpoint.Ledger{idle})
}

// fullLane has every field set, to values that a careless encoding would change.
func fullLane(step int) checkpoint.Lane {
	lane := checkpoint.Ledger{laneAt(step, 1)}.Move(laneAt(step, 1).Checkpoint)[0]
	c := &lane.Checkpoint
	c.Position = c.Position.At([]byte{byte(step), 0, 0xFF}).Next()
	c.Token, c.Invalidated, c.Fingerprint = "a token's \x00 $text", true, fmt.Sprint("fingerprint ", step)
	c.Notes, c.Waived = json.RawMessage(`{"z":1,"a":"\u0000"}`), []checkpoint.Position{c.Position.Next()}
	lane.Applied, lane.Revision = math.MaxInt64-int64(step), int64(step)
	lane.Plan = fmt.Appendf(nil, `{"step":%d,"$a.b":[9007199254740993,1.50]}`, step)
	return lane
}

func laneComesBack(t *ruleTest) {
	h := t.takeLease("first", longLease)
	wantBack := func(lane checkpoint.Lane) {
		attempt, row, err := h.lease.Begin(t.ctx, 0)
		t.must("Begin", err)
		t.track(attempt).end()
		wantSame(t, "the lane that Begin found is", row.Lane, lane)
		t.awaitLedger(checkpoint.Ledger{lane})
	}
	t.must("Rewrite", h.lease.Rewrite(t.ctx, nil, checkpoint.Ledger{fullLane(1)}, nil))
	wantBack(fullLane(1))
	t.must("Commit", h.begin(0, 2).commit(fullLane(2)))
	wantBack(fullLane(2))
	t.must("Release", h.release("done"))
	h = t.takeLease("second", longLease)
	wantBack(fullLane(2))
}

// The pipeline never opens two attempts on a lane, but one that it has abandoned may still be open in the store.
func busy(t *ruleTest) {
	h := t.start(longLease, 1)
	first := h.begin(0, 2, "first")
	attempt, _, err := h.lease.Begin(t.ctx, 0)
	if isBusy(err) {
		t.must("the first attempt's Commit", first.commit(laneAt(2, 1)))
		h.apply(3, "next")
		t.wantEffects("first", "next")
		return
	}
	t.must("a second Begin", err)
	second := t.track(attempt)
	secondErr := second.Project(t.ctx, inserts(2, "second"))
	firstErr := first.commit(laneAt(2, 1))
	if secondErr == nil {
		secondErr = second.commit(laneAt(2, 1))
	}
	t.require((firstErr == nil) != (secondErr == nil), "their Commits returned %v and %v", firstErr, secondErr)
}

func lanesAreIndependent(t *ruleTest) {
	h := t.start(longLease, 3)
	slow, undone, quick := h.begin(0, 2), h.begin(1, 3), h.begin(2, 4, "quick")
	t.must("Commit of lane 2", quick.commit(laneAt(4, 3)))
	t.must("Project", slow.Project(t.ctx, inserts(2, "slow")))
	t.must("Commit of lane 0", slow.commit(laneAt(2, 3)))
	undone.end()
	h.wantLedger(checkpoint.Ledger{laneAt(2, 3), laneAt(1, 3), laneAt(4, 3)})
	t.wantEffects("quick", "slow")
}

func gapOf(effect string) *checkpoint.Gap {
	return &checkpoint.Gap{Cause: "moved", By: "operator", From: timeAt(1), To: timeAt(2), Effect: effect, At: timeAt(3).Wall()}
}

func rewriteCompares(t *ruleTest) {
	lanes := t.lanes(2)
	h, stored := t.start(longLease, lanes), ledgerAt(1, lanes)
	moved := slices.Clone(stored)
	moved[lanes-1] = laneAt(2, lanes)
	for _, wrong := range []struct {
		has  string
		from checkpoint.Ledger
	}{
		{"no lanes", nil}, {"another position in its last lane", moved}, {"another revision", stored.Replan(json.RawMessage(`{}`))},
	} {
		err := h.lease.Rewrite(t.ctx, wrong.from, ledgerAt(9, lanes), gapOf("failed"))
		t.require(err != nil, "a Rewrite from a ledger with %s returned nil", wrong.has)
		h.wantLedger(stored)
	}
	t.require(len(h.read().Gaps) == 0, "a failed Rewrite stored its gap")
}

func rewriteIsWhole(t *ruleTest) {
	h := t.start(longLease, 1)
	if t.traits.OneLane {
		t.require(h.lease.Rewrite(t.ctx, ledgerAt(1, 1), ledgerAt(2, 3), gapOf("failed")) != nil, "a sink with OneLane took three")
		h.wantLedger(ledgerAt(1, 1))
		t.require(len(h.read().Gaps) == 0, "a failed Rewrite stored its gap")
	}
	stored := ledgerAt(1, 1)
	for step, lanes := range []int{t.lanes(3), t.lanes(2), 1} {
		next := ledgerAt(step+2, lanes)
		t.must("Rewrite", h.lease.Rewrite(t.ctx, stored, next, nil))
		// A stream reads and begins straight after a Rewrite, with no Fence between.
		wantSame(t, "the ledger is", h.read().Ledger, next)
		h.begin(lanes-1, step+3).end()
		stored = next
	}
}

func gaps(t *ruleTest) {
	h := t.start(longLease, 1)
	var want []checkpoint.Gap
	for step := 1; step <= 3; step++ {
		gap := gapOf("a NUL \x00 and a ' stay text: " + strconv.Itoa(step))
		t.must("Rewrite", h.lease.Rewrite(t.ctx, ledgerAt(step, 1), ledgerAt(step+1, 1), gap))
		want = append(want, *gap)
	}
	t.must("Rewrite", h.lease.Rewrite(t.ctx, ledgerAt(4, 1), ledgerAt(5, 1), nil))
	h.apply(6, "a")
	t.must("Release", h.release("done"))
	wantSame(t, "the gaps are", t.takeLease("second", longLease).read().Gaps, want)
}
