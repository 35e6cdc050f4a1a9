package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

const maxTenants = 200

var tenantsGoal = atLeast(0.6)

var tenantsCase = benchCase{
	name: "tenants", rounds: slowRounds, measure: measureTenants,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts and then as many updates, %d at a time in each of %d databases in turn, into one table, beside the same from one collection",
			events, runLength, tenantCount(events))
	},
}

const tenantsConfiguration = `name: %[1]s
source:
  mongodb:
    url: ${MONGODB_URL}
    start: now
sinks:
  readmodel:
    postgres:
      url: ${POSTGRES_URL}
      tables:
        orders:
          from: /^%[1]s_(\d+)\.orders$/
          origin: tenant
`

// tenantCount reaches maxTenants well before the default number of events.
func tenantCount(events int) int { return max(2, min(maxTenants, events/100)) }

// backlogs is what a stream took for the inserts, and then for the updates.
type backlogs struct{ inserts, updates usage }

func measureTenants(ctx context.Context, r *round) ([]figure, error) {
	var many, one backlogs
	err := r.inTurn(
		r.part(ctx, "many", func(part *round) (err error) {
			many, err = part.drainTenants(ctx)
			return err
		}),
		r.part(ctx, "one", func(part *round) (err error) {
			if err := part.beginStream(ctx); err != nil {
				return err
			}
			one, err = part.drainSpread(ctx, []*mongo.Collection{part.unjournaled(part.name)})
			if err != nil {
				return err
			}
			return part.checkMirror(ctx)
		}))
	if err != nil {
		return nil, err
	}
	compare := func(what string, many, one usage) []figure {
		return []figure{
			rate(fmt.Sprintf("%s, %d tenants", what, tenantCount(r.events)), r.events, many.Wall),
			rate(what+", one collection", r.events, one.Wall),
			{name: what + ": ratio", value: one.Wall.Seconds() / many.Wall.Seconds(), decimals: 2, goal: tenantsGoal},
			peakMemory(what+": peak MiB", many, memoryGoal),
		}
	}
	return slices.Concat(compare("inserts", many.inserts, one.inserts), compare("updates", many.updates, one.updates)), nil
}

// unjournaled returns a database's orders for writes that do not wait for the journal. The servers are flushed before a
// backlog is drained.
func (r *round) unjournaled(database string) *mongo.Collection {
	return r.MongoDB.Database(database, options.Database().SetWriteConcern(writeconcern.W1())).Collection(mirrorTable)
}

func (r *round) drainTenants(ctx context.Context) (backlogs, error) {
	collections := make([]*mongo.Collection, tenantCount(r.events))
	for i := range collections {
		collections[i] = r.unjournaled(fmt.Sprint(r.name, "_", i))
		if err := collections[i].Database().CreateCollection(ctx, mirrorTable); err != nil {
			return backlogs{}, fmt.Errorf("create a collection: %w", err)
		}
	}
	if err := r.Configure(fmt.Sprintf(tenantsConfiguration, r.name)); err != nil {
		return backlogs{}, err
	}
	if _, err := r.Tidemark(ctx, "run", "--once"); err != nil {
		return backlogs{}, err
	}
	took, err := r.drainSpread(ctx, collections)
	for i := 0; i < len(collections) && err == nil; i++ {
		err = r.checkAndDropTenant(ctx, i, collections[i])
	}
	return took, err
}

func (r *round) checkAndDropTenant(ctx context.Context, origin int, orders *mongo.Collection) error {
	const view = "tenant_orders" // it goes with the table
	if err := r.exec(ctx, fmt.Sprintf("create or replace view %s as select id, doc from %s where tenant = '%d'", view, mirrorTable, origin)); err != nil {
		return err
	}
	tenant := *r
	tenant.orders = orders
	if err := tenant.check(ctx, view); err != nil {
		return fmt.Errorf("the tenant %d: %w", origin, err)
	}
	return orders.Database().Drop(ctx)
}

// drainSpread measures a backlog of inserts that go to the collections in turn, and then one that updates each order.
func (r *round) drainSpread(ctx context.Context, collections []*mongo.Collection) (took backlogs, err error) {
	err = inBatches(ctx, r.events, runLength, func(n int) rig.Order { return rig.NewOrder(n, 0) }, func(batch int, orders []bson.Raw) error {
		_, err := collections[batch%len(collections)].InsertMany(ctx, orders)
		return err
	})
	if err != nil {
		return took, err
	}
	took.inserts, err = r.apply(ctx, r.events)
	if err != nil {
		return took, err
	}
	if err := r.exec(ctx, "vacuum analyze "+mirrorTable); err != nil {
		return took, err
	}
	for _, batch := range rand.New(rand.NewPCG(1, 1)).Perm((r.events + runLength - 1) / runLength) {
		var ids bson.A
		for n := batch * runLength; n < min(r.events, (batch+1)*runLength); n++ {
			ids = append(ids, rig.OrderID(n))
		}
		if _, err := collections[batch%len(collections)].UpdateMany(ctx, bson.M{"_id": bson.M{"$in": ids}}, rig.SetStatus("paid")); err != nil {
			return took, fmt.Errorf("update orders: %w", err)
		}
	}
	took.updates, err = r.apply(ctx, r.events)
	return took, err
}
