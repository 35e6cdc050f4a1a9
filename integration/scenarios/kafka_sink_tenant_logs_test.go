package scenarios

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// The tenants' collections have one name, and their aggregates have the same key and sequences. The _ids fall as the
// sequences rise.
func routesEachTenantsLogInOrder(e *env) {
	e.config.Start, e.config.Database = "", ""
	name := e.db.Name()
	e.useKafkaSink(fmt.Sprintf(`collections: ['/^%[1]s[._]/'], routes: [
      {from: '/^%[1]s_(live\w+)\.orders$/', topic: '%[1]s.orders.{1}', key: customerId, sequence: version, copy: false,
        operations: [insert, update], where: {status: {$ne: draft}}, include_fields: [total, status], headers: {tenant: '{1}', op: '{op}'}},
      {from: '/^%[1]s_(\w+)\.orders$/', topic: '%[1]s.orders.{1}', key: customerId, sequence: version, where: {status: {$ne: draft}}}]`, name))
	appendTo := func(tenant string, versions ...int) {
		for _, version := range versions {
			event := bson.D{{Key: "_id", Value: 10 - version}, {Key: "customerId", Value: "ann"}, {Key: "version", Value: version}}
			_, err := e.ordersOfTenant(tenant).InsertOne(e.t.Context(), event)
			e.must(err)
		}
	}
	index := func(tenants ...string) {
		for _, tenant := range tenants {
			keys := bson.D{{Key: "customerId", Value: 1}, {Key: "version", Value: 1}}
			_, err := e.ordersOfTenant(tenant).Indexes().CreateOne(e.t.Context(), mongo.IndexModel{Keys: keys, Options: options.Index().SetUnique(true)})
			e.must(err)
		}
	}
	want := func(records map[string]string) {
		e.t.Helper()
		for tenant, ofAnn := range records {
			e.wantRouted(name+".orders."+tenant, map[string]string{"ann": ofAnn})
		}
	}

	appendTo("a", 2, 3, 1)
	appendTo("b", 2, 1)
	appendTo("live1", 1)
	e.insertInto("notes", bson.M{"_id": 1})
	e.wantText(e.tidemark(2, "run", "--once"),
		`db.getSiblingDB("`+name+`_a").getCollection("orders").createIndex({"customerId":1,"version":1}`, "also missing in "+name+"_b.orders")
	index("a", "b")
	e.wantText(e.tidemark(0, "run", "--once"), name+"_live1.orders", "two events can get the same sequence")

	index("c")
	appendTo("a", 4)
	appendTo("b", 3, 4)
	appendTo("c", 1, 2)
	appendTo("live1", 2, 3)
	appendTo("live2", 1, 2)
	e.runOnce()
	want(map[string]string{
		"a": "copy:9 copy:8 copy:7 insert:6", "b": "copy:9 copy:8 insert:7 insert:6", "c": "insert:9 insert:8",
		"live1": "insert:8 insert:7", "live2": "insert:9 insert:8",
	})
	e.wantText(e.tidemark(0, "verify", "events"), "logs(*): 10 documents checked, no difference", "a pattern: 1 document checked, equal")

	// A sequence that falls is a bad event. It is skipped for its own tenant only, although another has the same document.
	appendTo("a", 5)
	appendTo("c", 6, 5)
	e.wantText(e.wantHalt("bad-event"), "its sequence does not rise")
	e.skipHalt()
	e.tidemark(0, "rebuild", "events.logs(*)")
	want(map[string]string{
		"a": "copy:9 copy:8 copy:7 insert:6 insert:5 copy:9 copy:8 copy:7 copy:6 copy:5",
		"c": "insert:9 insert:8 insert:4 copy:9 copy:8 copy:4",
	})
}
