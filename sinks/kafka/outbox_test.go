package kafka_test

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// outboxBridge reads orders as an outbox whose documents name their whole topics.
func outboxBridge(outbox route.Outbox) kafka.Projector {
	outbox.Topic = "{value}"
	return kafka.Bridge(kafka.BridgeConfig{
		Collections: []string{"orders"}, Routes: []route.Route{{Collections: []string{"orders"}, Outbox: &outbox}},
		Compat: compat.Options{KeyConverter: compat.String, ValueConverter: compat.String},
	})
}

// outboxEvent returns the insert of an event whose payload begins with its _id, and whose key is the _id's first letter.
func (d *sinkDriver) outboxEvent(topic, id string, padding []byte) pipeline.Event {
	return d.change(insert, id, bson.M{"_id": id, "aggregatetype": topic, "aggregateid": id[:1], "payload": append([]byte(id), padding...)})
}

func outboxParksAnAggregate(r *rig) {
	r.createTopic(r.name, 1, "max.message.bytes=20000")
	d := r.newDriver(kafka.Config{}, outboxBridge(route.Outbox{}))
	padding := append([]byte("........"), randomBytes(30_000)...)
	r.must(d.span(d.outboxEvent(r.name, "a1", padding), d.change(pipeline.OpDelete, "a1", nil), d.outboxEvent(r.name, "b1", nil)))
	d.restart(false)
	r.must(d.span(d.outboxEvent(r.name, "a2", nil), d.change(update, "a2", bson.M{"sent": true}), d.change(pipeline.OpDelete, "a2", nil), d.outboxEvent(r.name, "b2", nil)))
	parked := d.wantParked("1:a1 2:a2")
	d.retry(parked...)
	r.wantValues("b1 b2")

	r.setLimit(r.name, "100000")
	d.retry(parked...)
	d.retry(parked...)
	d.wantParked("")
	r.must(d.span(d.outboxEvent(r.name, "a3", nil)))
	r.wantValues("b1 b2 a1........ a2 a3")
}

func outboxTopicsAreCheckedAndCounted(r *rig) {
	foreign := r.name + "-ledger"
	r.createTopic(foreign, 1, "cleanup.policy=compact", "message.timestamp.type=LogAppendTime")
	d := r.newDriver(kafka.Config{}, outboxBridge(route.Outbox{MaxTopics: 2}))
	d.restart(false)
	for topic, problem := range map[string]string{
		"no topic": "not a valid topic name", "..": "not a valid topic name", "__consumer_offsets": "Kafka's own",
		r.checkpointTopic(): "checkpoint topic", strings.ReplaceAll(r.checkpointTopic(), ".", "_"): "checkpoint topic",
		"tidemark.another.checkpoint": "checkpoint topic", foreign: "checkpoint topic",
	} {
		r.must(isFault(d.span(d.outboxEvent(topic, "a1", nil)), recovery.BadEvent, problem))
	}
	r.must(d.span(d.outboxEvent(r.name, "a1", nil), d.outboxEvent(r.name+"-2", "a2", nil)))
	d.restart(false)
	r.must(isFault(d.span(d.outboxEvent(r.name+"-3", "a3", nil)), recovery.BadEvent, "max_topics"))
	r.must(d.span(d.outboxEvent(r.name, "a4", nil)))
	r.wantValues("a1 a4")
}

func outboxChoosesTimesAndPartitions(r *rig) {
	r.createTopic(r.name, 2)
	d := r.newDriver(kafka.Config{}, outboxBridge(route.Outbox{Timestamp: "at", Partition: "to"}))
	event := func(id string, at any, partition int) pipeline.Event {
		return d.change(insert, id, bson.M{"_id": id, "aggregatetype": r.name, "aggregateid": id, "payload": id, "at": at, "to": partition})
	}
	first := time.Now().Truncate(time.Second)
	want := map[string]time.Time{"a": first, "b": first.Add(-time.Hour), "c": first.Add(time.Minute)}
	r.must(d.span(event("a", want["a"], 1), event("future", first.AddDate(1, 0, 0), 1), event("b", want["b"].UnixMilli(), 1),
		event("beyond", first, 2), event("c", want["c"], 1), event("now", nil, 1)))
	d.wantParked("1:future 2:beyond")
	r.wantValues("a b c now")

	consumer, err := kgo.NewClient(kgo.SeedBrokers(r.cluster.Brokers()...), kgo.ConsumeTopics(r.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	r.must(err)
	defer consumer.Close()
	for len(want) > 0 {
		fetches := consumer.PollFetches(r.Context())
		r.must(fetches.Err())
		for _, record := range fetches.Records() {
			if at, isSet := want[string(record.Value)]; record.Partition != 1 || (isSet && !at.Equal(record.Timestamp)) {
				r.Fatalf("%s is in partition %d at %s, want 1 at %s", record.Value, record.Partition, record.Timestamp, at)
			}
			delete(want, string(record.Value))
		}
	}
}
