//go:build soak

package scenarios

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// The orders form one ring in random order, so none can be inserted before the last is read. Then they are all removed.
func TestSoakCopiesAndSweepsALargeRing(t *testing.T) {
	const size = 50_000
	e, _ := newEnv(t)
	e.config.Start = ""
	e.mapOrdersAs("id: bigint, columns: {next: bigint}")
	e.sql(`create table orders (id bigint primary key, next bigint not null references orders); create index on orders (next)`)
	ids, documents := rand.New(rand.NewPCG(1, 2)).Perm(size), make([]any, size)
	for i, id := range ids {
		documents[i] = bson.M{"_id": id, "next": ids[(i+1)%size]}
	}
	e.insertInto("orders", documents...)
	began := time.Now()
	e.runOnce()
	t.Logf("the copy took %s", time.Since(began))
	wantValue(e, `select count(*) from orders`, size)

	_, err := e.orders.DeleteMany(t.Context(), bson.M{})
	e.must(err)
	e.skipToNow()
	began = time.Now()
	e.tidemark(0, "rebuild")
	t.Logf("the rebuild took %s", time.Since(began))
	wantValue(e, `select count(*) from orders`, 0)
}

// The last scenario shortens MongoDB's snapshot window for good.
func TestSoakKeysHoldUnderWritesAndLateLookups(t *testing.T) {
	runOnSharedServers(t, copiesAndRebuildsLinkedTablesUnderWrites, waitsForAChangeThatARepairHasDropped, convergesAfterAKillDuringLateLookups)
}

func (s *linkedShop) startWrites() (stop func()) {
	return s.repeat(10*time.Millisecond, func(ctx context.Context, _ int) { s.write(ctx) })
}

func copiesAndRebuildsLinkedTablesUnderWrites(e *env) {
	s := newLinkedShop(e, 600, "on delete cascade initially deferred")
	e.config.Lanes, e.config.CopyRate, e.config.Lease = 4, 600, "2s"
	e.tidemark(0, "migrate")
	stop := s.startWrites()
	release := e.holdCopiesAfter(200)
	p := e.launch()
	e.awaitCopied(e.config.Name+"/readmodel", 200)
	p.Kill()
	release()
	wantValue(e, `select count(*) from orders`, 0) // their parents come first
	e.config.Lease = "10s"
	e.runOnce()
	s.annotate()
	stop()

	s.writeInAGap(30)
	stop = s.startWrites()
	e.tidemark(0, "rebuild")
	stop()
	e.config.CopyRate = 0
	e.runOnce()
	s.wantSource()
}

// The change waits while the users are repaired. The repair of the orders drops it, and reads its document last.
func waitsForAChangeThatARepairHasDropped(e *env) {
	newLinkedShop(e, 20, "")
	e.runOnce()
	e.config.CopyRate, e.config.OnBadEvent = 4, "park"
	run := e.start()
	release := e.holdCopiesAfter(41)
	rebuild := integration.StartProcess(e.t, e.command("rebuild"))
	e.awaitLockWait()
	e.insertInto("orders", bson.M{"_id": 70, "buyer": 70})
	release()
	e.awaitTrue(`select exists (select from tidemark.walks where target = 'orders')`)
	e.tidemark(0, "wait")
	wantValue(e, `select count(*) from tidemark.parked`, 1)
	e.awaitExit(rebuild, 0)
	e.stop(run)
}

// The second process cannot tell by itself that the tables are ahead of the stream.
func convergesAfterAKillDuringLateLookups(e *env) {
	s := newLinkedShop(e, 40, "on delete cascade")
	e.config.Lease = "2s"
	e.runOnce()
	s.annotate()
	for range 150 {
		s.write(e.t.Context())
	}
	e.expireSnapshots(e.lastWrite())
	// This holds the commit that would end the time in which changes may wait.
	e.sql(`create function hold() returns trigger language plpgsql as $$
begin
    if old.state::json #>> '{plan,unsettled}' is not null and new.state::json #>> '{plan,unsettled}' is null then
        perform pg_advisory_xact_lock_shared(44);
    end if;
    return new;
end $$;
create trigger hold before update on tidemark.lanes for each row execute function hold()`)
	release := e.holdLocks(`select pg_advisory_xact_lock(44)`)
	p := e.launch()
	e.awaitTrue(`select exists (select from tidemark.lanes where state::json #>> '{plan,unsettled}' is not null) and exists (select from users where id not between 0 and 39)`)
	p.Kill()
	release()
	e.wantText(p.Output(), "behind the source's snapshot window")
	for range 50 {
		s.write(e.t.Context())
	}
	e.expireSnapshots(e.lastWrite())
	e.config.Lease = "10s"
	e.runOnce()
	e.adminCommand(bson.D{{Key: "setParameter", Value: 1}, {Key: "minSnapshotHistoryWindowInSeconds", Value: 300}})
	s.wantSource()
}

func TestSoakKeysOfAKafkaSource(t *testing.T) {
	t.Parallel()
	e := newKafkaSourceEnv(t, integration.StartReplicaSet(t), integration.StartKafka(t))
	e.config.OnBadEvent = "park"
	e.mapOrdersAs("id: bigint, columns: {n: bigint}")
	e.config.Tables["users"], e.config.Mappings["users"] = "users", "id: bigint, columns: {n: bigint}"
	e.sql(`create table users (id bigint primary key, n bigint); create table orders (id bigint primary key, n bigint references users);
create function hold() returns trigger language plpgsql as $$ begin perform pg_advisory_xact_lock_shared(44); return new; end $$;
create trigger hold before insert on orders for each row execute function hold()`)
	e.createTopic(e.ordersTopic(), 1)
	e.createTopic(e.topic("users"), 1)

	// The order's user is published after the run of its partition has begun.
	e.produce(e.topic("users"), 0, userRecord("insert", 1, 1))
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 2))
	release := e.holdLocks(`select pg_advisory_xact_lock(44)`)
	once := integration.StartProcess(t, e.command("run", "--once"))
	e.awaitTrue(`select count(*) = 1 from users`)
	e.produce(e.topic("users"), 0, userRecord("insert", 2, 2))
	release()
	e.awaitExit(once, 0)
	e.wantRows(`select id, n from orders`, "(1,2)")

	// A continuous run gives up on a change once the other partitions have caught up, and wait returns only then.
	run := e.start()
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 2, 7))
	e.tidemark(0, "wait")
	wantValue(e, `select count(*) from tidemark.parked`, 1)
	wantValue(e, `select count(*) from tidemark.waiting`, 0)
	e.stop(run)
}
