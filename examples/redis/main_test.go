package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
)

// The test's own binary is the program too, so that the race detector watches it.
func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_PROGRAM") != "" {
		main()
		return
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startRedis(t *testing.T) (client *redis.Client, url string) {
	program, err := servers.Find(t.Context(), "redis", "")
	must(t, err)
	dir, err := os.MkdirTemp("", "redis") // t.TempDir is too long for a socket's path
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	integration.StartProcess(t, exec.Command(program, "--port", "0", "--unixsocket", socket, "--dir", dir, "--save", ""))
	client = redis.NewClient(&redis.Options{Network: "unix", Addr: socket})
	t.Cleanup(func() { _ = client.Close() })
	integration.Eventually(t, "Redis", func() error { return client.Ping(t.Context()).Err() })
	return client, "unix://" + socket
}

func TestKilledMidStreamLosesNothingAndRepeatsUnderTheSameID(t *testing.T) {
	ctx, rs := t.Context(), integration.StartReplicaSet(t)
	broker, url := startRedis(t)
	db := rs.Database()
	topic, ledger := "changes."+db.Name()+".orders", watermill.MongoLedger(db)

	var want []string
	place := func(op string, n int) {
		orders := make([]bson.M, n)
		for i := range orders {
			orders[i] = bson.M{"_id": len(want)}
			want = append(want, op+" "+strconv.Itoa(len(want)))
		}
		_, err := db.Collection("orders").InsertMany(ctx, orders)
		must(t, err)
	}
	start := func() *integration.Process {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), "BE_THE_PROGRAM=1", "MONGODB_URL="+rs.URL(), "MONGODB_DATABASE="+db.Name(), "REDIS_URL="+url)
		return integration.StartProcess(t, cmd)
	}
	published := func() int64 {
		n, err := broker.XLen(ctx, topic).Result()
		must(t, err)
		return n
	}
	catchUp := func() {
		integration.Eventually(t, "the stream to catch up", func() error {
			status, err := pipeline.ReadStatus(ctx, "redis", ledger)
			if n := status.Copied + status.Applied; err == nil && (n != int64(len(want)) || len(status.Walks) > 0) {
				err = fmt.Errorf("%d of %d are committed", n, len(want))
			}
			return err
		})
	}
	pause := func() { must(t, broker.Do(ctx, "client", "pause", time.Hour.Milliseconds(), "write").Err()) }
	// killMidSpan ends a pause, and kills the process after Redis has stored a message but before the process knows
	// that.
	killMidSpan := func(p *integration.Process) {
		integration.Eventually(t, "a message to wait for Redis", func() error {
			p.Freeze()
			if strings.Contains(broker.Info(ctx, "clients").Val(), "\nblocked_clients:0") {
				p.Thaw()
				return errors.New("none does")
			}
			return nil
		})
		before := published()
		must(t, broker.ClientUnpause(ctx).Err())
		integration.Eventually(t, "that message", func() error {
			if published() == before {
				return errors.New("it is not in the stream")
			}
			return nil
		})
		p.Kill()
	}

	place("copy", 500)
	pause()
	killMidSpan(start())
	p := start()
	catchUp()
	place("insert", 2000)
	pause()
	place("insert", 500)
	killMidSpan(p)
	p = start()
	catchUp()
	if code := p.Stop(); code != 0 {
		t.Fatalf("SIGTERM gave exit code %d", code)
	}

	entries, err := broker.XRange(ctx, topic, "-", "+").Result()
	must(t, err)
	var got []string
	changes, repeated := map[string]string{}, map[string]int{}
	for _, entry := range entries {
		msg, err := redisstream.DefaultMarshallerUnmarshaller{}.Unmarshal(entry.Values)
		must(t, err)
		var payload struct{ ID string }
		must(t, json.Unmarshal(msg.Payload, &payload))
		op := msg.Metadata[watermill.MetadataOp]
		change := op + " " + msg.Metadata[watermill.MetadataKey]
		switch first, seen := changes[msg.UUID]; {
		case payload.ID != msg.UUID, seen && first != change:
			t.Fatalf("the %s has the id %s, its payload %s, and that id was the %s", change, msg.UUID, payload.ID, first)
		case seen:
			repeated[op]++
		default:
			changes[msg.UUID], got = change, append(got, change)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("without repeated ids there are %d messages, which are not the %d changes in order", len(got), len(want))
	}
	if repeated["copy"] == 0 || repeated["insert"] == 0 {
		t.Errorf("the kills repeated %v, so one of them proves nothing", repeated)
	}
	if topics := broker.Keys(ctx, "*").Val(); len(topics) != 1 {
		t.Errorf("the topics are %v, and the ledger must have none", topics)
	}
	t.Logf("repeated: %v", repeated)
}
