package scenarios

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// tenants holds the collections that the table orders should have, by their origin.
type tenants map[string]*mongo.Collection

// useTenants makes the sink readmodel fill orders from the collections in from, with the origin column tenant. from and
// keys are YAML.
func (e *env) useTenants(from, keys string) {
	e.config.PostgresURL = ""
	e.config.Extra = fmt.Sprintf("  readmodel:\n    lanes: %d\n    postgres:\n      url: %q\n      tables:\n        orders: {from: %s, origin: tenant, %s}\n",
		e.config.Lanes, e.pg.URL(), from, keys)
}

// useTenantDatabases is useTenants for the collections that ordersOfTenant returns.
func (e *env) useTenantDatabases(keys string) {
	e.config.Database = ""
	e.useTenants(fmt.Sprintf(`'/^%s_(\w+)\.orders$/'`, e.db.Name()), keys)
}

func (e *env) ordersOfTenant(origin string) *mongo.Collection {
	return e.mongo.Client().Database(e.db.Name() + "_" + origin).Collection("orders")
}

// fill inserts documents with the _ids from 0 to n-1, which show the collection that they were first written to.
func (e *env) fill(c *mongo.Collection, n int) *mongo.Collection {
	e.t.Helper()
	docs := make([]bson.M, n)
	for id := range docs {
		docs[id] = bson.M{"_id": id, "n": 0, "of": fullName(c)}
	}
	_, err := c.InsertMany(e.t.Context(), docs)
	e.must(err)
	return c
}

func fullName(c *mongo.Collection) string { return c.Database().Name() + "." + c.Name() }

// moveCollection renames a collection, replaces any that has the new name, and returns the new one.
func (e *env) moveCollection(from, to *mongo.Collection) *mongo.Collection {
	e.t.Helper()
	e.adminCommand(bson.D{{Key: "renameCollection", Value: fullName(from)}, {Key: "to", Value: fullName(to)}, {Key: "dropTarget", Value: true}})
	return to
}

func (e *env) keepImages(c *mongo.Collection) *mongo.Collection {
	e.t.Helper()
	_ = c.Database().CreateCollection(e.t.Context(), c.Name()) // It may exist already.
	e.must(c.Database().RunCommand(e.t.Context(), bson.D{{Key: "collMod", Value: c.Name()}, {Key: "changeStreamPreAndPostImages", Value: bson.M{"enabled": true}}}).Err())
	return c
}

// plantStrayRow gives a tenant a row without a document, which any repair or rebuild of that tenant would remove.
func (e *env) plantStrayRow(origin string) {
	e.t.Helper()
	e.sql(`insert into orders (tenant, id, doc) values ('` + origin + `', 'stray', '{}')`)
}

func (e *env) wantStrayRows(origins string) {
	e.t.Helper()
	wantValue(e, `select coalesce(string_agg(tenant, ' ' order by tenant), '') from orders where id = 'stray'`, origins)
}

// compareTenants returns the first difference between the collections and orders, leaving the stray rows aside.
func (e *env) compareTenants(want tenants) error {
	var others []string
	err := e.pg.Pool().QueryRow(e.t.Context(), `select array(select distinct tenant from orders where tenant <> all($1))`,
		slices.AppendSeq([]string{}, maps.Keys(want))).Scan(&others)
	if err != nil {
		return err
	}
	if len(others) > 0 {
		return fmt.Errorf("orders has rows of %s", strings.Join(others, ", "))
	}
	for origin, c := range want {
		if err := e.compareMirror(c, `(select * from orders where tenant = '`+origin+`' and id <> 'stray') t`); err != nil {
			return err
		}
	}
	return nil
}

func (e *env) wantTenants(want tenants) {
	e.t.Helper()
	e.must(e.compareTenants(want))
}

func (e *env) awaitTenants(want tenants) {
	e.t.Helper()
	integration.Eventually(e.t, "orders to equal the tenants' collections", func() error { return e.compareTenants(want) })
}
