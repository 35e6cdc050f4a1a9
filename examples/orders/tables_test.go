package main

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
)

const customers, orders = 20, 150

func id(n int) bson.ObjectID { return bson.ObjectID{0: 1, 11: byte(n)} }

func save(ctx context.Context, collection *mongo.Collection, n int, document any) error {
	_, err := collection.UpdateByID(ctx, id(n), bson.M{"$set": document}, options.UpdateOne().SetUpsert(true))
	return err
}

// fillShop writes orders, and half of their customers.
func fillShop(ctx context.Context, shop *mongo.Database) (err error) {
	for n := 0; n < orders && err == nil; n++ {
		err = save(ctx, shop.Collection("orders"), n, Order{Customer: id(n % customers), Cents: 100})
	}
	for n := 0; n < customers/2 && err == nil; n++ {
		err = save(ctx, shop.Collection("customers"), n, Customer{Name: "Ada"})
	}
	return err
}

func TestSummarySurvivesFailover(t *testing.T) {
	integration.Failover(t, integration.Scenario{
		Projectors: summary,
		Copy:       true,
		// Leave out these two for three members and every fault.
		MongoDB: integration.StartReplicaSet(t),
		Faults:  []integration.Fault{integration.LoseCommitReply, integration.CutMongoDB, integration.CrashPostgres},
		Setup:   func(ctx context.Context, db integration.Databases) error { return fillShop(ctx, db.MongoDB) },
		Workload: func(ctx context.Context, r integration.Round) (err error) {
			customer, order := r.Rand.IntN(customers), r.Rand.IntN(orders)
			switch r.Rand.IntN(10) {
			case 0:
				_, err = r.MongoDB.Collection("customers").DeleteOne(ctx, bson.M{"_id": id(customer)})
			case 1:
				_, err = r.MongoDB.Collection("orders").DeleteOne(ctx, bson.M{"_id": id(order)})
			case 2, 3:
				err = save(ctx, r.MongoDB.Collection("customers"), customer, Customer{Name: fmt.Sprint("Ada ", r.N)})
			default:
				err = save(ctx, r.MongoDB.Collection("orders"), order, Order{Customer: id(customer), Cents: r.Rand.Int64N(10_000)})
			}
			return err
		},
		Check: summaryMatchesShop,
	})
}

// summaryMatchesShop has MongoDB do the same join.
func summaryMatchesShop(ctx context.Context, db integration.Databases) error {
	type row struct {
		ID, Customer, Name string
		Cents              int64
	}
	var want []row
	cursor, err := db.MongoDB.Collection("orders").Aggregate(ctx, []bson.M{
		{"$sort": bson.M{"_id": 1}},
		{"$lookup": bson.M{"from": "customers", "localField": "customer", "foreignField": "_id", "as": "found"}},
		{"$project": bson.M{"id": bson.M{"$toString": "$_id"}, "customer": bson.M{"$toString": "$customer"}, "name": bson.M{"$first": "$found.name"}, "cents": 1}},
	})
	if err == nil {
		err = cursor.All(ctx, &want)
	}
	if err != nil {
		return err
	}
	rows, _ := db.Postgres.Query(ctx, `select id, customer_id, coalesce(customer_name, ''), cents from order_summary order by id collate "C"`) // rows has the error
	got, err := pgx.CollectRows(rows, pgx.RowToStructByPos[row])
	if err != nil {
		return err
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("the summary is\n%v\nwant\n%v", got, want)
	}
	var revenue, sum int64
	for _, order := range want {
		sum += order.Cents
	}
	if err := db.Postgres.QueryRow(ctx, `select cents from revenue`).Scan(&revenue); err != nil {
		return err
	}
	if revenue != sum {
		return fmt.Errorf("the revenue is %d, but the orders add up to %d", revenue, sum)
	}
	return nil
}
