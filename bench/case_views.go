package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const (
	ordersPerCustomer = 10
	// One in so many updates moves an order to another customer, and as many move a customer to another country.
	moveShare = 50
)

var viewsCase = benchCase{
	name: "views", rounds: speedRounds, measure: measureViews,
	about: func(events int) string {
		return fmt.Sprintf("%d updates with a join and a rollup of %d groups as views, beside the tables alone; with %[1]d orders and with %[3]d",
			events, countries, 10*events)
	},
}

var viewsGoal, viewsGrowthGoal = atLeast(0.4), atLeast(0.67)

// viewCosts is what one backlog took, and what Postgres took to compute both queries whole.
type viewCosts struct {
	alone, withViews      usage
	refresh, concurrently time.Duration
}

func (c viewCosts) ratio() float64 { return c.alone.Wall.Seconds() / c.withViews.Wall.Seconds() }

func (c viewCosts) figures(prefix string, events int, ratioGoal goal) []figure {
	return []figure{
		rate(prefix+"with views", events, c.withViews.Wall),
		rate(prefix+"the tables alone", events, c.alone.Wall),
		{name: prefix + "ratio", value: c.ratio(), decimals: 2, goal: ratioGoal},
		peakMemory(prefix+"peak MiB", c.withViews, memoryGoal),
		milliseconds(prefix+"the views' ms for 1,000 updates", (c.withViews.Wall-c.alone.Wall)*1000/time.Duration(events)),
		milliseconds(prefix+"ms for one REFRESH MATERIALIZED VIEW of both", c.refresh),
		milliseconds(prefix+"ms for the same with CONCURRENTLY", c.concurrently),
	}
}

func measureViews(ctx context.Context, r *round) ([]figure, error) {
	small, err := r.drainIntoViews(ctx, r.events)
	if err != nil {
		return nil, err
	}
	large, err := r.drainIntoViews(ctx, 10*r.events)
	if err != nil {
		return nil, fmt.Errorf("with ten times the rows: %w", err)
	}
	return slices.Concat(small.figures("", r.events, viewsGoal), large.figures("ten times the rows: ", r.events, goal{}),
		[]figure{{name: "that ratio, as a share of the first", value: large.ratio() / small.ratio(), decimals: 2, goal: viewsGrowthGoal}}), nil
}

// drainIntoViews gives one backlog of updates to two streams, of which one has the views.
func (r *round) drainIntoViews(ctx context.Context, orders int) (costs viewCosts, err error) {
	customers := max(1, orders/ordersPerCustomer)
	if err := r.fillShop(ctx, customers, orders, func(n int) any { return rig.NewCustomersOrder(n, customers) }); err != nil {
		return costs, err
	}
	for _, stream := range []shopStream{tablesAlone, tablesWithViews} {
		if _, err := r.copyShop(ctx, stream); err != nil {
			return costs, err
		}
	}
	if err := r.exec(ctx, fmt.Sprintf(`create materialized view refreshed_join as %s; create unique index on refreshed_join (id);
create materialized view refreshed_rollup as %s; create unique index on refreshed_rollup (country)`,
		tablesAlone.joinQuery(), tablesAlone.rollupQuery())); err != nil {
		return costs, err
	}
	if err := r.exec(ctx, "vacuum analyze"); err != nil {
		return costs, err
	}
	if err := r.updateShop(ctx, customers, orders); err != nil {
		return costs, err
	}
	if err := r.inTurn(func() (err error) {
		costs.alone, err = r.drainShop(ctx, tablesAlone, r.events)
		return err
	}, func() (err error) {
		costs.withViews, err = r.drainShop(ctx, tablesWithViews, r.events)
		return err
	}); err != nil {
		return costs, err
	}
	// This one comes first, because its time depends on how many rows have changed.
	costs.concurrently, err = r.timeRefresh(ctx, "concurrently")
	if err != nil {
		return costs, err
	}
	costs.refresh, err = r.timeRefresh(ctx, "")
	if err != nil {
		return costs, err
	}
	if err := r.checkViews(ctx, "table refreshed_join", "table refreshed_rollup"); err != nil {
		return costs, err
	}
	return costs, r.clearShop(ctx)
}

// updateShop makes r.events updates, each of which changes both views. No order is updated twice, and they are shuffled.
func (r *round) updateShop(ctx context.Context, customers, orders int) error {
	random := rand.New(rand.NewPCG(1, 1))
	for numbers := range slices.Chunk(random.Perm(orders)[:r.events], writeDocuments) {
		updates := map[string][]mongo.WriteModel{}
		for i, n := range numbers {
			collection, id, update := "orders", any(rig.OrderID(n)), bson.M{"$inc": bson.M{"totalCents": 1}}
			switch i % moveShare {
			case 1:
				update["$set"] = bson.M{"customer": random.IntN(customers)}
			case 2:
				collection, id = "customers", random.IntN(customers)
				update = bson.M{"$set": bson.M{"name": fmt.Sprint("moved with order ", n), "country": country(random.IntN(countries))}}
			}
			updates[collection] = append(updates[collection], mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": id}).SetUpdate(update))
		}
		for collection, models := range updates {
			if _, err := r.of(collection).orders.BulkWrite(ctx, models); err != nil {
				return fmt.Errorf("update %s: %w", collection, err)
			}
		}
	}
	return nil
}

func (r *round) timeRefresh(ctx context.Context, mode string) (time.Duration, error) {
	if err := r.settle(ctx); err != nil {
		return 0, err
	}
	began := time.Now()
	err := r.exec(ctx, fmt.Sprintf("refresh materialized view %[1]s refreshed_join; refresh materialized view %[1]s refreshed_rollup", mode))
	return time.Since(began), err
}

// fanOut gives a million by default.
func fanOut(events int) int { return 20 * events }

var viewMemoryCase = benchCase{
	name: "memory-view", rounds: memoryRounds, measure: measureViewMemory,
	about: func(events int) string {
		return fmt.Sprintf("one update to a customer, which changes %d rows of a view", fanOut(events))
	},
}

func measureViewMemory(ctx context.Context, r *round) ([]figure, error) {
	if err := r.fillShop(ctx, 1, fanOut(r.events), func(n int) any {
		return bson.M{"_id": rig.OrderID(n), "customer": 0, "status": "placed", "totalCents": n}
	}); err != nil {
		return nil, err
	}
	first, err := r.copyShop(ctx, tablesWithViews)
	if err != nil {
		return nil, err
	}
	if _, err := r.of("customers").orders.UpdateByID(ctx, 0, bson.M{"$set": bson.M{"name": "renamed", "country": country(1)}}); err != nil {
		return nil, fmt.Errorf("update the customer: %w", err)
	}
	used, err := r.drainShop(ctx, tablesWithViews, 1)
	if err != nil {
		return nil, err
	}
	if err := r.checkViews(ctx, tablesWithViews.joinQuery(), tablesWithViews.rollupQuery()); err != nil {
		return nil, err
	}
	return []figure{
		peakMemory("the first run, which parses the queries: peak MiB", first, goal{}),
		peakMemory("the update: peak MiB", used, memoryGoal),
		seconds("the update: seconds", used),
	}, r.clearShop(ctx)
}
