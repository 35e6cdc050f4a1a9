package scenarios

import (
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func (e *env) createStagingCollection(database string) string {
	e.insertRange(e.mongo.Client().Database(database).Collection("staging"), 100, 101)
	return database + ".staging"
}

var invalidations = map[string]func(*env){
	"drop":                         func(e *env) { e.must(e.orders.Drop(e.t.Context())) },
	"dropDatabase":                 func(e *env) { e.must(e.db.Drop(e.t.Context())) },
	"rename away":                  func(e *env) { e.renameCollection(e.db.Name()+".orders", e.db.Name()+".old") },
	"rename onto":                  func(e *env) { e.renameCollection(e.createStagingCollection(e.db.Name()), e.db.Name()+".orders") },
	"rename from another database": func(e *env) { e.renameCollection(e.createStagingCollection(e.db.Name()+"x"), e.db.Name()+".orders") },
	"$out": func(e *env) {
		e.createStagingCollection(e.db.Name())
		_, err := e.db.Collection("staging").Aggregate(e.t.Context(), []bson.M{{"$out": "orders"}})
		e.must(err)
		e.must(e.db.Collection("staging").Drop(e.t.Context()))
	},
}

// mirrorsForScope returns a source of that scope, and mirrors for it. It adds a mirror of customers for the wider
// scopes, because a stream that needs only one collection opens its cursor on that collection.
func (e *env) mirrorsForScope(scope string) (*mongodb.Source, []postgres.Projector) {
	mirrors := func(prefix string) []postgres.Projector {
		return []postgres.Projector{
			postgres.Mirror(prefix+"orders", pgx.Identifier{"orders"}), postgres.Mirror(prefix+"customers", pgx.Identifier{"customers"}),
		}
	}
	switch scope {
	case "collection":
		return mongodb.WatchCollection(e.orders, mongodb.StartNow()), mirrors("")[:1]
	case "one of a database":
		return e.watch(), mirrors("")[:1]
	case "cluster":
		return mongodb.WatchCluster(e.mongo.Client(), mongodb.StartNow()), mirrors(e.db.Name() + ".")
	}
	return e.watch(), mirrors("")
}

func TestInvalidatePolicyCoversEveryReplacementAtEveryScope(t *testing.T) {
	for _, scope := range []string{"collection", "one of a database", "database", "cluster"} {
		t.Run(scope, func(t *testing.T) {
			t.Parallel()
			rs, pg := integration.StartReplicaSet(t), integration.StartPostgres(t)
			for name, invalidate := range invalidations {
				t.Run(name, func(t *testing.T) {
					e := envOn(t, rs, pg)
					e.sql(`drop schema if exists tidemark cascade; drop table if exists orders, customers`)
					source, mirrors := e.mirrorsForScope(scope)
					sink := e.sink(mirrors...)
					lanes := pipeline.WithLanes(2)

					r := e.runLibrary(source, sink, lanes).awaitRunning()
					e.insertOrder(1)
					invalidate(e)
					e.insertOrder(2)
					e.wantText(r.wantHalt(recovery.Invalidated), e.db.Name()+".orders", "on_invalidate")
					e.runLibrary(source, sink, lanes).wantHalt(recovery.Invalidated)
					wantValue(e, `select string_agg(id, ' ' order by id) from orders`, "1")

					// A changed policy clears the halt. The second invalidate comes while the stream is running.
					r = e.runLibrary(source, sink, lanes, pipeline.WithPolicy(recovery.Policy{OnInvalidate: recovery.Continue}))
					e.awaitTrue(`select count(*) = 2 from orders`)
					invalidate(e)
					e.insertOrder(3)
					e.awaitTrue(`select string_agg(id, ' ' order by id) = '1 2 3' from orders`)
					r.awaitRunning().stop()
					if s := e.status(); s.Applied != 3 || len(s.Gaps) != 2 || s.Gaps[0].By != "policy" {
						t.Fatalf("the status is %+v, want 3 applied and two gaps", s)
					}
				})
			}
		})
	}
}

func TestRestartRightAfterAnInvalidateMissesNothing(t *testing.T) {
	e, _ := newEnv(t)
	e.config.OnInvalidate = "continue"
	e.runOnce()
	e.insertOrder(1)
	e.must(e.db.Drop(t.Context()))
	e.runOnce()
	e.runOnce()
	// A stream with a new filter cannot use the invalidate's token. It starts at that time, and reads the invalidate again.
	e.config.Tables["customers"] = "customers"
	p := e.start()
	e.insertOrder(2)
	e.awaitTrue(`select count(*) = 2 from orders`)
	e.stop(p)
	if s := e.status(); len(s.Gaps) != 1 || s.Applied != 2 {
		t.Fatalf("the status is %+v, want 2 applied and one gap", s)
	}
}

func TestSkipPassesOneDropAndUnwatchedDropsAreIgnored(t *testing.T) {
	e, _ := newEnv(t)
	p := e.start()
	e.insertRange(e.db.Collection("unwatched"), 0, 1)
	e.must(e.db.Collection("unwatched").Drop(t.Context()))
	for id := range 2 {
		e.insertOrder(id)
		e.must(e.orders.Drop(t.Context()))
	}
	e.insertOrder(2)
	e.awaitExit(p, 4)
	e.skipHalt()
	e.wantHalt("invalidated")
	wantValue(e, `select count(*) from orders`, 2)
	e.skipHalt()
	e.runOnce()
	wantValue(e, `select count(*) from orders`, 3)
	e.wantText(e.tidemark(1, "checkpoint", "skip", "--yes"), "not halted")
}

func TestOneHaltedStreamDoesNotStopTheOthers(t *testing.T) {
	e, _ := newEnv(t)
	customers := e.db.Collection("customers")
	e.config.Extra = "  second:\n    postgres: {url: '" + e.pg.URL() + "', tables: {customers: {}}}\n"
	p := e.launch()
	integration.Eventually(t, "both streams to run", func() error { return e.compareStates("running", "running") })
	e.insertOrder(1)
	e.must(e.orders.Drop(t.Context()))
	integration.Eventually(t, "one stream to halt", func() error { return e.compareStates("halted", "running") })
	e.insertRange(customers, 0, 5)
	e.awaitMirror(customers, "customers")
	e.stop(p)

	e.insertRange(customers, 5, 10)
	e.tidemark(4, "run", "--once")
	e.wantMirror(customers, "customers")
	e.wantText(e.tidemark(2, "checkpoint", "set", "--time", time.Now().Format(time.RFC3339)), "readmodel, second")
}

func (e *env) compareStates(want ...string) error {
	for i, s := range e.statuses() {
		if s.State != want[i] {
			return fmt.Errorf("%s is %s", s.Name, s.State)
		}
	}
	return nil
}
