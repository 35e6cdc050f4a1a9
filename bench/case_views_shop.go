package main

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const countries = 20

// shopStream is a stream of the collections orders and customers. Its name begins the names of its tables.
type shopStream string

const (
	tablesAlone     shopStream = "alone"
	tablesWithViews shopStream = "viewed"
)

const shopConfiguration = `name: %[1]s
source:
  mongodb:
    url: ${MONGODB_URL}
    database: %[1]s
sinks:
  %[2]s:
    postgres:
      url: ${POSTGRES_URL}
      tables:
        %[2]s_customers: {from: customers, id: bigint, columns: {name: text, country: text}}
        %[2]s_orders: {from: orders, id: objectid, columns: {customer: bigint, status: text, cents: {path: totalCents, type: bigint}}}
`

func (s shopStream) from() string {
	return fmt.Sprintf(" from %[1]s_orders o left join %[1]s_customers c on c.id = o.customer", s)
}

func (s shopStream) joinQuery() string {
	return "select o.id, o.status, o.cents, c.name, c.country" + s.from()
}

func (s shopStream) rollupQuery() string {
	return "select c.country, count(*) as orders, sum(o.cents) as cents" + s.from() + " group by c.country"
}

func (r *round) configureShop(s shopStream) error {
	file := fmt.Sprintf(shopConfiguration, r.name, s)
	if s == tablesWithViews {
		file += fmt.Sprintf("      views:\n        joined: {sql: %q}\n        revenue: {sql: %q}\n", s.joinQuery(), s.rollupQuery())
	}
	return r.Configure(file)
}

func country(n int) string { return fmt.Sprint("country ", n%countries) }

func (r *round) fillShop(ctx context.Context, customers, orders int, order func(n int) any) error {
	if err := insertDocuments(ctx, r.of("customers").orders, customers, writeDocuments, func(n int) bson.M {
		return bson.M{"_id": n, "name": fmt.Sprint("customer ", n), "country": country(n)}
	}); err != nil {
		return err
	}
	return insertDocuments(ctx, r.orders, orders, writeDocuments, order)
}

// copyShop measures a stream's first run.
func (r *round) copyShop(ctx context.Context, s shopStream) (usage, error) {
	if err := r.configureShop(s); err != nil {
		return usage{}, err
	}
	return meter(ctx, r.Rig, r.Binary(), "run", "--once")
}

func (r *round) drainShop(ctx context.Context, s shopStream, changes int) (usage, error) {
	if err := r.configureShop(s); err != nil {
		return usage{}, err
	}
	return r.apply(ctx, changes)
}

// checkViews requires the views to have exactly the rows of two queries, and their tables to equal the collections.
func (r *round) checkViews(ctx context.Context, join, rollup string) error {
	for view, query := range map[string]string{"joined": join, "revenue": rollup} {
		if err := r.CompareView(ctx, view, query); err != nil {
			return err
		}
	}
	if err := r.configureShop(tablesWithViews); err != nil {
		return err
	}
	_, err := r.Tidemark(ctx, "verify")
	return err
}

// clearShop also drops tidemark's schema, which has the views' hidden tables.
func (r *round) clearShop(ctx context.Context) error {
	if err := r.clear(ctx); err != nil {
		return err
	}
	return r.exec(ctx, fmt.Sprintf(`drop schema tidemark cascade;
drop table if exists joined, revenue, %[1]s_orders, %[1]s_customers, %[2]s_orders, %[2]s_customers cascade`, tablesAlone, tablesWithViews))
}
