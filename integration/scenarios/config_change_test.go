package scenarios

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// These tests edit the configuration between runs, or run two configurations under one name.

func TestChangedDatabaseHaltsAndAdvisesARebuild(t *testing.T) {
	e, _ := newEnv(t)
	prod := e.ordersOfOtherDatabase()
	e.config.Start = ""
	e.insertRange(e.orders, 0, 3)
	e.insertRange(prod, 2, 6)
	e.runOnce()

	e.config.Database, e.config.OnMappingChange = prod.Database().Name(), "rebuild"
	both := fmt.Sprintf("has read the database %s, and this process reads %s", e.db.Name(), e.config.Database)
	out := e.tidemark(4, "run", "--once")
	e.wantText(out, both)
	e.wantText(e.tidemark(3, "check"), both)
	e.wantText(e.status().Warning, both)
	for _, command := range []string{"wait", "verify", "verify --repair"} {
		e.wantText(e.tidemark(4, strings.Fields(command)...), both)
	}
	e.wantText(e.tidemark(1, "checkpoint", "set", "--yes", "--time", "2020-01-01T00:00:00Z"), both)
	e.wantMirror(e.orders, "orders")

	e.runAdvised(out, "rebuild")
	e.wantMirror(prod, "orders")
	e.insertRange(prod, 6, 7)
	e.runOnce()
	e.wantMirror(prod, "orders")
	if gaps := e.status().Gaps; len(gaps) != 1 || gaps[0].Cause != "source-changed" {
		t.Fatalf("the gaps are %+v, want one for the change of database", gaps)
	}
	e.config.Database = e.db.Name()
	e.tidemark(4, "run", "--once")
}

func TestSecondFileWithAnotherDatabaseLeavesTheFirstAlone(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start = ""
	first := e.config
	second := e.config
	second.Database, second.Tables = e.ordersOfOtherDatabase().Database().Name(), map[string]string{"theirs": "orders"}
	refused := func(args ...string) {
		t.Helper()
		e.config = second
		e.wantText(e.tidemark(4, args...), first.Database+",", second.Database, "a name and tables or topics of its own")
		e.config = first
	}
	e.insertRange(e.ordersOfOtherDatabase(), 0, 1)
	e.runOnce()
	e.insertRange(e.orders, 0, 2)
	refused("run", "--once")
	if s := e.status(); s.State != "stopped" {
		t.Fatalf("the first file's stream is %s: %s", s.State, s.Runbook)
	}

	p := e.start()
	refused("run")
	refused("rebuild")
	e.insertRange(e.orders, 2, 4)
	e.awaitMirror(e.orders, "orders")
	e.stop(p)
	wantValue(e, `select to_regclass('theirs') is null`, true)
	if strings.Count(p.Output(), "took the lease") != 1 {
		t.Fatalf("the first process lost its lease:\n%s", p.Output())
	}
}

func TestStandbyOnAnotherDeploymentIsRefused(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Lease = longLease
	e.insertRange(e.orders, 0, 1)
	p := e.start()
	e.config.MongoURL = integration.StartReplicaSet(t).URL()
	e.wantText(e.tidemark(4, "run"), "source-changed")
	if s := e.status(); s.State != "running" {
		t.Fatalf("the holder is %s", s.State)
	}
	e.stop(p)
}

func TestStandbyWithOtherTablesWarnsAndTakesOver(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.OnMappingChange, e.config.Lease = "", "rebuild", longLease
	users := e.db.Collection("users")
	e.insertRange(e.orders, 0, 2)
	e.insertRange(users, 5, 8)
	holder := e.start()
	e.tidemark(0, "wait")

	e.config.Tables = map[string]string{"orders": "orders", "users": "users"}
	standby := e.startStandby()
	e.wantText(e.status().Warning, "users is new")
	e.awaitOutput("users is new", 1, "wait", "--timeout", "1s")

	next := e.config
	e.config.Tables = map[string]string{"orders": "users"}
	e.awaitOutput("orders has changed", 1, "wait", "--timeout", "1s")
	e.config = next

	e.stop(holder)
	e.tidemark(0, "wait")
	e.wantMirror(users, "users")
	if s := e.status(); s.Warning != "" || s.Copied != 5 {
		t.Fatalf("after the deploy the status is %+v, want no warning and each document copied once", s)
	}
	e.wantText(e.stop(standby), "another configuration than the holder's")
}

