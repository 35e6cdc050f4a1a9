package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

var (
	_ pipeline.Planner            = (*Sink)(nil)
	_ pipeline.WalkPlanner        = (*Sink)(nil)
	_ pipeline.ReservationPlanner = (*Sink)(nil)
)

// PlanPrepare implements pipeline.Planner.
func (s *Sink) PlanPrepare(ctx context.Context, stream string) ([]string, error) {
	topic, err := s.ledgerOf(stream)
	if err != nil {
		return nil, err
	}
	exists, err := s.cluster.Client.Exists(ctx, topic.Name)
	if err != nil || exists {
		return nil, publisher.Fault(err)
	}
	return []string{fmt.Sprintf("The checkpoint topic %s is created.", topic.Name)}, nil
}

// PlanReserve implements pipeline.ReservationPlanner, for the topics of bridges.
func (s *Sink) PlanReserve(ctx context.Context, stream, name string, collection pipeline.Namespace) error {
	topic, err := s.ledgerOf(stream)
	if err != nil {
		return err
	}
	if err := topic.Reservations.LoadClusterID(ctx); err != nil {
		return publisher.Fault(err)
	}
	for _, route := range s.projectors.bridgeRoutes(collection, name) {
		if err := topic.Reservations.Check(ctx, route); err != nil {
			return publisher.Fault(err)
		}
	}
	return nil
}

// PlanFit implements pipeline.Planner. A topic is created with its first record, so PlanWalk names the new ones.
func (s *Sink) PlanFit(ctx context.Context, target string, alter bool) (pipeline.FitPlan, error) {
	shape, err := s.Fit(ctx, target, alter)
	return pipeline.FitPlan{Shape: shape}, err
}

// PlanWalk implements pipeline.WalkPlanner for the bridges. It reads no topic, and does not ask the schema registry.
func (s *Sink) PlanWalk(ctx context.Context, _ string, walk pipeline.Walk, sample []pipeline.Event) (pipeline.WalkPlan, error) {
	callsProjector := slices.ContainsFunc(sample, func(e pipeline.Event) bool {
		return slices.ContainsFunc(s.projectors, func(p publisher.Projector) bool { return !p.Bridge && p.Selects(e.Namespace, e.Match) })
	})
	if s.invalid != nil || callsProjector {
		return pipeline.WalkPlan{}, cmp.Or(s.invalid, pipeline.ErrNotPlanned)
	}
	plan, err := publisher.PlanRecords(ctx, s.cluster, s.projectors, codecs[s.config.Compression], sample)
	if walk.Mode == pipeline.WalkRepair {
		plan.Notes = append(plan.Notes, "It also publishes a delete for each key in its topics that no document gives any more. Those are not counted.")
	}
	return plan, publisher.Fault(err)
}
