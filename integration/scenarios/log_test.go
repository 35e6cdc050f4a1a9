package scenarios

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// logWorld is a world whose file reads Kafka into Postgres. Its bridge fills the topics from the same database.
type logWorld struct {
	*world
	bridge *bridge
	client *kgo.Client
	admin  *kadm.Client
}

// The broker creates topics on demand, so that a reader which asks for one is found out.
func TestKafkaSource(t *testing.T) {
	t.Parallel()
	broker := integration.StartKafka(t, integration.KafkaSetting("group.min.session.timeout.ms", "3000"), integration.KafkaSetting("log.cleaner.backoff.ms", "100"))
	rs := integration.StartReplicaSet(t)
	t.Run("a log that was cut", func(t *testing.T) { newLogWorld(t, broker, rs).haltsOnALogThatWasCutAndHasGrown() })
	for name, scenario := range map[string]func(*logWorld){
		"three readers under faults": (*logWorld).countsExactlyUnderFaults,
		"formats":                    (*logWorld).readsEachFormat,
		"a new topic":                (*logWorld).picksUpANewTopic,
		"a truncated table":          (*logWorld).refillsATruncatedTableFromOneSource,
		"bad records":                (*logWorld).haltsOnABadRecordOrParksIt,
		"retention":                  (*logWorld).haltsOnATrimmedLog,
		"a topic created again":      (*logWorld).haltsOnATopicCreatedAgain,
		"more partitions":            (*logWorld).haltsOnMorePartitions,
		"replays":                    (*logWorld).replaysTheLog,
		"into other topics":          (*logWorld).relaysInAnotherFormat,
		"one transactional id":       (*logWorld).refusesOneTransactionalIDForAllPartitions,
		"a drop":                     (*logWorld).meetsADropOnce,
		"a projector's rebuild":      (*logWorld).rebuildsAProjector,
		"a changed mapping":          (*logWorld).replaysForAChangedMapping,
		"one replay":                 (*logWorld).replaysAPartitionOnce,
		"a skip in a replay":         (*logWorld).skipsOneRecordOfAReplay,
		"an interrupted rebuild":     (*logWorld).finishesAnInterruptedRebuild,
		"a dropped delete":           (*logWorld).haltsWhenCompactionDropsADelete,
		"trimmed and compacted":      (*logWorld).refusesARebuildFromATrimmedCompactedTopic,
		"lookups stop":               (*logWorld).haltsOrParksOnceLookupsStop,
		"a parked update's row":      (*logWorld).keepsTheRowOfAParkedUpdateInARebuild,
		"a wrapper's lookalike":      (*logWorld).keepsASubdocumentThatLooksLikeAWrapper,
		"an inferred schema":         (*logWorld).refusesRecordsWithAnInferredSchema,
		"a missing topic":            (*logWorld).namesAMissingTopic,
		"a wait for a missing topic": (*logWorld).waitNamesAMissingTopic,
		"a table's other topic":      (*logWorld).movesATableToAnotherTopic,
		"a lost checkpoint":          (*logWorld).goesOnAfterAPartitionHasLostItsCheckpoint,
		"a misspelt exclusion":       (*logWorld).refusesAMisspeltExclusion,
		"document keys":              (*logWorld).readsByDocumentKey,
		"a bridge's document keys":   (*logWorld).readsWhatABridgeWroteByDocumentKey,
		"a drop in one partition":    (*logWorld).saysThatADropReachedOnePartition,
		"trimmed in a rebuild":       (*logWorld).removesNoRowIfTrimmedDuringARebuild,
		"a spare in an outage":       (*logWorld).waitsOutAnOutageWithItsFirstPartition,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scenario(newLogWorld(t, broker, rs))
		})
	}
}

func newLogWorld(t *testing.T, broker *integration.Kafka, rs *integration.ReplicaSet) *logWorld {
	db := rs.Client().Database("log_" + strings.ToLower(rand.Text()[:8]))
	b := &bridge{rs: rs, kafka: broker.For(t), world: &world{
		t: t, mongo: rs, db: db, orders: db.Collection("orders"),
		file: file{Name: db.Name(), MongoURL: rs.URL(), Database: db.Name(), Start: "now", Lease: "2s"},
	}}
	b.use(broker.Brokers(), "collections: [orders]")
	pg := integration.StartPostgres(t)
	w := &logWorld{bridge: b, world: &world{t: t, mongo: b.mongo, db: b.db, orders: b.orders, pg: pg, file: file{
		Name: b.db.Name(), MongoURL: b.file.MongoURL, Lease: "1s", Lanes: 1, PostgresURL: pg.URL(), Tables: map[string]string{"orders": "orders"},
	}}}
	w.read("")
	var err error
	w.client, err = kgo.NewClient(kgo.SeedBrokers(broker.Brokers()...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10*time.Millisecond))
	w.must(err)
	t.Cleanup(w.client.Close)
	w.admin = kadm.NewClient(w.client)
	return w
}

