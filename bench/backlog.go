package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

// These limit the size of one write.
const (
	writeDocuments = 1000
	writeBytes     = 8 << 20
)

// ordersPerWrite returns how many orders go in one write, of at most limit.
func ordersPerWrite(limit, noteBytes int) int { return max(1, min(limit, writeBytes/(noteBytes+1))) }

// insertOrders inserts the orders from 0 to count-1.
func (r *round) insertOrders(ctx context.Context, count, noteBytes int) error {
	return r.insert(ctx, count, ordersPerWrite(writeDocuments, noteBytes), func(n int) rig.Order { return rig.NewOrder(n, noteBytes) })
}

// insert writes count orders, size at a time.
func (r *round) insert(ctx context.Context, count, size int, order func(n int) rig.Order) error {
	return insertDocuments(ctx, r.orders, count, size, order)
}

func insertDocuments[T any](ctx context.Context, into *mongo.Collection, count, size int, document func(n int) T) error {
	return inBatches(ctx, count, size, document, func(_ int, documents []bson.Raw) error {
		_, err := into.InsertMany(ctx, documents)
		return err
	})
}

// inBatches gives write the orders, size at a time and in order. It encodes a batch while the last is written.
func inBatches[T any](ctx context.Context, count, size int, order func(n int) T, write func(batch int, orders []bson.Raw) error) error {
	writes, failed := errgroup.WithContext(ctx)
	writes.SetLimit(1)
	for first := 0; first < count && failed.Err() == nil; first += size {
		orders := make([]bson.Raw, min(size, count-first))
		for i := range orders {
			var err error
			orders[i], err = bson.Marshal(order(first + i))
			if err != nil {
				return errors.Join(err, writes.Wait())
			}
		}
		writes.Go(func() error { return write(first/size, orders) })
	}
	if err := cmp.Or(writes.Wait(), ctx.Err()); err != nil {
		return fmt.Errorf("insert orders: %w", err)
	}
	return nil
}

// updateOrders changes two small fields of each order from 0 to count-1. They are shuffled, because
// ascending keys would give lookups a locality that real updates lack.
func (r *round) updateOrders(ctx context.Context, count int) error {
	for numbers := range slices.Chunk(rand.New(rand.NewPCG(1, 1)).Perm(count), writeDocuments) {
		updates := make([]mongo.WriteModel, len(numbers))
		for i, n := range numbers {
			updates[i] = mongo.NewUpdateOneModel().SetFilter(bson.D{{Key: "_id", Value: rig.OrderID(n)}}).SetUpdate(rig.SetStatus("paid"))
		}
		if _, err := r.orders.BulkWrite(ctx, updates); err != nil {
			return fmt.Errorf("update orders: %w", err)
		}
	}
	return nil
}

// drainInserts measures tidemark alone on a new stream's backlog of inserts.
func (r *round) drainInserts(ctx context.Context, count, noteBytes int) (usage, error) {
	if err := r.beginStream(ctx); err != nil {
		return usage{}, err
	}
	if err := r.insertOrders(ctx, count, noteBytes); err != nil {
		return usage{}, err
	}
	return r.drain(ctx, count)
}
