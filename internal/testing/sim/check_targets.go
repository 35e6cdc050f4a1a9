package sim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The invariants of a World with documents. The stored plan is what the pipeline claims of each target,
// and the source's log says whether that is true.

// plan is the part of a stored plan that the checks read.
type plan struct {
	Targets map[string]struct {
		Mapping     string
		Version     int
		Former      []string
		Retired     bool
		Destination string
	}
	Walks []walk
	Logs  struct {
		LaneKeys map[string]string `json:"lane_keys"`
		Skipped  []skippedEvent
	}

	stored json.RawMessage
}

type skippedEvent struct{ Target, Key string }

type walk struct {
	pipeline.Walk
	Stale, Begun, Read bool
	Collection, Passed string
	Cursor             []byte
	Skipped            []struct{ Collection, Key string }
}

func (w *World) planOf(ledger checkpoint.Ledger) *plan {
	if len(ledger) == 0 || len(ledger[0].Plan) == 0 {
		return &plan{}
	}
	if w.plan == nil || !bytes.Equal(w.plan.stored, ledger[0].Plan) {
		w.plan = &plan{stored: ledger[0].Plan}
		if err := json.Unmarshal(ledger[0].Plan, w.plan); err != nil {
			w.violate("the plan cannot be read: %v", err)
		}
	}
	return w.plan
}

// pendingWalk returns the walk that must end before a target is right, or nil.
func (p *plan) pendingWalk(target string) *walk {
	if i := slices.IndexFunc(p.Walks, func(w walk) bool { return w.Target == target && w.Stale }); i >= 0 {
		return &p.Walks[i]
	}
	return nil
}

func (w *walk) reached(d id) bool {
	return w.Read || d.collection <= w.Passed || (d.collection == w.Collection && d.key <= string(w.Cursor))
}

// checkTargets runs after every commit and rewrite.
func (w *World) checkTargets(before state) {
	ledger := w.db.ledger
	if was, is := before.ledger.Mark().Position, ledger.Mark().Position; was.After(is) {
		w.violate("the mark went back from %s to %s", was, is)
	}
	if len(before.ledger) == 0 || before.ledger[0].Revision != ledger[0].Revision {
		w.replans++
	}
	counts := make([]int, len(ledger))
	for i, lane := range ledger {
		counts[i] = w.log.count(lane.Checkpoint.Position)
		if !bytes.Equal(lane.Plan, ledger[0].Plan) {
			w.violate("the plan has changed in one of %d lanes", len(ledger))
		}
	}
	for _, e := range w.log.entries {
		e.wasSettled = e.wasSettled || e.index < counts[w.laneOf(e, len(ledger))] || (e.drop && e.index < counts[0])
	}
	if w.files {
		w.checkFiles(counts)
		return
	}
	p := w.planOf(ledger)
	for name, filled := range p.Targets {
		if filled.Retired {
			continue
		}
		if wrong := w.differences(name, p.pendingWalk(name), counts); len(wrong) > 0 {
			w.violate("%s; the plan is %s", slices.Min(wrong), p.stored)
		}
	}
}

