package kafka_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

func routeTests() map[string]func(*rig) {
	tests := map[string]func(*rig){
		"SharedKeysAreComparedByDocument": sharedKeysAreComparedByDocument,
		"SkippedOperationsAreNoFindings":  skippedOperationsAreNoFindings,
		"ParkedChangeDeletesItsOldKey":    parkedChangeDeletesItsOldKey,
		"ChosenTopicsAreChecked":          chosenTopicsAreChecked,
	}
	for name, bridge := range map[string]kafka.BridgeConfig{
		"Tidemark":   {Tombstones: new(true)},
		"Debezium":   {Format: kafka.FormatDebezium, Schemas: true},
		"MongoKafka": {Format: kafka.FormatMongoKafka, Unwrap: kafka.UnwrapTombstone},
	} {
		tests["RoutesAreRebuilt"+name] = func(r *rig) { routesAreRebuilt(r, bridge) }
	}
	return tests
}

func (d *routeDriver) notDrafts() bson.Raw {
	return d.marshal(bson.D{{Key: "status", Value: bson.M{"$ne": "draft"}}})
}

// routesAreRebuilt takes a compacted topic through a route's edits: for one collection, shared by two, and keyed by a field.
func routesAreRebuilt(r *rig, bridge kafka.BridgeConfig) {
	compacted := kafka.Config{TopicConfig: map[string]string{"cleanup.policy": "compact"}}
	d := newRouteDriver(r, compacted, withRoute(bridge, route.Route{Collections: []string{"orders_a"}, Topic: r.name}))
	d.send(d.put("orders_a", markedOrder{ID: 1, Customer: "ann"}), d.put("orders_a", markedOrder{ID: 2, Customer: "bob"}))

	d.deploy(withRoute(bridge, route.Route{Topic: r.name}))
	d.put("orders_b", markedOrder{ID: 1, Customer: "cy"})
	d.put("orders_b", markedOrder{ID: 2, Customer: "di"})
	d.walk(rebuildWalk())
	d.wantLastRecords()
	d.send(d.put("orders_b", markedOrder{ID: 3, Customer: "ed"}), d.drop("orders_a", 2))
	d.drop("orders_b", 1)
	d.put("orders_a", markedOrder{ID: 1, Customer: "ann", Status: "paid"})
	d.wantFound(d.walk(repairWalk()), "extra orders_b: 1; different orders_a: 1")
	d.wantLastRecords()

	d.deploy(withRoute(bridge, route.Route{Topic: r.name, Key: "customer", Where: d.notDrafts()}))
	d.put("orders_a", markedOrder{ID: 4, Customer: "flo", Status: "draft"})
	d.walk(rebuildWalk())
	d.wantLastRecords()
	d.send(
		d.put("orders_a", markedOrder{ID: 4, Customer: "flo"}), d.put("orders_a", markedOrder{ID: 5, Customer: "gus"}),
		d.put("orders_a", markedOrder{ID: 5, Customer: "hal"}), d.put("orders_b", markedOrder{ID: 3, Customer: "ed", Status: "draft"}),
	)
	d.wantLastRecords()

	// These changes are lost. The key di passes to another document, and must not be removed with the one that had it.
	d.drop("orders_b", 2)
	d.put("orders_a", markedOrder{ID: 1, Customer: "di"})
	d.put("orders_a", markedOrder{ID: 4, Customer: "flo", Status: "draft"})
	d.put("orders_a", markedOrder{ID: 5, Customer: "ida"})
	moveOn := func() pipeline.Event { return d.put("orders_a", markedOrder{ID: 5, Customer: "jo"}) }
	d.wantFound(d.walk(repairWalk(), moveOn), "extra orders_a: 1 orders_a: 4 orders_a: 5 orders_b: 2", "that they share: 1.")
	d.wantLastRecords()
	d.wantFound(d.walk(verifyWalk()), "")
}

// story returns the records of the test's topic, which has one partition and the tidemark format, as KEY:OP:_ID.
func (d *routeDriver) story() string {
	var lines []string
	for _, record := range d.cluster.Records(d.name) {
		var value struct {
			Op  string
			Key struct {
				ID int `json:"_id"`
			}
		}
		d.must(json.Unmarshal(record.Value, &value))
		lines = append(lines, fmt.Sprintf("%s:%s:%d", record.Key, value.Op, value.Key.ID))
	}
	return strings.Join(lines, " ")
}

func (d *routeDriver) wantStory(want string) {
	d.Helper()
	if got := d.story(); got != want {
		d.Fatalf("the topic holds\n%s, want\n%s", got, want)
	}
}

