package sinktest

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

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
		err := sameLedger(h.read().Ledger, next)
		t.require(err == nil, "%w", err)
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
	got := t.takeLease("second", longLease).read().Gaps
	t.require(toJSON(got) == toJSON(want), "the gaps are %s, and should be %s", toJSON(got), toJSON(want))
}
