//go:build peers

package peers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/offsets"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

const (
	waitLimit    = 3 * time.Minute
	offsetsTopic = "connect-offsets"
)

func TestFormatsMatchTheRealConnectors(t *testing.T) {
	db, url := startDatabase(t)
	createCollections(t, db)

	// With a broker each, both sides can use the same topics, whose names are part of some keys.
	theirBrokers, ourBrokers := startBroker(t), startBroker(t)
	w := startWorker(t, theirBrokers)
	for _, v := range variants() {
		must(t, w.Add(t.Context(), v.name, v.settings(url)))
	}
	await(t, "every connector's first record", func() error {
		insertMark(t, db, warmUp)
		read := readTopics(t, theirBrokers, "")
		for _, v := range variants() {
			if len(read[v.name+"."+database+"."+warmUp]) == 0 && w.Failure(t.Context(), v.name) == nil {
				return fmt.Errorf("%s has written none", v.name)
			}
		}
		return nil
	})
	start := insertMark(t, db, warmUp)
	write(t, db)
	end := insertMark(t, db, finish)

	for _, v := range variants() {
		t.Run(v.name, func(t *testing.T) {
			awaitOffset(t, w, v, end)
			checkOffsetsTopic(t, theirBrokers, v, end)
			bridge(t, db, ourBrokers, v, mongodb.StartAfter(start))
			compared := compare(t, readTopics(t, theirBrokers, v.name+"."), readTopics(t, ourBrokers, v.name+"."))
			t.Logf("%d records compared", compared)
			if compared == 0 {
				t.Fail()
			}
		})
	}
	compareSnapshots(t, db, url, w, theirBrokers, ourBrokers)
}

func startDatabase(t *testing.T) (_ *mongo.Database, url string) {
	set, err := servers.StartReplicaSet(t.Context(), servers.ReplicaSetOptions{})
	must(t, err)
	t.Cleanup(func() { must(t, set.Close()) })
	client, err := mongo.Connect(options.Client().ApplyURI(set.URL()))
	must(t, err)
	t.Cleanup(func() { must(t, client.Disconnect(context.Background())) })
	db := client.Database(database)
	info, err := db.RunCommand(t.Context(), bson.M{"buildInfo": 1}).Raw()
	must(t, err)
	t.Logf("MongoDB %s, Kafka Connect %s", info.Lookup("version").StringValue(), servers.ConnectVersion)
	return db, set.URL()
}

func startBroker(t *testing.T) []string {
	broker, err := servers.StartKafka(t.Context(), servers.KafkaOptions{})
	must(t, err)
	t.Cleanup(func() { must(t, broker.Close()) })
	return broker.Brokers()
}

func startWorker(t *testing.T, brokers []string) *servers.Connect {
	opts := servers.ConnectOptions{Brokers: brokers, Settings: settings{"offset.storage.topic": offsetsTopic, "offset.flush.interval.ms": "1000"}}
	for _, connector := range []Connector{Debezium, MongoKafka} {
		plugin, err := connector.Fetch(t.Context())
		must(t, err)
		t.Log(plugin.Versions)
		opts.Plugins = append(opts.Plugins, plugin.Dir)
	}
	w, err := servers.StartConnect(t.Context(), opts)
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

// insertMark inserts a document and returns that change's resume token.
func insertMark(t *testing.T, db *mongo.Database, collection string) bson.Raw {
	stream, err := db.Watch(t.Context(), bson.A{bson.M{"$match": bson.M{"ns.coll": collection}}})
	must(t, err)
	defer func() { must(t, stream.Close(t.Context())) }()
	id := bson.NewObjectID()
	_, err = db.Collection(collection).InsertOne(t.Context(), bson.M{"_id": id})
	must(t, err)
	for stream.Next(t.Context()) {
		if stream.Current.Lookup("documentKey", "_id").ObjectID() == id {
			return bytes.Clone(stream.Current.Lookup("_id").Document())
		}
	}
	t.Fatal(stream.Err())
	return nil
}

// awaitOffset waits until the offset that the connector has stored reads as the given token.
func awaitOffset(t *testing.T, w *servers.Connect, v variant, token bson.Raw) {
	await(t, "the connector's last offset", func() error {
		must(t, w.Failure(t.Context(), v.name))
		reply, err := w.Offsets(t.Context(), v.name)
		if err != nil {
			return err
		}
		return wantToken(v, reply, token)
	})
}

func checkOffsetsTopic(t *testing.T, brokers []string, v variant, token bson.Raw) {
	var lines []byte
	for _, r := range readTopics(t, brokers, offsetsTopic)[offsetsTopic] {
		if bytes.HasPrefix(r.Key, fmt.Appendf(nil, "[%q,", v.name)) {
			lines = fmt.Appendf(lines, "%s\t%s\n", r.Key, r.Value)
		}
	}
	must(t, wantToken(v, lines, token))
}

func wantToken(v variant, file []byte, token bson.Raw) error {
	offset, err := offsets.Parse(string(v.ours.Format), file)
	if err == nil && !bytes.Equal(offset.Token, token) {
		err = errors.New("it is not " + token.String())
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", file, err)
	}
	return nil
}

// bridge publishes what the variant would, from the given start or with a copy.
func bridge(t *testing.T, db *mongo.Database, brokers []string, v variant, start ...mongodb.Option) {
	v.ours.TopicPrefix = v.name
	for _, name := range v.collections() {
		v.ours.Patterns = append(v.ours.Patterns, regexp.MustCompile("^"+regexp.QuoteMeta(name)+"$"))
	}
	sink := kafka.New(kafka.Config{Brokers: brokers, Partitions: 1}, kafka.Bridge(v.ours))
	defer sink.Close()
	ctx, cancel := context.WithTimeout(t.Context(), waitLimit)
	defer cancel()
	source := mongodb.Watch(db, append(start, mongodb.WithDocuments(v.documents))...)
	must(t, pipeline.Run(ctx, "peers/"+v.name, source, sink, pipeline.Once(),
		pipeline.WithPolicy(recovery.Policy{OnInvalidate: recovery.Continue}),
		pipeline.WithLogger(slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))))
}

func await(t *testing.T, what string, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(waitLimit)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(time.Second)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
