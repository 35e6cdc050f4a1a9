package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	fetchBytes    = 16 << 20
	readCommitted = 1 // the isolation level, on the wire
)

// KafkaRecord is a committed record.
type KafkaRecord struct {
	Topic     string
	Partition int32
	Offset    int64
	// Value is nil in a tombstone.
	Key, Value    []byte
	Headers       []KafkaHeader
	ProducerEpoch int16
	// Transaction is the same for the records of one transaction within a
	// partition: the offset of the first of them. Outside a transaction it is -1.
	Transaction int64
}

// KafkaHeader is a header of a record. Keys may repeat.
type KafkaHeader struct {
	Key   string
	Value []byte
}

// Records returns what a read_committed consumer can read from the topics now,
// in order of topic as given, then of partition and offset. That includes every
// transaction whose commit has been acknowledged, unless an older one is still
// open in the same partition. A topic that does not exist has no records.
func (k *Kafka) Records(topics ...string) []KafkaRecord {
	k.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	var records []KafkaRecord
	// Each try has a new client, which remembers no leader from before a fault.
	if err := eventually(ctx, fmt.Sprintf("the records of %v", topics), func() (err error) {
		records, err = readTopics(ctx, k.brokers, topics)
		return err
	}); err != nil {
		k.t.Fatal(err)
	}
	return records
}

func readTopics(ctx context.Context, brokers, topics []string) ([]KafkaRecord, error) {
	if len(topics) == 0 {
		return nil, nil // the broker would take it for all topics
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	if err := awaitMarkers(ctx, admin); err != nil {
		return nil, err
	}
	metadata, err := admin.Metadata(ctx, topics...)
	if err != nil {
		return nil, err
	}
	var records []KafkaRecord
	for _, name := range topics {
		topic := metadata.Topics[name]
		if topic.Err != nil && !errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
			return nil, fmt.Errorf("describe %s: %w", name, topic.Err)
		}
		for _, partition := range topic.Partitions.Sorted() {
			reader := partitionReader{client: client, topicID: topic.ID, partition: partition, open: map[int64]int64{}}
			if err := reader.read(ctx); err != nil {
				return nil, fmt.Errorf("read %s/%d: %w", name, partition.Partition, err)
			}
			records = append(records, reader.records...)
		}
	}
	return records, nil
}

// awaitMarkers waits for the transactions that are ending now. The coordinator
// acknowledges a commit first, and only then makes it visible in the partitions.
func awaitMarkers(ctx context.Context, admin *kadm.Client) error {
	ending, err := admin.ListTransactions(ctx, nil, []string{"PrepareCommit", "PrepareAbort"})
	if err != nil || len(ending) == 0 {
		return err
	}
	return eventually(ctx, "transactions to end", func() error {
		still, err := admin.ListTransactions(ctx, nil, []string{"PrepareCommit", "PrepareAbort"})
		if err != nil {
			return err
		}
		maps.DeleteFunc(ending, func(id string, _ kadm.ListedTransaction) bool { return still[id].State == "" })
		if len(ending) > 0 {
			return fmt.Errorf("%v have yet to write their markers", slices.Sorted(maps.Keys(ending)))
		}
		return nil
	})
}

// partitionReader fetches by hand, because a consumer does not say how far it has
// read when all that it passed over was aborted or compacted away.
type partitionReader struct {
	client    *kgo.Client
	topicID   kadm.TopicID
	partition kadm.PartitionDetail

	open    map[int64]int64 // where each producer's current transaction began
	records []KafkaRecord
}

func (p *partitionReader) read(ctx context.Context) error {
	if p.partition.Leader < 0 {
		return kerr.LeaderNotAvailable
	}
	offset, err := p.firstOffset(ctx)
	if err != nil {
		return err
	}
	// The first reply fixes the end, so that a busy producer cannot outrun us.
	for end := int64(-1); end < 0 || offset < end; {
		reply, err := p.fetch(ctx, offset)
		if err != nil {
			return err
		}
		var fetched kgo.FetchPartition
		fetched, offset = kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
			Topic: p.partition.Topic, Partition: p.partition.Partition, Offset: offset,
			IsolationLevel: kgo.ReadCommitted(), KeepControlRecords: true,
		}, reply, kgo.DefaultDecompressor(), nil)
		if fetched.Err != nil {
			return fetched.Err
		}
		if end < 0 {
			end = reply.LastStableOffset
		}
		for _, r := range fetched.Records {
			if r.Offset < end {
				p.add(r)
			}
		}
	}
	return nil
}

func (p *partitionReader) firstOffset(ctx context.Context) (int64, error) {
	const earliest = -2
	partition := kmsg.NewListOffsetsRequestTopicPartition()
	partition.Partition, partition.Timestamp = p.partition.Partition, earliest
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{
		Topic: p.partition.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{partition},
	}}
	reply, err := request.RequestWith(ctx, p.client.Broker(int(p.partition.Leader)))
	if err != nil {
		return 0, err
	}
	first := reply.Topics[0].Partitions[0]
	return first.Offset, kerr.ErrorForCode(first.ErrorCode)
}

func (p *partitionReader) fetch(ctx context.Context, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = p.partition.Partition, offset, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = readCommitted
	request.Topics = []kmsg.FetchRequestTopic{{
		Topic: p.partition.Topic, TopicID: p.topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition},
	}}
	reply, err := request.RequestWith(ctx, p.client.Broker(int(p.partition.Leader)))
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(reply.ErrorCode); err != nil {
		return nil, err
	}
	return &reply.Topics[0].Partitions[0], nil
}

func (p *partitionReader) add(r *kgo.Record) {
	if r.Attrs.IsControl() {
		delete(p.open, r.ProducerID)
		return
	}
	record := KafkaRecord{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset,
		Key: r.Key, Value: r.Value, ProducerEpoch: r.ProducerEpoch, Transaction: -1,
	}
	if r.Attrs.IsTransactional() {
		if _, begun := p.open[r.ProducerID]; !begun {
			p.open[r.ProducerID] = r.Offset
		}
		record.Transaction = p.open[r.ProducerID]
	}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, KafkaHeader(h))
	}
	p.records = append(p.records, record)
}
