package scenarios

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	kafkasink "github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// runAdvisedCommand runs the command that a message prints and that begins with these words. It puts a time for T.
func (b *bridge) runAdvisedCommand(message, words string, more ...string) {
	b.t.Helper()
	match := regexp.MustCompile("`tidemark (" + words + "[^`]*)`").FindStringSubmatch(message)
	if match == nil {
		b.t.Fatalf("no `tidemark %s` is advised in:\n%s", words, message)
	}
	command := strings.Replace(match[1], "--time T", "--time "+time.Now().UTC().Format(time.RFC3339), 1)
	b.tidemark(0, append(strings.Fields(strings.ReplaceAll(command, "'", "")), more...)...)
}

func (b *bridge) administerKafka(work func(*kgo.Client, *kadm.Client)) {
	client, err := kgo.NewClient(kgo.SeedBrokers(b.kafka.Brokers()...))
	b.must(err)
	defer client.Close()
	work(client, kadm.NewClient(client))
}

func (b *bridge) deleteKafkaTopic(topic string) {
	b.t.Helper()
	b.administerKafka(func(_ *kgo.Client, admin *kadm.Client) {
		deleted, err := admin.DeleteTopic(b.t.Context(), topic)
		b.must(errors.Join(err, deleted.Err))
	})
}

func (b *bridge) createKafkaTopic(topic string, partitions int32) {
	b.t.Helper()
	b.administerKafka(func(_ *kgo.Client, admin *kadm.Client) {
		_, err := admin.CreateTopic(b.t.Context(), partitions, 1, nil, topic)
		b.must(err)
	})
}

// raiseOrdersRecordLimit waits for the setting that follows it, since a broker shows one before it heeds it.
func (b *bridge) raiseOrdersRecordLimit() {
	b.t.Helper()
	b.administerKafka(func(_ *kgo.Client, admin *kadm.Client) {
		const bytes = "1000000"
		for _, name := range []string{"max.message.bytes", "index.interval.bytes"} {
			_, err := admin.AlterTopicConfigs(b.t.Context(), []kadm.AlterConfig{{Name: name, Value: new(bytes)}}, b.topic("orders"))
			b.must(err)
			integration.Eventually(b.t, name, func() error {
				configs, err := admin.DescribeTopicConfigs(b.t.Context(), b.topic("orders"))
				b.must(err)
				if !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == name && c.MaybeValue() == bytes }) {
					return errors.New("it is as it was")
				}
				return nil
			})
		}
	})
}

func (b *bridge) eventsCheckpointTopic() string {
	return "tidemark." + b.file.Name + ".events.checkpoint"
}

// wantKeysInOrdersTopic waits until the topic has records of that many documents.
func (b *bridge) wantKeysInOrdersTopic(want int) {
	b.t.Helper()
	integration.Eventually(b.t, "the topic to be whole", func() error {
		keys := map[string]bool{}
		for _, r := range b.kafka.Records(b.topic("orders")) {
			keys[string(r.Key)] = true
		}
		if len(keys) != want {
			return fmt.Errorf("it has %d keys, want %d", len(keys), want)
		}
		return nil
	})
}

