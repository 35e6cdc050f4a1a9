package scenarios

import (
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func followsCollectionsThatComeAndGo(e *env) {
	e.useKafkaSink("collections: [orders, /^log_/, /ü/], exclude_collections: [log_big, /_tmp$/]")
	e.runOnce()
	ns := func(name string) string { return e.db.Name() + "." + name }
	for _, name := range []string{"orders", "log_a", "log_b", "log_big", "log_tmp", "blog_a", "grüße 1"} {
		e.insertRange(e.db.Collection(name), 0, 2)
	}
	e.must(e.db.Collection("log_a").Drop(e.t.Context()))
	e.renameCollection(ns("log_b"), ns("log_c"))
	e.insertRange(e.db.Collection("log_c"), 2, 3)
	// A stream that starts two seconds behind the server begins with the sampling cursor.
	e.awaitNextServerSecond()
	e.awaitNextServerSecond()
	e.runOnce()
	e.wantOps("log_a", map[string]int{"insert": 2, "drop": 3}) // A drop goes to each partition.
	e.wantOps("log_b", map[string]int{"insert": 2, "rename": 3})
	e.wantOps("gr__e_1", map[string]int{"insert": 2})
	for _, name := range []string{"log_big", "log_tmp", "blog_a"} {
		e.wantOps(name, map[string]int{})
	}
	e.wantApplied(9)

	e.insertRange(e.db.Collection("log_d"), 0, 1)
	e.renameCollection(ns("log_d"), ns("log_c"))
	e.wantText(e.wantHalt("invalidated"), "log_c was replaced")
	e.config.OnInvalidate = "continue"
	e.runOnce()
	e.config.OnInvalidate = "halt"
	e.must(e.orders.Drop(e.t.Context()))
	e.wantText(e.wantHalt("invalidated"), "orders was dropped")
	e.skipHalt()
	e.must(e.db.Drop(e.t.Context()))
	e.wantText(e.wantHalt("invalidated"), "the database "+e.db.Name()+" was dropped")
	e.skipHalt()
	e.insertOrder(7)
	e.runOnce()
	e.wantOps("orders", map[string]int{"insert": 3, "drop": 3})
}

func publishesAWholeCluster(e *env) {
	e.config.Database, e.config.OnInvalidate = "", "continue"
	e.useKafkaSink("format: tidemark")
	p := e.start()
	e.insertRange(e.orders, 0, 2)
	e.update(e.orders, 0, bson.M{"$inc": bson.M{"n": 1}})
	_, err := e.orders.Aggregate(e.t.Context(), []bson.M{{"$out": "summary"}}) // $out writes through a temporary collection.
	e.must(err)
	e.must(e.db.Drop(e.t.Context()))
	e.insertOrder(5)
	s := e.awaitStatus("the changes", func(s status) bool { return s.Applied >= 4 })
	e.stop(p)
	e.wantApplied(4)
	e.wantOps("orders", map[string]int{"insert": 3, "update": 1, "drop": 3})
	if len(s.Gaps) != 1 || !strings.Contains(s.Gaps[0].Effect, "summary was replaced") {
		e.t.Fatalf("the gaps are %+v, want one for the documents that $out brought", s.Gaps)
	}
}

func neverPublishesALedger(e *env) {
	e.config.Start = ""
	e.useKafkaSink("format: tidemark")
	for id := range 2 { // The first round is copied, and the second arrives as changes.
		e.insertOrder(id)
		e.insertRange(e.db.Collection("tidemark_streams"), id, id+1)
		e.runOnce()
	}
	e.wantOps("orders", map[string]int{"copy": 1, "insert": 1})
	e.wantOps("tidemark_streams", map[string]int{})
}

func recognizesACollectionHoweverItIsSelected(e *env) {
	e.config.Start = ""
	database := e.db.Name()
	spellings := []struct{ database, keys string }{
		{database, "format: tidemark"},
		{database, "collections: [/^ord/]"},
		{"", "collections: [" + database + ".orders]"},
		{database, "collections: [orders]"},
	}
	e.insertRange(e.orders, 0, len(spellings)+1)
	e.runOnce()
	want := map[string]string{"4": "copy"}
	for id, spelling := range spellings {
		e.remove(e.orders, id)
		e.config.Database = spelling.database
		e.useKafkaSink(spelling.keys)
		e.runOnce()
		want[fmt.Sprint(id)] = "copy delete"
	}
	e.wantOpsByKey("orders", want)
	if gaps := e.status().Gaps; len(gaps) > 0 {
		e.t.Fatalf("the gaps are %+v", gaps)
	}

	// A new way of selecting the collection must not hide that its topic was deleted.
	e.deleteTopic(e.ordersTopic())
	e.useKafkaSink("collections: [/^o/]")
	e.wantText(e.tidemark(0, "run", "--once"), "was deleted")
	e.wantOpsByKey("orders", map[string]string{"4": "copy"})
}

func copiesCollectionsAddedToTheSelection(e *env) {
	e.config.Start = ""
	run := func(keys string) {
		e.useKafkaSink(keys)
		e.runOnce()
	}
	for _, name := range []string{"audit_a", "audit_b", "users"} {
		e.insertRange(e.db.Collection(name), 0, 2)
	}
	run("collections: [/^audit_a/]")
	run("collections: [/^audit_/]")
	e.wantOpsByKey("audit_b", map[string]string{"0": "copy", "1": "copy"})
	run("format: tidemark")
	e.wantOpsByKey("users", map[string]string{"0": "copy", "1": "copy"})
	e.wantOpsByKey("audit_a", map[string]string{"0": "copy", "1": "copy"})

	// A collection that comes back gets the deletes that it has missed.
	run("exclude_collections: [" + e.db.Name() + ".users]")
	e.remove(e.db.Collection("users"), 0)
	e.runOnce()
	run("format: tidemark")
	e.wantOpsByKey("users", map[string]string{"0": "copy delete", "1": "copy copy"})
	e.wantOpsByKey("audit_b", map[string]string{"0": "copy", "1": "copy"})
}

func haltsOnAnotherDatabaseUntilRebuilt(e *env) {
	e.config.Start = ""
	prod := e.ordersOfOtherDatabase()
	e.insertRange(e.orders, 0, 1)
	e.insertRange(prod, 0, 2)
	e.runOnce()
	e.config.Database = prod.Database().Name()
	out := e.tidemark(4, "run", "--once")
	e.wantText(out, e.db.Name()+",", e.config.Database)
	e.runAdvised(out, "rebuild")
	e.wantOpsByKey("orders", map[string]string{"0": "copy"})
	e.db = prod.Database()
	e.wantOpsByKey("orders", map[string]string{"0": "copy", "1": "copy"})
}
