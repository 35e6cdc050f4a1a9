package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

var insertsCase = benchCase{
	name: "inserts", rounds: speedRounds, measure: measureInserts,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts of about 470 bytes, beside a bare batched upsert of ready-made rows", events)
	},
}

var insertsGoal = atLeast(1.2)

func measureInserts(ctx context.Context, r *round) ([]figure, error) {
	used, baseline, err := r.insertsBesideUpsert(ctx, r.events, 0)
	if err != nil {
		return nil, err
	}
	return speedFigures(r.events, used, "bare upsert", baseline, insertsGoal), nil
}

func (r *round) insertsBesideUpsert(ctx context.Context, count, noteBytes int) (usage, time.Duration, error) {
	if err := r.beginStream(ctx); err != nil {
		return usage{}, 0, err
	}
	if err := r.exec(ctx, createBaseline); err != nil {
		return usage{}, 0, err
	}
	var batches []batch
	var preparing errgroup.Group
	preparing.Go(func() error { return r.insertOrders(ctx, count, noteBytes) })
	preparing.Go(func() (err error) {
		batches, err = readyMadeBatches(count, noteBytes)
		return err
	})
	if err := preparing.Wait(); err != nil {
		return usage{}, 0, err
	}
	return r.besideUpserts(ctx, count, func(write upsert) error {
		for _, b := range batches {
			if err := write(b); err != nil {
				return err
			}
		}
		return nil
	})
}

func readyMadeRow(order, noteBytes int) (rig.Row, error) {
	doc, err := bson.Marshal(rig.NewOrder(order, noteBytes))
	if err != nil {
		return rig.Row{}, err
	}
	return rig.RowOf(doc)
}

// readyMadeBatches does all of the client's work ahead, so that the baseline is Postgres's time alone.
func readyMadeBatches(count, noteBytes int) ([]batch, error) {
	types := pgtype.NewMap()
	var batches []batch
	size := ordersPerWrite(batchRows, noteBytes)
	for first := 0; first < count; first += size {
		rows := make([]rig.Row, min(size, count-first))
		for i := range rows {
			var err error
			rows[i], err = readyMadeRow(first+i, noteBytes)
			if err != nil {
				return nil, err
			}
		}
		b, err := encodeBatch(types, rows)
		if err != nil {
			return nil, err
		}
		batches = append(batches, b)
	}
	return batches, nil
}
