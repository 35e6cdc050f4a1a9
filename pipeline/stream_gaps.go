package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/redact"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file computes the changes to a ledger that skip or repeat something on purpose. A policy and an operator's
// command use the same ones, and each is stored together with a gap that records it.

// These are the values of checkpoint.Gap.By.
const (
	byPolicy   = "policy"
	byOperator = "operator"
)

// move is a new ledger that no event has caused, with the gap that records the change.
type move struct {
	to  checkpoint.Ledger
	gap checkpoint.Gap
	// recordedLater says that the move only permits a later one, which stores the gap.
	recordedLater bool
}

func formatTime(t checkpoint.Time) string { return t.Wall().Format(time.RFC3339) }

// withMissedChanges records in the ledger's plan that its running walks are about to miss changes.
func withMissedChanges(ledger checkpoint.Ledger) checkpoint.Ledger {
	p := plan.Of(ledger)
	changed := p.NoteMissed()
	if !changed {
		return ledger
	}
	return ledger.Replan(p.Encode())
}

// movePast returns the move that takes a stream past a fault. event is zero unless one event has caused the fault.
func (s *stream) movePast(ctx context.Context, ledger checkpoint.Ledger, cause recovery.Cause, event checkpoint.Position) (move, error) {
	if len(ledger) == 0 {
		return move{}, dedup.ErrRewound // the stream had a checkpoint when the fault occurred
	}
	ledger = withMissedChanges(ledger)
	mark := ledger.Mark()
	gap := checkpoint.Gap{Cause: string(cause), From: mark.Time, To: mark.Time}
	if !event.IsZero() {
		name := "the event at " + redact.Position(event)
		if describer, ok := s.feed.(EventDescriber); ok {
			name = describer.DescribeEvent(event)
		}
		gap.Effect = fmt.Sprintf("Skips %s. Its document stays out of date until it changes again.", name)
		if cause == recovery.Invalidated {
			gap.Effect = fmt.Sprintf("Continues past the drop or rename, which is %s. The sink keeps what it has of that collection, and "+
				"documents that a rename brought are missing until they change. No later change is lost.", name)
		}
		if cause == recovery.BadEvent && slices.Contains(ledger.Waived(), event) {
			event = secondWaiver(event)
		}
		return move{to: ledger.Waive(event), gap: gap}, nil
	}
	seeker, ok := s.feed.(Seeker)
	if !ok || !resumesAtOldest(cause, s.replays) {
		return move{}, fmt.Errorf("a halt for %s cannot be skipped, because there is no obvious place to resume: "+
			"fix its cause, or set the checkpoint to a time", cause)
	}
	to, lost, err := seeker.Past(ctx, cause, mark)
	if err != nil {
		return move{}, sourceFault(err)
	}
	if to.Position == mark.Position {
		to.Position = to.Position.Next() // so that a claim notices if the sink loses this move
	}
	gap.To, gap.Effect = to.Time, lost
	if to.Source != mark.Source || mark.Position.After(to.Position) {
		return move{to: ledger.Move(to), gap: gap}, nil
	}
	return move{to: ledger.Advance(to), gap: gap}, nil
}

// secondWaiver returns what a ledger lists in order to keep a drop or a rename from a sink that has rejected it. The
// event's own position only lets the stream pass it, and the sink still gets it.
func secondWaiver(event checkpoint.Position) checkpoint.Position { return event.Next() }

// resumesAtOldest reports whether a stream passes a fault by resuming as early as its source allows. A new log has a
// start, which another cluster does not.
func resumesAtOldest(cause recovery.Cause, readsLog bool) bool {
	return cause == recovery.HistoryLost || cause == recovery.ShardRemoved || (cause == recovery.SourceChanged && readsLog)
}

// movePastDocument returns the move that makes a walk skip the document that has halted it.
func movePastDocument(ledger checkpoint.Ledger, d plan.Document) (move, error) {
	p, at := plan.Of(ledger), ledger.Mark().Time
	if d.Waiting {
		p.SkippedWaiting = append(p.SkippedWaiting, d)
		effect := fmt.Sprintf("Skips the last change to the document %s of %s. It is missing or out of date in %s until it changes again.", d.Key, d.Collection, d.Target)
		return move{to: ledger.Replan(p.Encode()), gap: checkpoint.Gap{Cause: string(recovery.BadEvent), From: at, To: at, Effect: effect}}, nil
	}
	w := p.WalkOf(d.Target)
	if w == nil {
		return move{}, errors.New("the copy that halted it has ended, so there is nothing to skip")
	}
	w.Skipped = append(w.Skipped, d)
	effect := "Skips the document %s of %s in the copy into %s. It is missing there until it changes."
	if d.Record != "" {
		effect = "Skips one change to the document %s of %s in the replay into %s. It is out of date there until its next change."
	}
	gap := checkpoint.Gap{Cause: string(recovery.BadEvent), From: at, To: at, Effect: fmt.Sprintf(effect, d.Key, d.Collection, d.Target)}
	return move{to: ledger.Replan(p.Encode()), gap: gap}, nil
}

