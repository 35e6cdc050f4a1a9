package scenarios

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const plannedSecret = "4111-secret"

// insertPlannedOrders inserts six orders. Two are drafts, three have items, and the code of one is not a number.
func (e *env) insertPlannedOrders(collection string) {
	e.t.Helper()
	var docs []any
	for id := range 6 {
		doc := bson.M{"_id": id, "n": id, "status": "paid", "card": plannedSecret, "code": id}
		if id < 2 {
			doc["status"] = "draft"
		}
		if id%2 == 1 {
			doc["items"] = bson.A{bson.M{"sku": "a"}, bson.M{"sku": "b"}}
		}
		if id == 5 {
			doc["code"] = "x"
		}
		docs = append(docs, doc)
	}
	e.insertInto(collection, docs...)
}

func TestPlanSaysWhatRunDoes(t *testing.T) {
	t.Parallel()
	rs, pg := integration.StartReplicaSet(t), integration.StartPostgres(t)
	setUp := func(t *testing.T) *env {
		e := envOn(t, rs, pg)
		e.resetPostgres()
		e.sql(`drop schema if exists archive cascade`)
		e.config.Start, e.config.OnMappingChange = "", "rebuild"
		e.insertPlannedOrders("orders")
		return e
	}
	runScenarios(t, setUp, plansEditsOfATable, plansHaltsAndRefusals, plansTwoSinksOnOneTable, plansTenantsHistoriesAndViews, plansBesideARunAsAReader, plansAProgramsSinks)
}

func plansEditsOfATable(e *env) {
	e.mapOrdersAs("columns: {n: integer, nikname: text}, indexes: [n]")
	first := e.holdToPlan(0, "copy", "orders: copy")
	e.wantText(strings.Join(first.Warnings, " "), "has the field nikname")
	e.wantText(strings.Join(first.Notes, " "), "schema tidemark is created")
	e.holdToPlan(0, "go on")

	e.mapOrdersAs("columns: {n: integer, status: text, card: text}, indexes: [n, status]")
	e.holdToPlan(0, "rebuild", "orders: rebuild", "orders: the column card added", "orders: the column nikname removed", "orders: the column status added")

	e.config.Extra, e.config.Lanes = "      mask_key: pepper\n", 2
	const masked = "columns: {n: integer, status: text, card: {type: text, mask: sha256}}"
	e.mapOrdersAs(masked + ", where: {status: {$ne: draft}}")
	out := e.tidemark(0, "plan")
	e.wantText(out, "run would rebuild", "the column card is changed: text -> text, mask: sha256", "0 added, 4 changed, 2 removed, 0 unchanged")
	if strings.Contains(out, plannedSecret) || strings.Contains(out, "pepper") {
		e.t.Fatalf("the plan shows a secret:\n%s", out)
	}
	e.holdToPlan(0, "rebuild", "lanes changed", "orders: rebuild",
		"orders: mask_key added", "orders: the column card changed", "orders: the filter (where) on status added")

	e.config.Lanes, e.config.Tables["archive.copies"] = 1, "orders"
	e.mapOrdersAs(masked + ", children: {orders_items: {path: items, columns: {sku: text}, indexes: [sku]}}")
	withChild := e.holdToPlan(0, "rebuild", "lanes changed", "archive.copies: copy", "orders: rebuild",
		"orders: the child table orders_items added", "orders: the column sku of orders_items added", "orders: the filter (where) on status removed")
	if rows := withChild.Targets[1].Copy.Sample.Output["orders_items"]; rows != 6 {
		e.t.Fatalf("the plan gives the child %d rows, want 6", rows)
	}

	delete(e.config.Tables, "archive.copies")
	e.mapOrdersAs(masked)
	e.holdToPlan(0, "rebuild", "orders: rebuild", "orders: the child table orders_items removed", "orders: the column sku of orders_items removed", "archive.copies: go on")

	e.mapOrdersAs(masked + ", indexes: [card]")
	e.tidemark(0, "pause")
	e.wantText(strings.Join(e.wantPlan(0, "alter", "orders: alter").Warnings, " "), "is paused")
	e.tidemark(0, "resume")
	e.holdToPlan(0, "alter", "orders: alter")

	e.insertInto("other", bson.M{"_id": 0, "n": 7}, bson.M{"_id": 9, "n": 9})
	e.config.Tables["orders"] = "other"
	e.holdToPlan(0, "rebuild", "orders: rebuild", "orders: from changed")

	e.sql(`truncate orders`)
	e.holdToPlan(0, "rebuild", "orders: rebuild")

	e.sql(`update orders set n = 0 where id = '9'`)
	if drift := e.plans(0, "--rebuild", "readmodel.orders")[0].Targets[0].Copy.Sample; drift.Changed != 1 || drift.Unchanged != 1 {
		e.t.Fatalf("the plan of a rebuild finds %+v, want one changed row and one unchanged", drift)
	}

	e.config.Name = "renamed" // its first copy also removes the rows of documents that are gone
	e.remove(e.db.Collection("other"), 9)
	e.holdToPlan(0, "rebuild", "orders: rebuild")
}