func (w *logWorld) read(keys string) {
	w.file.Source = fmt.Sprintf("kafka: {brokers: %q, database: %s, %s}", strings.Join(w.bridge.kafka.Brokers(), ","), w.db.Name(), keys)
}

func (w *logWorld) topic() string { return w.bridge.topic("orders") }

func (w *logWorld) create(topic string, partitions int32) {
	w.t.Helper()
	integration.Eventually(w.t, "the topic to be created", func() error {
		_, err := w.admin.CreateTopic(w.t.Context(), partitions, 1, nil, topic)
		return err
	})
	w.awaitPartitions(topic, int(partitions))
}

func (w *logWorld) awaitPartitions(topic string, n int) {
	w.t.Helper()
	integration.Eventually(w.t, "the topic's partitions", func() error {
		ends, err := w.admin.ListEndOffsets(w.t.Context(), topic)
		if err != nil || ends.Error() != nil || len(ends[topic]) != n {
			return fmt.Errorf("%v, %w", ends, err)
		}
		return nil
	})
	w.client.PurgeTopicsFromClient(topic)
}

func (w *logWorld) produce(topic string, partition int32, values ...string) {
	w.t.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)})
	}
	w.must(w.client.ProduceSync(w.t.Context(), records...).FirstErr())
}

// change is a record in our format that leaves the document {_id: id, n: n}, or none.
func change(op string, id, n int) string {
	return fmt.Sprintf(`{"op":%q,"collection":"orders","key":{"_id":%d},"document":{"_id":%[2]d,"n":%d}}`, op, id, n)
}

func (w *logWorld) wantRows(table, want string) {
	w.t.Helper()
	wantValue(w.world, `select coalesce(string_agg(id || '=' || (doc->>'n'), ' ' order by id), '') from `+table, want)
}

func (w *logWorld) skip() { w.t.Helper(); w.tidemark(0, "checkpoint", "skip", "--yes") }

func logSource(brokers []string, database string) *kafka.Source {
	return kafka.Read(kafka.Config{Brokers: brokers, TopicPrefix: "cdc", Database: database})
}

func countFromLog(ctx context.Context, s counterSettings, pool *pgxpool.Pool, options []pipeline.Option) error {
	signer := postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, _ []pipeline.Change[bson.Raw]) error {
		_, err := tx.Exec(ctx, `insert into readers values ($1)`, os.Getpid())
		return err
	}, postgres.Named("readers"))
	return pipeline.Run(ctx, s.Database+"/readmodel", logSource(s.Brokers, s.Database), postgres.New(pool, counter(), signer), options...)
}

func (w *logWorld) countsExactlyUnderFaults() {
	w.bridge.file.More = strings.Replace(w.bridge.file.More, "partitions: 3", "partitions: 6", 1)
	w.createCounts()
	w.sql(`create table readers (pid bigint)`)
	launch := func() *integration.Process {
		return w.launchProgram(counterSettings{Brokers: w.bridge.kafka.Brokers()})
	}
	working := func(n int) { w.awaitTrue(fmt.Sprintf(`select count(distinct pid) = %d from readers`, n)) }

	readers := []*integration.Process{launch(), launch(), launch()}
	bridge := w.bridge.start()
	stop := w.load()
	working(3)

	readers[0].Kill()
	bridge.Kill()
	bridge = w.bridge.launch()
	readers[0] = launch()
	working(4)

	// The frozen reader's partitions must move on without it, and it must then do no harm.
	readers[1].Freeze()
	readers = append(readers, launch())
	working(5)
	stood := w.statuses()
	integration.Eventually(w.t, "every partition to move on", func() error {
		for i, s := range w.statuses() {
			if s.Applied == stood[i].Applied {
				return fmt.Errorf("the status is %+v", s)
			}
		}
		return nil
	})
	w.sql(`truncate readers`)
	readers[1].Thaw()
	working(4)
	stop()

	w.bridge.tidemark(0, "wait")
	w.awaitCounts()
	for _, p := range append(readers, bridge) {
		w.stop(p)
	}
	w.must(w.countsDiffer())
	var applied int64
	for _, s := range w.statuses() {
		applied += s.Applied
	}
	wantValue(w.world, `select sum(changes)::bigint from counts`, applied)
}

