package scenarios

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// These scenarios edit the configuration between runs, or run two configurations under one name.

// otherOrders returns the collection orders of a second database.
func (w *world) otherOrders() *mongo.Collection {
	return w.mongo.Client().Database(w.db.Name() + "_prod").Collection("orders")
}

func TestChangedDatabaseHaltsAndNamesTheWayOn(t *testing.T) {
	w, _ := newWorld(t)
	prod := w.otherOrders()
	w.file.Start = ""
	w.insert(w.orders, 0, 3)
	w.insert(prod, 2, 6)
	w.once()

	w.file.Database, w.file.OnMappingChange = prod.Database().Name(), "rebuild"
	both := fmt.Sprintf("has read the database %s, and this process reads %s", w.db.Name(), w.file.Database)
	out := w.tidemark(4, "run", "--once")
	w.wantText(out, both)
	w.wantText(w.tidemark(3, "check"), both)
	w.wantText(w.status().Warning, both)
	for _, command := range []string{"wait", "verify", "verify --repair"} {
		w.wantText(w.tidemark(4, strings.Fields(command)...), both)
	}
	w.wantText(w.tidemark(1, "checkpoint", "set", "--yes", "--time", "2020-01-01T00:00:00Z"), both)
	w.wantMirror(w.orders, "orders")

	w.obey(out, "rebuild")
	w.wantMirror(prod, "orders")
	w.insert(prod, 6, 7)
	w.once()
	w.wantMirror(prod, "orders")
	if gaps := w.status().Gaps; len(gaps) != 1 || gaps[0].Cause != "source-changed" {
		t.Fatalf("the gaps are %+v, want one for the change of database", gaps)
	}
	w.file.Database = w.db.Name()
	w.tidemark(4, "run", "--once")
}

func TestSecondFileWithAnotherDatabaseLeavesTheFirstAlone(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Start = ""
	first := w.file
	second := w.file
	second.Database, second.Tables = w.otherOrders().Database().Name(), map[string]string{"theirs": "orders"}
	refused := func(args ...string) {
		t.Helper()
		w.file = second
		w.wantText(w.tidemark(4, args...), first.Database+",", second.Database, "a name and tables or topics of its own")
		w.file = first
	}
	w.insert(w.otherOrders(), 0, 1)
	w.once()
	w.insert(w.orders, 0, 2)
	refused("run", "--once")
	if s := w.status(); s.State != "stopped" {
		t.Fatalf("the first file's stream is %s: %s", s.State, s.Runbook)
	}

	p := w.start()
	refused("run")
	refused("rebuild")
	w.insert(w.orders, 2, 4)
	w.awaitMirror(w.orders, "orders")
	w.stop(p)
	wantValue(w, `select to_regclass('theirs') is null`, true)
	if strings.Count(p.Output(), "took the lease") != 1 {
		t.Fatalf("the first process lost its lease:\n%s", p.Output())
	}
}

func TestStandbyOnAnotherDeploymentIsRefused(t *testing.T) {
	w, _ := newWorld(t)
	w.insert(w.orders, 0, 1)
	p := w.start()
	w.file.MongoURL = integration.StartReplicaSet(t).URL()
	w.wantText(w.tidemark(4, "run"), "source-changed")
	if s := w.status(); s.State != "running" {
		t.Fatalf("the holder is %s", s.State)
	}
	w.stop(p)
}

func TestStandbyWithOtherTablesSaysSoAndTakesOver(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Start, w.file.OnMappingChange = "", "rebuild"
	users := w.db.Collection("users")
	w.insert(w.orders, 0, 2)
	w.insert(users, 5, 8)
	holder := w.start()
	w.tidemark(0, "wait")

	w.file.Tables = map[string]string{"orders": "orders", "users": "users"}
	standby := w.launch()
	standby.WaitForOutput("another configuration than the holder's")
	w.wantText(w.status().Warning, "users is new")
	w.wantText(w.tidemark(1, "wait", "--timeout", "1s"), "users is new")

	next := w.file
	w.file.Tables = map[string]string{"orders": "users"}
	w.wantText(w.tidemark(1, "wait", "--timeout", "1s"), "orders has changed")
	w.file = next

	w.stop(holder)
	w.tidemark(0, "wait")
	w.wantMirror(users, "users")
	if s := w.status(); s.Warning != "" || s.Copied != 5 {
		t.Fatalf("after the deploy the status is %+v, want no warning and each document copied once", s)
	}
	w.stop(standby)
}

func TestTableGoesOnWhenItsCollectionIsSpeltWithItsDatabase(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Start = ""
	w.insert(w.orders, 0, 3)
	w.once()
	w.remove(w.orders, 1)
	w.file.Database, w.file.Tables = "", map[string]string{"orders": w.db.Name() + ".orders"}
	w.once()
	w.wantMirror(w.orders, "orders")
	if s := w.status(); s.Copied != 3 || len(s.Gaps) > 0 {
		t.Fatalf("the status is %+v, want no second copy and no gap", s)
	}
}

