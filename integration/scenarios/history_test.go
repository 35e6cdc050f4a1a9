package scenarios

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

func (w *world) oldestOplogEntry() checkpoint.Time {
	w.t.Helper()
	entry, err := w.mongo.Client().Database("local").Collection("oplog.rs").FindOne(w.t.Context(), bson.M{}).Raw()
	w.must(err)
	return checkpoint.NewTime(entry.Lookup("ts").Timestamp())
}

func TestIdleCollectionFollowsAnOplogThatWraps(t *testing.T) {
	w, _ := newWorld(t, integration.SmallOplog())
	p := w.start()
	last := w.insertOne(1)
	integration.Eventually(t, "the oplog to wrap", func() error {
		reply, err := w.db.RunCommand(t.Context(), bson.D{
			{Key: "insert", Value: "noise"}, {Key: "documents", Value: []bson.M{{"pad": strings.Repeat("x", 300<<10)}}},
		}).Raw()
		w.must(err)
		noise := checkpoint.NewTime(reply.Lookup("operationTime").Timestamp())
		w.awaitStatus("the mark to follow", func(status) bool { return w.mark().Time >= noise })
		if oldest := w.oldestOplogEntry(); oldest <= last {
			return fmt.Errorf("it reaches back to %s", oldest)
		}
		return nil
	})
	p.Kill()
	w.insertOne(2)
	w.once()
	w.wantMirror(w.orders, "orders")
}

// asReader makes the file use a user who may only read the database.
func (w *world) asReader() {
	w.t.Helper()
	w.must(w.db.RunCommand(w.t.Context(), bson.D{{Key: "createUser", Value: "reader"}, {Key: "pwd", Value: "pw"}, {Key: "roles", Value: bson.A{"read"}}}).Err())
	w.file.MongoURL = edited(w.t, w.mongo.URL(), func(u *url.URL) {
		query := u.Query()
		query.Set("authSource", w.db.Name())
		u.User, u.RawQuery = url.UserPassword("reader", "pw"), query.Encode()
	})
}

func TestLostHistoryHaltsAndAnOperatorGetsOut(t *testing.T) {
	w, rs := newWorld(t, integration.SmallOplog(), integration.Auth())
	w.asReader()
	w.once() // from a start that has read no event, which a server would let skip the loss
	w.insertOne(1)
	rs.WrapOplog()
	w.insertOne(2)
	mark := w.mark()
	w.wantText(w.wantHalt("history-lost"), "oplog no longer reaches", "checkpoint skip")
	if now := w.mark(); now.Position != mark.Position {
		t.Fatalf("the mark moved from %s to %s", mark.Position, now.Position)
	}

	// The server may still be trimming, and takes the oldest entry from under a skip that came too soon.
	integration.Eventually(t, "a skip to the oldest entry", func() error {
		w.wantText(w.tidemark(0, "checkpoint", "skip", "--yes"), "are lost")
		if at, oldest := w.mark().Time, w.oldestOplogEntry(); at > oldest {
			t.Fatalf("the stream was moved to %s, and the oplog reaches back to %s", at, oldest)
		}
		return w.command("run", "--once").Run()
	})
	wantValue(w, `select string_agg(id, ' ') from orders`, "2")

	rs.WrapOplog()
	w.wantHalt("history-lost")
	w.tidemark(0, "checkpoint", "set", "--time", w.freshSecond().Format(time.RFC3339), "--yes")
	w.insertOne(3)
	w.once()
	wantValue(w, `select string_agg(id, ' ' order by id) from orders`, "2 3")
	if gaps := w.status().Gaps; gaps[0].Cause != "history-lost" || gaps[len(gaps)-1].Cause != "moved" {
		t.Fatalf("the gaps are %+v", gaps)
	}
}

// freshSecond returns the start of a second that is after every change so far, and not after any later one.
// A server takes its cluster time from a coarse clock, which is a little behind ours.
func (w *world) freshSecond() time.Time {
	w.t.Helper()
	next := w.nextSecond()
	integration.Eventually(w.t, "the server to reach the next second", func() error {
		w.admin(bson.D{{Key: "appendOplogNote", Value: 1}, {Key: "data", Value: bson.M{"note": "tick"}}})
		if at := w.lastWrite(); at.Wall().Before(next) {
			return fmt.Errorf("it is at %s", at)
		}
		return nil
	})
	return next
}

// nextSecond waits for the next second of this machine's clock, and returns its start.
func (w *world) nextSecond() time.Time {
	next := time.Now().Truncate(time.Second).Add(time.Second)
	<-time.After(time.Until(next))
	return next
}

func TestSetToAnEarlierTimeRepeatsChanges(t *testing.T) {
	w, _ := newWorld(t)
	w.countOnce()
	w.insertOne(1)
	from := w.freshSecond().Format(time.RFC3339)
	w.insertOne(2)
	w.file.Lease = "10m" // so that the holder keeps it through any pause
	p := w.startCounter()
	w.file.Lease = "1s" // for which the command waits
	w.awaitCounts()
	w.wantText(w.tidemark(1, "checkpoint", "set", "--time", from, "--yes"), "stop that process")
	w.stop(p)
	cmd := w.command("checkpoint", "set", "--time", from)
	cmd.Stdin = strings.NewReader("y\n")
	out, err := cmd.CombinedOutput()
	w.must(err)
	w.wantText(string(out), "are repeated")
	w.countOnce()
	wantValue(w, `select string_agg(id || ':' || changes, ' ' order by id) from counts`, "1:1 2:2")
}