func plansHaltsAndRefusals(e *env) {
	e.config.OnMappingChange = "halt"
	e.mapOrdersAs("columns: {n: integer}")
	e.runOnce()
	const rebuild = "tidemark rebuild readmodel.orders: "

	e.mapOrdersAs("columns: {n: integer, status: text}, where: {status: {$ne: draft}}")
	var manualsLines []string
	for line := range strings.Lines(strings.ReplaceAll(e.codeBlocks("docs/plan.md", "text")[0], "shop/", e.config.Name+"/")) {
		manualsLines = append(manualsLines, strings.TrimRight(line, "…\n"))
	}
	e.wantText(e.tidemark(0, "plan"), manualsLines...)

	e.mapOrdersAs("columns: {n: integer, status: text}")
	e.wantText(e.tidemark(1, "verify", "readmodel.orders", "--id", "1"), "has changed since it was filled", "tidemark rebuild readmodel.orders")
	e.holdToPlan(0, "halt", rebuild+"rebuild", "orders: rebuild", "orders: the column status added")

	e.mapOrdersAs("columns: {n: text, status: text}")
	retyped := e.holdToPlan(3, "halt", rebuild+"halt", "orders: halt", "orders: the column n changed")
	e.runPrintedSQL("Runbook: " + retyped.Rebuild.Runbook)
	e.tidemark(0, "rebuild")

	e.mapOrdersAs("id: bigint, columns: {n: text, status: text}")
	rekeyed := e.holdToPlan(3, "halt", rebuild+"halt", "orders: halt", "orders: id changed")
	e.runPrintedSQL("Runbook: " + rekeyed.Rebuild.Runbook)
	e.tidemark(0, "rebuild")

	e.mapOrdersAs("id: bigint, columns: {n: text, status: text, code: integer}")
	e.wantText(e.wantPlan(3, "halt", rebuild+"halt", "orders: halt", "orders: the column code added").Rebuild.Runbook, "_id 5", "#bad-event")
	e.config.OnBadEvent = "park"
	e.holdToPlan(0, "halt", rebuild+"rebuild", "orders: rebuild", "orders: the column code added")

	e.sql(`alter table orders rename status to was_status`)
	e.holdToPlan(3, "halt", "orders: halt")
	e.sql(`alter table orders rename was_status to status`)

	e.config.Tables["copies"] = "Orders"
	e.holdToPlan(2, "refuse", "copies: copy")
	delete(e.config.Tables, "copies")

	e.config.Database = e.ordersOfOtherDatabase().Database().Name()
	e.sql(`delete from tidemark.parked`)
	e.holdToPlan(3, "refuse", "tidemark rebuild readmodel: gap", "database changed", "orders: rebuild", "orders: from changed")
}

func plansTwoSinksOnOneTable(e *env) {
	e.mapOrdersAs("columns: {n: integer}")
	const second = "  second:\n    postgres: {url: %q, tables: {orders: {from: %s, columns: {n: integer}}}}\n"
	e.config.Extra = fmt.Sprintf(second, e.pg.URL(), "orders")
	e.tidemark(0, "plan")

	e.insertPlannedOrders("other")
	e.config.Extra = fmt.Sprintf(second, e.pg.URL(), "other")
	e.wantText(e.tidemark(2, "plan"), "second: run would refuse to start", "a table of its own")
	e.wantText(e.tidemark(2, "run", "--once"), "a table of its own")
}

