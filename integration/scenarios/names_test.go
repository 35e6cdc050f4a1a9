package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
)

func (w *world) createTimeSeriesNamed(name string) {
	w.t.Helper()
	w.must(w.db.CreateCollection(w.t.Context(), name, options.CreateCollection().SetTimeSeriesOptions(options.TimeSeries().SetTimeField("at"))))
}

// wantWarnedEverywhere wants the same warnings from a running stream's log, from status and from check.
func (w *world) wantWarnedEverywhere(p *integration.Process, parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		w.awaitStatus("the warning "+part, func(s status) bool { return strings.Contains(s.Warning, part) })
		p.WaitForOutput(part)
	}
	w.wantText(w.tidemark(0, "check"), parts...)
}

func TestNamesThatMatchNothingAreRefusedOrWarnedOf(t *testing.T) {
	t.Parallel()
	rs, pg := integration.StartReplicaSet(t, integration.Auth()), integration.StartPostgres(t)
	// Each case has a database, a stream and a table of its own, and a user who may only read that database.
	run := func(name string, scenario func(w *world)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := worldOn(t, rs, pg)
			w.t, w.file.Name, w.file.Start, w.file.Lease, w.file.Tables = t, name, "copy", "5s", map[string]string{name: "orders"}
			w.asReader()
			w.insert(w.orders, 0, 2)
			scenario(w)
		})
	}
	run("database", func(w *world) {
		w.file.Database = strings.ToUpper(w.db.Name())
		want := "but it has " + w.db.Name()
		w.wantText(w.tidemark(2, "run", "--once"), want)
		w.file.MongoURL = rs.URL()
		w.wantText(w.tidemark(2, "run", "--once"), want)
		w.wantText(w.tidemark(3, "check"), want)
		w.file.Database, w.file.Tables["database"] = "", w.file.Database+".orders"
		w.wantText(w.tidemark(2, "run", "--once"), want)

		w.file.Database, w.file.Tables["database"] = w.db.Name(), "orders"
		w.once() // no checkpoint of the misspelt database is in its way
		w.wantMirror(w.orders, "database")
	})
	run("collection", func(w *world) {
		for _, name := range []string{"Orders", "ｏｒｄｅｒｓ"} {
			w.file.Tables["collection"] = name
			w.wantText(w.tidemark(2, "run", "--once"), "but it has "+w.db.Name()+".orders", "Write orders in its place")
		}
		w.insert(w.db.Collection("ｏｒｄｅｒｓ"), 7, 8)
		w.once()
		wantValue(w, `select string_agg(id, ' ') from collection`, "7")
	})
	run("missing", func(w *world) {
		w.file.Tables["missing"] = "order"
		p := w.start()
		w.wantWarnedEverywhere(p, w.db.Name()+".order does not exist")
		w.insert(w.db.Collection("order"), 0, 1)
		w.awaitStatus("the warning to go", func(s status) bool { return s.Warning == "" })
		w.stop(p)
	})
	for kind, create := range map[string]func(w *world){
		"view":       func(w *world) { w.must(w.db.CreateView(w.t.Context(), "later", "orders", bson.A{})) },
		"timeseries": func(w *world) { w.createTimeSeriesNamed("later") },
	} {
		run(kind, func(w *world) {
			w.file.Tables[kind] = "later"
			p := w.start()
			create(w)
			w.wantExit(p, p.Wait(), 4)
			w.wantText(w.status().Runbook, "later is a "+kind, "runbooks.md#unwatchable")
			w.wantText(w.tidemark(2, "run", "--once"), "later is a "+kind)
			w.must(w.db.Collection("later").Drop(w.t.Context()))
			w.file.OnInvalidate = "continue"
			w.once()
		})
	}
	run("mask", func(w *world) {
		_, err := w.orders.InsertOne(w.t.Context(), bson.M{"_id": -1, "buyer": bson.M{"eMail": "alice@example.com"}})
		w.must(err)
		w.insert(w.orders, 2, 150) // so that only the random sample has it
		w.file.Mappings = map[string]string{"mask": "columns: {email: {path: buyer.email, type: text, mask: unkeyed_sha256}}"}
		p := w.start()
		w.wantWarnedEverywhere(p, "No sampled document has buyer.email (mask of orders; the nearest is buyer.eMail)")
		w.stop(p)
		w.update(w.orders, 3, bson.M{"$set": bson.M{"buyer.email": "bob@example.com"}})
		if out := w.tidemark(0, "check"); strings.Contains(out, "sampled") {
			w.t.Errorf("a document has the path, and check says:\n%s", out)
		}
	})
}

