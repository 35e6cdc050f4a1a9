package main

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const (
	mirrorTable   = "orders"
	baselineTable = "baseline"
	announcer     = "announce" // the function of an observer's triggers
)

// Every setting that has a default keeps it.
const configuration = `name: %[1]s
source:
  mongodb:
    url: ${MONGODB_URL}
    database: %[1]s
    start: %[2]s
sinks:
  readmodel:
%[3]s`

const mirrorSink = `    postgres:
      url: ${POSTGRES_URL}
      tables:
        orders: {}
`

// round is one repetition of a case, with a database, a stream and tables of its own.
type round struct {
	*rig.Rig
	name     string
	orders   *mongo.Collection
	events   int
	reversed bool // the measurements take their turns last to first
}

func newRound(r *rig.Rig, name string, events int, reversed bool) *round {
	return &round{Rig: r, name: name, orders: r.MongoDB.Database(name).Collection("orders"), events: events, reversed: reversed}
}

// of returns the round with another of its collections in the place of the orders.
func (r *round) of(collection string) *round {
	other := *r
	other.orders = r.orders.Database().Collection(collection)
	return &other
}

// part returns a measurement that works in a round of its own, which is cleared after it.
func (r *round) part(ctx context.Context, name string, work func(*round) error) func() error {
	return func() error {
		part := newRound(r.Rig, r.name+"_"+name, r.events, false)
		if err := work(part); err != nil {
			return err
		}
		return part.clear(ctx)
	}
}

func (r *round) configure(start, sink string) error {
	return r.Configure(fmt.Sprintf(configuration, r.name, start, sink))
}

// beginStream makes the mirror table and stores the stream's start. Later writes are its backlog.
func (r *round) beginStream(ctx context.Context) error { return r.beginStreamInto(ctx, mirrorSink) }

func (r *round) beginStreamInto(ctx context.Context, sink string) error {
	if err := r.configure("now", sink); err != nil {
		return err
	}
	_, err := r.Tidemark(ctx, "run", "--once")
	return err
}

// drain is apply for a run that must leave the mirror table equal to the collection.
func (r *round) drain(ctx context.Context, changes int) (usage, error) {
	used, err := r.apply(ctx, changes)
	if err != nil {
		return usage{}, err
	}
	return used, r.check(ctx, mirrorTable)
}

// apply measures `tidemark run --once`, which must apply exactly so many changes.
func (r *round) apply(ctx context.Context, changes int) (usage, error) {
	before, err := r.Status(ctx)
	if err != nil {
		return usage{}, err
	}
	if err := r.settle(ctx); err != nil {
		return usage{}, err
	}
	used, err := meter(ctx, r.Rig, r.Binary(), "run", "--once")
	if err != nil {
		return usage{}, err
	}
	after, err := r.Status(ctx)
	if err != nil {
		return usage{}, err
	}
	if applied := after.Applied - before.Applied; applied != int64(changes) {
		return usage{}, fmt.Errorf("tidemark applied %d changes of a backlog of %d", applied, changes)
	}
	return used, nil
}

// inTurn runs the measurements one after another. Rounds alternate the order, so that none always has
// the caches that another has warmed.
func (r *round) inTurn(measurements ...func() error) error {
	if r.reversed {
		slices.Reverse(measurements)
	}
	for _, measurement := range measurements {
		if err := measurement(); err != nil {
			return err
		}
	}
	return nil
}

// settle has both servers write out what earlier work left in memory, which they would otherwise do
// on the next measurement's time.
func (r *round) settle(ctx context.Context) error {
	if err := r.MongoDB.Database("admin").RunCommand(ctx, bson.D{{Key: "fsync", Value: 1}}).Err(); err != nil {
		return fmt.Errorf("flush MongoDB: %w", err)
	}
	return r.exec(ctx, "checkpoint")
}

// check requires each table to equal the collection.
func (r *round) check(ctx context.Context, tables ...string) error {
	comparisons, err := r.CompareEach(ctx, r.orders, tables...)
	if err != nil {
		return err
	}
	for i, comparison := range comparisons {
		if err := comparison.Err(); err != nil {
			return fmt.Errorf("the table %s: %w", tables[i], err)
		}
	}
	return nil
}

func (r *round) exec(ctx context.Context, sql string) error {
	if _, err := r.Postgres.Exec(ctx, sql); err != nil {
		return fmt.Errorf("%s: %w", sql, err)
	}
	return nil
}

func (r *round) clear(ctx context.Context) error {
	if err := r.orders.Database().Drop(ctx); err != nil {
		return fmt.Errorf("drop the database %s: %w", r.name, err)
	}
	// A stream keeps its tables for as long as it has a ledger.
	const forget = `do $$ begin if to_regclass('tidemark.streams') is not null then delete from tidemark.streams; end if; end $$; `
	return r.exec(ctx, forget+"drop table if exists "+childTable+", "+mirrorTable+", "+baselineTable+" cascade; drop function if exists "+announcer+" cascade")
}
