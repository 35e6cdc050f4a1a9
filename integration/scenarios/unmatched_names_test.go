package scenarios

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// wantWarnedEverywhere checks that the status, `check` and the running process's log all have the warnings.
func (e *env) wantWarnedEverywhere(p *integration.Process, parts ...string) {
	e.t.Helper()
	for _, part := range parts {
		e.awaitStatus("the warning "+part, func(s status) bool { return strings.Contains(s.Warning, part) })
	}
	e.wantText(e.tidemark(0, "check"), parts...)
	e.wantText(p.Output(), parts...)
}

func TestNamesThatMatchNothingCauseAnErrorOrAWarning(t *testing.T) {
	t.Parallel()
	rs, pg := integration.StartReplicaSet(t, integration.Auth()), integration.StartPostgres(t)
	// Each case has a database, a stream and a table of its own, and a user who may only read that database.
	run := func(name string, scenario func(e *env)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := envOn(t, rs, pg)
			e.config.Name, e.config.Start, e.config.Lease, e.config.Tables = name, "copy", "5s", map[string]string{name: "orders"}
			e.useReadOnlyUser()
			e.insertRange(e.orders, 0, 2)
			scenario(e)
		})
	}
	run("database", func(e *env) {
		e.config.Database = strings.ToUpper(e.db.Name())
		want := "but it has " + e.db.Name()
		e.wantText(e.tidemark(2, "run", "--once"), want)
		e.config.MongoURL = rs.URL()
		e.wantText(e.tidemark(2, "run", "--once"), want)
		e.wantText(e.tidemark(3, "check"), want)
		e.config.Database, e.config.Tables["database"] = "", e.config.Database+".orders"
		e.wantText(e.tidemark(2, "run", "--once"), want)

		e.config.Database, e.config.Tables["database"] = e.db.Name(), "orders"
		e.runOnce() // The misspelled database has left no checkpoint in the way.
		e.wantMirror(e.orders, "database")
	})
	run("collection", func(e *env) {
		for _, name := range []string{"Orders", "ｏｒｄｅｒｓ"} {
			e.config.Tables["collection"] = name
			e.wantText(e.tidemark(2, "run", "--once"), "but it has "+e.db.Name()+".orders", "Write orders in its place")
		}
		e.insertRange(e.db.Collection("ｏｒｄｅｒｓ"), 7, 8)
		e.runOnce()
		wantValue(e, `select string_agg(id, ' ') from collection`, "7")
	})
	run("missing", func(e *env) {
		e.config.Tables["missing"] = "order"
		p := e.start()
		e.wantWarnedEverywhere(p, e.db.Name()+".order does not exist")
		e.insertRange(e.db.Collection("order"), 0, 1)
		e.awaitStatus("the warning to go", func(s status) bool { return s.Warning == "" })
		e.stop(p)
	})
	for kind, create := range map[string]func(e *env){
		"view":       func(e *env) { e.must(e.db.CreateView(e.t.Context(), "later", "orders", bson.A{})) },
		"timeseries": func(e *env) { e.createTimeSeries("later") },
	} {
		run(kind, func(e *env) {
			e.config.Tables[kind] = "later"
			p := e.start()
			create(e)
			e.awaitExit(p, 4)
			e.wantText(e.status().Runbook, "later is a "+kind, "runbooks.md#unwatchable")
			e.wantText(e.tidemark(2, "run", "--once"), "later is a "+kind)
			e.must(e.db.Collection("later").Drop(e.t.Context()))
			e.config.OnInvalidate = "continue"
			e.runOnce()
		})
	}
	run("wildcard", func(e *env) {
		e.config.Tables["wildcard"] = "ord*"
		advice := regexp.MustCompile(`write the pattern (\S+) in its place.* as in (origin: \w+)`)
		e.wantText(e.tidemark(3, "check"), "write the pattern /^ord(.*)$/")
		advised := advice.FindStringSubmatch(e.tidemark(2, "run", "--once"))
		if advised == nil {
			e.t.Fatal("run gives no pattern")
		}
		e.config.Tables["wildcard"], e.config.Mappings = advised[1], map[string]string{"wildcard": advised[2]}
		e.runOnce()
		e.wantRows(`select tenant, id from wildcard`, "(ers,0) (ers,1)")
	})
	run("field", func(e *env) {
		e.insertInto("orders", bson.M{"_id": -1, "customerId": 7, "lines": bson.A{bson.M{"unitPrice": 2}}, "stock": bson.M{"oslo": bson.M{"onHand": 1}}})
		mapping := "columns: {customer_id: %s, at: {meta: time}}, children: {lines: {columns: {unit_price: %s}}, stock: {entries: true, columns: {on_hand: %s}}}"
		e.config.Mappings = map[string]string{"field": fmt.Sprintf(mapping, "id", "numeric", "numeric")}
		out := e.tidemark(0, "check")
		e.wantText(out, "No sampled document of orders has the field customer_id, which the column customer_id of field reads; a similar field is customerId",
			"the column unit_price of lines reads; a similar field is lines.unitPrice")
		var advised []any
		for _, advice := range regexp.MustCompile(`write (path: \S+)`).FindAllStringSubmatch(out, -1) {
			advised = append(advised, "{type: id, "+advice[1]+"}")
		}
		e.config.Mappings["field"] = fmt.Sprintf(mapping, advised...)
		if out := e.tidemark(0, "check"); strings.Contains(out, "sampled") {
			e.t.Errorf("after its advice was followed, check says:\n%s", out)
		}
	})
	run("mask", func(e *env) {
		e.insertInto("orders", bson.M{"_id": -1, "buyer": bson.M{"eMail": "alice@example.com"}})
		e.insertRange(e.orders, 2, 150) // With this many, only the random part of the sample can have that document.
		e.config.Mappings = map[string]string{"mask": "columns: {email: {path: buyer.email, type: text, mask: unkeyed_sha256}}"}
		p := e.start()
		e.wantWarnedEverywhere(p, "No sampled document has buyer.email (mask of orders; the nearest is buyer.eMail)")
		e.stop(p)
		e.update(e.orders, 3, bson.M{"$set": bson.M{"buyer.email": "bob@example.com"}})
		if out := e.tidemark(0, "check"); strings.Contains(out, "sampled") {
			e.t.Errorf("a document has the path, and check says:\n%s", out)
		}
	})
}

