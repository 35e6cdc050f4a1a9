package scenarios

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// bridge is a world whose file has a Kafka sink, events, and no Postgres.
type bridge struct {
	*world
	rs    *integration.ReplicaSet
	kafka *integration.Kafka
}

// A broker is costly to start, so the scenarios share one. The one that crashes it goes first, alone.
func TestBridge(t *testing.T) {
	t.Parallel()
	kafka := integration.StartKafka(t, integration.KafkaSetting("auto.create.topics.enable", "false"))
	t.Run("kills, a step-down, a lost reply and a broker restart", func(t *testing.T) { newBridge(t, kafka).survivesEveryFault() })
	for name, scenario := range map[string]func(*bridge){
		"a frozen holder":       (*bridge).replacesAFrozenHolder,
		"beside Postgres":       (*bridge).doesNotHoldPostgresBack,
		"a changed database":    (*bridge).refusesAnotherDatabase,
		"a respelt selection":   (*bridge).knowsACollectionHoweverItIsSpelt,
		"a wider selection":     (*bridge).copiesWhatASelectionGains,
		"patterns":              (*bridge).followsCollectionsThatComeAndGo,
		"a whole cluster":       (*bridge).publishesAWholeCluster,
		"excluded fields":       (*bridge).keepsExcludedFieldsBack,
		"leaks with lookups":    (*bridge).leaksNothingWithLookups,
		"leaks with images":     (*bridge).leaksNothingWithImages,
		"a record too large":    (*bridge).haltsOnARecordTooLarge,
		"a copy by name":        (*bridge).copiesNamedCollections,
		"a copy by pattern":     (*bridge).copiesByPattern,
		"a copy of all":         (*bridge).copiesEverything,
		"rebuild and verify":    (*bridge).publishesTheCopyAgain,
		"a delete in a gap":     (*bridge).deletesWhatAGapHid,
		"verify under writes":   (*bridge).verifiesUnderWrites,
		"a killed rebuild":      (*bridge).rebuildsThroughAKill,
		"a changed format":      (*bridge).removesTheKeysOfAnEarlierFormat,
		"an outbox in a copy":   (*bridge).leavesNoneOfAnOutboxToTheCopy,
		"check":                 (*bridge).isChecked,
		"parking":               (*bridge).parksWhatIsTooLarge,
		"edited formats":        (*bridge).haltsOnAChangedFormatPrefixOrExclusion,
		"a deleted topic":       (*bridge).fillsADeletedTopicAgain,
		"two sinks, one topic":  (*bridge).refusesASecondSinkOnOneTopic,
		"a halt, an exclusion":  (*bridge).getsPastALargeRecordByExcludingItsField,
		"an unfit checkpoint":   (*bridge).leavesAnUnfitCheckpointTopicAsAdvised,
		"a ledger under all":    (*bridge).neverPublishesALedger,
		"no checkpoint topic":   (*bridge).staysHaltedWithoutItsCheckpointTopic,
		"no checkpoint record":  (*bridge).goesOnAsAdvisedWithoutItsCheckpoint,
		"the manual's file":     (*bridge).runsTheManualsFile,
		"the migration's steps": (*bridge).takesOverFromAConnector,
	} {
		t.Run(name, func(t *testing.T) { scenario(newBridge(t, kafka)) })
	}
}

func newBridge(t *testing.T, kafka *integration.Kafka) *bridge {
	rs := integration.StartReplicaSet(t)
	db := rs.Database()
	b := &bridge{rs: rs, kafka: kafka.For(t), world: &world{
		t: t, mongo: rs, db: db, orders: db.Collection("orders"),
		file: file{Name: db.Name(), MongoURL: rs.URL(), Database: db.Name(), Start: "now", Lease: "2s"},
	}}
	b.use(kafka.Brokers(), "collections: [orders]")
	return b
}

func (b *bridge) use(brokers []string, keys string) {
	b.file.More = fmt.Sprintf("  events:\n    kafka: {brokers: %q, partitions: 3, %s}\n", strings.Join(brokers, ","), keys)
}

// record is a value in the tidemark format, with the counter that the tests' documents have.
type record struct {
	ID, Op            string
	Document, Updated struct{ N int }
	key               string
}

func (b *bridge) topic(collection string) string { return "cdc." + b.db.Name() + "." + collection }

func (b *bridge) records(collection string) []record {
	b.t.Helper()
	var all []record
	for _, r := range b.kafka.Records(b.topic(collection)) {
		all = append(all, record{key: string(r.Key)})
		b.must(json.Unmarshal(r.Value, &all[len(all)-1]))
	}
	return all
}

