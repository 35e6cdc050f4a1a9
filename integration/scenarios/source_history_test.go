package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
)

func TestIdleCollectionFollowsAnOplogThatWraps(t *testing.T) {
	e, _ := newEnv(t, integration.SmallOplog())
	p := e.start()
	last := e.insertOrder(1)
	integration.Eventually(t, "the oplog to wrap", func() error {
		reply, err := e.db.RunCommand(t.Context(), bson.D{
			{Key: "insert", Value: "noise"}, {Key: "documents", Value: []bson.M{{"pad": strings.Repeat("x", 300<<10)}}},
		}).Raw()
		e.must(err)
		noise := checkpoint.NewTime(reply.Lookup("operationTime").Timestamp())
		e.awaitStatus("the mark to follow", func(status) bool { return e.mark().Time >= noise })
		if oldest := e.oldestOplogEntry(); oldest <= last {
			return fmt.Errorf("the oplog reaches back to %s", oldest)
		}
		return nil
	})
	p.Kill()
	e.insertOrder(2)
	e.runOnce()
	e.wantMirror(e.orders, "orders")
}

func TestLostHistoryHaltsUntilAnOperatorMovesTheCheckpoint(t *testing.T) {
	e, rs := newEnv(t, integration.SmallOplog(), integration.Auth())
	e.useReadOnlyUser()
	e.runOnce() // This checkpoint is at no event, so the server would resume from it without reporting the loss.
	e.insertOrder(1)
	rs.WrapOplog()
	e.insertOrder(2)
	mark := e.mark()
	e.wantText(e.wantHalt("history-lost"), "oplog no longer reaches", "checkpoint skip")
	if now := e.mark(); now.Position != mark.Position {
		t.Fatalf("the mark moved from %s to %s", mark.Position, now.Position)
	}

	// The server may still be trimming its oplog, and can remove the entry that a skip has just chosen.
	integration.Eventually(t, "a skip to the oldest entry", func() error {
		e.wantText(e.tidemark(0, "checkpoint", "skip", "--yes"), "are lost")
		if at, oldest := e.mark().Time, e.oldestOplogEntry(); at > oldest {
			t.Fatalf("the stream was moved to %s, and the oplog reaches back to %s", at, oldest)
		}
		return e.command("run", "--once").Run()
	})
	wantValue(e, `select string_agg(id, ' ') from orders`, "2")

	rs.WrapOplog()
	e.wantHalt("history-lost")
	e.tidemark(0, "checkpoint", "set", "--time", e.awaitNextServerSecond().Format(time.RFC3339), "--yes")
	e.insertOrder(3)
	e.runOnce()
	wantValue(e, `select string_agg(id, ' ' order by id) from orders`, "2 3")
	if gaps := e.status().Gaps; gaps[0].Cause != "history-lost" || gaps[len(gaps)-1].Cause != "moved" {
		t.Fatalf("the gaps are %+v", gaps)
	}
}

func TestSetToAnEarlierTimeRepeatsChanges(t *testing.T) {
	e, _ := newEnv(t)
	e.countOnce()
	e.insertOrder(1)
	from := e.awaitNextServerSecond().Format(time.RFC3339)
	e.insertOrder(2)
	e.config.Lease = longLease
	p := e.startCounter()
	e.config.Lease = "1s" // The command waits this long for the lease.
	e.awaitCounts()
	e.wantText(e.tidemark(1, "checkpoint", "set", "--time", from, "--yes"), "stop that process")
	e.stop(p)
	cmd := e.command("checkpoint", "set", "--time", from)
	cmd.Stdin = strings.NewReader("y\n")
	out, err := cmd.CombinedOutput()
	e.must(err)
	e.wantText(string(out), "are repeated")
	e.countOnce()
	wantValue(e, `select string_agg(id || ':' || changes, ' ' order by id) from counts`, "1:1 2:2")
}

func TestCheckpointFromAnotherClusterHalts(t *testing.T) {
	for _, user := range []string{"root", "reader"} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			// The other cluster is started first, so that it would accept the checkpoint's time without an error.
			other, pg := integration.StartReplicaSet(t, integration.Auth()), integration.StartPostgres(t)
			first := envOn(t, integration.StartReplicaSet(t, integration.Auth()), pg)
			second := envOn(t, other, pg)
			second.db = other.Client().Database(first.db.Name())
			second.orders, second.config.Database = second.db.Collection("orders"), first.db.Name()
			if user == "reader" {
				first.useReadOnlyUser()
				second.useReadOnlyUser()
			}
			first.insertOrder(1)
			first.runOnce()
			second.insertOrder(2)
			from := second.awaitNextServerSecond().Format(time.RFC3339)
			second.insertOrder(3)
			second.wantText(second.wantHalt("source-changed"), "another cluster", "checkpoint set")
			second.wantText(second.tidemark(1, "checkpoint", "skip", "--yes"), "set the checkpoint to a time")
			wantValue(second, `select count(*) from orders`, 0)

			// On its own cluster, a collection with a new UUID is one that was dropped.
			first.must(first.orders.Drop(t.Context()))
			first.insertOrder(4)
			first.wantHalt("invalidated")
			first.config.OnInvalidate = "continue"
			first.runOnce()
			first.runOnce()

			second.tidemark(0, "checkpoint", "set", "--time", from, "--yes")
			second.runOnce()
			wantValue(second, `select string_agg(id, ' ' order by id) from orders`, "3 4")
		})
	}
}

func TestSourceRestoredFromABackupHalts(t *testing.T) {
	t.Parallel()
	live, backup := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	rs := newMongod(t)
	startOn := func(dir string) {
		rs.start(dir, "--replSet", "rs0", "--oplogSize", "50", "--setParameter", "enableTestCommands=1")
		rs.initiate(bson.M{"_id": "rs0", "members": bson.A{bson.M{"_id": 0, "host": rs.address}}})
	}
	startOn(live)
	e := envOn(t, rs, integration.StartPostgres(t))
	e.runOnce()
	e.insertOrder(1)
	e.adminCommand(bson.D{{Key: "fsync", Value: 1}, {Key: "lock", Value: true}})
	rs.process.Freeze()
	e.must(os.CopyFS(backup, os.DirFS(live)))
	rs.process.Thaw()
	e.adminCommand(bson.D{{Key: "fsyncUnlock", Value: 1}})
	e.insertOrder(2)
	e.insertRange(e.db.Collection("unwatched"), 0, 1) // This makes the token a bare time, which any server accepts.
	e.runOnce()

	rs.process.Kill()
	e.awaitNextSecond()
	startOn(backup)
	e.insertOrder(3)
	e.wantText(e.wantHalt("source-changed"), "lacks a change to shop.orders", "restored from a backup")
	// The first aggregate of a run looks for that change. A transient error there must not end the search.
	for _, code := range []int{261, 134, 365, 402, 407, 433, 449, 450, 453, 462} {
		failMongoCommand(e, "aggregate", bson.M{"times": 1}, code)
		e.wantText(e.wantHalt("source-changed"), "restored from a backup")
	}
	wantValue(e, `select string_agg(id, ' ' order by id) from orders`, "1 2")
}
