package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const badEvery = 1000

const parkingSink = `    on_bad_event: park
    postgres:
      url: ${POSTGRES_URL}
      tables:
        orders:
          columns:
            doc: {path: ., type: jsonb}
            weight_kg: {path: weightKg, type: integer}
`

var parkCase = benchCase{
	name: "park", rounds: speedRounds, measure: measurePark,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts of which one in %d is bad and parked, beside as many good ones", events, badEvery)
	},
}

var parkGoal = atLeast(0.5)

// tidemark sees for itself that a value does not convert, but has to search a span for what Postgres refuses.
func measurePark(ctx context.Context, r *round) ([]figure, error) {
	var none, lossy, refused usage
	backlog := func(name string, badWeight float64, used *usage) func() error {
		return r.part(ctx, name, func(part *round) (err error) {
			*used, err = part.drainWithBadEvents(ctx, badWeight)
			return err
		})
	}
	if err := r.inTurn(backlog("lossy", 0.5, &lossy), backlog("none", 0, &none), backlog("refused", -1, &refused)); err != nil {
		return nil, err
	}
	return []figure{
		rate("none bad", r.events, none.Wall),
		rate("lossy conversions", r.events, lossy.Wall),
		rate("violated constraints", r.events, refused.Wall),
		{name: "ratio, lossy conversions", value: none.Wall.Seconds() / lossy.Wall.Seconds(), decimals: 2, goal: parkGoal},
		{name: "ratio, violated constraints", value: none.Wall.Seconds() / refused.Wall.Seconds(), decimals: 2, goal: parkGoal},
	}, nil
}

// drainWithBadEvents gives one order in badEvery that weight, unless it is 0. Exactly those must be
// parked, and have no row.
func (r *round) drainWithBadEvents(ctx context.Context, badWeight float64) (usage, error) {
	if err := r.beginStreamInto(ctx, parkingSink); err != nil {
		return usage{}, err
	}
	if err := r.exec(ctx, "alter table "+mirrorTable+" add check (weight_kg >= 0)"); err != nil {
		return usage{}, err
	}
	var bad []string
	if err := r.insert(ctx, r.events, writeDocuments, func(n int) rig.Order {
		order := rig.NewOrder(n, 0)
		order.WeightKg = 1
		if badWeight != 0 && n%badEvery == badEvery/2 {
			order.WeightKg, bad = badWeight, append(bad, order.ID.Hex())
		}
		return order
	}); err != nil {
		return usage{}, err
	}
	used, err := r.apply(ctx, r.events)
	if err != nil {
		return usage{}, err
	}
	status, err := r.Status(ctx)
	if err != nil {
		return usage{}, err
	}
	found, err := r.Compare(ctx, r.orders, mirrorTable)
	if err != nil {
		return usage{}, err
	}
	if status.Parked != int64(len(bad)) || !slices.Equal(found.Missing, bad) {
		return usage{}, fmt.Errorf("%d events are parked and %d rows missing, which should be just the %d bad ones", status.Parked, len(found.Missing), len(bad))
	}
	found.Missing = nil
	return used, found.Err()
}