func (b *bridge) haltsOnAChangedFormatPrefixOrExclusion() {
	b.file.Start = ""
	keys := "collections: [orders]"
	insert := func(id int) {
		_, err := b.orders.InsertOne(b.t.Context(), bson.M{"_id": id, "ssn": "SECRET"})
		b.must(err)
	}
	insert(0)
	b.once()
	b.use(b.kafka.Brokers(), keys+", format: tidemark, topic_prefix: cdc, json: relaxed, tombstones: false, compression: gzip")
	b.once()
	b.wantOps("orders", map[string]int{"copy": 1})

	moved := "moved." + b.db.Name() + ".orders"
	published := func() int { return len(b.kafka.Records(b.topic("orders"), moved)) }
	for i, edit := range []string{"exclude_fields: {orders: [ssn]}", "topic_prefix: moved", "format: debezium"} {
		older := keys
		keys += ", " + edit
		b.use(b.kafka.Brokers(), keys)
		b.runAdvisedCommand(b.wantHalt("mapping-changed"), "rebuild")

		insert(i + 1)
		before := published()
		b.use(b.kafka.Brokers(), older)
		b.wantText(b.tidemark(4, "run", "--once"), "outdated")
		if after := published(); after != before {
			b.t.Fatalf("after %s, the older file published %d records", edit, after-before)
		}
		b.use(b.kafka.Brokers(), keys)
		b.once()
	}
	var copies, secrets int
	for _, r := range b.kafka.Records(b.topic("orders"), moved) {
		secrets += strings.Count(string(r.Value), "SECRET")
		if r.Topic == moved {
			copies += strings.Count(string(r.Value), `"op":"copy"`)
		}
	}
	if copies != 2 || secrets != 1 {
		b.t.Fatalf("the new topic has %d copies, want 2; %d records have the excluded field, want the first only", copies, secrets)
	}
}

func (b *bridge) fillsADeletedTopicAgain() {
	b.once()
	b.insert(b.orders, 0, 4)
	b.once()

	b.deleteKafkaTopic(b.topic("orders"))
	b.createKafkaTopic(b.topic("orders"), 2)
	b.insertOne(4)
	b.wantText(b.tidemark(0, "run", "--once"), "the topic "+b.topic("orders")+" was deleted")
	b.wantKeysInOrdersTopic(5)
	before := len(b.records("orders"))
	b.once()
	if after := len(b.records("orders")); after != before {
		b.t.Fatalf("the next run published %d more records", after-before)
	}

	p := b.start()
	b.deleteKafkaTopic(b.topic("orders"))
	b.insertOne(5)
	p.WaitForOutput("was deleted")
	b.wantKeysInOrdersTopic(6)
	b.stop(p)
}

func (b *bridge) refusesASecondSinkOnOneTopic() {
	b.file.Start = ""
	use := func(first, second string) {
		b.use(b.kafka.Brokers(), first)
		b.file.More += fmt.Sprintf("  second:\n    kafka: {brokers: %q, %s}\n", b.kafka.Brokers()[0], second)
	}
	b.insert(b.db.Collection("a b"), 0, 2)
	b.insert(b.db.Collection("a_b"), 10, 13)
	b.use(b.kafka.Brokers(), "collections: [/^a.b$/], exclude_collections: [a_b]")
	b.once()

	use("collections: [/^a.b$/], exclude_collections: [a_b]", "collections: [a_b]")
	refusal := "the stream " + b.file.Name + "/events has that name for " + b.db.Name() + ".a b"
	b.wantText(b.tidemark(3, "check"), refusal)
	b.wantText(b.tidemark(2, "run", "--once"), refusal, "another topic_prefix")
	b.wantOps("a_b", map[string]int{"copy": 2})

	use("collections: [/^a.b$/], exclude_collections: [a_b]", "collections: [a_b], topic_prefix: apart")
	b.once()
	if n := len(b.kafka.Records("apart." + b.db.Name() + ".a_b")); n != 3 {
		b.t.Fatalf("under a prefix of its own, the second sink published %d records", n)
	}
}

// The remedy for a record that is too large offers an exclusion, which is also a change of the mapping.
func (b *bridge) getsPastALargeRecordByExcludingItsField() {
	b.once()
	_, err := b.orders.InsertOne(b.t.Context(), bson.M{"_id": 1, "noise": noise(2 << 20)})
	b.must(err)
	b.wantText(b.wantHalt("bad-event"), "exclude_fields")
	b.use(b.kafka.Brokers(), "collections: [orders], exclude_fields: {orders: [noise]}")
	b.runAdvisedCommand(b.wantHalt("mapping-changed"), "rebuild")
	b.once()
	b.wantOps("orders", map[string]int{"insert": 1, "copy": 1})
}