func plansTenantsHistoriesAndViews(e *env) {
	e.enableImages()
	e.config.Documents = "images"
	e.insertPlannedOrders("a")
	e.insertInto("b", bson.M{"_id": 1, "n": 1})
	file := func(from, keys, views string) {
		e.config.Extra = fmt.Sprintf("        shared: {from: %s, origin: tenant, columns: {n: integer}}\n%s", from, views)
		e.mapOrdersAs("columns: {n: integer, status: text}" + keys)
	}
	const view = "      views: {totals: {sql: 'select status, sum(n) as total from orders %s group by status', key: [status], indexes: [total]}}\n"
	file("[a]", "", fmt.Sprintf(view, ""))
	e.holdToPlan(0, "copy", "orders: copy", "shared: copy", "totals: copy")

	file("[b]", ", history: versions", fmt.Sprintf(view, "where n > 1"))
	e.holdToPlan(0, "rebuild", "shared: rebuild", "shared: from changed",
		"totals: rebuild", "totals: the definition (sql, key or refresh) changed", "versions: copy")

	file("[b]", "", "      views: {wrong: {sql: 'select nothing from orders'}}\n")
	e.holdToPlan(2, "refuse", "wrong: refuse", "totals: alter", "versions: go on")

	file("[b]", "", "")
	e.holdToPlan(0, "alter", "totals: alter", "versions: go on")

	file("[b]", ", history: versions", "")
	e.holdToPlan(0, "gap", "versions: rebuild")
}

// The reader may not write, and its transactions are read-only. The stream's lane is locked as during an attempt.
func plansBesideARunAsAReader(e *env) {
	e.insertRange(e.orders, 6, 3000)
	e.config.Lease = longLease
	e.mapOrdersAs("columns: {n: integer}")
	e.runOnce()
	running := e.start()
	e.holdLane(0)
	e.sql(`create role reader login password 'reader' in role pg_read_all_data; alter role reader set default_transaction_read_only = on`)

	reader := *e
	reader.config.PostgresURL = editURL(e.t, e.pg.URL(), func(u *url.URL) { u.User = url.UserPassword("reader", "reader") })
	reader.mapOrdersAs("columns: {n: integer, status: text}, where: {_id: {$lt: 1500}}")
	reader.config.Extra = "      views: {totals: {sql: 'select count(*) from orders'}}\n"
	out := reader.tidemark(0, "plan")
	e.wantText(out, "run would rebuild", `add column if not exists "status"`, "about 3000 documents", "estimated from a sample of 1000",
		"runs the stream", "The view was not checked")
	var added, changed, removed int
	_, counts, _ := strings.Cut(out, "sample of 1000: ")
	_, err := fmt.Sscanf(counts, "%d added, %d changed, %d removed", &added, &changed, &removed)
	e.must(err)
	if added != 0 || removed < 1100 || removed > 1900 { // the bounds are ten standard deviations from 1,500
		e.t.Fatalf("the estimate is far off:\n%s", out)
	}
	running.Kill()
}