// moveToTime returns the move that puts a stream just before the changes at t.
func (s *stream) moveToTime(ctx context.Context, ledger checkpoint.Ledger, t time.Time) (move, error) {
	seeker, ok := s.feed.(Seeker)
	if !ok {
		return move{}, errors.New("this source cannot start at a time")
	}
	to, err := seeker.At(ctx, t)
	if err != nil {
		return move{}, sourceFault(err)
	}
	mark := ledger.Mark()
	oldTime, newTime := formatTime(mark.Time), t.UTC().Format(time.RFC3339)
	gap := checkpoint.Gap{Cause: "moved", From: mark.Time, To: to.Time}
	switch {
	case len(ledger) == 0:
		gap.Effect = fmt.Sprintf("The stream starts at %s. Earlier changes are not applied.", newTime)
	case to.Time > mark.Time:
		gap.Effect = fmt.Sprintf("Changes from %s to %s are lost: their documents stay out of date until they change again.", oldTime, newTime)
	default:
		gap.Effect = fmt.Sprintf("Changes from %s to %s are repeated: a projector that counts or appends applies them twice.", newTime, oldTime)
		if len(plan.Of(ledger).Logs.LaneKeys) > 0 {
			gap.Effect += " The target of an event log passes the events that it has received."
		}
	}
	if ledger.Furthest() != mark.Position {
		gap.Effect += " Some lanes had gone further, and repeat what they applied after " + newTime + "."
	}
	return move{to: withRepeatedEvents(withMissedChanges(ledger)).Move(to), gap: gap}, nil
}

// moveToNow returns the move that skips everything that the source has committed so far.
func (s *stream) moveToNow(ctx context.Context, ledger checkpoint.Ledger, cause recovery.Cause) (move, error) {
	to, err := s.copier.Now(ctx)
	if err != nil {
		return move{}, sourceFault(err)
	}
	return move{to: ledger.Move(to), gap: checkpoint.Gap{Cause: string(cause), From: ledger.Mark().Time, To: to.Time}}, nil
}

// moveAndRebuild returns the move that takes a stream past a fault and starts a rebuild of the affected targets. If a
// drop or a rename has caused the fault, barrier is that event, and a target with origins rebuilds only those that it affects.
func (s *stream) moveAndRebuild(ctx context.Context, ledger checkpoint.Ledger, fault *recovery.Fault, affected plan.Targets, barrier *Event) (m move, err error) {
	if len(ledger) == 0 {
		return move{}, dedup.ErrRewound // the stream had a checkpoint when the fault occurred
	}
	// The source's oldest change may be gone too by the time that it is read. So the stream tries to resume there only
	// once, and only if a target needs every change.
	p := plan.Of(ledger)
	triedBefore := slices.ContainsFunc(p.Walks, func(w plan.Walk) bool { return w.Rebuild && w.Stale && !w.Begun && len(w.Origins) == 0 })
	if fault.Cause == recovery.Invalidated || (!triedBefore && slices.ContainsFunc(s.targets, (*plan.Target).NeedsEveryChange)) {
		m, err = s.movePast(ctx, ledger, fault.Cause, fault.Event)
	} else {
		m, err = s.moveToNow(ctx, ledger, fault.Cause)
	}
	if err != nil {
		return move{}, err
	}
	for _, t := range affected {
		if barrier != nil && hasOrigins(t) {
			s.repairOrigins(p, t, originsOfBarrier(t, barrier), barrier.String())
		} else {
			p.Rebuild(t, true)
		}
	}
	m.to = m.to.Replan(p.Encode())
	m.gap.Effect = describeRebuild(m.gap.To, affected)
	return m, nil
}

func describeRebuild(from checkpoint.Time, targets plan.Targets) string {
	text := "The stream resumes at " + formatTime(from)
	if rebuilt := targets.Where(func(t *plan.Target) bool { return !t.NoCopy }); len(rebuilt) > 0 {
		text += fmt.Sprintf(", and rebuilds %s from the source", rebuilt)
	}
	if left := targets.Where(func(t *plan.Target) bool { return t.NoCopy }); len(left) > 0 {
		text += fmt.Sprintf(". No rebuild can give %s the changes that the stream has skipped", left)
	}
	return text + "."
}

// stampGap completes an operator's gap that does not move the mark, and returns it. The gap may be nil.
func stampGap(gap *checkpoint.Gap, ledger checkpoint.Ledger) *checkpoint.Gap {
	if gap != nil {
		at := ledger.Mark().Time
		gap.By, gap.At, gap.From, gap.To = byOperator, time.Now().UTC(), at, at
	}
	return gap
}

// joinGaps combines two gaps, because a ledger is rewritten with at most one. The first may be nil.
func joinGaps(first *checkpoint.Gap, cause recovery.Cause, effect string) *checkpoint.Gap {
	if first == nil {
		return &checkpoint.Gap{Cause: string(cause), Effect: effect}
	}
	first.Effect += " " + effect
	return first
}
