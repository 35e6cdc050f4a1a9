package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func TestRevenueFollowsCopiesInsertsUpdatesAndDeletes(t *testing.T) {
	pool := integration.StartPostgres(t).Pool()
	err := integration.Apply(t, pool, []pipeline.Change[Order]{
		{Op: pipeline.OpCopy, Document: &Order{Cents: 500}},
		{Document: &Order{Cents: 300}},
		{Before: &Order{Cents: 500}, Document: &Order{Cents: 450}},
		{Before: &Order{Cents: 300}},
	}, revenue)
	if err != nil {
		t.Fatal(err)
	}
	var total int64
	if err := pool.QueryRow(t.Context(), `select cents from revenue`).Scan(&total); err != nil || total != 450 {
		t.Fatalf("the revenue is %d (%v), want 450", total, err)
	}
}

func TestRevenueSurvivesFailover(t *testing.T) {
	integration.Failover(t, integration.Scenario{
		Projectors: []postgres.Projector{revenue},
		Copy:       true,
		Setup: func(ctx context.Context, db integration.Databases) error {
			existing := make([]bson.M, 200)
			for i := range existing {
				existing[i] = bson.M{"_id": i, "cents": 100}
			}
			_, err := db.MongoDB.Collection("orders").InsertMany(ctx, existing)
			return errors.Join(err, keepImages(ctx, db.MongoDB))
		},
		Workload: func(ctx context.Context, r integration.Round) (err error) {
			orders, one := r.MongoDB.Collection("orders"), bson.M{"_id": r.Rand.IntN(250)}
			if r.Rand.IntN(5) == 0 {
				_, err = orders.DeleteOne(ctx, one)
			} else {
				price := bson.M{"$set": Order{Cents: r.Rand.Int64N(10_000)}}
				_, err = orders.UpdateOne(ctx, one, price, options.UpdateOne().SetUpsert(true))
			}
			return err
		},
		Check: revenueMatchesOrders,
	})
}

func revenueMatchesOrders(ctx context.Context, db integration.Databases) error {
	cursor, err := db.MongoDB.Collection("orders").Find(ctx, bson.M{})
	if err != nil {
		return err
	}
	var orders []Order
	if err := cursor.All(ctx, &orders); err != nil {
		return err
	}
	var got, want int64
	for _, order := range orders {
		want += order.Cents
	}
	if err := db.Postgres.QueryRow(ctx, `select cents from revenue`).Scan(&got); err != nil {
		return err
	}
	if got != want {
		return fmt.Errorf("the revenue is %d, but the orders add up to %d", got, want)
	}
	return nil
}

func TestProgramStopsGracefullyAndGoesOnFromThere(t *testing.T) {
	program := filepath.Join(t.TempDir(), "revenue")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, out)
	}
	rs, pg := integration.StartReplicaSet(t), integration.StartPostgres(t)
	db := integration.Databases{MongoDB: rs.Database(), Postgres: pg.Pool()}
	order := func(cents int64) {
		if _, err := db.MongoDB.Collection("orders").InsertOne(t.Context(), Order{Cents: cents}); err != nil {
			t.Fatal(err)
		}
	}

	order(1200) // for the copy to find
	for range 2 {
		cmd := exec.Command(program)
		cmd.Env = append(os.Environ(), "MONGODB_URL="+rs.URL(), "MONGODB_DATABASE="+db.MongoDB.Name(), "POSTGRES_URL="+pg.URL())
		p := integration.StartProcess(t, cmd)
		integration.Eventually(t, "the earlier orders", func() error { return revenueMatchesOrders(t.Context(), db) })
		order(500)
		integration.Eventually(t, "the revenue", func() error { return revenueMatchesOrders(t.Context(), db) })
		if code := p.Stop(); code != 0 {
			t.Fatalf("SIGTERM gave exit code %d", code)
		}
		order(70) // for the next start to find
	}
}
