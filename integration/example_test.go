package integration_test

import (
	"context"
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// countOrders is the projector under test. A count shows a repeated change, which an upsert would hide.
var countOrders = postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error {
	_, err := tx.Exec(ctx, `update order_count set n = n + 1`)
	return err
})

func ExampleFailover() {
	var t *testing.T // the argument of your test function

	integration.Failover(t, integration.Scenario{
		Projectors: []postgres.Projector{countOrders},
		Setup: func(ctx context.Context, db integration.Databases) error {
			_, err := db.Postgres.Exec(ctx, `create table order_count as select 0 as n`)
			return err
		},
		Workload: func(ctx context.Context, round integration.Round) error {
			_, err := round.MongoDB.Collection("orders").InsertOne(ctx, bson.M{"_id": round.N})
			return err
		},
		Check: func(ctx context.Context, db integration.Databases) error {
			want, err := db.MongoDB.Collection("orders").CountDocuments(ctx, bson.M{})
			if err != nil {
				return err
			}
			var got int64
			if err := db.Postgres.QueryRow(ctx, `select n from order_count`).Scan(&got); err != nil {
				return err
			}
			if got != want {
				return fmt.Errorf("counted %d of %d orders", got, want)
			}
			return nil
		},
	})
}
