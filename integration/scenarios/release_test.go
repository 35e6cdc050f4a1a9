package scenarios

import (
	"encoding/json"
	"fmt"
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

// The folder testdata/release/COMMIT holds what that release left in MongoDB, Postgres and Kafka: four streams that
// were stopped in the middle of their copies, with masks, parked events and changes that they had not yet read.
// `make fixtures` recorded it with TestRecordRelease. It never changes, and every later release must resume from it.

const (
	release      = "16b75bb"
	releaseUsers = 40
)

func fixture(name string) string { return filepath.Join("testdata", "release", release, name) }

// restoredSet is a replica set whose database is always shop.
type restoredSet struct {
	url    string
	client *mongo.Client
}

func (s restoredSet) URL() string { return s.url }

func (s restoredSet) Client() *mongo.Client { return s.client }

func (s restoredSet) Database() *mongo.Database { return s.client.Database("shop") }

// releaseStreams has the fixture's three streams that the binary runs. The fourth is run by a Go program.
type releaseStreams struct {
	tables, fromKafka *env
	topics            *env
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
	source, pg := restoredSet{set.URL(), client}, integration.StartPostgres(t)
	brokers := strings.Join(kafka.Brokers(), ",")

	r := &releaseStreams{tables: envOn(t, source, pg), fromKafka: envOn(t, source, pg), topics: envOn(t, source, pg)}
	r.topics.connectToKafka(kafka)
	r.users = r.tables.db.Collection("users")
	f := &r.tables.config
	f.Start, f.OnBadEvent, f.Tables["users"] = "", "park", "users"
	f.Mappings = map[string]string{"users": "columns: {n: integer, pin: {type: text, mask: sha256}}"}
	f.Extra = "      mask_key: pepper\n"

	f = &r.topics.config
	f.Start, f.PostgresURL = "", ""
	f.Extra = fmt.Sprintf("  events:\n    on_bad_event: park\n    kafka: {brokers: %q, partitions: 1, collections: [/^ord/, users], "+
		"exclude_fields: {users: [pin]}, topic_config: {max.message.bytes: 3000}}\n", brokers)

	f = &r.fromKafka.config
	f.Name, f.Tables = "log", map[string]string{"logged": "orders"}
	f.Source = fmt.Sprintf("kafka: {brokers: %q, database: shop, start: earliest}", brokers)
	return r
}

func TestResumesFromWhatTheReleaseStored(t *testing.T) {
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
	e := r.tables
	var topics []topicImage
	e.must(json.Unmarshal(read("kafka.json"), &topics))
	for _, topic := range topics {
		r.topics.restoreTopic(topic)
	}
	// Kafka chooses a topic's id, so the id is the one thing that differs from the fixture.
	client := kafkawire.NewClient(r.topics.kafka.Brokers(), nil, nil)
	defer client.Close()
	id, err := client.Identify(t.Context(), kafkawire.Partition{Topic: r.topics.topic("orders")})
	e.must(err)
	e.sql(regexp.MustCompile(`"kafka:[^"]+"`).ReplaceAllLiteralString(string(read("postgres.sql")), `"kafka:`+id.Cluster+"/"+id.ID+`"`))

	r.resumeTables()
	r.resumeTopics()
	r.resumeFromKafka()
	r.resumePublisher(strings.Fields(string(read("published.txt"))))
}

// isCleanlyStopped reports whether a stream has stopped with no halt and no gap, having copied that many documents in all.
func (s status) isCleanlyStopped(copied int64) bool {
	return s.State == "stopped" && s.Copied == copied && len(s.Gaps) == 0
}

func (e *env) wantCleanlyStopped(copied int64) {
	e.t.Helper()
	e.wantStatus(fmt.Sprintf("a stopped stream with %d documents copied and no gap", copied), func(s status) bool { return s.isCleanlyStopped(copied) })
}

// After the streams had stopped, user 0 was updated, users 2 and 39 were deleted, and order 5 was inserted.
func (r *releaseStreams) resumeTables() {
	e := r.tables
	e.sql(`create table restored as select id, xmin::text as written, pin from users`)
	wantValue(e, fmt.Sprintf(`select count(*) between 4 and %d from restored`, releaseUsers-5), true)
	e.wantParked("1")
	e.tidemark(0, "check")
	e.wantText(fmt.Sprint(e.wantPlan(0, "copy", "users: copy").Notes), "is upgraded")
	e.runOnce()
	e.wantCleanlyStopped(6 + releaseUsers - 1)
	e.wantMirror(e.orders, "orders")
	wantValue(e, `select string_agg(id, ' ') from restored r left join users u using (id) where u.xmin::text is distinct from written and id <> '2'`, "0")

	e.update(r.users, 1, bson.M{"$set": bson.M{"n": 1}})
	e.tidemark(0, "dlq", "retry")
	e.wantParked()
	wantValue(e, `select count(*) || ' rows, sum ' || sum(n) from users where pin = (select min(pin) from restored)`, "38 rows, sum 8")
	e.tidemark(0, "verify")
}

func (r *releaseStreams) resumeTopics() {
	e := r.topics
	e.wantParkedAsTooLarge("9")
	e.wantPlan(0, "copy", "users: copy")
	e.runOnce()
	e.wantCleanlyStopped(6 + releaseUsers - 1)
	want := map[string]string{"0": "copy update", "1": "copy update", "2": "copy delete"}
	for id := 3; id < releaseUsers-1; id++ {
		want[fmt.Sprint(id)] = "copy"
	}
	e.wantOpsByKey("users", want)

	e.update(e.orders, 9, bson.M{"$unset": bson.M{"noise": 1}})
	e.tidemark(0, "dlq", "retry")
	e.wantParkedAsTooLarge()
	e.wantOps("orders", map[string]int{"copy": 5, "insert": 1, "update": 1})
	e.tidemark(0, "verify")
}

func (r *releaseStreams) resumeFromKafka() {
	e := r.fromKafka
	e.wantApplied(5)
	e.runOnce()
	e.wantMirror(e.orders, "logged")
	e.wantApplied(7)
	e.wantCleanlyStopped(0)
}

type keyRecorder struct {
	mu   sync.Mutex
	keys []string
}

func (*keyRecorder) Close() error { return nil }

func (c *keyRecorder) Publish(_ string, messages ...*message.Message) error {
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

func (r *releaseStreams) resumePublisher(copied []string) {
	e, publisher := r.tables, &keyRecorder{keys: copied}
	sink := watermill.New(publisher, watermill.MongoLedger(e.db), watermill.Config{Collections: []string{"users"}})
	e.must(pipeline.Run(e.t.Context(), "publisher", mongodb.Watch(e.db), sink, pipeline.Once(), pipeline.WithLease(time.Second)))
	want := []string{"update-0", "update-1", "delete-2", "delete-39"}
	for id := range releaseUsers - 1 {
		want = append(want, fmt.Sprint(id))
	}
	slices.Sort(want)
	if got := slices.Sorted(slices.Values(publisher.keys)); !slices.Equal(got, want) {
		e.t.Fatalf("the release and this build have published %v, want each document and each change once", got)
	}
}
