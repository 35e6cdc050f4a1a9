package pipeline

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file has a Fitter check the targets against their mappings, many at a time if it can.

// BulkFitter is a Fitter that needs less time for many targets together than for each by itself.
type BulkFitter interface {
	// FitMany is Fit for the first request, and for as many of the following ones as the sink chooses. It returns their
	// shapes in order. An error is about the first request that has no shape. The list is never empty.
	FitMany(ctx context.Context, requests []FitRequest) ([]Shape, error)
}

// FitRequest holds the arguments of a call of Fit.
type FitRequest struct {
	Target string
	Alter  bool
}

// fitInOrder returns the shapes for the requests up to the first that fails, and that one's error.
func fitInOrder(ctx context.Context, fitter Fitter, requests []FitRequest) (shapes []Shape, err error) {
	for err == nil && len(shapes) < len(requests) {
		var next []Shape
		next, err = fitFirst(ctx, fitter, requests[len(shapes):])
		shapes = append(shapes, next...)
	}
	return shapes, err
}

func fitFirst(ctx context.Context, fitter Fitter, requests []FitRequest) ([]Shape, error) {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	if bulk, ok := fitter.(BulkFitter); ok {
		return bulk.FitMany(ctx, requests)
	}
	shape, err := fitter.Fit(ctx, requests[0].Target, requests[0].Alter)
	if err != nil {
		return nil, err
	}
	return []Shape{shape}, nil
}

// mayAlter reports whether Fit may alter a target. request is the one that is due, or nil.
func mayAlter(t *plan.Target, p *plan.Plan, decision reconcile.Decision, request *plan.Request) bool {
	remapped := func(v reconcile.Verdict) bool { return v.Reason == reconcile.Remapped && v.Target == t.Name }
	return p.Remaps(t) || request.Rebuilds(t) || slices.ContainsFunc(decision.Verdicts, remapped)
}

// fitFault returns the error to report when Fit has failed for a target.
func fitFault(err error, t *plan.Target, p *plan.Plan, alter bool) error {
	if fault := faultWithCause(err, recovery.Misconfigured); fault != nil && p.Has(t) && !alter {
		// The destination fitted the same mapping before, so something else has altered it.
		return &recovery.Fault{Cause: recovery.DestinationChanged, Err: fault.Err, Remedy: fault.Remedy}
	}
	return err
}

// fitTargets asks the Fitter about the targets whose shape is not cached, and about those that may be altered.
func (d *destinationTracker) fitTargets(ctx context.Context, p *plan.Plan, decision reconcile.Decision, request *plan.Request) error {
	var requests []FitRequest
	for _, t := range d.stream.targets.WithoutViews() {
		_, known := d.shapes[t.Name]
		if alter := mayAlter(t, p, decision, request); alter || !known {
			requests = append(requests, FitRequest{Target: t.Name, Alter: alter})
		}
	}
	fitted, err := d.fit(ctx, requests...)
	if err != nil {
		failed := requests[fitted]
		return fitFault(err, d.stream.targets.Find(failed.Target), p, failed.Alter)
	}
	return nil
}

// fit caches the shapes that the Fitter gives for the requests, and returns how many it has given.
func (d *destinationTracker) fit(ctx context.Context, requests ...FitRequest) (fitted int, err error) {
	s := d.stream
	fitter, ok := s.sink.(Fitter)
	if !ok {
		return len(requests), nil
	}
	shapes, err := fitInOrder(ctx, fitter, requests)
	for i, shape := range shapes {
		target := requests[i].Target
		if shape.Advice != "" && !slices.Contains(s.history.advice, shape.Advice) {
			s.log.Warn("a column or a child table is no longer mapped", "target", target, "advice", shape.Advice)
			s.history.advice = append(s.history.advice, shape.Advice)
		}
		if shape.OneLane && s.settings.Lanes > 1 {
			s.log.Warn("the stream uses only one lane, because a key or a trigger needs all changes in the source's order", "target", target)
		}
		d.shapes[target] = shape
	}
	return len(shapes), err
}

// emptyAmong asks a Fitter which of the targets are empty. If that fails or a shape has changed, it requests a reload.
func (d *destinationTracker) emptyAmong(ctx context.Context, fitter Fitter, targets []string) (empty []string) {
	requests := make([]FitRequest, len(targets))
	for i, target := range targets {
		requests[i].Target = target
	}
	for len(requests) > 0 {
		shapes, err := fitInOrder(ctx, fitter, requests)
		for i, shape := range shapes {
			if shape.OneLane != d.shapes[requests[i].Target].OneLane {
				d.requestReload()
			}
			if !shape.Occupied {
				empty = append(empty, requests[i].Target)
			}
		}
		if err == nil {
			break
		}
		d.requestReload()
		requests = requests[len(shapes)+1:]
	}
	return empty
}
