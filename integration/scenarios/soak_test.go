//go:build soak

package scenarios

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

var (
	soakLength = flag.Duration("soak", 0, "how long TestSoakMixedFaults goes on; it injects each fault at least once")
	soakSeed   = flag.Uint64("soak-seed", 1, "the seed of the order and the lengths of the faults")
)

// resumeLimit is how soon after the end of a fault the streams must go on.
const resumeLimit = 30 * time.Second

func TestSoakMixedFaults(t *testing.T) {
	rs := integration.StartReplicaSet(t, integration.Members(3))
	s := newSoak(t, rs, rs.Database())
	s.faults["kill MongoDB's primary"] = func() func() {
		rs.KillPrimary()
		return rs.Restart
	}
	s.run(*soakLength)
}

func TestSoakShardedClusterWithAuthentication(t *testing.T) {
	shards := integration.StartShardedCluster(t, integration.Auth())
	db := shards.Database()
	shard := bson.D{{Key: "shardCollection", Value: db.Name() + ".orders"}, {Key: "key", Value: bson.M{"_id": "hashed"}}}
	if err := shards.Client().Database("admin").RunCommand(t.Context(), shard).Err(); err != nil {
		t.Fatal(err)
	}
	s := newSoak(t, shards, db)
	s.env.useReadOnlyUser()
	for _, host := range s.hosts {
		host.env.config.MongoURL = editURL(t, s.env.config.MongoURL, func(u *url.URL) {
			link, err := url.Parse(host.mongodb.URL())
			s.env.must(err)
			u.Host = link.Host
		})
	}
	s.run(0)
}

// run injects the faults in random order under writes, each at least once, and then checks every sink.
func (s *soak) run(length time.Duration) {
	s.start()
	stopWrites := s.env.repeat(100*time.Millisecond, s.write)
	defer stopWrites()
	s.awaitMarker()
	slowest, injected := map[string]time.Duration{}, 0
	names := slices.Sorted(maps.Keys(s.faults))
	for began := time.Now(); injected < len(names) || time.Since(began) < length; injected++ {
		if injected%len(names) == 0 {
			s.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		}
		name := names[injected%len(names)]
		slowest[name] = max(slowest[name], s.inject(name))
		s.sampleResources()
	}
	stopWrites()
	s.awaitMarker()

	s.t.Logf("%d faults; the longest time from the end of each until every sink had a new change:", injected)
	for _, name := range slices.Sorted(maps.Keys(slowest)) {
		s.t.Logf("  %-45s %5.1f s", name, slowest[name].Seconds())
	}
	s.wantNoGrowth()
	s.wantEachChangeOnceEverywhere()
}

// inject lets a fault last for up to 15 seconds, and returns how long the streams then took to go on.
func (s *soak) inject(name string) time.Duration {
	lasts := time.Second + time.Duration(s.random.Int64N(int64(14*time.Second)))
	s.t.Logf("%s: %s, for %.0f s", time.Now().Format(time.TimeOnly), name, lasts.Seconds())
	end := s.faults[name]()
	s.env.must(sleep.For(s.t.Context(), lasts))
	end()
	took := s.awaitMarker()
	if took > resumeLimit {
		s.t.Errorf("after %q, the streams went on only after %.0f s", name, took.Seconds())
	}
	for _, host := range s.hosts {
		host.heal() // Only now are silent connections reset.
	}
	return took
}

// write inserts three orders and increments the latest ones. It ignores errors, because the sinks are compared with
// what the source has in the end.
func (s *soak) write(ctx context.Context, round int) {
	id := 3 * round
	_, _ = s.env.orders.InsertMany(ctx, []bson.M{{"_id": id, "n": 0}, {"_id": id + 1, "n": 0}, {"_id": id + 2, "n": 0}})
	_, _ = s.env.orders.UpdateMany(ctx, bson.M{"_id": bson.M{"$gte": max(0, id-6)}}, bson.M{"$inc": bson.M{"n": 1}})
}

// awaitMarker inserts an order, and returns how long it took to reach every sink. The table relayed gets it by way
// of Kafka.
func (s *soak) awaitMarker() time.Duration {
	began := time.Now()
	integration.Eventually(s.t, "MongoDB to take a write", func() error {
		s.markers++
		_, err := s.env.orders.InsertOne(s.t.Context(), bson.M{"_id": -s.markers, "n": 0})
		return err
	})
	integration.Eventually(s.t, "a new order to reach every sink", func() error {
		for _, table := range []string{"counts", "orders", "relayed"} {
			var id string
			row := s.env.pg.Pool().QueryRow(s.t.Context(), `select id from `+table+` where id = $1`, fmt.Sprint(-s.markers))
			if err := row.Scan(&id); err != nil {
				return fmt.Errorf("%s: %w", table, err)
			}
		}
		return nil
	})
	return time.Since(began)
}

func (s *soak) wantEachChangeOnceEverywhere() {
	e := s.env
	e.awaitCounts()
	e.awaitMirror(e.orders, "orders")
	e.awaitMirror(e.orders, "relayed")
	records, published := e.records("orders"), map[string]int{}
	for _, r := range records {
		last, seen := published[r.key]
		if seen && r.Updated.N != last+1 || !seen && r.Op != "insert" {
			s.t.Fatalf("in the topic, order %s has an %s to n = %d after n = %d", r.key, r.Op, r.Updated.N, last)
		}
		published[r.key] = r.Updated.N
	}
	e.wantCountersOf(e.orders, published)
	s.t.Logf("%d changes to %d orders took effect once and in order", len(records), len(published))
}
