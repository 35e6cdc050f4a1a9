package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const (
	// maxSmallTables is reached at the default number of events, and is tablesFactor times the baseline's.
	maxSmallTables = 1000
	tablesFactor   = 10
	smallTableRows = 10
	// fillsAtOnce is for creating collections, which mostly waits for the disk.
	fillsAtOnce = 8
)

var smallTablesCase = benchCase{
	name: "copy-tables", rounds: slowRounds, measure: measureSmallTables,
	about: func(events int) string {
		return fmt.Sprintf("the first run over %d collections of %d documents, which creates their tables or topics and copies them, beside %d",
			tablesFactor*fewTables(events), smallTableRows, fewTables(events))
	},
}

var smallTablesGoal = usuallyAtMost(15)

func fewTables(events int) int {
	return max(1, maxSmallTables/tablesFactor*min(events, defaultEvents)/defaultEvents)
}

func measureSmallTables(ctx context.Context, r *round) ([]figure, error) {
	if err := r.startKafka(ctx); err != nil {
		return nil, err
	}
	var few, many [len(sinks)]usage
	copyOf := func(count int, used *[len(sinks)]usage) func() error {
		return r.part(ctx, fmt.Sprint(count), func(part *round) error { return part.copySmallTables(ctx, count, used) })
	}
	count := fewTables(r.events)
	if err := r.inTurn(copyOf(count, &few), copyOf(tablesFactor*count, &many)); err != nil {
		return nil, err
	}
	var figures []figure
	for i, s := range sinks {
		figures = slices.Concat(figures, []figure{
			milliseconds(s.name+": CPU ms, few", few[i].CPU),
			milliseconds(s.name+": CPU ms, many", many[i].CPU),
			{name: s.name + ": ratio of CPU", value: many[i].CPU.Seconds() / few[i].CPU.Seconds(), decimals: 1, goal: smallTablesGoal},
			seconds(s.name+": seconds, many", many[i]),
			peakMemory(s.name+": peak MiB, many", many[i], memoryGoal),
		})
	}
	return figures, nil
}

func (r *round) copySmallTables(ctx context.Context, count int, used *[len(sinks)]usage) error {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("orders_%04d", i)
	}
	database := r.MongoDB.Database(r.name, options.Database().SetWriteConcern(writeconcern.W1()))
	err := forEachName(ctx, names, fillsAtOnce, func(ctx context.Context, name string) error {
		return insertDocuments(ctx, database.Collection(name), smallTableRows, smallTableRows, func(n int) rig.Order { return rig.NewOrder(n, 0) })
	})
	if err != nil {
		return err
	}
	for i, s := range sinks {
		used[i], err = r.timeCopyInto(ctx, s, names, count*smallTableRows)
		if err == nil {
			err = forEachName(ctx, names, checksAtOnce, func(ctx context.Context, name string) error { return s.check(r.of(name), ctx) })
		}
		if err != nil {
			return fmt.Errorf("to %s: %w", s.name, err)
		}
	}
	for some := range slices.Chunk(names, maxCollections/2) { // one transaction could not lock them all
		if err := r.exec(ctx, "drop table "+strings.Join(some, ", ")); err != nil {
			return err
		}
	}
	return nil
}

func forEachName(ctx context.Context, names []string, atOnce int, do func(context.Context, string) error) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(atOnce)
	for _, name := range names {
		calls.Go(func() error { return do(ctx, name) })
	}
	return calls.Wait()
}
