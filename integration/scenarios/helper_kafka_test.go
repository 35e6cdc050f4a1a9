package scenarios

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// connectToKafka gives the env its clients of a broker.
func (e *env) connectToKafka(kafka *integration.Kafka) {
	e.kafka = kafka.For(e.t)
	e.producer = e.newKafkaClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	e.kafkaAdmin = kadm.NewClient(e.producer)
}

func (e *env) newKafkaClient(options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(e.kafka.Brokers()...), kgo.MetadataMinAge(10*time.Millisecond))
	client, err := kgo.NewClient(options...)
	e.must(err)
	e.t.Cleanup(client.Close)
	return client
}

// brokers returns the brokers' addresses as a configuration lists them.
func (e *env) brokers() string { return strings.Join(e.kafka.Brokers(), ",") }

// topic returns the name of a collection's topic under the default prefix.
func (e *env) topic(collection string) string { return "cdc." + e.db.Name() + "." + collection }

func (e *env) ordersTopic() string { return e.topic("orders") }

// listTopics uses a new client, which has no cached list.
func (e *env) listTopics() []string {
	e.t.Helper()
	client := e.newKafkaClient()
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(e.t.Context())
	e.must(err)
	return topics.Names()
}

// createTopic retries, because a topic of that name may still be being deleted.
func (e *env) createTopic(topic string, partitions int32) {
	e.t.Helper()
	integration.Eventually(e.t, "the topic to be created", func() error {
		_, err := e.kafkaAdmin.CreateTopic(e.t.Context(), partitions, -1, nil, topic) // with the cluster's number of replicas
		return err
	})
	e.awaitPartitions(topic, int(partitions))
}

func (e *env) awaitPartitions(topic string, n int) {
	e.t.Helper()
	integration.Eventually(e.t, "the topic's partitions", func() error {
		ends, err := e.kafkaAdmin.ListEndOffsets(e.t.Context(), topic)
		if err != nil || ends.Error() != nil || len(ends[topic]) != n {
			return fmt.Errorf("%v, %w", ends, err)
		}
		return nil
	})
	e.producer.PurgeTopicsFromClient(topic)
}

func (e *env) deleteTopic(topic string) {
	e.t.Helper()
	deleted, err := e.kafkaAdmin.DeleteTopic(e.t.Context(), topic)
	e.must(errors.Join(err, deleted.Err))
	e.producer.PurgeTopicsFromClient(topic)
}

// configureTopic takes pairs of a setting's name and its value.
func (e *env) configureTopic(pairs ...string) {
	e.t.Helper()
	var changes []kadm.AlterConfig
	for pair := range slices.Chunk(pairs, 2) {
		changes = append(changes, kadm.AlterConfig{Name: pair[0], Value: &pair[1]})
	}
	_, err := e.kafkaAdmin.AlterTopicConfigs(e.t.Context(), changes, e.ordersTopic())
	e.must(err)
	integration.Eventually(e.t, "the topic's new settings", func() error {
		described, err := e.kafkaAdmin.DescribeTopicConfigs(e.t.Context(), e.ordersTopic())
		e.must(err)
		if !slices.ContainsFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == pairs[0] && c.MaybeValue() == pairs[1] }) {
			return errors.New("it has the old ones")
		}
		return nil
	})
}

// trimOrdersTopic deletes the first partition's records before an offset, as retention would.
func (e *env) trimOrdersTopic(before int64) {
	e.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(e.ordersTopic(), 0, before, -1)
	deleted, err := e.kafkaAdmin.DeleteRecords(e.t.Context(), offsets)
	e.must(err)
	e.must(deleted.Error())
}

func (e *env) produce(topic string, partition int32, values ...string) {
	e.t.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)})
	}
	e.must(e.producer.ProduceSync(e.t.Context(), records...).FirstErr())
}

// produceKeyed writes pairs of a key and a value to the first partition, in one batch. An empty value is a tombstone.
func (e *env) produceKeyed(written time.Time, pairs ...string) {
	e.t.Helper()
	var records []*kgo.Record
	for pair := range slices.Chunk(pairs, 2) {
		record := &kgo.Record{Topic: e.ordersTopic(), Key: []byte(pair[0]), Timestamp: written}
		if pair[1] != "" {
			record.Value = []byte(pair[1])
		}
		records = append(records, record)
	}
	e.must(e.producer.ProduceSync(e.t.Context(), records...).FirstErr())
}