func (b *bridge) leavesAnUnfitCheckpointTopicAsAdvised() {
	b.insert(b.orders, 0, 2)
	b.createKafkaTopic(b.eventsCheckpointTopic(), 2)
	message := b.tidemark(2, "run", "--once")
	b.wantText(message, "has 2 partitions", "Set checkpoint_topic")
	b.use(b.kafka.Brokers(), "collections: [orders], checkpoint_topic: "+b.file.Name)
	b.wantText(b.tidemark(0, "migrate", "--print"), "--topic "+b.file.Name+" ") // as the messages about ACLs advise
	b.runAdvisedCommand(message, "rebuild")
	b.wantKeysInOrdersTopic(2)
}

func (b *bridge) neverPublishesALedger() {
	b.file.Start = ""
	b.use(b.kafka.Brokers(), "format: tidemark")
	for id := range 2 { // in the copy, and as a change
		b.insertOne(id)
		b.insert(b.db.Collection("tidemark_streams"), id, id+1)
		b.once()
	}
	b.wantOps("orders", map[string]int{"copy": 1, "insert": 1})
	b.wantOps("tidemark_streams", map[string]int{})
}

func (b *bridge) staysHaltedWithoutItsCheckpointTopic() {
	for round, processes := range []int{2, 1} {
		running := []*integration.Process{b.start()}
		if processes == 2 {
			running = append(running, b.launch())
			running[1].WaitForOutput("standing by")
		}
		b.insert(b.orders, 8*round, 8*round+4)
		b.wantKeysInOrdersTopic(8*round + 4)
		b.deleteKafkaTopic(b.eventsCheckpointTopic())
		for _, p := range running {
			b.wantExit(p, p.Wait(), 4)
		}

		b.insert(b.orders, 8*round+4, 8*round+8)
		b.runAdvisedCommand(b.wantHalt(b.status().Cause), "rebuild")
		b.once()
		b.wantKeysInOrdersTopic(8*round + 8)
	}
}

// Somebody has removed the checkpoint from its topic, and Kafka has compacted it.
func (b *bridge) goesOnAsAdvisedWithoutItsCheckpoint() {
	for round, advice := range [][]string{{"rebuild"}, {"checkpoint set", "--yes"}} {
		b.insertOne(round)
		b.once()
		var empty int64 // an offset that has no record, as a transaction's marker leaves
		for _, r := range b.kafka.Records(b.eventsCheckpointTopic()) {
			if r.Offset == empty {
				empty++
			}
		}
		b.administerKafka(func(client *kgo.Client, _ *kadm.Client) {
			const claim = `{"format":1,"stream":"%s/events","epoch":99,"ledger":{"epoch":99,"offset":%d},"settled":1000000}`
			record := &kgo.Record{Topic: b.eventsCheckpointTopic(), Key: []byte("release/99"), Value: fmt.Appendf(nil, claim, b.file.Name, empty)}
			b.must(client.ProduceSync(b.t.Context(), record).FirstErr())
		})
		message := b.tidemark(4, "run", "--once")
		b.wantText(message, "the checkpoint has been deleted", "Delete that topic")
		b.deleteKafkaTopic(b.eventsCheckpointTopic())
		b.runAdvisedCommand(message, advice[0], advice[1:]...)
		b.insertOne(10 + round)
		b.once()
	}
	b.wantKeysInOrdersTopic(4)
}

func (w *logWorld) refusesOneTransactionalIDForAllPartitions() {
	w.create(w.topic(), 2)
	brokers := w.bridge.kafka.Brokers()
	source := logSource(brokers, w.db.Name())
	defer source.Close()
	sink := kafkasink.New(kafkasink.Config{Brokers: brokers, TransactionalID: w.db.Name()}, kafkasink.Bridge(kafkasink.BridgeConfig{TopicPrefix: "relay"}))
	defer sink.Close()
	err := pipeline.Run(w.t.Context(), w.db.Name(), source, sink, pipeline.Once())
	if err == nil || !strings.Contains(err.Error(), "cannot share a sink's TransactionalID") {
		w.t.Fatalf("Run gave %v", err)
	}
}