func sharedKeysAreComparedByDocument(r *rig) {
	byCustomer := route.Route{Topic: r.name, Key: "customer", IncludeFields: []string{"mark"}}
	d := newRouteDriver(r, kafka.Config{Partitions: 1}, withRoute(kafka.BridgeConfig{}, byCustomer))
	put := func(id int, customer string) pipeline.Event {
		return d.put("orders_a", markedOrder{ID: id, Customer: customer})
	}
	d.send(put(1, "ann"), put(2, "ann"), put(3, "ann"), put(4, "ann"), put(2, "bob"), d.drop("orders_a", 4))
	put(1, "ann")
	d.drop("orders_a", 3)
	put(5, "")
	d.wantFound(d.walk(repairWalk()), "extra 3; different 1; unfit 5")
	d.wantStory("ann:insert:1 ann:insert:2 ann:insert:3 ann:insert:4 ann:delete:2 bob:replace:2 ann:delete:4 ann:copy:1 ann:delete:3")

	d.must(d.client.ProduceSync(d.Context(), &kgo.Record{Topic: r.name, Key: []byte("bob")}).FirstErr())
	d.wantFound(d.walk(verifyWalk()), "missing 2; unfit 5")
}

func skippedOperationsAreNoFindings(r *rig) {
	inserts := route.Route{Topic: r.name, Operations: []pipeline.Op{pipeline.OpCopy, pipeline.OpInsert}, Collections: []string{"orders_a"}}
	d := newRouteDriver(r, kafka.Config{Partitions: 1}, withRoute(kafka.BridgeConfig{}, inserts))
	put := func(id int) pipeline.Event { return d.put("orders_a", markedOrder{ID: id}) }
	d.send(put(1), put(2), put(1), d.drop("orders_a", 2))
	put(3)
	d.wantFound(d.walk(repairWalk()), "missing 3", "does not publish every delete", "leave out changes: 1.")
	d.wantStory("1:insert:1 2:insert:2 3:copy:3")
}

// parking takes the lease again, for a process that parks bad events.
func (d *routeDriver) parking() {
	d.must(d.lease.Release(d.Context(), nil))
	bid := d.bid("a", time.Minute)
	bid.Park = true
	var err error
	d.lease, err = d.store.Acquire(d.Context(), bid)
	d.must(err)
	d.must(d.lease.Fence(d.Context()))
}

func (d *routeDriver) parked() []pipeline.Parked {
	entries, err := d.store.Parked(d.Context(), d.name, 0)
	d.must(err)
	return entries
}

func parkedChangeDeletesItsOldKey(r *rig) {
	byCustomer := route.Route{Topic: r.name, Key: "customer", Operations: []pipeline.Op{pipeline.OpInsert, pipeline.OpDelete, pipeline.OpReplace}}
	d := newRouteDriver(r, kafka.Config{Partitions: 1, MaxRequestBytes: 1 << 16}, withRoute(kafka.BridgeConfig{}, byCustomer))
	d.parking()
	put := func(o markedOrder) pipeline.Event { return d.put("orders_a", o) }
	large := randomBytes(1 << 17)
	d.send(put(markedOrder{ID: 1, Customer: "ann"}), put(markedOrder{ID: 2, Customer: "bob"}))
	d.send(put(markedOrder{ID: 1, Customer: "cy", Padding: large}), put(markedOrder{ID: 2}), put(markedOrder{ID: 1, Customer: "di"}))

	skipped := put(markedOrder{ID: 1, Customer: "di"})
	skipped.Op = pipeline.OpUpdate
	d.send(skipped, put(markedOrder{ID: 2, Customer: "ed"}))
	entries := d.parked()
	if len(entries) != 1 || entries[0].Event.Key != "1" || entries[0].Whole {
		d.Fatalf("parked: %+v", entries)
	}
	entries[0].Event = d.eventOf(pipeline.OpReplace, orderID{"orders_a", 1})
	entries[0].Event.Reread = true
	d.commit(func(a pipeline.Attempt) error { return a.(pipeline.Unparker).Retry(d.Context(), entries) })
	d.wantStory("ann:insert:1 bob:insert:2 ann:delete:1 bob:delete:2 cy:delete:1 ed:replace:2 di:replace:1")
}

func chosenTopicsAreChecked(r *rig) {
	named := route.Route{Patterns: []*regexp.Regexp{regexp.MustCompile(`^to (.*)$`)}, Topic: "{1}", CollectionInKey: new(false)}
	config := kafka.Config{Partitions: 1, CheckpointTopic: r.name + ".ledger"}
	d := newRouteDriver(r, config, withRoute(kafka.BridgeConfig{}, named))
	_, err := r.admin.CreateTopic(r.Context(), 1, 1, nil, r.name+".taken")
	d.must(err)
	for _, topic := range []string{
		"with space", "..", r.name + ".ledger", r.name + "_ledger", "tidemark.other.sink.checkpoint", "tidemark_other_checkpoint",
		"__consumer_offsets", r.name + "_taken",
	} {
		change := d.put("to "+topic, markedOrder{ID: 1})
		err := d.try(func(a pipeline.Attempt) error { return a.Project(d.Context(), []pipeline.Event{change}) }, true)
		if fault, ok := errors.AsType[*recovery.Fault](err); !ok || fault.Cause != recovery.BadEvent {
			d.Errorf("a record for the topic %q gives %v", topic, err)
		}
	}
	d.send(d.put("to "+r.name, markedOrder{ID: 1}))
	d.wantStory("1:insert:1")
	for _, record := range d.cluster.Records(config.CheckpointTopic) {
		if orderMarks.Match(record.Value) {
			d.Errorf("the checkpoint topic has %s", record.Value)
		}
	}
}