func (w *logWorld) readsEachFormat() {
	w.file.Tables, w.bridge.file.Start, w.bridge.file.More = map[string]string{"orders": "orders"}, "copy", ""
	w.file.Mappings = map[string]string{"orders": "columns: {n: bigint, at: timestamptz, total: numeric, doc: {path: ., type: jsonb}}"}
	variants := []string{
		"json: canonical, tombstones: true", "format: debezium, schemas: true", "format: mongo-kafka", "format: mongo-kafka, unwrap: {deletes: tombstone}",
	}
	for i, keys := range variants {
		w.bridge.file.More += fmt.Sprintf("  f%d:\n    kafka: {brokers: %q, partitions: 2, collections: [orders], topic_prefix: f%[1]d, %[3]s}\n", i, w.bridge.kafka.Brokers()[0], keys)
	}
	total, _ := bson.ParseDecimal128("9.90")
	_, err := w.orders.InsertOne(w.t.Context(), bson.M{"_id": bson.NewObjectID(), "n": int64(1) << 60, "at": time.UnixMilli(-5), "total": total})
	w.must(err)
	w.bridge.once()
	w.insert(w.orders, 0, 20)
	w.update(w.orders, 1, bson.M{"$set": bson.M{"n": 5}})
	w.bridge.once()
	w.update(w.orders, 2, bson.M{"$set": bson.M{"n": 5}}) // which is gone when it is looked up
	w.remove(w.orders, 2)
	w.bridge.once()

	for i := range variants {
		table := fmt.Sprint("orders", i)
		w.file.Name, w.file.Tables = fmt.Sprint(w.db.Name(), i), map[string]string{table: "orders"}
		w.file.Mappings[table] = w.file.Mappings["orders"]
		w.read(fmt.Sprint("topic_prefix: f", i))
		w.once()
		w.wantMirror(w.orders, table)
		wantValue(w.world, `select count(*) from `+table+` where n = 1::bigint << 60 and total = 9.9 and at < '1970-01-01Z'`, 1)
	}
}

func (w *logWorld) picksUpANewTopic() {
	run, _ := w.terminal("docs/kafka-source.md", "KAFKA_BROKERS="+w.bridge.kafka.Brokers()[0])
	p := run("bin/tidemark run")
	p.WaitForOutput("msg=ready")
	w.once()
	w.wantText(w.tidemark(0, "check"), "nothing holds the changes")
	if topics, err := w.admin.ListTopics(w.t.Context()); err != nil || topics.Has(w.topic()) {
		w.t.Fatalf("the reader has created its topic: %v", err)
	}
	w.create(w.topic(), 2)
	w.produce(w.topic(), 1, change("insert", 1, 0), change("update", 1, 1))
	w.tidemark(0, "wait")
	w.wantRows("orders", "1=1")
	if all := w.statuses(); len(all) != 2 || all[1].Name != w.file.Name+"/readmodel/"+w.topic()+"-1" || all[1].Applied != 2 || all[1].Owner == "" {
		w.t.Fatalf("the statuses are %+v", all)
	}
	integration.Eventually(w.t, "a running reader to commit its offset", func() error { return w.offsetDiffers(1, 2) })
	w.stop(p)
	w.produce(w.topic(), 1, change("delete", 1, 0))
	integration.Eventually(w.t, "a run that ends to commit its offset", func() error {
		w.once() // which gives up on a slow broker, since nothing depends on it
		return w.offsetDiffers(1, 3)
	})
}

func (w *logWorld) offsetDiffers(partition int32, want int64) error {
	offsets, err := w.admin.FetchOffsets(w.t.Context(), "tidemark."+w.file.Name+".readmodel")
	if got := offsets[w.topic()][partition].At; err == nil && got != want {
		err = fmt.Errorf("the group's offset is %d, want %d", got, want)
	}
	return err
}