func TestTargetThatTakesNoCopyIsNeverPassedQuietly(t *testing.T) {
	w, _ := newWorld(t)
	w.sql(`create table mails (id text)`)
	mirror := postgres.Mirror("orders", []string{"orders"})
	mailer := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
		_, err := tx.Exec(ctx, `insert into mails values ($1)`, c.Key)
		return err
	}, postgres.NoCopy(), postgres.Named("mailer"))
	mails := `select string_agg(id, ' ' order by id) from mails`
	w.runOnce(w.watch(), w.sink(mirror, mailer))

	// The file has the table, and lacks the projector.
	w.insert(w.orders, 0, 2)
	for _, command := range []string{"verify", "verify --repair", "rebuild"} {
		w.wantText(w.tidemark(2, strings.Fields(command)...), "the stream fills mailer, and this process does not")
	}
	w.runOnce(w.watch(), w.sink(mirror, mailer))
	wantValue(w, mails, "0 1")

	w.insert(w.orders, 2, 4)
	w.wantText(w.tidemark(0, "run", "--once"), "goes on without mailer")
	w.insert(w.orders, 4, 5)
	back := w.run(w.watch(), w.sink(mirror, mailer), pipeline.Once())
	w.must(back.wait())
	w.wantText(back.output(), "has run without mailer")
	wantValue(w, mails, "0 1 4")
	gaps := w.status().Gaps
	if len(gaps) != 2 || gaps[0].Cause != string(recovery.MappingChanged) || !strings.Contains(gaps[1].Effect, "lacks the changes of that time") {
		t.Fatalf("the gaps are %+v, want one for its leaving and one for its return", gaps)
	}
}

func (b *bridge) wantHistory(collection, want string) {
	b.t.Helper()
	byKey := map[string][]string{}
	for _, r := range b.kafka.Records(b.topic(collection)) {
		var value struct{ Op string }
		b.must(json.Unmarshal(r.Value, &value))
		byKey[string(r.Key)] = append(byKey[string(r.Key)], value.Op)
	}
	if got := fmt.Sprint(byKey); got != "map["+want+"]" {
		b.t.Fatalf("%s has %s, want %s", collection, got, want)
	}
}

func (b *bridge) refusesAnotherDatabase() {
	b.file.Start = ""
	prod := b.otherOrders()
	b.insert(b.orders, 0, 1)
	b.insert(prod, 0, 2)
	b.once()
	b.file.Database = prod.Database().Name()
	out := b.tidemark(4, "run", "--once")
	b.wantText(out, b.db.Name()+",", b.file.Database)
	b.obey(out, "rebuild")
	b.wantHistory("orders", "0:[copy]")
	b.db = prod.Database()
	b.wantHistory("orders", "0:[copy] 1:[copy]")
}

func (b *bridge) knowsACollectionHoweverItIsSpelt() {
	b.file.Start = ""
	database := b.db.Name()
	spellings := []struct{ database, keys string }{
		{database, "format: tidemark"},
		{database, "collections: [/^ord/]"},
		{"", "collections: [" + database + ".orders]"},
		{database, "collections: [orders]"},
	}
	b.insert(b.orders, 0, len(spellings)+1)
	b.once()
	want := ""
	for id, spelling := range spellings {
		b.remove(b.orders, id)
		b.file.Database = spelling.database
		b.use(b.kafka.Brokers(), spelling.keys)
		b.once()
		want += fmt.Sprintf("%d:[copy delete] ", id)
	}
	b.wantHistory("orders", want+"4:[copy]")
	if gaps := b.status().Gaps; len(gaps) > 0 {
		b.t.Fatalf("the gaps are %+v", gaps)
	}

	// Nor does a new spelling hide that its topic was deleted.
	b.deleteKafkaTopic(b.topic("orders"))
	b.use(b.kafka.Brokers(), "collections: [/^o/]")
	b.wantText(b.tidemark(0, "run", "--once"), "was deleted")
	b.wantHistory("orders", "4:[copy]")
}

func (b *bridge) copiesWhatASelectionGains() {
	b.file.Start = ""
	run := func(keys string) {
		b.use(b.kafka.Brokers(), keys)
		b.once()
	}
	for _, name := range []string{"audit_a", "audit_b", "users"} {
		b.insert(b.db.Collection(name), 0, 2)
	}
	run("collections: [/^audit_a/]")
	run("collections: [/^audit_/]")
	b.wantHistory("audit_b", "0:[copy] 1:[copy]")
	run("format: tidemark")
	b.wantHistory("users", "0:[copy] 1:[copy]")
	b.wantHistory("audit_a", "0:[copy] 1:[copy]")

	// A collection that comes back gets the deletes that it has missed.
	run("exclude_collections: [" + b.db.Name() + ".users]")
	b.remove(b.db.Collection("users"), 0)
	b.once()
	run("format: tidemark")
	b.wantHistory("users", "0:[copy delete] 1:[copy copy]")
	b.wantHistory("audit_b", "0:[copy] 1:[copy]")
}