func TestExclusionThatMatchesNothingNeverPublishesQuietly(t *testing.T) {
	t.Parallel()
	kafka, rs := integration.StartKafka(t), integration.StartReplicaSet(t)
	run := func(name string, scenario func(b *bridge)) {
		t.Run(name, func(t *testing.T) {
			db := rs.Database()
			scenario(&bridge{rs: rs, kafka: kafka.For(t), world: &world{
				t: t, mongo: rs, db: db, orders: db.Collection("orders"),
				file: file{Name: db.Name(), MongoURL: rs.URL(), Database: db.Name(), Start: "copy", Lease: "5s"},
			}})
		})
	}
	addCustomer := func(b *bridge) {
		_, err := b.db.Collection("customers").InsertOne(b.t.Context(), bson.M{"_id": 1, "ssn": "078-05-1120"})
		b.must(err)
	}
	// published returns the topic's values, none of which may hold the ssn.
	published := func(b *bridge) (values string) {
		b.t.Helper()
		for _, r := range b.kafka.Records(b.topic("customers")) {
			values += string(r.Value) + "\n"
		}
		if strings.Contains(values, "078-05-1120") {
			b.t.Fatalf("the ssn was published:\n%s", values)
		}
		return values
	}
	wantNone := func(b *bridge) {
		b.t.Helper()
		if values := published(b); values != "" {
			b.t.Fatalf("customers were published:\n%s", values)
		}
	}
	run("at the start", func(b *bridge) {
		addCustomer(b)
		for _, keys := range []string{"exclude_fields: {Customers: [ssn]}", "exclude_fields: {customer: [ssn]}", "exclude_collections: [customer]"} {
			b.use(kafka.Brokers(), keys)
			b.wantText(b.tidemark(2, "run", "--once"), "Write customers in its place", "ustomer", "$/")
		}
		b.wantText(b.tidemark(3, "check"), "/^customer$/")
		b.insert(b.orders, 0, 1)
		b.use(kafka.Brokers(), fmt.Sprintf("exclude_collections: [%s.customers, /^order$/]", b.db.Name()))
		b.wantText(b.tidemark(0, "run", "--once"), "no collection that the sink reads matches /^order$/")
		wantNone(b)
		b.wantOps("orders", map[string]int{"copy": 1})
	})
	run("under a running stream", func(b *bridge) {
		b.insert(b.orders, 0, 1)
		b.use(kafka.Brokers(), "exclude_fields: {customer: [ssn]}")
		p := b.start()
		b.wantWarnedEverywhere(p, "no collection that the sink reads matches customer,")
		addCustomer(b)
		b.wantExit(p, p.Wait(), 4)
		wantNone(b)

		// Its insert is still to come when no audit can see the collection any more.
		b.must(b.db.Collection("customers").Drop(b.t.Context()))
		b.wantText(b.wantHalt("unwatchable"), "Write customers in its place")
		wantNone(b)

		b.file.OnMappingChange = "rebuild"
		b.use(kafka.Brokers(), "exclude_fields: {customers: [ssn]}")
		b.once()
		b.wantText(published(b), `"op":"insert"`)
	})
	run("patterns and paths", func(b *bridge) {
		b.insert(b.orders, 0, 1)
		b.use(kafka.Brokers(), `collections: [/^orders/, /^read/], exclude_fields: {"*": [N]}`)
		p := b.start()
		b.wantWarnedEverywhere(p, "has no collection that matches /^read/", "No sampled document has N", "the nearest is n")
		b.createTimeSeriesNamed("readings")
		b.wantWarnedEverywhere(p, "time-series collection, so nothing comes from "+b.db.Name()+".readings")
		b.stop(p)
	})
}
