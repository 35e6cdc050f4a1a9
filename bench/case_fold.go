package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const (
	foldFactor    = 20
	logCollection = "events"
	foldTable     = "balances"
	// replayProgram, as this program's first argument, makes it the Go program that the case measures.
	replayProgram = "replay-through-fold"
)

// eventsPerAggregate gives a log of a million events a thousand aggregates, and then a hundred thousand.
var eventsPerAggregate = []int{1000, 10}

var foldCase = benchCase{
	name: "fold", rounds: slowRounds, measure: measureFold,
	about: func(events int) string {
		return fmt.Sprintf("the replay of %d events through a Fold, beside a bare read of them in the same order", foldFactor*events)
	},
}

var (
	foldGoal = atLeast(0.5)
	logOrder = bson.D{{Key: "aggregateId", Value: 1}, {Key: "version", Value: 1}}
)

type accountEvent struct {
	Account string    `bson:"aggregateId"`
	Version int64     `bson:"version"`
	Type    string    `bson:"type"`
	Cents   int64     `bson:"cents"`
	At      time.Time `bson:"at"`
}

// balance has a checksum that depends on the order of the events.
type balance struct {
	Cents    int64  `json:"cents"`
	Checksum uint32 `json:"checksum"`
}

func addToBalance(b balance, e accountEvent) (balance, error) {
	return balance{Cents: b.Cents + e.Cents, Checksum: 31*b.Checksum + uint32(e.Cents)}, nil
}

func measureFold(ctx context.Context, r *round) (figures []figure, err error) {
	count := foldFactor * r.events
	for _, each := range eventsPerAggregate {
		aggregates := max(1, count/each)
		measure := r.part(ctx, fmt.Sprint(each), func(part *round) error {
			part.reversed = r.reversed
			measured, err := part.of(logCollection).replay(ctx, count, aggregates)
			for _, f := range measured {
				f.name = fmt.Sprintf("%d aggregates: %s", aggregates, f.name)
				figures = append(figures, f)
			}
			return err
		})
		if err := measure(); err != nil {
			return nil, err
		}
	}
	return figures, nil
}

func (r *round) replay(ctx context.Context, count, aggregates int) ([]figure, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	want, err := r.appendEvents(ctx, count, aggregates)
	if err != nil {
		return nil, err
	}
	var used usage
	var baseline time.Duration
	if err := r.inTurn(func() (err error) {
		if err := r.settle(ctx); err != nil {
			return err
		}
		used, err = meter(ctx, r.Rig, self, replayProgram, r.name)
		return err
	}, func() (err error) {
		baseline, err = r.timeSortedRead(ctx, count)
		return err
	}); err != nil {
		return nil, err
	}
	if err := r.checkBalances(ctx, want); err != nil {
		return nil, err
	}
	return speedFigures(count, used, "bare sorted read", baseline, foldGoal), r.exec(ctx, "drop table "+foldTable)
}

// appendEvents writes a log in which the aggregates take turns, and returns the balances that it gives.
func (r *round) appendEvents(ctx context.Context, count, aggregates int) (map[string]balance, error) {
	want, batch := map[string]balance{}, make([]accountEvent, 0, batchRows)
	for n := range count {
		e := accountEvent{
			Account: fmt.Sprintf("account-%06d", n%aggregates), Version: int64(n/aggregates + 1),
			Type: "deposited", Cents: int64(n % 9973), At: time.Unix(1_700_000_000+int64(n), 0),
		}
		want[e.Account], _ = addToBalance(want[e.Account], e) // it never fails
		batch = append(batch, e)
		if len(batch) == cap(batch) || n == count-1 {
			if _, err := r.orders.InsertMany(ctx, batch); err != nil {
				return nil, fmt.Errorf("append the events: %w", err)
			}
			batch = batch[:0]
		}
	}
	if _, err := r.orders.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: logOrder, Options: options.Index().SetUnique(true)}); err != nil {
		return nil, fmt.Errorf("index the events: %w", err)
	}
	return want, nil
}

// timeSortedRead reads the log with one cursor, on a connection that is open already. It decodes nothing.
func (r *round) timeSortedRead(ctx context.Context, count int) (time.Duration, error) {
	if err := r.settle(ctx); err != nil {
		return 0, err
	}
	began, read := time.Now(), 0
	cursor, err := r.orders.Find(ctx, bson.D{}, options.Find().SetSort(logOrder))
	if err != nil {
		return 0, fmt.Errorf("run the baseline: %w", err)
	}
	for cursor.Next(ctx) {
		read++
	}
	if err := cursor.Err(); err != nil || read != count {
		return 0, errors.Join(fmt.Errorf("the baseline read %d events of %d", read, count), err)
	}
	return time.Since(began), nil
}

func (r *round) checkBalances(ctx context.Context, want map[string]balance) error {
	var id string
	var got balance
	rows, _ := r.Postgres.Query(ctx, "select id, state from "+foldTable) // rows has the error
	read, err := pgx.ForEachRow(rows, []any{&id, &got}, func() error {
		if expected, known := want[id]; !known || got != expected {
			return fmt.Errorf("the state of %s is %+v, want %+v", id, got, expected)
		}
		return nil
	})
	if err == nil && read.RowsAffected() != int64(len(want)) {
		err = fmt.Errorf("the table %s has %d rows, want %d", foldTable, read.RowsAffected(), len(want))
	}
	return err
}

// replayThroughFold runs a new stream, with default settings, until it has folded a database's log.
func replayThroughFold(ctx context.Context, db *mongo.Database, sink func(postgres.Projector) *postgres.Sink) error {
	balances := postgres.Fold(logCollection, pgx.Identifier{foldTable}, addToBalance, postgres.EventLog("aggregateId", "version"))
	return pipeline.Run(ctx, db.Name(), mongodb.Watch(db), sink(balances), pipeline.Once())
}
