package kafka_test

import (
	"time"

	"github.com/segmentio/kafka-go/compress"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

func (s *fixture) reportsARecordThatInflatesPastTheLimit() {
	s.create(s.topic(), 1, nil)
	s.produce(s.client(), "insert 1")

	ctx, client := s.t.Context(), kafkawire.NewClient(s.broker.Brokers(), nil, nil)
	defer client.Close()
	topic, err := client.Describe(ctx, s.topic())
	s.must(err)
	buffer, producer := kafkawire.NewBuffer(compress.Zstd), client.NewProducer("")
	s.must(buffer.Add(topic, 0, kafkawire.Record{Value: make([]byte, kafkawire.MaxReadBytes)}, kafkawire.NoTag))
	batches, err := buffer.Take()
	s.must(err)
	s.must(producer.Init(ctx, time.Minute, nil))
	s.must(producer.Send(ctx, batches))

	s.produce(s.client(), "insert 2")
	s.newStream().want("insert 1, replace topic " + s.topic() + ", partition 0, offset 1 bad-event, insert 2")
}