func TestExclusionThatMatchesNothingNeverPublishesQuietly(t *testing.T) {
	t.Parallel()
	kafka, rs := integration.StartKafka(t), integration.StartReplicaSet(t)
	run := func(name string, scenario func(e *env)) {
		t.Run(name, func(t *testing.T) {
			e := newKafkaSinkEnv(t, rs, kafka)
			e.config.Start, e.config.Lease = "copy", "5s"
			scenario(e)
		})
	}
	addCustomer := func(e *env) {
		e.insertInto("customers", bson.M{"_id": 1, "ssn": "078-05-1120"})
	}
	// published returns the topic's values, none of which may hold the ssn.
	published := func(e *env) (values string) {
		e.t.Helper()
		for _, r := range e.kafka.Records(e.topic("customers")) {
			values += string(r.Value) + "\n"
		}
		if strings.Contains(values, "078-05-1120") {
			e.t.Fatalf("the ssn was published:\n%s", values)
		}
		return values
	}
	wantNone := func(e *env) {
		e.t.Helper()
		if values := published(e); values != "" {
			e.t.Fatalf("customers were published:\n%s", values)
		}
	}
	run("at the start", func(e *env) {
		addCustomer(e)
		for _, keys := range []string{"exclude_fields: {Customers: [ssn]}", "exclude_fields: {customer: [ssn]}", "exclude_collections: [customer]"} {
			e.useKafkaSink(keys)
			e.wantText(e.tidemark(2, "run", "--once"), "Write customers in its place", "ustomer", "$/")
		}
		e.wantText(e.tidemark(3, "check"), "/^customer$/")
		e.insertRange(e.orders, 0, 1)
		e.useKafkaSink(fmt.Sprintf("exclude_collections: [%s.customers, /^order$/]", e.db.Name()))
		e.wantText(e.tidemark(0, "run", "--once"), "no collection that the sink reads matches /^order$/")
		wantNone(e)
		e.wantOps("orders", map[string]int{"copy": 1})
	})
	run("under a running stream", func(e *env) {
		e.insertRange(e.orders, 0, 1)
		e.useKafkaSink("exclude_fields: {customer: [ssn]}")
		p := e.start()
		e.wantWarnedEverywhere(p, "no collection that the sink reads matches customer,")
		addCustomer(e)
		e.awaitExit(p, 4)
		wantNone(e)

		// The stream has yet to read the insert, and no audit can see the collection any more.
		e.must(e.db.Collection("customers").Drop(e.t.Context()))
		e.wantText(e.wantHalt("unwatchable"), "Write customers in its place")
		wantNone(e)

		e.config.OnMappingChange = "rebuild"
		e.useKafkaSink("exclude_fields: {customers: [ssn]}")
		e.runOnce()
		e.wantText(published(e), `"op":"insert"`)
	})
	run("patterns and paths", func(e *env) {
		e.insertRange(e.orders, 0, 1)
		e.useKafkaSink(`collections: [/^orders/, /^read/], exclude_fields: {"*": [N]}`)
		p := e.start()
		e.wantWarnedEverywhere(p, "has no collection that matches /^read/", "No sampled document has N", "the nearest is n")
		e.createTimeSeries("readings")
		e.wantWarnedEverywhere(p, "time-series collection, so nothing comes from "+e.db.Name()+".readings")
		e.stop(p)
	})
}
