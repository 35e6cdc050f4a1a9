package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// surveyState is stored with a walk. It is empty until the survey has ended.
type surveyState string

const (
	surveyFinished surveyState = "finished"
	surveyFailed   surveyState = "failed"
	// surveyGap says that a rebuild's survey has failed, and that this is recorded as a gap.
	surveyGap surveyState = "gap"
)

func (w *walker) needsSurvey(current *walk) bool {
	return current.ReadTarget == "" && current.Mode.Compares() && w.targets.find(current.Target).refill == RefillPublish
}

// survey has the sink do the next part of reading a target back.
func (w *walker) survey(ctx context.Context, current *walk) error {
	id, coverage := current.Walk, w.coverage(current)
	var result atomic.Int64
	result.Store(int64(ReadTargetFinished))
	err := w.stepAndWait(ctx, func(ctx context.Context, attempt Attempt) error {
		surveyor, ok := attempt.(TargetReader)
		if !ok {
			return nil
		}
		outcome, err := surveyor.ReadTarget(ctx, id, coverage)
		result.Store(int64(outcome))
		return err
	})
	if err != nil {
		return err
	}
	switch ReadTargetResult(result.Load()) {
	case ReadTargetUnfinished:
		return nil
	case ReadTargetFinished:
		current.ReadTarget = surveyFinished
	case ReadTargetFailed:
		current.ReadTarget, current.Read = surveyFailed, !id.Rebuild
	}
	if err := w.stepAndWait(ctx, nil); err != nil {
		return err
	}
	if current.ReadTarget == surveyFailed && id.Rebuild {
		return ErrReopen // gaps are recorded as the ledger is loaded
	}
	return nil
}

func (w *walker) coverage(current *walk) (c Coverage) {
	t, own := w.targets.find(current.Target), &walk{Except: current.Except}
	source := w.sourceOf(t)
	c.Covers = func(ns Namespace) (string, bool) {
		name := w.nameOf(ns)
		return name, name != "" && source.Selects(w.qualify(name)) && !w.leavesOut(own, name)
	}
	for _, name := range slices.Sorted(maps.Keys(w.collections)) {
		if t.selects(name) && !w.leavesOut(own, name) {
			c.Collections = append(c.Collections, w.namespaceOf(name))
		}
	}
	return c
}

// reviewSurveys begins the walks again that the sink has lost, and returns the gap for rebuilds that cannot publish deletes.
func (t *term) reviewSurveys(p *plan) (gap *checkpoint.Gap) {
	for i := range p.Walks {
		w := &p.Walks[i]
		switch {
		case t.walkLost && w.Begun && w.Mode.Compares():
			t.log.Info("beginning again, because another process began this", "for", w.Mode, "target", w.Target)
			w.rewind()
		case w.ReadTarget == surveyFailed && w.Rebuild:
			w.ReadTarget = surveyGap
			effect := fmt.Sprintf("The rebuild of %s cannot read back what was published, so it publishes no delete for a document that is gone.", w.Target)
			t.log.Warn(effect)
			gap = joinGaps(gap, &checkpoint.Gap{Cause: string(recovery.SinkRefused), Effect: effect})
		}
	}
	return gap
}

// spare returns what tells a TargetReader of the documents that an operator has had left out, so that it deletes none of them.
func spare(id Walk, skipped []*Event) func(context.Context, Attempt) error {
	if len(skipped) == 0 || !id.Mode.Compares() {
		return nil
	}
	return func(ctx context.Context, attempt Attempt) error {
		sink, walks := attempt.(Walker)
		if _, surveys := attempt.(TargetReader); !walks || !surveys {
			return nil
		}
		return sink.Met(ctx, id, skipped)
	}
}