// differences compares a target with the source, each document as of the entries that its lane has behind it.
func (w *World) differences(name string, filling *walk, counts []int) (wrong []string) {
	t, target := w.db.table(name), w.targets[name]
	if t.spoiled || (filling != nil && (!filling.Begun || target.Pattern != nil)) {
		return nil
	}
	if target.EventLog != nil {
		if filling != nil {
			return nil
		}
		return w.missingFromFold(name, slices.Min(counts))
	}
	if target.Refill == pipeline.RefillRepeat {
		for d, version := range w.log.documents(slices.Min(counts)) {
			if filling == nil && target.Selects(d.collection) && !slices.Contains(t.records, version) {
				wrong = append(wrong, fmt.Sprintf("%s was never given %s, which is %s", name, version.Name, d))
			}
		}
		return wrong
	}
	compare := func(d id) {
		want := w.log.documents(counts[d.lane(len(counts))])[d].value()
		switch _, excused := t.excused[d]; {
		case excused || !target.Selects(d.collection):
		case filling != nil && filling.Mode != pipeline.WalkCopy && (want == 0 || !filling.reached(d)):
		case filling != nil && !filling.reached(d):
			// A retry may write a row early, which does no harm.
			if t.rows[d] != 0 && !t.touched[d] {
				wrong = append(wrong, fmt.Sprintf("%s holds something of %s, which is beyond its copy's cursor", name, d))
			}
		case t.rows[d] != want:
			wrong = append(wrong, fmt.Sprintf("%s holds %s for %s, and the source has %s", name, w.log.describe(t.rows[d]), d, w.log.describe(want)))
		}
	}
	for d := range t.rows {
		compare(d)
	}
	for lane, n := range counts {
		for d := range w.log.documents(n) {
			if t.rows[d] == 0 && d.lane(len(counts)) == lane {
				compare(d)
			}
		}
	}
	return wrong
}

// Differences says how a target differs from the source as that is now, other than by a gap, a parked
// change or Damage that no repair has reached.
func (w *World) Differences(target string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.differences(target, nil, []int{len(w.log.entries)})
}

// checkReplan runs after a rewrite, and notes what its gap excuses.
func (w *World) checkReplan(by *Process, before state, gap *checkpoint.Gap) {
	old, p := w.planOf(before.ledger), w.planOf(w.db.ledger)
	w.note("its plan is %s", p.stored)
	for name, is := range p.Targets {
		was := old.Targets[name]
		if back := is.Version < was.Version || (is.Version == was.Version && slices.Contains(was.Former, is.Mapping)); back && !by.asks {
			w.violate("the outdated %s took %s back to its own mapping", by.name, name)
		}
		filling := p.pendingWalk(name)
		if gap != nil && (gap.Cause == "moved" || (gap.Cause == string(recovery.MappingChanged) && was.Retired && filling == nil)) {
			w.db.edit(name).spoiled = true
		}
		if gap != nil && filling != nil {
			for _, d := range filling.Skipped {
				w.db.edit(name).allowGap(id{d.Collection, d.Key})
			}
		}
	}
}

// checkMapping runs as a process writes to a target.
func (w *World) checkMapping(writer string, t Target) {
	if t.EventLog != nil {
		t.Mapping += t.EventLog.String()
	}
	if is, known := w.planOf(w.db.ledger).Targets[t.Target]; !known || is.Retired || is.Mapping != t.Mapping || is.Version != t.Version {
		w.violate("%s wrote to %s with a mapping that is not the plan's", writer, t.Target)
	}
}

// checkRead runs for a document that was read from the source, in a chunk or for a retry.
func (w *World) checkRead(t *table, d id, version *entry, source documents) {
	if version != source[d] {
		w.violate("%s was given %s for %s, at a place where the source has %s",
			t.target.Target, w.log.describe(version.value()), d, w.log.describe(source[d].value()))
	}
}

// checkCopied runs before a chunk's document takes effect. A rename can bring a name back to a pattern's walk.
func (w *World) checkCopied(t *table, d id, walk pipeline.Walk) {
	w.checkWalk(t, walk)
	if t.met[d] != unmet && t.met[d] != void && t.target.Pattern == nil {
		w.violate("one walk gave %s to %s twice", d, walk.Target)
	}
	if !walk.Mode.Compares() {
		t.met[d] = agrees
	}
}

func (w *World) checkWalk(t *table, walk pipeline.Walk) {
	if t.walk != walk {
		w.violate("%s was told of the walk %v, and the last to begin is %v", walk.Target, walk, t.walk)
	}
}

// checkFindings runs as a verify ends.
func (w *World) checkFindings(t *table) {
	for _, d := range sorted(t.met) {
		if t.met[d] >= missing && !t.touched[d] && !t.spoiled {
			w.violate("a verify found fault with %s in %s, which nothing has touched", d, t.target.Target)
		}
	}
}
