package pipeline

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file decides when a change that a key has rejected may wait, and when it becomes a bad event. Settler explains why
// changes wait, and plan.Plan.Next gives the order of the stages.

const (
	// The waiting changes are tried again no more often than retryWaitingEvery, and for no more than one part in
	// retryWaitingShare of the time.
	retryWaitingEvery = 500 * time.Millisecond
	retryWaitingShare = 10

	remedyBadWaiting = "Correct the document, the documents that it depends on or the key, and run again; " +
		"or set on_bad_event to park, or skip the change with `tidemark checkpoint skip`"

	// These are arguments of Settler.Settle.
	noneFinal, allFinal = 0, math.MaxInt64
)

// settling is what a session knows about the changes that wait.
type settling struct {
	links plan.Links
	// oneLane says that the session can take steps.
	oneLane bool
	// leftWaiting says that changes were waiting when the session began.
	leftWaiting bool
	// late is Span.Late of the last span.
	late bool
	// changed says that events have been queued since the waiting changes were last tried, and last is that try's result.
	changed bool
	last    Waiting
	retryAt time.Time
	// head is the position that the stream must reach before it settles. It is zero until that stage begins.
	head checkpoint.Position
	// deadline is for a partition's stream, which is never known to be at one position with the others.
	deadline partitionDeadline
}

// links returns the keys between the targets, as the Fitter last described them.
func (d *destinationTracker) links() plan.Links {
	links := map[string]plan.Link{}
	for name, shape := range d.shapes {
		if _, isView := d.stream.views[name]; isView {
			continue
		}
		links[name] = plan.Link{Linked: shape.Linked, OneLane: shape.OneLane, Referenced: shape.Referenced, RefersTo: shape.RefersTo}
	}
	return plan.NewLinks(d.stream.targets, links)
}

// noteUnsettled marks the plan as Unsettled if its walks or late lookups make it so. A partition's stream needs no such
// mark, because its changes may always wait.
func (l *ledgerLoader) noteUnsettled(p *plan.Plan, record Record) {
	l.waiting = record.Waiting
	if !l.stream.partitioned {
		p.Unsettled = p.Unsettled || l.late || l.waiting
		p.NoteLinkedWalks(l.destinations.links())
	}
}

func (l *ledgerLoader) newSettling(laneCount int) settling {
	l.late = false
	return settling{links: l.destinations.links(), oneLane: laneCount == 1, leftWaiting: l.waiting, changed: l.waiting}
}

// noteLate ends the session before its first late span is applied to linked targets. The plan must say first that the
// sink is ahead of the stream, since a later process could not tell.
func (s *session) noteLate(span Span) error {
	w := s.walker
	w.settling.late = span.Late
	if !span.Late || len(span.Events) == 0 || w.mayWait() || !w.settling.links.Any() || s.stream.copier == nil {
		return nil
	}
	s.loader.late = true
	return ErrReopen
}

// mayWait reports whether a key may now reject a valid change.
func (w *walker) mayWait() bool {
	return w.queue.plan.Unsettled || (w.stream.partitioned && (w.settling.links.Any() || w.settling.leftWaiting))
}

// allowWaiting sets MayWait on events that are about to be queued, if they may.
func (w *walker) allowWaiting(events []Event) {
	if !w.mayWait() {
		return
	}
	for i := range events {
		events[i].MayWait, w.settling.changed = true, true
	}
}

// nextStage takes the plan's next step, if it can, and reports whether another step may follow at once.
func (w *walker) nextStage(ctx context.Context, behind bool) (more bool, err error) {
	if !w.settling.oneLane {
		return false, nil
	}
	if err := w.retryWaitingIfDue(ctx); err != nil {
		return false, err
	}
	switch stage, current := w.queue.plan.Next(w.settling.links); stage {
	case plan.Walking:
		begins := !current.Begun && !current.Paused && !current.OnParked() && !w.notBefore.After(w.queue.sent.Position)
		if begins && w.mayWait() {
			if err := w.applyWaitingBefore(ctx, current); err != nil {
				return false, err
			}
		}
		return w.nextStep(ctx, current, behind)
	case plan.Removing:
		w.settling.changed = true
		current.Removed, err = removeExtraOnce(ctx, w.queue, publicWalk(current))
		return true, err
	case plan.Settling:
		return true, w.settle(ctx)
	default:
		return false, nil
	}
}

// applyWaitingBefore runs before a walk begins, whose rows may refer to those that wait. A repair drops the changes that
// still wait for its target, which then lacks them until the repair ends.
func (w *walker) applyWaitingBefore(ctx context.Context, walk *plan.Walk) error {
	if err := w.applyWaiting(ctx, noneFinal); err != nil {
		return err
	}
	if walk.Mode == plan.Repair && slices.Contains(w.settling.last.targets(), walk.Target) {
		walk.Stale = true
	}
	return nil
}

// removeExtraOnce commits one call of Settler.RemoveExtra, and reports whether the removal is done. Any other sink
// removes rows in its sweep.
func removeExtraOnce(ctx context.Context, queue *dispatcher, id Walk) (bool, error) {
	var done atomic.Bool
	err := queue.stepAndWait(ctx, func(ctx context.Context, attempt Attempt) (err error) {
		removed := true
		if sink, ok := attempt.(Settler); ok {
			removed, err = sink.RemoveExtra(ctx, id)
		}
		done.Store(removed)
		return err
	})
	return done.Load(), err
}

// withSettler returns the action of a step that needs the attempt to be a Settler.
func withSettler(do func(context.Context, Settler) error) func(context.Context, Attempt) error {
	return func(ctx context.Context, attempt Attempt) error {
		sink, ok := attempt.(Settler)
		if !ok {
			return errors.New("the sink has linked targets, but its attempts are not Settlers")
		}
		return do(ctx, sink)
	}
}

