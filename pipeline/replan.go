package pipeline

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// replan returns the plan under which this process may write the ledger: with its own targets, a walk for
// each that needs one, and the request that is due. It returns a fault if the process may not write at all.
func (t *term) replan(ctx context.Context, record Record, fresh bool) (*plan, *checkpoint.Gap, error) {
	p := planOf(record.Ledger)
	r := t.due(p)
	decision, err := t.decideOnTargets(ctx, record, r, fresh)
	if err != nil {
		return nil, nil, err
	}
	gap := t.carryOut(p, decision)
	// A walk that has just been started may be in the request's way. A drop has a gap of its own.
	if r != nil && r.canStart(p) && (gap == nil || r.Kind != kindDrop) {
		wanted, err := t.stillWanted(ctx, r)
		if err != nil {
			return nil, nil, err
		}
		if wanted {
			gap = joinGaps(gap, r.take(p, t.targets))
		}
	}
	if gap != nil {
		at := record.Ledger.Mark().Time
		gap.By, gap.At, gap.From, gap.To = byOperator, time.Now().UTC(), at, at
	}
	if err := t.checkGates(p); err != nil {
		return nil, nil, err
	}
	return p, gap, t.reserveForRemoval(ctx, record.Ledger, p)
}

// decideOnTargets decides twice: first from the ledger alone, so that a process which may not write alters nothing,
// and then with what the sink says of the destinations.
func (t *term) decideOnTargets(ctx context.Context, record Record, due *request, fresh bool) (decision reconcile.Decision, err error) {
	var own *request
	if due != nil && due.own {
		own = due
	}
	facts, process := t.factsOf(record), t.process(own, fresh)
	process.FirstSeen = t.firstSeen()
	process.Existing, err = t.listIfNeeded(ctx, facts, process)
	if err != nil {
		return decision, err
	}
	decision = reconcile.Decide(facts, process)
	if len(decision.Stops()) > 0 {
		return decision, t.stopFault(decision)
	}
	if !facts.Resolved || len(decision.Verdicts) > 0 {
		if err := t.checkSourceFirst(ctx, record.Ledger, fresh); err != nil {
			return decision, err
		}
	}
	if err := t.reserveOnce(ctx, record.Ledger, own, fresh); err != nil {
		return decision, err
	}
	found, err := t.examine(ctx, planOf(record.Ledger), decision, due)
	if err != nil {
		return decision, err
	}
	for i := range process.Targets {
		process.Targets[i].Found = found[process.Targets[i].Name]
	}
	decision = reconcile.Decide(facts, process)
	if len(decision.Stops()) > 0 {
		return decision, t.stopFault(decision)
	}
	return decision, nil
}

// checkSourceFirst keeps a process with the wrong deployment, or a misspelt name, from storing its targets as
// the stream's own.
func (t *term) checkSourceFirst(ctx context.Context, ledger checkpoint.Ledger, fresh bool) error {
	if !fresh {
		fault := t.inspectSource(ctx, ledger.Mark())
		if fault != nil && (fault.Cause == recovery.SourceChanged || recovery.Decide(fault, t.Policy) == recovery.Retry) {
			return fault
		}
	}
	return t.auditIfDue(ctx)
}

// inspectSource returns the fault that opening the source at the mark would meet, if any.
func (s *stream) inspectSource(ctx context.Context, mark checkpoint.Checkpoint) *recovery.Fault {
	facts, err := s.feed.Inspect(ctx, mark)
	if err == nil {
		_, err = recovery.Resume(mark, facts)
	}
	if err == nil || sourceFault(err) == ErrReopen { //nolint:errorlint // sourceFault returns that very value
		return nil
	}
	return recovery.Classify(err, recovery.SourceFailed)
}

// carryOut changes the plan as the decision says, and returns the gap that must be stored with it, if any.
func (t *term) carryOut(p *plan, decision reconcile.Decision) (gap *checkpoint.Gap) {
	started := len(p.Targets) > 0
	p.Format, p.Database, p.Targets = planFormat, t.scope().Database, decision.Targets
	p.Walks = slices.DeleteFunc(p.Walks, func(w walk) bool {
		target := t.targets.find(w.Target)
		return !w.onParked() && (target == nil || target.noCopy)
	})
	gap = t.reviewSurveys(p)
	for _, v := range decision.Verdicts {
		target := t.targets.find(v.Target)
		switch v.Action {
		case reconcile.Copy:
			if t.shapes[v.Target].Inherited && target.refill == RefillCompare && !target.replays {
				p.rebuild(target, true)
				break
			}
			// What holds documents already must get every delete, so nothing is left to its copy.
			mode := WalkCopy
			if v.Occupied && !target.replays {
				mode = WalkRepeat
			}
			p.start(walk{Walk: Walk{Target: v.Target, Mode: mode}, Stale: true, Except: v.Except})
		case reconcile.Rebuild:
			p.rebuild(target, true)
			p.walkOf(v.Target).Except = v.Except
			if t.partition.Trimmed && v.Reason == reconcile.Damaged {
				v.Gap = fmt.Sprintf("The log has lost its first changes, so %s gets only the rest again: %s.", v.Target, v.Why)
			}
		default:
		}
		if v.Reason == reconcile.OtherDatabase {
			p.noteMissed() // a ledger of format 1 cannot tell that its walks have read the other one
		}
		if started {
			t.logVerdict(v)
		}
		if v.Gap != "" {
			gap = joinGaps(gap, &checkpoint.Gap{Cause: string(causeOf(v.Reason)), Effect: v.Gap})
		}
	}
	return gap
}

func (t *term) logVerdict(v reconcile.Verdict) {
	switch {
	case v.Gap != "":
		t.log.Warn(v.Gap)
	case v.Reason == reconcile.Damaged:
		t.log.Warn("rebuilding a target whose destination has changed", "target", v.Target, "why", v.Why)
	default:
		t.log.Info("the targets have changed", "target", v.Target, "why", v.Why, "decision", v.Action)
	}
}

// joinGaps makes one gap of two, since a ledger is rewritten with one. Either may be nil.
func joinGaps(first, second *checkpoint.Gap) *checkpoint.Gap {
	if first == nil {
		return second
	}
	if second != nil {
		first.Effect = strings.Join([]string{first.Effect, second.Effect}, " ")
	}
	return first
}
