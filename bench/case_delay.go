package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const (
	addedRoundTrip = 5 * time.Millisecond
	pings          = 21
)

var delayCase = benchCase{
	name: "delay", rounds: slowRounds, needsWarmBroker: true, measure: measureDelay,
	about: func(events int) string {
		l := briefLoad(events)
		return fmt.Sprintf("a backlog of %d inserts, and %d at %d a second, with %s added to each round trip to each server, beside the same proxies with none",
			events, l.measured(), l.perSecond, addedRoundTrip)
	},
}

var delayGoal = atLeast(0.85)

func briefLoad(events int) load { return steadyLoad(events / 2) }

// delayResult is how tidemark does when its servers are some way off.
type delayResult struct {
	roundTrip time.Duration
	drained   [len(sinks)]drained
	latency   [len(sinks)]latency
}

func measureDelay(ctx context.Context, r *round) ([]figure, error) {
	var far, near delayResult
	if err := r.inTurn(
		func() error { return far.measure(ctx, r, "far", addedRoundTrip) },
		func() error { return near.measure(ctx, r, "near", 0) },
	); err != nil {
		return nil, err
	}
	figures := []figure{milliseconds("really added to a round trip, ms", far.roundTrip-near.roundTrip)}
	for i, s := range sinks {
		figures = slices.Concat(figures, far.drained[i].beside(near.drained[i], r.events, s.name, "delay", "no delay", delayGoal),
			far.latency[i].figures(s.name+", delay"), near.latency[i].figures(s.name+", no delay"))
	}
	return append(figures, leastRate(slices.Concat(far.latency[:], near.latency[:])...)), nil
}

// Only tidemark goes through the proxies. The writer and the observers are beside the servers.
func (d *delayResult) measure(ctx context.Context, direct *round, name string, delay time.Duration) error {
	proxies, err := direct.Proxy(delay)
	if err != nil {
		return err
	}
	defer proxies.Close()
	d.roundTrip, err = timeRoundTrip(ctx, proxies)
	if err != nil {
		return err
	}
	r := newRound(proxies.Rig, direct.name+"_"+name, direct.events, false)
	l := briefLoad(r.events)
	return r.inTurn(r.part(ctx, "backlog", func(part *round) (err error) {
		d.drained, err = part.drainIntoSinks(ctx, onlyOrders, topicPartitions, func() error { return part.insertOrders(ctx, r.events, 0) })
		return err
	}), r.tidemarkLatency(ctx, toPostgres, l, &d.latency[0]), r.tidemarkLatency(ctx, toKafka, l, &d.latency[1]))
}

// timeRoundTrip returns the median of some empty queries, since a timer may be late by a millisecond.
func timeRoundTrip(ctx context.Context, proxies *rig.Proxies) (time.Duration, error) {
	conn, err := pgx.Connect(ctx, proxies.PostgresURL())
	if err != nil {
		return 0, fmt.Errorf("connect through the proxy: %w", err)
	}
	took := make(timings, pings)
	for i := 0; i < pings && err == nil; i++ {
		began := time.Now()
		err = conn.Ping(ctx)
		took[i] = time.Since(began)
	}
	slices.Sort(took)
	return took.percentile(50), errors.Join(err, conn.Close(ctx))
}
