package sim

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// AcceptPartialSpans makes the sink's attempts PartialProjectors, as those of Postgres are. It has no effect in a World
// with files. No process may be running.
func (w *World) AcceptPartialSpans() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pieces = true
}

type partialAttempt struct{ *attempt }

type partialTargetAttempt struct{ *targetAttempt }

var _, _ pipeline.PartialProjector = partialAttempt{}, partialTargetAttempt{}

func (a partialAttempt) ProjectPartial(ctx context.Context, events []pipeline.Event) error {
	return a.notePartial(a.Project(ctx, events))
}

func (a partialTargetAttempt) ProjectPartial(ctx context.Context, events []pipeline.Event) error {
	return a.notePartial(a.Project(ctx, events))
}

// notePartial notes that the attempt's entries hold no memory any more, unless their projection has failed.
func (a *attempt) notePartial(err error) error {
	a.p.w.mu.Lock()
	defer a.p.w.mu.Unlock()
	for _, e := range a.entries {
		if err == nil {
			a.p.projected[e] = true
		}
	}
	return err
}
