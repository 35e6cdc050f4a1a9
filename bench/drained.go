package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// checksAtOnce is for small collections, whose checks mostly wait.
const checksAtOnce = 4

// drained is what `run --once` took with a backlog, and then with none.
type drained struct{ backlog, empty usage }

// streaming returns about the time that the backlog took without the process's start and stop.
func (d drained) streaming() time.Duration { return d.backlog.Wall - d.empty.Wall }

// drainIntoSinks has write make a backlog of r.events inserts, and measures a stream of it into each sink.
func (r *round) drainIntoSinks(ctx context.Context, collections []string, partitions int32, write func() error) (results [len(sinks)]drained, err error) {
	for _, s := range sinks {
		if err := r.begin(ctx, s, collections, partitions); err != nil {
			return results, err
		}
	}
	if err := write(); err != nil {
		return results, err
	}
	for i, s := range sinks {
		results[i], err = r.drainInto(ctx, s, collections)
		if err != nil {
			return results, fmt.Errorf("to %s: %w", s.name, err)
		}
	}
	return results, nil
}

func (r *round) drainInto(ctx context.Context, s sink, collections []string) (result drained, err error) {
	if err := s.configure(r, collections); err != nil {
		return drained{}, err
	}
	result.backlog, err = r.apply(ctx, r.events)
	if err != nil {
		return drained{}, err
	}
	result.empty, err = meter(ctx, r.Rig, r.Binary(), "run", "--once")
	if err != nil {
		return drained{}, err
	}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(checksAtOnce)
	for _, name := range collections {
		checks.Go(func() error { return s.check(r.of(name), ctx) })
	}
	return result, checks.Wait()
}

// beside compares two ways to drain the same number of events.
func (d drained) beside(baseline drained, events int, who, what, baselineName string, ratioGoal goal) []figure {
	return []figure{
		rate(who+", "+what, events, d.backlog.Wall),
		rate(who+", "+baselineName, events, baseline.backlog.Wall),
		{name: who + ": ratio", value: baseline.backlog.Wall.Seconds() / d.backlog.Wall.Seconds(), decimals: 2, goal: ratioGoal},
		{name: who + ": ratio, less the empty runs", value: baseline.streaming().Seconds() / d.streaming().Seconds(), decimals: 2},
		cpuPerMillion(who+", "+what+": ", events, d.backlog),
		peakMemory(who+", "+what+": peak MiB", d.backlog, memoryGoal),
		milliseconds(who+", "+what+": an empty run, ms", d.empty.Wall),
		milliseconds(who+", "+baselineName+": an empty run, ms", baseline.empty.Wall),
	}
}
