package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

var latencyCase = benchCase{
	name: "latency", rounds: speedRounds, needsWarmBroker: true, measure: measureLatency,
	about: func(events int) string {
		l := steadyLoad(events)
		return fmt.Sprintf("%d single inserts at %d a second, until each is visible in the sink, beside a bare change stream and bare commits",
			l.measured(), l.perSecond)
	},
}

var latencyGoal = usuallyAtMost(1.5)

// steadyLoad lasts four seconds by default.
func steadyLoad(events int) load {
	return load{perSecond: 1000, lasts: time.Duration(events) * 80 * time.Microsecond}
}

// warmBroker runs the load into Kafka for many times as long, unmeasured, from both the bare client and tidemark. The JVM
// compiles what a transaction runs only after thousands of them. Until then that is slow, and the compiler takes most of a core.
func (r *round) warmBroker(ctx context.Context) error {
	if err := r.startKafka(ctx); err != nil {
		return err
	}
	return r.inTurn(
		r.commitLatency(ctx, toKafka, steadyLoad(4*r.events), new(latency)),
		r.tidemarkLatency(ctx, toKafka, steadyLoad(10*r.events), new(latency)),
	)
}

// Each measurement has the load to itself, so that none slows a baseline down.
func measureLatency(ctx context.Context, r *round) ([]figure, error) {
	l := steadyLoad(r.events)
	var stream latency
	var tidemark, commit [len(sinks)]latency
	if err := r.inTurn(
		r.commitLatency(ctx, toPostgres, l, &commit[0]), r.tidemarkLatency(ctx, toPostgres, l, &tidemark[0]),
		r.streamLatency(ctx, l, &stream),
		r.tidemarkLatency(ctx, toKafka, l, &tidemark[1]), r.commitLatency(ctx, toKafka, l, &commit[1]),
	); err != nil {
		return nil, err
	}
	figures := stream.figures("bare stream")
	for i, s := range sinks {
		allowed := stream.percentile(99) + 2*commit[i].percentile(99)
		figures = slices.Concat(figures, commit[i].figures(s.name+", bare commit"), tidemark[i].figures(s.name+", tidemark"), []figure{{
			name:  s.name + ": p99 / (stream's p99 + 2 × commit's p99)",
			value: tidemark[i].percentile(99).Seconds() / allowed.Seconds(), decimals: 2, goal: latencyGoal,
		}})
	}
	return append(figures, leastRate(stream, tidemark[0], tidemark[1], commit[0], commit[1])), nil
}
