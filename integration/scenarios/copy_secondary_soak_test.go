//go:build soak

package scenarios

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestSoakSecondaryThatIsMissingEndsOnceRunsAndCommands(t *testing.T) {
	e, _ := newEnv(t, integration.Members(3))
	e.tagOneSecondary()
	e.config.Start, e.config.CopyFrom, e.config.Lease = "", "secondary", "10s"
	e.insertRange(e.orders, 0, 100)
	e.useSecondaryTags("use:nothing")
	e.wantText(e.tidemark(1, "run", "--once"), "no matching secondary is up", "readPreferenceTags")
	e.useSecondaryTags("use:copy")
	e.runOnce()
	e.wantMirror(e.orders, "orders")

	primary := e.adminCommand(bson.D{{Key: "hello", Value: 1}}).Lookup("primary").StringValue()
	e.config.MongoURL = "mongodb://" + primary + "/?directConnection=true"
	e.wantText(e.tidemark(2, "verify"), "Remove directConnection", "continues whenever the stream runs")
	p := e.start()
	e.wantText(e.tidemark(1, "rebuild"), "Remove directConnection", "in the running process")
	e.stop(p)
	e.config.CopyFrom = "primary"
	e.runOnce()
	e.wantMirror(e.orders, "orders")
}

func TestSoakSecondaryThatLosesItsSnapshotsGivesAnExactCopy(t *testing.T) {
	const documents = 3000
	e, _ := newEnv(t, integration.Members(3))
	tagged, _ := e.tagOneSecondary()
	keepSnapshots := func(seconds int) {
		command := bson.D{{Key: "setParameter", Value: 1}, {Key: "minSnapshotHistoryWindowInSeconds", Value: seconds}}
		e.must(tagged.Database("admin").RunCommand(t.Context(), command).Err())
	}
	e.config.Start, e.config.CopyFrom, e.config.CopyRate, e.config.Lease = "", "secondary", documents/10, "10s"
	e.useSecondaryTags("use:copy")
	e.insertRange(e.orders, 0, documents)
	keepSnapshots(0)
	stop := e.startCheckedWrites(documents, e.orders)
	p := e.start()
	e.awaitStatus("the copy advances or warns", func(s status) bool {
		return s.Copied > documents/2 || strings.Contains(s.Warning, "the secondary has no snapshot")
	})
	keepSnapshots(300)
	e.awaitStatus("the copy ends", func(s status) bool { return s.Copied > 0 && len(s.Progress) == 0 && s.Warning == "" })
	stop()
	e.stop(p)
	e.runOnce()
	e.wantMirror(e.orders, "orders")
}

func TestSoakSecondaryThatNoShardHasEndsAOnceRun(t *testing.T) {
	t.Parallel()
	e := envOn(t, integration.StartShardedCluster(t), integration.StartPostgres(t))
	e.config.Start, e.config.CopyFrom, e.config.Lease = "", "secondary", "10s"
	e.adminCommand(bson.D{{Key: "shardCollection", Value: fullName(e.orders)}, {Key: "key", Value: bson.M{"_id": "hashed"}}})
	e.insertRange(e.orders, 0, 100)
	e.wantText(e.tidemark(1, "run", "--once"), "no matching secondary", "set copy_from to primary")
}

func TestSoakSecondaryThatIsFrozenHoldsAnOutboxBack(t *testing.T) {
	const existing = 500
	e := newKafkaSinkEnv(t, integration.StartReplicaSet(t, integration.Members(3)), integration.StartKafka(t))
	tagged, _ := e.tagOneSecondary()
	e.config.Start, e.config.CopyFrom, e.config.Lease, e.config.Extra = "", "secondary", "10s", ""
	e.useSecondaryTags("use:copy")
	e.addOutboxSink(e.kafka.Brokers(), "")
	thaw := e.freeze(t.Context(), tagged)
	var events []any
	for n := range existing {
		events = append(events, e.outboxEvent(100+n, "a", n))
	}
	e.insertInto("outbox", events...)
	p := e.start()
	e.awaitOutput("no matching secondary has reached", 0, "status")
	e.insertInto("outbox", e.outboxEvent(1, "a", existing), e.outboxEvent(1000, "a", existing+1))
	thaw()
	e.tidemark(0, "wait", "--timeout", "50s")
	e.stop(p)
	e.wantEachEventOnce(map[string]int{"a": existing + 2})
}
