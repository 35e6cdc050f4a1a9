package scenarios

import (
	"context"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// updateWithHugeDelta makes an update whose delta is over 16 MB, because each of its paths repeats a long field name.
func (e *env) updateWithHugeDelta() {
	e.t.Helper()
	name, items := strings.Repeat("n", 2000), make([]bson.M, 9000)
	for i := range items {
		items[i] = bson.M{"n": 0, "pad": strings.Repeat("p", 100)}
	}
	e.insertInto("orders", bson.M{"_id": 1, name: items})
	eachItem := bson.M{"$map": bson.M{"input": "$" + name, "in": bson.M{"$mergeObjects": bson.A{"$$this", bson.M{"n": 1}}}}}
	_, err := e.orders.UpdateByID(e.t.Context(), 1, []bson.M{{"$set": bson.M{name: eachItem}}})
	e.must(err)
}

func TestDeltas(t *testing.T) {
	first, rs := newEnv(t)
	setUp := func(t *testing.T) *env {
		e := envOn(t, rs, first.pg)
		e.resetPostgres()
		return e
	}
	runScenarios(t, setUp, tableGetsTheDocumentOfAHugeDelta, hugeDeltaIsABadEventForAProjector, deltaSaysWhichPathsAreAmbiguous,
		changeThatCannotBeSentHaltsWithAWayOn)
}

func tableGetsTheDocumentOfAHugeDelta(e *env) {
	e.runOnce()
	e.updateWithHugeDelta()
	e.insertRange(e.orders, 2, 3)
	e.runOnce()
	e.wantMirror(e.orders, "orders")
	e.wantApplied(3)
}

// Each fragment of a split event has the resume token, which holds the _id in hex.
func changeThatCannotBeSentHaltsWithAWayOn(e *env) {
	e.runOnce()
	id := strings.Repeat("i", 2<<20)
	e.insertInto("orders", bson.M{"_id": id, "pad": strings.Repeat("p", 11<<20)})
	_, err := e.orders.DeleteOne(e.t.Context(), bson.M{"_id": id})
	e.must(err)
	e.insertRange(e.orders, 0, 2)
	halt := e.tidemark(4, "run", "--once")
	e.runAdvisedAt(halt, "checkpoint set", e.awaitNextSecond())
	e.runAdvised(halt, "rebuild")
	e.wantMirror(e.orders, "orders")
}

// updatesInto records the disambiguated paths of each update in the table updates.
func updatesInto(e *env) *postgres.Sink {
	e.sql(`drop table if exists updates; create table updates (paths text)`)
	return e.sink(postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
		if c.Op != pipeline.OpUpdate {
			return nil
		}
		_, err := tx.Exec(ctx, `insert into updates values ($1)`, c.Delta.Disambiguated.String())
		return err
	}))
}

func hugeDeltaIsABadEventForAProjector(e *env) {
	sink := updatesInto(e)
	e.runLibraryOnce(e.watch(), sink)
	e.updateWithHugeDelta()
	e.update(e.orders, 1, bson.M{"$set": bson.M{"small": true}})
	e.wantText(e.runLibrary(e.watch(), sink).wantHalt(recovery.BadEvent), "the update of _id 1", "over 16 MB")
	e.must(pipeline.Skip(e.t.Context(), defaultStream, e.watch(), sink, func(pipeline.Status, checkpoint.Gap) error { return nil }))
	e.runLibraryOnce(e.watch(), sink)
	wantValue(e, `select count(*) from updates`, 1)
}

func deltaSaysWhichPathsAreAmbiguous(e *env) {
	sink := updatesInto(e)
	e.runLibraryOnce(e.watch(), sink)
	e.insertInto("orders", bson.M{"_id": 1, "byYear": bson.M{"2026": 1}})
	e.update(e.orders, 1, bson.M{"$set": bson.M{"byYear.2026": 2}})
	e.runLibraryOnce(e.watch(), sink)
	want := `{"byYear.2026": ["byYear","2026"]}`
	if e.mongoMajorVersion() < 7 {
		want = ""
	}
	wantValue(e, `select paths from updates`, want)
}

// Atlas cannot run here. Its Free and Flex clusters are documented to take only strings and regular expressions in a
// filter on names, so the server is made to reject any other such filter with Atlas's code.
func TestFiltersThatSharedAtlasClustersTake(t *testing.T) {
	e, _ := newEnv(t)
	operatorOnName := regexp.MustCompile(`"ns[.\w]*": \{"\$(in|nin)"|"\$ns\.`)
	var rejected atomic.Int32
	client := e.connectWithMonitor(e.mongo.URL(), &event.CommandMonitor{Started: func(_ context.Context, c *event.CommandStartedEvent) {
		if c.CommandName == "aggregate" && operatorOnName.MatchString(c.Command.String()) {
			rejected.Add(1)
			failMongoCommand(e, "aggregate", bson.M{"times": 1}, 8000)
		}
	}})
	source := mongodb.Watch(client.Database(e.db.Name()), mongodb.StartNow())
	sink := e.sink(postgres.Mirror("orders", pgx.Identifier{"orders"}), postgres.Mirror("users", pgx.Identifier{"users"}))
	e.runLibraryOnce(source, sink)
	e.insertRange(e.orders, 0, 3)
	e.insertRange(e.db.Collection("users"), 0, 2)
	e.insertRange(e.db.Collection("others"), 0, 2)
	e.runLibraryOnce(source, sink)
	e.wantMirror(e.orders, "orders")
	e.wantMirror(e.db.Collection("users"), "users")
	if rejected.Load() == 0 {
		t.Error("no filter was rejected, so the test shows nothing")
	}
}