func (b *bridge) wantOps(collection string, want map[string]int) {
	b.t.Helper()
	got := map[string]int{}
	for _, r := range b.records(collection) {
		got[r.Op]++
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		b.t.Fatalf("%s has %v, want %v", collection, got, want)
	}
}

// wantApplied waits, since a commit shows only once the broker has written its marker.
func (b *bridge) wantApplied(n int) {
	b.t.Helper()
	b.awaitStatus(fmt.Sprint(n, " changes to be counted"), func(s status) bool { return s.Applied == int64(n) })
}

func (b *bridge) awaitMore() {
	b.t.Helper()
	from := b.status().Applied
	b.awaitStatus("more changes to be published", func(s status) bool { return s.Applied >= from+100 })
}

// wantEachRecordOnce wants, for each order, its insert and then each of its n updates, in order.
func (b *bridge) wantEachRecordOnce() {
	b.t.Helper()
	seen, records := map[string]int{}, b.records("orders")
	for _, r := range records {
		if r.Updated.N != seen[r.key] {
			b.t.Fatalf("record %d of the order %s is its change %d", seen[r.key], r.key, r.Updated.N)
		}
		seen[r.key]++
	}
	cursor, err := b.orders.Find(b.t.Context(), bson.M{})
	b.must(err)
	for cursor.Next(b.t.Context()) {
		key, changes := fmt.Sprint(cursor.Current.Lookup("_id").AsInt64()), int(cursor.Current.Lookup("n").AsInt64())+1
		if seen[key] != changes {
			b.t.Fatalf("the order %s has %d records of its %d changes", key, seen[key], changes)
		}
	}
	b.must(cursor.Err())
	b.wantApplied(len(records))
}

func (b *bridge) survivesEveryFault() {
	link := b.kafka.Link()
	b.use(link.Brokers(), "collections: [orders]")
	p := b.start()
	stopLoad := b.load()
	for range 3 {
		b.awaitMore()
		p.Kill()
		p = b.start()
	}
	await(b.t, "a commit's reply to be lost", link.LoseCommitReply())
	b.awaitMore()
	b.rs.StepDown()
	b.awaitMore()
	b.kafka.Crash()
	b.kafka.Restart()
	b.awaitMore()
	stopLoad()
	b.stop(p)
	b.once()
	b.wantEachRecordOnce()
}

func (b *bridge) replacesAFrozenHolder() {
	link := b.kafka.Link()
	link.Slow(20 * time.Millisecond) // so that the holder is nearly always inside a transaction
	b.use(link.Brokers(), "collections: [orders]")
	frozen := b.start()
	b.use(b.kafka.Brokers(), "collections: [orders]")
	standby := b.launch()
	standby.WaitForOutput("standing by")
	stopLoad := b.load()
	b.awaitMore()
	frozen.Freeze()
	standby.WaitForOutput("msg=ready")
	b.awaitMore()
	frozen.Thaw()
	frozen.WaitForOutput("lost the lease")
	frozen.WaitForOutput("standing by")
	b.awaitMore()
	stopLoad()
	b.stop(frozen)
	b.stop(standby)
	b.once()
	b.wantEachRecordOnce()
}

func (b *bridge) doesNotHoldPostgresBack() {
	link := b.kafka.Link()
	b.pg = integration.StartPostgres(b.t)
	b.file.PostgresURL, b.file.Lanes, b.file.Tables = b.pg.URL(), 1, map[string]string{"orders": "orders"}
	b.use(link.Brokers(), "collections: [orders]")
	b.wantText(b.tidemark(0, "migrate", "events", "--print"), "kafka-topics", "kafka-acls")
	b.wantText(b.tidemark(0, "migrate"), "readmodel: up to date", "events: up to date")
	b.once()

	link.Cut() // down from the start, and then down while running
	p := b.start()
	for round := range 2 {
		b.insert(b.orders, 10*round, 10*round+10)
		b.awaitMirror(b.orders, "orders")
		p.WaitForOutput("sink-unreachable")
		link.Heal()
		integration.Eventually(b.t, "the bridge to catch up", func() error {
			if n := len(b.records("orders")); n != 10*round+10 {
				return fmt.Errorf("it has %d records", n)
			}
			return nil
		})
		link.Cut()
	}
	b.stop(p)
}

func (b *bridge) haltsOnARecordTooLarge() {
	b.once()
	b.insertOne(1)
	b.once()
	_, err := b.orders.InsertOne(b.t.Context(), bson.M{"_id": "big", "noise": noise(2 << 20)})
	b.must(err)
	b.insertOne(2)
	b.wantText(b.wantHalt("bad-event"), "_id big", "max.message.bytes")
	b.tidemark(0, "checkpoint", "skip", "--yes")
	b.once()
	b.wantOps("orders", map[string]int{"insert": 2})
}

// noise returns bytes that do not compress.
func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}
