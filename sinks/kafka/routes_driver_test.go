package kafka_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// routeDriver is a walkDriver with several collections, whose changes have before-images.
type routeDriver struct {
	*walkDriver
	orders map[orderID]markedOrder
}

type orderID struct {
	collection string
	id         int
}

// markedOrder is a document. Mark shows its collection, _id and version in every format.
type markedOrder struct {
	ID       int    `bson:"_id"`
	Customer string `bson:"customer,omitempty"`
	Status   string `bson:"status"`
	Mark     string `bson:"mark"`
	Padding  []byte `bson:"padding,omitempty"`
}

var (
	everyOrders = []*regexp.Regexp{regexp.MustCompile(`^orders_`)}
	orderMarks  = regexp.MustCompile(`<\w+:\d+:\d+>`)
)

func newRouteDriver(r *rig, config kafka.Config, bridge kafka.BridgeConfig) *routeDriver {
	return &routeDriver{walkDriver: newWalkDriver(r, config, bridge), orders: map[orderID]markedOrder{}}
}

func withRoute(bridge kafka.BridgeConfig, r route.Route) kafka.BridgeConfig {
	if len(r.Collections) == 0 && len(r.Patterns) == 0 {
		r.Patterns = everyOrders
	}
	bridge.Routes = []route.Route{r}
	return bridge
}

func (d *routeDriver) raw(o markedOrder) bson.Raw {
	data, err := bson.Marshal(o)
	d.must(err)
	return data
}

func (d *routeDriver) eventOf(op pipeline.Op, id orderID) pipeline.Event {
	e := pipeline.Event{
		Op: op, Match: id.collection, Namespace: pipeline.Namespace{Database: d.name, Collection: id.collection},
		ID: d.raw(markedOrder{ID: id.id}).Lookup("_id"), Key: strconv.Itoa(id.id), Position: laneAt(d.step).Checkpoint.Position,
	}
	if o, exists := d.orders[id]; exists {
		e.Document = d.raw(o)
	}
	return e
}

// put and drop change a document, and return an event that the test may publish or lose.
func (d *routeDriver) put(collection string, o markedOrder) pipeline.Event {
	id := orderID{collection, o.ID}
	before, existed := d.orders[id]
	d.versions++
	o.Mark = fmt.Sprintf("<%s:%d:%d>", collection, o.ID, d.versions)
	d.orders[id] = o
	e := d.eventOf(pipeline.OpInsert, id)
	if existed {
		e.Op, e.Before = pipeline.OpReplace, d.raw(before)
	}
	return e
}

func (d *routeDriver) drop(collection string, number int) pipeline.Event {
	id := orderID{collection, number}
	before := d.raw(d.orders[id])
	delete(d.orders, id)
	e := d.eventOf(pipeline.OpDelete, id)
	e.Before = before
	return e
}

func (d *routeDriver) send(events ...pipeline.Event) {
	d.Helper()
	d.publish(events)
}

// walk runs a walk over all collections. It publishes the events of during once the topics have been read.
func (d *routeDriver) walk(walk pipeline.Walk, during ...func() pipeline.Event) pipeline.Findings {
	d.Helper()
	coverage := pipeline.Coverage{Covers: func(ns pipeline.Namespace) (string, bool) { return ns.Collection, true }}
	for id := range d.orders {
		coverage.Collections = append(coverage.Collections, pipeline.Namespace{Database: d.name, Collection: id.collection})
	}
	d.commit(func(a pipeline.Attempt) error { return a.(pipeline.Walker).BeginWalk(d.Context(), walk) })
	for result := pipeline.ReadTargetUnfinished; result == pipeline.ReadTargetUnfinished; {
		d.commit(func(a pipeline.Attempt) (err error) {
			result, err = a.(pipeline.TargetReader).ReadTarget(d.Context(), walk, coverage)
			return err
		})
	}
	for _, change := range during {
		d.publish([]pipeline.Event{change()}, walk)
	}
	var chunk []pipeline.Event
	for id := range d.orders {
		e := d.eventOf(pipeline.OpCopy, id)
		e.Walk = &walk
		chunk = append(chunk, e)
	}
	d.publish(chunk)
	d.sweep(walk)
	found, err := d.findings(walk)
	d.must(err)
	return found
}

// wantLastRecords checks that the last records of the keys in the test's topic show exactly the documents that are not
// drafts, as they would to a consumer of a compacted topic.
func (d *routeDriver) wantLastRecords() {
	d.Helper()
	last := map[string][]byte{}
	for _, r := range d.cluster.Records(d.name) {
		last[string(r.Key)] = r.Value
	}
	var got, want []string
	for value := range maps.Values(last) {
		// The document comes after its before-image in Debezium's envelope, and before it in the others.
		marks := orderMarks.FindAllString(string(value), -1)
		if d.bridge.Format == kafka.FormatDebezium {
			slices.Reverse(marks)
		}
		got = append(got, marks[:min(1, len(marks))]...)
	}
	for o := range maps.Values(d.orders) {
		if o.Status != "draft" {
			want = append(want, o.Mark)
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		d.Fatalf("the topic shows\n%v, want\n%v", got, want)
	}
}
