package kafka_test

import (
	"context"
	"crypto/rand"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/sinktest"
)

func conformance(r *rig, atLeastOnce bool) {
	sinktest.Run(r.T, sinktest.Traits{OneLane: true, AtLeastOnce: atLeastOnce}, func(t *testing.T, reject func(string) error) sinktest.Store {
		cluster, topic := r.cluster.For(t), "effects-"+rand.Text()
		record := kafka.Project(sinktest.Collection, func(_ context.Context, c pipeline.Change[bson.Raw]) ([]kafka.Record, error) {
			return []kafka.Record{{Topic: topic, Key: []byte(c.Key), Value: []byte(c.Op)}}, reject(c.Key)
		})
		return sinktest.Store{
			Open: func() pipeline.Sink {
				sink := kafka.New(kafka.Config{Brokers: cluster.Brokers(), Partitions: 1, AtLeastOnce: atLeastOnce}, record)
				t.Cleanup(sink.Close)
				return sink
			},
			Effects: func() (keys []string, _ error) {
				for _, record := range cluster.Records(topic) {
					keys = append(keys, string(record.Key))
				}
				return keys, nil
			},
		}
	})
}
