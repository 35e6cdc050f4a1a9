package rig

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

const (
	readTimeout = 2 * time.Minute
	// NewTopicWait is how soon a client should ask again for a topic that the broker has only just made.
	NewTopicWait = 50 * time.Millisecond
)

// StartKafka adds a broker to the rig, unless it has one, and sets KAFKA_BROKERS in Env.
func (r *Rig) StartKafka(ctx context.Context, opts servers.KafkaOptions) error {
	if r.brokers != nil {
		return nil
	}
	kafka, err := servers.StartKafka(ctx, opts)
	if err != nil {
		return fmt.Errorf("start Kafka: %w", err)
	}
	r.closers, r.brokers = append(r.closers, kafka.Close), kafka.Brokers()
	r.Env = append(r.Env, "KAFKA_BROKERS="+strings.Join(r.brokers, ","))
	return nil
}

// Brokers returns the addresses of the broker that StartKafka has started.
func (r *Rig) Brokers() []string { return r.brokers }

// CreateTopic leaves a topic that exists as it is.
func (r *Rig) CreateTopic(ctx context.Context, topic string, partitions int32) error {
	return r.CreateTopics(ctx, partitions, topic)
}

// CreateTopics is CreateTopic for many, in one request.
func (r *Rig) CreateTopics(ctx context.Context, partitions int32, topics ...string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(r.brokers...))
	if err != nil {
		return err
	}
	defer client.Close()
	replies, err := kadm.NewClient(client).CreateTopics(ctx, partitions, -1, nil, topics...)
	for _, reply := range replies {
		if reply.Err != nil && !errors.Is(reply.Err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("create the topic %s: %w", reply.Topic, reply.Err)
		}
	}
	return err
}

// ReadTopic gives visit each committed record up to the topic's present end, in each partition's
// order. It reads with another client than tidemark's, so that ours does not judge itself.
func (r *Rig) ReadTopic(ctx context.Context, topic string, visit func(key, value []byte) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(r.brokers...), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.MetadataMinAge(NewTopicWait), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords()) // a partition ends in a marker
	if err != nil {
		return err
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return fmt.Errorf("find the end of %s: %w", topic, err)
	}
	unread := map[int32]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread[end.Partition] = end.Offset
		}
	})
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read %s: %w", topic, err)
		}
		for record := range fetches.RecordsAll() {
			if !record.Attrs.IsControl() {
				if err := visit(record.Key, record.Value); err != nil {
					return err
				}
			}
			if record.Offset+1 >= unread[record.Partition] {
				delete(unread, record.Partition)
			}
		}
	}
	return nil
}
