package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Who has decided on a gap.
const (
	byPolicy   = "policy"
	byOperator = "operator"
)

// move is a change to a ledger that no event caused, with the gap that records it.
type move struct {
	to  checkpoint.Ledger
	gap checkpoint.Gap
}

// withMissedChanges returns the ledger from which a move that leaves changes out is made.
func withMissedChanges(ledger checkpoint.Ledger) checkpoint.Ledger {
	p := planOf(ledger)
	if !p.noteMissed() {
		return ledger
	}
	return ledger.Replan(p.encode())
}

// past returns the move that takes a stream past a fault. A policy and an operator share it.
func (s *stream) past(ctx context.Context, ledger checkpoint.Ledger, cause recovery.Cause, event checkpoint.Position) (move, error) {
	if len(ledger) == 0 {
		return move{}, dedup.ErrRewound // the fault was met from a checkpoint, so there was one
	}
	ledger = withMissedChanges(ledger)
	mark := ledger.Mark()
	gap := checkpoint.Gap{Cause: string(cause), From: mark.Time, To: mark.Time}
	if !event.IsZero() {
		gap.Effect = fmt.Sprintf("The event at %s is left out, so its document stays out of date until it changes again.", abridged(event))
		if cause == recovery.Invalidated {
			gap.Effect = fmt.Sprintf("The drop or rename at %s is passed. What the sink has of that collection is kept, and "+
				"documents that a rename brought are missing until they change. No later change is lost.", abridged(event))
		}
		return move{to: ledger.Waive(event), gap: gap}, nil
	}
	seeker, ok := s.feed.(Seeker)
	newLog := cause == recovery.SourceChanged && s.targets.replay() // which, unlike another cluster, has a start
	if !ok || (cause != recovery.HistoryLost && cause != recovery.ShardRemoved && !newLog) {
		return move{}, fmt.Errorf("a halt for %s has no one place to go on from: mend its cause, or set the checkpoint to a time", cause)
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

// pastDocument returns the move that leaves a document out of the walk that it has halted.
func pastDocument(ledger checkpoint.Ledger, d document) (move, error) {
	p, at := planOf(ledger), ledger.Mark().Time
	w := p.walkOf(d.Target)
	if w == nil {
		return move{}, errors.New("the copy that halted it has ended, so there is nothing to skip")
	}
	w.Skipped = append(w.Skipped, d)
	effect := "The document %s of %s is left out of the copy into %s, and is missing there until it changes."
	if d.Record != "" {
		effect = "One change to the document %s of %s is left out of the replay into %s, where it is out of date until its next change."
	}
	return move{to: ledger.Replan(p.encode()), gap: checkpoint.Gap{
		Cause: string(recovery.BadEvent), From: at, To: at, Effect: fmt.Sprintf(effect, d.Key, d.Collection, d.Target)}}, nil
}

// pass stores the move that choose makes of the ledger to get past a fault, and returns its gap. That is nil
// after an error, and if the fault is passed already.
func (t *term) pass(ctx context.Context, fault *recovery.Fault, by string, choose func(checkpoint.Ledger) (move, error)) (*checkpoint.Gap, error) {
	record, err := t.read(ctx)
	if err != nil {
		return nil, err
	}
	if slices.Contains(record.Ledger.Waived(), fault.Event) {
		return nil, nil // an earlier try, whose outcome was unknown, has landed since the session began
	}
	m, err := choose(record.Ledger)
	if err != nil {
		return nil, err
	}
	m.gap.By, m.gap.At, m.gap.Effect = by, time.Now().UTC(), fmt.Sprintf("%v. %s", fault.Err, m.gap.Effect)
	if err := rewrite(ctx, t.held, record.Ledger, m.to, &m.gap); err != nil {
		return nil, err
	}
	return &m.gap, nil
}

// passByPolicy takes the stream past a fault that its policy accepts.
func (t *term) passByPolicy(ctx context.Context, fault *recovery.Fault) error {
	gap, err := t.pass(ctx, fault, byPolicy, func(ledger checkpoint.Ledger) (move, error) {
		return t.past(ctx, ledger, fault.Cause, fault.Event)
	})
	if gap != nil {
		t.log.Warn("going on past a gap, as the policy says", "cause", fault.Cause, "effect", gap.Effect)
	}
	return err
}

// at returns the move that puts a stream just before the changes at t.
func (s *stream) at(ctx context.Context, ledger checkpoint.Ledger, t time.Time) (move, error) {
	seeker, ok := s.feed.(Seeker)
	if !ok {
		return move{}, errors.New("this source cannot start at a time")
	}
	to, err := seeker.At(ctx, t)
	if err != nil {
		return move{}, sourceFault(err)
	}
	mark, when := ledger.Mark(), t.UTC().Format(time.RFC3339)
	stood := mark.Time.Wall().Format(time.RFC3339)
	gap := checkpoint.Gap{Cause: "moved", From: mark.Time, To: to.Time}
	switch {
	case len(ledger) == 0:
		gap.Effect = fmt.Sprintf("The stream starts at %s. Earlier changes are not applied.", when)
	case to.Time > mark.Time:
		gap.Effect = fmt.Sprintf("Changes from %s to %s are lost: their documents stay out of date until they change again.", stood, when)
	default:
		gap.Effect = fmt.Sprintf("Changes from %s to %s are repeated: a projector that counts or appends applies them twice.", when, stood)
	}
	if ledger.Furthest() != mark.Position {
		gap.Effect += " Some lanes had gone further, and repeat what they applied after " + when + "."
	}
	return move{to: withMissedChanges(ledger).Move(to), gap: gap}, nil
}
