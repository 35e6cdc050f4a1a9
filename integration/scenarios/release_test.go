package scenarios

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// The folder testdata/release/COMMIT holds what that release left in MongoDB, Postgres and Kafka: four streams,
// stopped in the middle of their copies, with masks and parked events, and with changes that they have yet to read.
// `make fixtures` made it, by TestRecordRelease. It never changes, and every later release must go on from it.
const (
	release      = "16b75bb"
	releaseUsers = 40
)

func fixture(name string) string { return filepath.Join("testdata", "release", release, name) }

// imagedSet is a replica set whose database is always shop.
type imagedSet struct {
	url    string
	client *mongo.Client
}

func (s imagedSet) URL() string               { return s.url }
func (s imagedSet) Client() *mongo.Client     { return s.client }
func (s imagedSet) Database() *mongo.Database { return s.client.Database("shop") }

// releaseStreams are the three files of the fixture. The fourth stream is a Go program's.
type releaseStreams struct {
	tables, fromKafka *world
	topics            *bridge
	users             *mongo.Collection
}

func newReleaseStreams(t *testing.T, image *servers.MongoImage) *releaseStreams {
	kafka := integration.StartKafka(t)
	set, err := servers.StartReplicaSet(t.Context(), servers.ReplicaSetOptions{Image: image})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = set.Close() })
	client, err := mongo.Connect(options.Client().ApplyURI(set.URL()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	source, pg := imagedSet{set.URL(), client}, integration.StartPostgres(t)
	brokers := strings.Join(kafka.Brokers(), ",")

	r := &releaseStreams{tables: worldOn(t, source, pg), fromKafka: worldOn(t, source, pg), topics: &bridge{world: worldOn(t, source, pg), kafka: kafka}}
	r.users = r.tables.db.Collection("users")
	f := &r.tables.file
	f.Start, f.OnBadEvent, f.Tables["users"] = "", "park", "users"
	f.Mappings = map[string]string{"users": "columns: {n: integer, pin: {type: text, mask: sha256}}"}
	f.More = "      mask_key: pepper\n"

	f = &r.topics.file
	f.Start, f.PostgresURL = "", ""
	f.More = fmt.Sprintf("  events:\n    on_bad_event: park\n    kafka: {brokers: %q, partitions: 1, collections: [/^ord/, users], "+
		"exclude_fields: {users: [pin]}, topic_config: {max.message.bytes: 3000}}\n", brokers)

	f = &r.fromKafka.file
	f.Name, f.Tables = "log", map[string]string{"logged": "orders"}
	f.Source = fmt.Sprintf("kafka: {brokers: %q, database: shop, start: earliest}", brokers)
	return r
}

func TestGoesOnFromWhatTheReleaseStored(t *testing.T) {
	t.Parallel()
	read := func(name string) []byte {
		data, err := os.ReadFile(fixture(name))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	var image servers.MongoImage
	if err := bson.UnmarshalExtJSON(read("mongodb.json"), true, &image); err != nil {
		t.Fatal(err)
	}
	r := newReleaseStreams(t, &image)
	w := r.tables
	var topics []topicImage
	w.must(json.Unmarshal(read("kafka.json"), &topics))
	for _, topic := range topics {
		r.topics.restoreTopic(topic)
	}
	// Kafka alone chooses a topic's id, so this is the one thing that is not as it was stored.
	client := kafkawire.NewClient(r.topics.kafka.Brokers(), nil, nil)
	defer client.Close()
	id, err := client.Identify(t.Context(), kafkawire.Partition{Topic: r.topics.topic("orders")})
	w.must(err)
	w.sql(regexp.MustCompile(`"kafka:[^"]+"`).ReplaceAllLiteralString(string(read("postgres.sql")), `"kafka:`+id.Cluster+"/"+id.ID+`"`))

	r.finishesTheTables()
	r.finishesTheTopics()
	r.readsOnFromKafka()
	r.finishesThePublishers(strings.Fields(string(read("published.txt"))))
}

func (w *world) wantUpgraded(s status, copied int64) {
	w.t.Helper()
	if s.State != "stopped" || s.Copied != copied || len(s.Gaps) > 0 {
		w.t.Fatalf("the status is %+v, want %d documents copied in all, and no halt or gap", s, copied)
	}
}

// The changes that no stream had read: user 0 was updated, 2 and 39 deleted, and order 5 inserted.
func (r *releaseStreams) finishesTheTables() {
	w := r.tables
	w.sql(`create table restored as select id, xmin::text as written, pin from users`)
	wantValue(w, fmt.Sprintf(`select count(*) between 4 and %d from restored`, releaseUsers-5), true)
	w.wantParkedIDs("1")
	w.tidemark(0, "check")
	w.once()
	w.wantUpgraded(w.status(), 6+releaseUsers-1)
	w.wantMirror(w.orders, "orders")
	wantValue(w, `select string_agg(id, ' ') from restored r left join users u using (id) where u.xmin::text is distinct from written and id <> '2'`, "0")

	w.update(r.users, 1, bson.M{"$set": bson.M{"n": 1}})
	w.tidemark(0, "dlq", "retry")
	w.wantParkedIDs()
	wantValue(w, `select count(*) || ' rows, sum ' || sum(n) from users where pin = (select min(pin) from restored)`, "38 rows, sum 8")
	w.tidemark(0, "verify")
}

func (r *releaseStreams) finishesTheTopics() {
	b := r.topics
	b.wantParked("9")
	b.once()
	b.wantUpgraded(b.status(), 6+releaseUsers-1)
	want := "0:[copy update] 1:[copy update] "
	for _, key := range slices.Sorted(maps.Keys(userKeys())) {
		switch key {
		case "0", "1", "39":
		case "2":
			want += "2:[copy delete] "
		default:
			want += key + ":[copy] "
		}
	}
	b.wantHistory("users", strings.TrimSpace(want))

	b.update(b.orders, 9, bson.M{"$unset": bson.M{"noise": 1}})
	b.tidemark(0, "dlq", "retry")
	b.wantParked()
	b.wantOps("orders", map[string]int{"copy": 5, "insert": 1, "update": 1})
	b.tidemark(0, "verify")
}

func userKeys() map[string]bool {
	keys := map[string]bool{}
	for id := range releaseUsers {
		keys[fmt.Sprint(id)] = true
	}
	return keys
}

func (r *releaseStreams) readsOnFromKafka() {
	w := r.fromKafka
	w.wantApplied(5)
	w.once()
	w.wantMirror(w.orders, "logged")
	w.wantApplied(7)
	w.wantUpgraded(w.status(), 0)
}

type copiedKeys struct {
	mu   sync.Mutex
	keys []string
}

func (*copiedKeys) Close() error { return nil }

func (c *copiedKeys) Publish(_ string, messages ...*message.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range messages {
		key := m.Metadata.Get("key")
		if op := m.Metadata.Get("op"); op != "copy" {
			key = op + "-" + key
		}
		c.keys = append(c.keys, key)
	}
	return nil
}

func (r *releaseStreams) finishesThePublishers(copied []string) {
	w, publisher := r.tables, &copiedKeys{keys: copied}
	sink := watermill.New(publisher, watermill.MongoLedger(w.db), watermill.Config{Collections: []string{"users"}})
	w.must(pipeline.Run(w.t.Context(), "publisher", mongodb.Watch(w.db), sink, pipeline.Once(), pipeline.WithLease(time.Second)))
	want := userKeys()
	delete(want, "39")
	maps.Copy(want, map[string]bool{"update-0": true, "update-1": true, "delete-2": true, "delete-39": true})
	if got := slices.Sorted(slices.Values(publisher.keys)); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
		w.t.Fatalf("the release and this build have published %v, want each document and each change once", got)
	}
}