// retryWaitingIfDue applies the waiting changes that the keys now accept, so that they need not wait until the end.
func (w *walker) retryWaitingIfDue(ctx context.Context) error {
	state := &w.settling
	othersMayHelp := w.stream.partitioned && state.last.Last > 0
	if !w.mayWait() || (!state.changed && !othersMayHelp) || time.Now().Before(state.retryAt) {
		return nil
	}
	var final int64 = noneFinal
	if othersMayHelp {
		final = state.deadline.passed(ctx, w.stream, state.last.Last)
	}
	return w.applyWaiting(ctx, final)
}

// applyWaiting commits one call of Settler.Settle. It returns the fault for a bad event, if that finds one.
func (w *walker) applyWaiting(ctx context.Context, final int64) error {
	if err := w.queue.lanes.Drain(ctx); err != nil {
		return err
	}
	skipped, began := w.queue.plan.SkippedWaiting, time.Now()
	w.queue.plan.SkippedWaiting = nil
	var result atomic.Pointer[Waiting]
	result.Store(&w.settling.last) // this stays if the step was committed before
	err := w.queue.stepAndWait(ctx, withSettler(func(ctx context.Context, sink Settler) error {
		for _, d := range skipped {
			number, err := strconv.ParseInt(d.Record, 10, 64)
			if err == nil {
				err = sink.DropWaiting(ctx, number)
			}
			if err != nil {
				return err
			}
		}
		waiting, err := sink.Settle(ctx, final)
		result.Store(&waiting)
		return err
	}))
	if err != nil {
		return err
	}
	state, waiting := &w.settling, *result.Load()
	if state.last.Last == 0 && waiting.Last > 0 && !w.stream.partitioned { // between partitions, that happens all the time
		w.stream.log.Info("some changes wait for the rows that their keys need", "targets", waiting.targets())
	}
	state.last, state.changed = waiting, false
	state.retryAt = time.Now().Add(max(retryWaitingEvery, retryWaitingShare*time.Since(began)))
	if state.last.Last == 0 {
		state.deadline = partitionDeadline{}
	}
	bad := state.last.Bad
	if bad == nil {
		return nil
	}
	document := plan.Document{Target: bad.Target, Collection: bad.Event.Match, Key: bad.Event.Key, Record: strconv.FormatInt(bad.Number, 10), Waiting: true}
	return &recovery.Fault{Cause: recovery.BadEvent, Err: &plan.DocumentError{Document: document, Err: bad.Err}, Remedy: remedyBadWaiting}
}

// settle ends the time in which changes may wait, once the linked targets are all at the stream's position.
func (w *walker) settle(ctx context.Context) (err error) {
	state := &w.settling
	if state.head.IsZero() {
		// An earlier process may have read documents as late as now, and a bad one may have been corrected since.
		state.head, err = w.stream.copier.Head(ctx, w.queue.sent)
		if err != nil {
			return err
		}
	}
	if state.late || state.head.After(w.queue.sent.Position) {
		return ErrNoSnapshot
	}
	if err := w.applyWaiting(ctx, noneFinal); err != nil {
		return err
	}
	if state.last.Last > 0 {
		if err := w.startRelatedWalks(ctx); err != nil {
			return err
		}
		if err := w.applyWaiting(ctx, allFinal); err != nil {
			return err
		}
	}
	w.queue.plan.Unsettled, state.head = false, checkpoint.Position{}
	return w.queue.stepAndWait(ctx, nil)
}

// describeRelatedRepairs names the targets that startRelatedWalks has repaired for a request, and the rows that they lost.
func (s *stream) describeRelatedRepairs(ctx context.Context, request *plan.Request) (notices []string, err error) {
	verifier, ok := s.sink.(Verifier)
	if !ok {
		return nil, nil
	}
	for _, t := range s.targets.Where(func(t *plan.Target) bool { return t.Refill == plan.RefillCompare && !request.Includes(t) }) {
		found, ended, err := verifier.Findings(ctx, s.name, Walk{ID: request.ID, Target: t.Name, Mode: WalkRepair})
		if err != nil {
			return nil, fmt.Errorf("stream %s: the rebuild has ended, but its findings could not be read: %w", s.name, err)
		}
		if ended {
			notices = append(notices, fmt.Sprintf("%s was repaired too, because a foreign key ties it to the rebuilt rows. "+
				"Rows that were removed because the source does not have them: %d.", t.Name, found.Extra.Count))
		}
	}
	return notices, nil
}

// startRelatedWalks extends a repair to the tables that its waiting changes depend on. If there are any, it returns
// ErrReopen, since the next session prepares their walks.
func (w *walker) startRelatedWalks(ctx context.Context) error {
	s, p, waiting := w.stream, w.queue.plan, w.settling.last
	related := p.Related(w.settling.links, s.targets, waiting.Writes, waiting.Deletes)
	related = slices.DeleteFunc(related, func(walk plan.Walk) bool { // a repair must not remove another stream's rows
		return walk.Mode == plan.Repair && reservedByAnother(s.reserve(ctx, w.health.Ledger(), Reservation{Sweeping: []string{walk.Target}, DryRun: true}))
	})
	if len(related) == 0 {
		return nil
	}
	for _, walk := range related {
		effect := "is copied again, which removes none of its rows"
		if walk.Mode == plan.Repair {
			effect = "is repaired too, which removes the rows that the source does not have"
		}
		s.log.Warn("a foreign key ties the repaired rows to a table that may be out of date, so that table "+effect, "target", walk.Target)
		p.StartRelated(walk)
	}
	if err := w.queue.stepAndWait(ctx, nil); err != nil {
		return err
	}
	return ErrReopen
}
