package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

// partitionHalts notices when all of the partitions that are assigned to this process have halted.
type partitionHalts struct {
	// onAll is called with their errors, and with nil once one of them is no longer halted.
	onAll func(error)

	mu    sync.Mutex
	halts []error // by runner
	all   bool
}

// watchHalts makes the runners follow the ledger after a halt, and report to the result.
func watchHalts(runners []*streamRunner, onAll func(error)) *partitionHalts {
	h := &partitionHalts{onAll: onAll, halts: make([]error, len(runners))}
	for i, r := range runners {
		r.onHalt = func(halt error) { h.set(i, halt) }
	}
	return h
}

func (h *partitionHalts) set(runner int, halt error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.halts[runner] = halt
	wasAll := h.all
	h.all = !slices.Contains(h.halts, nil)
	if h.all {
		h.onAll(errors.Join(h.halts...))
	} else if wasAll {
		h.onAll(nil)
	}
}

// runPartitions runs one assignment of partitions until it ends. It calls stop if the whole run must end: when a
// partition cannot start or, without Stay, when all have halted.
func (g *partitionGroup) runPartitions(running, assigned context.Context, runners []*streamRunner, stop func()) error {
	var allHalted error
	onAll := g.whole.settings.OnHalt
	if onAll == nil {
		onAll = func(halts error) {
			if halts != nil {
				allHalted = halts
				stop()
			}
		}
	}
	halts := watchHalts(runners, onAll)
	err := inParallel(runners, len(runners), func(r *streamRunner) error {
		err := r.run(assigned)
		if err != nil {
			stop()
		}
		return err
	})
	if running.Err() == nil { // the next assignment tries its partitions again
		halts.set(0, nil)
	}
	return errors.Join(allHalted, err)
}

// runAssignedAndStay is runAssigned, except that with Stay it outlasts a failed audit, which halts all partitions. No
// ledger has that halt, so it runs them again as soon as the audit passes.
func (g *partitionGroup) runAssignedAndStay(ctx context.Context) error {
	s := g.whole
	for {
		halt := g.runAssigned(ctx)
		if !errors.Is(halt, ErrHalted) || s.settings.OnHalt == nil {
			return halt
		}
		s.log.Error("this stream is not running, and waits for an operator", "runbook", halt.Error(), "more", explainCommand(halt))
		failure := failureOf(sinkFault(halt))
		notify(s.hooks.Waiting, Status{Name: s.name, State: StateHalted, Cause: failure.Cause, Runbook: halt.Error(), Brief: failure.Message, Advice: failure.Advice})
		s.settings.OnHalt(halt)
		for halt != nil {
			if sleep.For(ctx, auditEvery) != nil {
				return nil //nolint:nilerr // Run returns nil when ctx ends
			}
			halt = g.refreshWarnings(ctx)
		}
		s.settings.OnHalt(nil)
	}
}

// prepareUnlessPaused leaves the sink of a paused source alone, since each partition prepares it once it is resumed.
func (g *partitionGroup) prepareUnlessPaused(ctx context.Context) error {
	s := g.whole
	switch paused := s.checkStillNotPaused(ctx); {
	case paused == nil:
		return g.prepare(ctx)
	case s.settings.Once:
		return fmt.Errorf("stream %s is %w", s.name, paused)
	}
	return nil
}