func TestQualifyingACollectionNameCausesNoNewCopy(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start = ""
	e.insertRange(e.orders, 0, 3)
	e.runOnce()
	e.remove(e.orders, 1)
	e.config.Database, e.config.Tables = "", map[string]string{"orders": e.db.Name() + ".orders"}
	e.runOnce()
	e.wantMirror(e.orders, "orders")
	if s := e.status(); s.Copied != 3 || len(s.Gaps) > 0 {
		t.Fatalf("the status is %+v, want no second copy and no gap", s)
	}
}

func TestRunningWithoutANoCopyTargetRecordsAGap(t *testing.T) {
	e, _ := newEnv(t)
	e.sql(`create table mails (id text)`)
	mirror := postgres.Mirror("orders", []string{"orders"})
	mailer := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
		_, err := tx.Exec(ctx, `insert into mails values ($1)`, c.Key)
		return err
	}, postgres.NoCopy(), postgres.Named("mailer"))
	mails := `select string_agg(id, ' ' order by id) from mails`
	e.runLibraryOnce(e.watch(), e.sink(mirror, mailer))

	// The configuration has the table, but not the projector.
	e.insertRange(e.orders, 0, 2)
	for _, command := range []string{"verify", "verify --repair", "rebuild"} {
		e.wantText(e.tidemark(2, strings.Fields(command)...), "the stream fills mailer, and this process does not")
	}
	e.runLibraryOnce(e.watch(), e.sink(mirror, mailer))
	wantValue(e, mails, "0 1")

	e.insertRange(e.orders, 2, 4)
	e.wantText(e.tidemark(0, "run", "--once"), "continues without mailer")
	e.insertRange(e.orders, 4, 5)
	back := e.runLibrary(e.watch(), e.sink(mirror, mailer), pipeline.Once())
	e.must(back.wait())
	e.wantText(back.output(), "has run without mailer")
	wantValue(e, mails, "0 1 4")
	gaps := e.status().Gaps
	if len(gaps) != 2 || gaps[0].Cause != string(recovery.MappingChanged) || !strings.Contains(gaps[1].Effect, "lacks the changes of that time") {
		t.Fatalf("the gaps are %+v, want one for the removal of the projector and one for its return", gaps)
	}
}

func TestProjectorWithAResetHookMovesToAnotherDatabase(t *testing.T) {
	e, _ := newEnv(t)
	e.sql(`create table seen (id text)`)
	seen := `select string_agg(id, ' ' order by id) from seen`
	sink := e.sink(postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
		_, err := tx.Exec(ctx, `insert into seen values ($1)`, c.Key)
		return err
	}, postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error {
		_, err := tx.Exec(ctx, `delete from seen`)
		return err
	})))
	prod := e.ordersOfOtherDatabase()
	e.insertRange(e.orders, 0, 3)
	e.insertRange(prod, 2, 5)
	e.runLibraryOnce(mongodb.Watch(e.db), sink)
	e.insertRange(prod, 5, 6)
	e.must(e.db.Drop(t.Context()))

	moved := mongodb.Watch(prod.Database())
	e.wantText(e.runLibrary(moved, sink, pipeline.Once()).wantHalt(recovery.SourceChanged), e.db.Name()+",", prod.Database().Name())
	wantValue(e, seen, "0 1 2")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := pipeline.Rebuild(ctx, defaultStream, moved, sink, nil, quiet)
	e.must(err)
	e.insertRange(prod, 6, 7)
	e.runLibraryOnce(moved, sink)
	wantValue(e, seen, "2 3 4 5 6")
	e.runLibrary(mongodb.Watch(e.db), sink, pipeline.Once()).wantHalt(recovery.SourceChanged)
}
