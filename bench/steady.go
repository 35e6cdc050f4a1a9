package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const (
	// A load begins with one more write for every so many, which warm it up and are not measured.
	warmUpEvery = 8
	// waitLimit bounds a wait for what should take a moment.
	waitLimit = 2 * time.Minute
)

// load is a steady flow of inserts, each of one order.
type load struct {
	perSecond int
	lasts     time.Duration
	noteBytes int
}

func (l load) measured() int { return max(1, int(l.lasts*time.Duration(l.perSecond)/time.Second)) }
func (l load) warmUp() int   { return l.measured() / warmUpEvery }
func (l load) writes() int   { return l.warmUp() + l.measured() }

// timings are sorted, and there is at least one.
type timings []time.Duration

// percentile is by the nearest rank, so that of fewer than a hundred the 99th is the slowest.
func (t timings) percentile(p float64) time.Duration {
	return t[int(math.Ceil(p*float64(len(t))/100))-1]
}

func (t timings) figures(who string) []figure {
	return []figure{milliseconds(who+": p50 ms", t.percentile(50)), milliseconds(who+": p99 ms", t.percentile(99))}
}

// latency is how long something took under a load, and the rate that the load reached.
type latency struct {
	timings
	perSecond float64
}

// leastRate shows whether the writer kept up in all the turns.
func leastRate(turns ...latency) figure {
	least := math.Inf(1)
	for _, turn := range turns {
		least = min(least, turn.perSecond)
	}
	return figure{name: "writes/s reached, in the slowest turn", value: least}
}

// writeSteadily inserts the orders from 1 on, and returns when each was sent and how many were acknowledged
// a second. No write waits for an earlier one, so a stall counts against every write that it holds up.
func (r *round) writeSteadily(ctx context.Context, l load) (sent []time.Time, perSecond float64, err error) {
	orders := make([]bson.Raw, l.writes())
	for i := range orders {
		orders[i], err = bson.Marshal(rig.NewOrder(1+i, l.noteBytes))
		if err != nil {
			return nil, 0, err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	interval, began := time.Second/time.Duration(l.perSecond), time.Now()
	for i, order := range orders {
		sent = append(sent, time.Now())
		group.Go(func() error {
			_, err := r.orders.InsertOne(ctx, order)
			return err
		})
		if sleep.For(ctx, time.Until(began.Add(time.Duration(i+1)*interval))) != nil {
			break
		}
	}
	cut := context.Cause(ctx)
	if err := cmp.Or(group.Wait(), cut); err != nil {
		return nil, 0, fmt.Errorf("insert an order: %w", err)
	}
	return sent, float64(len(orders)) / time.Since(began).Seconds(), nil
}

// timeArrivals measures from the sending of each write until the observer has it. The load begins once
// order 0 has come through, so that no start is measured.
func (r *round) timeArrivals(ctx context.Context, l load, o observer) (latency, error) {
	ctx, cancel := context.WithTimeout(ctx, l.lasts+waitLimit)
	defer cancel()
	if err := r.insertOrders(ctx, 1, l.noteBytes); err != nil {
		return latency{}, err
	}
	if _, err := o.arrivals(ctx, 0, 1); err != nil {
		return latency{}, err
	}
	var result latency
	var sent, arrived []time.Time
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		sent, result.perSecond, err = r.writeSteadily(ctx, l)
		return err
	})
	group.Go(func() (err error) {
		arrived, err = o.arrivals(ctx, 1, l.writes())
		return err
	})
	if err := group.Wait(); err != nil {
		return latency{}, err
	}
	for i := l.warmUp(); i < l.writes(); i++ {
		result.timings = append(result.timings, arrived[i].Sub(sent[i]))
	}
	slices.Sort(result.timings)
	return result, nil
}

// tidemarkLatency measures a running tidemark, on a new stream into the sink.
func (r *round) tidemarkLatency(ctx context.Context, s sink, l load, result *latency) func() error {
	return r.part(ctx, "live_"+s.name, func(part *round) error {
		if err := part.begin(ctx, s, onlyOrders, topicPartitions); err != nil {
			return err
		}
		visible, err := s.observe(part, ctx)
		if err != nil {
			return err
		}
		defer visible.close()
		if err := part.settle(ctx); err != nil {
			return err
		}
		if err := part.whileRunning(ctx, func(ctx context.Context, _ int) (err error) {
			*result, err = part.timeArrivals(ctx, l, visible)
			return err
		}); err != nil {
			return err
		}
		return s.check(part, ctx)
	})
}

// streamLatency measures a bare change stream.
func (r *round) streamLatency(ctx context.Context, l load, result *latency) func() error {
	return r.part(ctx, "stream", func(part *round) error {
		if err := part.settle(ctx); err != nil {
			return err
		}
		changes, err := part.observeOrders(ctx)
		if err != nil {
			return err
		}
		defer changes.close()
		*result, err = part.timeArrivals(ctx, l, changes)
		return err
	})
}
