package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

// pace is the time between orders. It makes the story slow enough to follow on a fast machine.
const pace = 10 * time.Millisecond

const customers = 40

var countries = []string{"Brazil", "Japan", "Kenya", "Portugal"}

// shop writes orders, and counts the changes that MongoDB acknowledges. One goroutine may write while
// others read the counts.
type shop struct {
	orders, customers *mongo.Collection
	next              int // the number of the next order

	inserts, updates, deletes, transactions atomic.Int64
	// moves counts the changes to customers. The other counts are of orders.
	moves atomic.Int64
}

func newShop(client *mongo.Client) *shop {
	db := client.Database("shop")
	return &shop{orders: db.Collection("orders"), customers: db.Collection("customers")}
}

func (s *shop) orderChanges() int64 { return s.inserts.Load() + s.updates.Load() + s.deletes.Load() }

func (s *shop) changes() int64 { return s.orderChanges() + s.moves.Load() }

// stock inserts the customers and the orders that tidemark is to find, which count as no change.
func (s *shop) stock(ctx context.Context, count int) error {
	people := make([]bson.M, customers)
	for n := range people {
		people[n] = bson.M{"_id": n, "name": fmt.Sprint("Customer ", n), "country": countries[n%len(countries)]}
	}
	if _, err := s.customers.InsertMany(ctx, people); err != nil {
		return err
	}
	orders := make([]rig.CustomersOrder, count)
	for n := range orders {
		orders[n] = rig.NewCustomersOrder(n, customers)
	}
	s.next = count
	_, err := s.orders.InsertMany(ctx, orders)
	return err
}

// trade writes until closing is closed. It finishes the write that it is in, so the counts are exact.
func (s *shop) trade(ctx context.Context, closing <-chan struct{}) error {
	ticker := time.NewTicker(pace)
	defer ticker.Stop()
	for {
		select {
		case <-closing:
			return nil
		case <-ticker.C:
			if err := s.serve(ctx); err != nil {
				return fmt.Errorf("write an order: %w", err)
			}
		}
	}
}

// serve places an order and then changes an earlier one or a customer. Some of those orders are old enough to have
// been placed on the other side of the kill. One that does not exist makes no change, and counts as none.
func (s *shop) serve(ctx context.Context) error {
	n, err := s.place(ctx)
	switch {
	case err != nil:
		return err
	case n%50 == 49:
		return s.exchange(ctx, n/2)
	case n%10 == 9:
		result, err := s.orders.DeleteOne(ctx, bson.D{{Key: "_id", Value: rig.OrderID(n / 3)}})
		if err == nil {
			s.deletes.Add(result.DeletedCount)
		}
		return err
	case n%10 == 4:
		result, err := s.customers.UpdateByID(ctx, n/10%customers, bson.M{"$set": bson.M{"country": countries[n%7%len(countries)]}})
		if err == nil {
			s.moves.Add(result.ModifiedCount)
		}
		return err
	case n%3 == 0:
		return s.setStatus(ctx, n/2, "shipped")
	default:
		return s.setStatus(ctx, n-3, "paid")
	}
}

// place inserts the next order and returns its number.
func (s *shop) place(ctx context.Context) (int, error) {
	if _, err := s.orders.InsertOne(ctx, rig.NewCustomersOrder(s.next, customers)); err != nil {
		return 0, err
	}
	s.inserts.Add(1)
	s.next++
	return s.next - 1, nil
}

func (s *shop) setStatus(ctx context.Context, n int, status string) error {
	result, err := s.orders.UpdateByID(ctx, rig.OrderID(n), rig.SetStatus(status))
	if err == nil {
		s.updates.Add(result.ModifiedCount)
	}
	return err
}

// exchange marks order n as returned and places another, in one transaction.
func (s *shop) exchange(ctx context.Context, n int) error {
	session, err := s.orders.Database().Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	// The driver may run the function again, so nothing is counted before the commit.
	var returned *mongo.UpdateResult
	if _, err := session.WithTransaction(ctx, func(ctx context.Context) (_ any, err error) {
		returned, err = s.orders.UpdateByID(ctx, rig.OrderID(n), rig.SetStatus("returned"))
		if err != nil {
			return nil, err
		}
		return s.orders.InsertOne(ctx, rig.NewCustomersOrder(s.next, customers))
	}); err != nil {
		return err
	}
	s.next++
	s.inserts.Add(1)
	s.updates.Add(returned.ModifiedCount)
	s.transactions.Add(1)
	return nil
}
