package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

var copyDelayCase = benchCase{
	name: "copy-delay", rounds: slowRounds, needsWarmBroker: true, measure: measureCopyDelay,
	about: func(events int) string {
		return fmt.Sprintf("the initial copy of %d documents, with %s added to each round trip to each server, beside the same proxies with none",
			copyFactor*events, addedRoundTrip)
	},
}

var copyDelayGoal = atLeast(0.85)

func measureCopyDelay(ctx context.Context, r *round) ([]figure, error) {
	count := copyFactor * r.events
	var far, near [len(sinks)]usage
	if err := r.inTurn(
		func() error { return copyThroughProxies(ctx, r, "far", addedRoundTrip, count, &far) },
		func() error { return copyThroughProxies(ctx, r, "near", 0, count, &near) },
	); err != nil {
		return nil, err
	}
	var figures []figure
	for i, s := range sinks {
		figures = slices.Concat(figures, []figure{
			rate(s.name+", delay", count, far[i].Wall),
			rate(s.name+", no delay", count, near[i].Wall),
			{name: s.name + ": ratio", value: near[i].Wall.Seconds() / far[i].Wall.Seconds(), decimals: 2, goal: copyDelayGoal},
			peakMemory(s.name+", delay: peak MiB", far[i], memoryGoal),
		})
	}
	return figures, nil
}

// copyThroughProxies measures the copy of a new collection into each sink, whose table or topic exists already.
func copyThroughProxies(ctx context.Context, direct *round, name string, delay time.Duration, count int, used *[len(sinks)]usage) error {
	proxies, err := direct.Proxy(delay)
	if err != nil {
		return err
	}
	defer proxies.Close()
	r := newRound(proxies.Rig, direct.name+"_"+name, direct.events, false)
	if err := r.beginCopy(ctx, count, 0); err != nil {
		return err
	}
	if err := r.CreateTopics(ctx, topicPartitions, r.topic()); err != nil {
		return err
	}
	for i, s := range sinks {
		used[i], err = r.timeCopyInto(ctx, s, onlyOrders, count)
		if err == nil {
			err = s.check(r, ctx)
		}
		if err != nil {
			return fmt.Errorf("to %s: %w", s.name, err)
		}
	}
	return r.clear(ctx)
}

// timeCopyInto is timeCopy for a stream of the collections into a sink. Any topic that it creates has one partition.
func (r *round) timeCopyInto(ctx context.Context, s sink, collections []string, count int) (_ usage, err error) {
	if s.name == toKafka.name {
		edits := strings.NewReplacer("start: now", "start: copy", mirrorTable, strings.Join(collections, ", "))
		err = r.Configure(fmt.Sprintf(edits.Replace(bridgeConfiguration), r.name) + "      partitions: 1\n")
	} else {
		err = r.configure("copy", strings.Replace(mirrorSink, mirrorTable, strings.Join(collections, ": {}\n        "), 1))
	}
	if err != nil {
		return usage{}, err
	}
	return r.timeCopy(ctx, count)
}