func TestCheckpointFromAnotherClusterHalts(t *testing.T) {
	for _, user := range []string{"root", "reader"} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			// The other is the older, so that it would take the checkpoint's time without a word.
			other, pg := integration.StartReplicaSet(t, integration.Auth()), integration.StartPostgres(t)
			first := worldOn(t, integration.StartReplicaSet(t, integration.Auth()), pg)
			second := worldOn(t, other, pg)
			second.db = other.Client().Database(first.db.Name())
			second.orders, second.file.Database = second.db.Collection("orders"), first.db.Name()
			if user == "reader" {
				first.asReader()
				second.asReader()
			}
			first.insertOne(1)
			first.once()
			second.insertOne(2)
			from := second.freshSecond().Format(time.RFC3339)
			second.insertOne(3)
			second.wantText(second.wantHalt("source-changed"), "another cluster", "checkpoint set")
			second.wantText(second.tidemark(1, "checkpoint", "skip", "--yes"), "set the checkpoint to a time")
			wantValue(second, `select count(*) from orders`, 0)

			// On its own cluster, a collection with a new UUID is one that was dropped.
			first.must(first.orders.Drop(t.Context()))
			first.insertOne(4)
			first.wantHalt("invalidated")
			first.file.OnInvalidate = "continue"
			first.once()
			first.once()

			second.tidemark(0, "checkpoint", "set", "--time", from, "--yes")
			second.once()
			wantValue(second, `select string_agg(id, ' ' order by id) from orders`, "3 4")
		})
	}
}

// restorable is a replica set of one member whose files the test can copy.
type restorable struct {
	t       *testing.T
	address string
	client  *mongo.Client
	process *integration.Process
}

func (r *restorable) URL() string               { return "mongodb://" + r.address + "/?directConnection=true" }
func (r *restorable) Client() *mongo.Client     { return r.client }
func (r *restorable) Database() *mongo.Database { return r.client.Database("shop") }

func (r *restorable) start(dir string) {
	mongod, err := servers.Find(r.t.Context(), "mongodb", "")
	if err != nil {
		r.t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(r.address)
	r.process = integration.StartProcess(r.t, exec.Command(mongod, "--dbpath", dir, "--port", port, "--bind_ip", "127.0.0.1",
		"--replSet", "rs0", "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25", "--oplogSize", "50", "--setParameter", "enableTestCommands=1"))
	r.client, err = mongo.Connect(options.Client().ApplyURI(r.URL()))
	if err != nil {
		r.t.Fatal(err)
	}
	client := r.client
	r.t.Cleanup(func() { _ = client.Disconnect(r.t.Context()) })
	integration.Eventually(r.t, "a primary", func() error {
		config := bson.M{"_id": "rs0", "members": bson.A{bson.M{"_id": 0, "host": r.address}}}
		_ = client.Database("admin").RunCommand(r.t.Context(), bson.M{"replSetInitiate": config}).Err() // fails once it is initiated
		_, err := client.Database("other").Collection("pings").InsertOne(r.t.Context(), bson.M{})
		return err
	})
}

func TestSourceRestoredFromABackupHalts(t *testing.T) {
	t.Parallel()
	live, backup := t.TempDir(), filepath.Join(t.TempDir(), "backup")
	rs := &restorable{t: t, address: closedPort(t)}
	rs.start(live)
	w := worldOn(t, rs, integration.StartPostgres(t))
	w.once()
	w.insertOne(1)
	w.admin(bson.D{{Key: "fsync", Value: 1}, {Key: "lock", Value: true}})
	rs.process.Freeze()
	w.must(os.CopyFS(backup, os.DirFS(live)))
	rs.process.Thaw()
	w.admin(bson.D{{Key: "fsyncUnlock", Value: 1}})
	w.insertOne(2)
	w.insert(w.db.Collection("unwatched"), 0, 1) // so the token is a bare time, which any server accepts
	w.once()

	rs.process.Kill()
	w.nextSecond()
	rs.start(backup)
	w.db = rs.Database()
	w.insertOne(3)
	w.wantText(w.wantHalt("source-changed"), "lacks a change to shop.orders", "restored from a backup")
	// The first aggregate of a run looks for that change. A passing fault there must not end the search.
	for _, code := range []int{261, 134, 365, 402, 407, 433, 449, 450, 453, 462} {
		failMongoCommand(w, "aggregate", bson.M{"times": 1}, code)
		w.wantText(w.wantHalt("source-changed"), "restored from a backup")
	}
	wantValue(w, `select string_agg(id, ' ' order by id) from orders`, "1 2")
}

// failMongoCommand makes MongoDB answer a command with an error code. The mode is a fail point's.
func failMongoCommand[Mode string | bson.M](w *world, command string, mode Mode, code int) {
	w.t.Helper()
	w.admin(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: mode},
		{Key: "data", Value: bson.M{"failCommands": bson.A{command}, "errorCode": code}}})
}