func plansAProgramsSinks(e *env) {
	ctx, source := e.t.Context(), mongodb.Watch(e.db, mongodb.StartCopy())
	wantPlan := func(name string, sink pipeline.Sink, summary ...string) pipeline.StreamPlan {
		e.t.Helper()
		plans, err := pipeline.Plan(ctx, name, source, sink)
		e.must(err)
		if diff := cmp.Diff(summary, summaryOf(plans[0])); diff != "" || len(plans[0].Warnings) > 0 {
			e.t.Fatalf("the plan differs (-want +got), or has warnings:\n%s\n%+v", diff, plans[0])
		}
		return plans[0]
	}
	publisher := &keyRecorder{}
	publishing := func(prefix string) pipeline.Sink {
		return watermill.New(publisher, watermill.MongoLedger(e.db), watermill.Config{Collections: []string{"orders"}, TopicPrefix: prefix})
	}
	first := wantPlan("publisher", publishing("a"), "copy", "orders: copy")
	collections, err := e.db.ListCollectionNames(ctx, bson.M{})
	e.must(err)
	e.must(pipeline.Run(ctx, "publisher", source, publishing("a"), pipeline.Once()))
	if len(collections) != 1 || int64(len(publisher.keys)) != first.Targets[0].Copy.Documents {
		e.t.Fatalf("after the plan %+v, the collections were %v; the run has published %v", first, collections, publisher.keys)
	}
	wantPlan("publisher", publishing("b"), "halt", "pipeline.Rebuild: rebuild", "topic_prefix changed", "orders: rebuild")

	var calls atomic.Int64
	count := func(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error { //nolint:unparam // Project takes this type.
		calls.Add(1)
		return nil
	}
	projecting := func(version int) pipeline.Sink {
		return e.sink(postgres.Project("orders", count, postgres.Named("counter"), postgres.Version(version)))
	}
	wantPlan("program", projecting(1), "copy", "counter: copy")
	e.must(pipeline.Run(ctx, "program", source, projecting(1), pipeline.Once()))
	raised := wantPlan("program", projecting(2), "halt", "counter: halt", "counter: version changed")
	e.wantText(fmt.Sprint(pipeline.Run(ctx, "program", source, projecting(2), pipeline.Once())), raised.Runbook)
	if calls.Load() != 6 {
		e.t.Fatalf("the projector was called %d times for 6 documents", calls.Load())
	}
}

func plansEditsOfAKafkaSink(e *env) {
	e.config.Start = ""
	e.insertPlannedOrders("orders")
	e.insertInto("users", bson.M{"_id": 1, "bio": bson.Binary{Data: randomBytes(20_000)}}, bson.M{"_id": 2})
	committed := func(topic string) (n int64) {
		if _, exists := e.topicEnds()[topic]; exists {
			n = int64(len(e.kafka.Records(topic)))
		}
		return n
	}
	hold := func(keys string, summary ...string) {
		e.t.Helper()
		e.useKafkaSink(keys + ", topic_config: {max.message.bytes: 10000}")
		e.config.Extra += "    on_bad_event: park\n"
		p, want := e.wantPlan(0, summary...), map[string]int64{}
		for _, t := range p.Targets {
			if t.Copy != nil {
				for topic, records := range t.Copy.Sample.Output {
					want[topic] = committed(topic) + records
				}
			}
		}
		e.runAsPlanned(p)
		if read, rejected := plannedDocuments(p); read > 0 {
			e.wantParkedCount(rejected)
		}
		for topic, records := range want {
			e.wantStored("the planned records", func() error {
				if got := committed(topic); got != records {
					return fmt.Errorf("%s has %d records, and the plan has said %d", topic, got, records)
				}
				return nil
			})
		}
	}
	hold("collections: [orders]", "copy", "orders: copy")
	hold("collections: [orders], topic_prefix: new, format: debezium, exclude_fields: {orders: [card]}",
		"halt", "tidemark rebuild events.orders: rebuild", "format changed", "tombstones changed", "topic_prefix changed", "orders: rebuild", "orders: exclude_fields added")
	e.config.OnMappingChange = "rebuild"
	e.enableImages()
	e.config.Documents = "lookup"
	hold("collections: [orders, users], topic_prefix: new, format: debezium, routes: [{from: orders, topic: 'paid.{database}.orders', where: {status: paid}}]",
		"rebuild", "topic in the route of orders added", "where in the route of orders added", "orders: rebuild", "orders: exclude_fields removed", "users: copy")
}

func plansTheReplayOfEachPartition(e *env) {
	e.useKafkaSource("start: earliest")
	e.mapOrdersAs("columns: {n: integer}")
	e.wantPlan(0, "alter", "orders: alter") // there is no topic yet
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 1), changeRecord("replace", 1, 5))
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 2, 2))
	e.runOnce()

	e.config.OnMappingChange = "rebuild"
	e.mapOrdersAs("columns: {n: integer}, where: {n: {$lt: 3}}")
	var removed, unchanged int64
	for _, p := range e.plans(0) {
		sample := p.Targets[0].Copy.Sample
		removed, unchanged = removed+sample.Removed, unchanged+sample.Unchanged
	}
	e.runOnce()
	e.wantRows("select id from orders", "(2)")
	if removed != 1 || unchanged != 1 {
		e.t.Fatalf("the plans remove %d rows and leave %d, want one each", removed, unchanged)
	}
}
