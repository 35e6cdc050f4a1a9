package scenarios

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// wantRouted checks the records of each key of a topic in the tidemark format. Each is written OP:_ID.
func (e *env) wantRouted(topic string, want map[string]string) {
	e.t.Helper()
	got, ids := map[string]string{}, map[string]bool{}
	for _, r := range e.kafka.Records(topic) {
		record := struct {
			ID, Op string
			Key    struct {
				ID int `json:"_id"`
			}
		}{Op: "tombstone"}
		if r.Value != nil {
			e.must(json.Unmarshal(r.Value, &record))
			if ids[record.ID] {
				e.t.Errorf("two records have the id %s", record.ID)
			}
		}
		ids[record.ID] = true
		got[string(r.Key)] = strings.TrimSpace(fmt.Sprintf("%s %s:%d", got[string(r.Key)], record.Op, record.Key.ID))
	}
	if !maps.Equal(got, want) {
		e.t.Fatalf("%s holds\n%q, want\n%q", topic, got, want)
	}
}

func runsTheManualsRoutes(e *env) {
	enter, _ := e.shellFor("docs/routes.md", "KAFKA_BROKERS="+e.brokers())
	order := func(id int, customer, status string) bson.M {
		return bson.M{"_id": id, "customerId": customer, "status": status, "card": "SECRET"}
	}
	e.insertInto("orders", order(1, "ann", "paid"), order(2, "ann", "draft"))
	e.insertInto("visits_eu", bson.M{"_id": 1, "page": "/", "address": "SECRET"})
	e.wantText(e.awaitExit(enter("bin/tidemark run --once"), 2), "keeps no before-images", "changeStreamPreAndPostImages")
	e.keepImages(e.orders)
	e.awaitExit(enter("bin/tidemark run --once"), 0)

	e.update(e.orders, 2, bson.M{"$set": bson.M{"status": "paid", "card": "SECRET too"}})
	e.update(e.orders, 1, bson.M{"$set": bson.M{"customerId": "bob"}})
	e.update(e.orders, 2, bson.M{"$set": bson.M{"status": "draft"}})
	e.remove(e.orders, 2)
	e.remove(e.orders, 1)
	e.insertInto("orders", order(3, "bob", "paid"))
	e.insertInto("visits_us", bson.M{"_id": 1, "page": "/"})
	e.update(e.db.Collection("visits_us"), 1, bson.M{"$set": bson.M{"address": "SECRET"}})
	e.awaitExit(enter("bin/tidemark run --once"), 0)
	e.wantText(e.awaitExit(enter("bin/tidemark verify events"), 0), "orders: 1 document checked, equal", "2 documents checked, equal")

	orders, visits := e.db.Name()+".orders-by-customer", e.db.Name()+".visits"
	e.wantRouted(orders, map[string]string{"ann": "copy:1 update:2 delete:1 delete:2", "bob": "update:1 delete:1 insert:3"})
	key := `{"collection":"` + e.db.Name() + `.visits_%s","id":"1"}`
	e.wantRouted(visits, map[string]string{fmt.Sprintf(key, "eu"): "copy:1", fmt.Sprintf(key, "us"): "insert:1 update:1"})
	var headers []string
	for _, r := range e.kafka.Records(visits) {
		headers = append(headers, fmt.Sprintf("%s", r.Headers))
	}
	slices.Sort(headers)
	e.wantText(strings.Join(headers, ""), "[{op copy} {site eu}][{op insert} {site us}][{op update} {site us}]")
	if text := e.topicText(orders) + e.topicText(visits); strings.Contains(text, "SECRET") {
		e.t.Fatalf("an excluded field was published:\n%s", text)
	}
}

func routesALogAndACollectionWithoutItsCopy(e *env) {
	e.config.Start = ""
	use := func(ofOrders string) {
		e.useKafkaSink("routes: [{from: ledger, key: account, sequence: n}, {from: [/^audit/, /^typo/], copy: false}, {from: orders" + ofOrders + "}]")
	}
	index := mongo.IndexModel{Keys: bson.D{{Key: "account", Value: 1}, {Key: "n", Value: 1}}, Options: options.Index().SetUnique(true)}
	_, err := e.db.Collection("ledger").Indexes().CreateOne(e.t.Context(), index)
	e.must(err)
	e.insertInto("ledger", bson.M{"_id": 1, "account": "a", "n": 2}, bson.M{"_id": 2, "account": "a", "n": 1})
	e.insertInto("audit", bson.M{"_id": 1})
	e.insertInto("orders", bson.M{"_id": 1, "customer": "ann"})
	e.keepImages(e.orders)
	use("")
	e.wantCheck(0, "warning: takes the route from /^typo/")
	e.runOnce()

	e.insertInto("ledger", bson.M{"_id": 3, "account": "a", "n": 3})
	e.insertInto("audit", bson.M{"_id": 2})
	use(", key: customer")
	e.runAdvised(e.wantHalt("mapping-changed"), "rebuild")
	e.tidemark(0, "verify", "events")
	e.wantRouted(e.ordersTopic(), map[string]string{"1": "copy:1 tombstone:0", "ann": "copy:1"})
	e.wantRouted(e.topic("ledger"), map[string]string{"a": "copy:2 copy:1 insert:3"})
	e.wantRouted(e.topic("audit"), map[string]string{"2": "insert:2"})
}
