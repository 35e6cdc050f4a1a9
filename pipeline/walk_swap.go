package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file has what is special about a staged walk, which fills new tables beside a target's old ones. It ends in the
// transaction that swaps them, so the plan always says which tables a change belongs in.

// A swap that has to wait is tried again after firstSwapWait, and less and less often after that.
const (
	firstSwapWait = 50 * time.Millisecond
	maxSwapWait   = 3 * time.Second
)

// Swapper is a Walker that can fill new tables beside a target's old ones. The attempts of a sink must be Swappers if
// one of its needs has Swaps.
type Swapper interface {
	// Swap is called after the last chunk of a Staged walk, and puts the new tables in the place of the old ones. If it
	// cannot do that now, it says why in a clause, and is called again later. Changes are applied between the calls.
	Swap(ctx context.Context, walk Walk) (obstacle string, err error)
}

// StagedName returns the name under which a target's new tables have their parked events, until the swap.
func StagedName(target string) string { return target + " (new tables)" }

// ForStaged reports whether the event belongs in the new tables that a Staged walk is filling for a target. For says
// whether it belongs in the old ones, and a change can belong in both.
func (e *Event) ForStaged(target string) bool {
	if e.Walk != nil {
		return e.Walk.Staged && e.Walk.Target == target
	}
	return slices.Contains(e.Staged, target)
}

// routeToTables decides which of a target's tables get each change during a staged walk. The new ones get it unless it
// is beyond the walk's cursor. The old ones get it unless they are stale.
func routeToTables(walk *plan.Walk, changes []*Event, beyond []bool) {
	for i, e := range changes {
		if !e.For(walk.Target) {
			continue
		}
		if !beyond[i] {
			e.Staged = append(e.Staged, walk.Target)
		}
		if walk.Stale {
			e.Except = append(e.Except, walk.Target)
		}
	}
}

// swapSchedule says when the swap of one walk is tried next.
type swapSchedule struct {
	next  time.Time
	waits *backoff.ExponentialBackOff
}

func (s *swapSchedule) isDue() bool { return !time.Now().Before(s.next) }

func (s *swapSchedule) postpone() { s.next = time.Now().Add(s.waits.NextBackOff()) }

func (w *walker) scheduleOf(id Walk) *swapSchedule {
	if w.swaps[id] == nil {
		w.swaps[id] = &swapSchedule{waits: backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(firstSwapWait), backoff.WithMaxInterval(maxSwapWait), backoff.WithMaxElapsedTime(0))}
	}
	return w.swaps[id]
}

// trySwaps tries the swaps that are due. A swap that has to wait holds up neither the stream nor the other walks.
func (w *walker) trySwaps(ctx context.Context) error {
	for _, walk := range slices.Clone(w.queue.plan.Walks) {
		if !w.active || !walk.AwaitsSwap() {
			continue
		}
		schedule := w.scheduleOf(publicWalk(&walk))
		if !schedule.isDue() {
			continue
		}
		if err := w.trySwap(ctx, &walk); err != nil {
			return err
		}
		schedule.postpone()
	}
	return nil
}

// trySwap commits one call of Swapper.Swap. Unlike any other step, its plan depends on what the sink answers.
func (w *walker) trySwap(ctx context.Context, current *plan.Walk) error {
	queue, id := w.queue, publicWalk(current)
	if current.Obstacle == "" { // this is the first try
		if err := w.noteWhatLogsLack(ctx, current); err != nil {
			return err
		}
	}
	before := queue.plan.Clone()
	var answer atomic.Pointer[string]
	swap := &step{}
	swap.do = func(ctx context.Context, attempt Attempt) error {
		sink, ok := attempt.(Swapper)
		if !ok {
			return errors.New("the sink cannot swap a target's tables")
		}
		obstacle, err := sink.Swap(ctx, id)
		after := before.Clone()
		after.RecordSwap(id.Target, obstacle)
		swap.plan = after.Encode()
		answer.Store(&obstacle)
		return err
	}
	if err := queue.step(ctx, Chunk{}, swap); err != nil {
		return err
	}
	if err := queue.lanes.Drain(ctx); err != nil {
		return err
	}
	obstacle := answer.Load()
	if obstacle == nil {
		return ErrReopen // the sink was not asked, so only the ledger can tell what has been committed
	}
	queue.plan.RecordSwap(id.Target, *obstacle)
	queue.revision = queue.plan.NewRevision(queue.revision.Number, queue.plan.Encode())
	switch {
	case *obstacle == "":
		w.logEnd(ctx, *current)
	case *obstacle != current.Obstacle:
		w.stream.log.Info("the new tables are full, and their swap waits", "target", id.Target, "why", *obstacle)
	}
	return nil
}

// withoutObsoleteTables removes the parked events of tables that this process must not write, because another version
// may have made them: stale old tables, and new ones that a walk is about to replace. The swap discards these events.
func withoutObsoleteTables(p *plan.Plan, page []Parked) []Parked {
	return slices.DeleteFunc(page, func(entry Parked) bool {
		return slices.ContainsFunc(p.Walks, func(w plan.Walk) bool {
			return w.Staged && ((w.Stale && entry.Target == w.Target) || (!w.Begun && entry.Target == StagedName(w.Target)))
		})
	})
}

// Visibility says what readers see of a target while new tables are filled for it.
type Visibility string

// These are the values of Visibility.
const (
	// VisibleCurrent says that the old tables still get every change.
	VisibleCurrent Visibility = "current"
	// VisibleStale says that the old tables stay as they were at their last commit. Before a first copy they are empty.
	VisibleStale Visibility = "stale"
)

// visibilityOf returns "" unless the walk is staged.
func visibilityOf(w *plan.Walk) Visibility {
	switch {
	case !w.Staged:
		return ""
	case w.Stale:
		return VisibleStale
	}
	return VisibleCurrent
}

// swapWarnings has a sentence for each target whose readers see stale tables, and one for each swap that waits.
func swapWarnings(p *plan.Plan) (warnings []string) {
	for _, w := range p.Walks {
		switch {
		case visibilityOf(&w) != VisibleStale:
		case w.Refills():
			warnings = append(warnings, fmt.Sprintf(
				"The old tables of %s are stale: readers see them at their last commit until the rebuild swaps in the new ones.", w.Target))
		default:
			warnings = append(warnings, fmt.Sprintf("Readers see nothing of the first copy of %s until it has ended.", w.Target))
		}
		if w.Obstacle != "" {
			warnings = append(warnings, fmt.Sprintf("The new tables of %s are full, and their swap waits because %s.", w.Target, w.Obstacle))
		}
	}
	return warnings
}
