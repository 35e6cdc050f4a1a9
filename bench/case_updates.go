package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

var updatesCase = benchCase{
	name: "updates", rounds: speedRounds, measure: measureUpdates,
	about: func(events int) string {
		return fmt.Sprintf("%d updates, one to each order in random order, beside a batching consumer with updateLookup", events)
	},
}

var updatesGoal = atLeast(3.3)

func measureUpdates(ctx context.Context, r *round) ([]figure, error) {
	if err := r.fillBothTables(ctx); err != nil {
		return nil, err
	}
	start, err := r.streamPosition(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.updateOrders(ctx, r.events); err != nil {
		return nil, err
	}
	used, baseline, err := r.besideUpserts(ctx, r.events, func(write upsert) error { return r.consumeLookups(ctx, start, write) })
	if err != nil {
		return nil, err
	}
	return speedFigures(r.events, used, "updateLookup", baseline, updatesGoal), nil
}

// fillBothTables gives every update a row to replace. The vacuum keeps autovacuum from starting on one
// measurement's time.
func (r *round) fillBothTables(ctx context.Context) error {
	if err := r.beginStream(ctx); err != nil {
		return err
	}
	if err := r.insertOrders(ctx, r.events, 0); err != nil {
		return err
	}
	if _, err := r.Tidemark(ctx, "run", "--once"); err != nil {
		return err
	}
	if err := r.exec(ctx, createBaseline+"; insert into "+baselineTable+" table "+mirrorTable); err != nil {
		return err
	}
	return r.exec(ctx, "vacuum analyze "+mirrorTable+", "+baselineTable)
}

// streamPosition returns a resume token for what is written from now on.
func (r *round) streamPosition(ctx context.Context) (bson.Raw, error) {
	stream, err := r.orders.Watch(ctx, mongo.Pipeline{})
	if err != nil {
		return nil, fmt.Errorf("watch the orders: %w", err)
	}
	// A new stream may begin with the latest write.
	for stream.TryNext(ctx) {
	}
	return stream.ResumeToken(), errors.Join(stream.Err(), stream.Close(ctx))
}

// consumeLookups is a consumer as a careful programmer would write it: it asks only for the documents,
// keeps them as raw BSON, and reads the next batch while Postgres writes the last.
func (r *round) consumeLookups(ctx context.Context, start bson.Raw, write upsert) error {
	batches := make(chan batch, 1)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(batches)
		return r.readLookups(ctx, start, batches)
	})
	group.Go(func() error {
		for b := range batches {
			if err := write(b); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func (r *round) readLookups(ctx context.Context, start bson.Raw, batches chan<- batch) error {
	onlyDocuments := mongo.Pipeline{{{Key: "$project", Value: bson.D{{Key: "fullDocument", Value: 1}}}}}
	stream, err := r.orders.Watch(ctx, onlyDocuments,
		options.ChangeStream().SetResumeAfter(start).SetFullDocument(options.UpdateLookup).SetBatchSize(batchRows))
	if err != nil {
		return err
	}
	defer stream.Close(ctx) //nolint:errcheck // it has only been read
	types := pgtype.NewMap()
	for left := r.events; left > 0; left -= batchRows {
		rows := make([]rig.Row, min(left, batchRows))
		for i := range rows {
			if !stream.Next(ctx) {
				return errors.Join(errors.New("the change stream ended early"), stream.Err())
			}
			doc, ok := stream.Current.Lookup("fullDocument").DocumentOK()
			if !ok {
				return fmt.Errorf("an event has no document: %s", stream.Current)
			}
			rows[i], err = rig.RowOf(doc)
			if err != nil {
				return err
			}
		}
		b, err := encodeBatch(types, rows)
		if err != nil {
			return err
		}
		select {
		case batches <- b:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
