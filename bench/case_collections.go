package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const (
	maxCollections = 500
	// runLength is how many inserts in a row go to one collection. It is short, so that a span meets most of them.
	runLength = 10
)

var collectionsCase = benchCase{
	name: "collections", rounds: slowRounds, measure: measureCollections,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts, %d at a time into each of %d collections in turn, beside the same into one", events, runLength, collectionCount(events))
	},
}

var collectionsGoal = atLeast(0.6)

// collectionCount reaches maxCollections at the default number of events.
func collectionCount(events int) int { return max(2, min(maxCollections, events/100)) }

func measureCollections(ctx context.Context, r *round) ([]figure, error) {
	if err := r.startKafka(ctx); err != nil {
		return nil, err
	}
	var many, one [len(sinks)]drained
	spreadOver := func(count int, result *[len(sinks)]drained) func() error {
		return r.part(ctx, fmt.Sprint(count), func(part *round) (err error) {
			*result, err = part.drainCollections(ctx, count)
			return err
		})
	}
	count := collectionCount(r.events)
	if err := r.inTurn(spreadOver(count, &many), spreadOver(1, &one)); err != nil {
		return nil, err
	}
	var figures []figure
	for i, s := range sinks {
		figures = slices.Concat(figures, many[i].beside(one[i], r.events, s.name, fmt.Sprint(count, " collections"), "one collection", collectionsGoal))
	}
	return figures, nil
}

// Each topic has one partition, since one small broker would take long to make thousands.
func (r *round) drainCollections(ctx context.Context, count int) ([len(sinks)]drained, error) {
	// A backlog's writes need not wait for the journal one by one. The servers are flushed before it is drained.
	database := r.MongoDB.Database(r.name, options.Database().SetWriteConcern(writeconcern.W1()))
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("orders_%03d", i)
		if err := database.CreateCollection(ctx, names[i]); err != nil {
			return [len(sinks)]drained{}, fmt.Errorf("create a collection: %w", err)
		}
	}
	results, err := r.drainIntoSinks(ctx, names, 1, func() error {
		return inBatches(ctx, r.events, runLength, func(n int) rig.Order { return rig.NewOrder(n, 0) }, func(batch int, orders []bson.Raw) error {
			_, err := database.Collection(names[batch%count]).InsertMany(ctx, orders)
			return err
		})
	})
	if err != nil {
		return results, err
	}
	return results, r.exec(ctx, "drop table "+strings.Join(names, ", "))
}
