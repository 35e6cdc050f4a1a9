package batchsink

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// PlanPrepare implements pipeline.Planner.
func (*sink[T]) PlanPrepare(context.Context, string) ([]string, error) { return nil, nil }

// PlanFit implements pipeline.Planner. The destination has no schema, so Fit writes nothing.
func (s *sink[T]) PlanFit(ctx context.Context, target string, alter bool) (pipeline.FitPlan, error) {
	shape, err := s.Fit(ctx, target, alter)
	return pipeline.FitPlan{Shape: shape}, err
}

func (m misconfigured) PlanPrepare(context.Context, string) ([]string, error) { return nil, m.err }

func (m misconfigured) PlanFit(context.Context, string, bool) (pipeline.FitPlan, error) {
	return pipeline.FitPlan{}, m.err
}
