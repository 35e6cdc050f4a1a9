package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/linkedin/goavro/v2"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

var avroCase = benchCase{
	name: "avro", rounds: speedRounds, measure: measureAvro,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts into Kafka as Avro, beside JSON", kafkaScale*events)
	},
}

var avroGoal = atLeast(0.8)

// measureAvro uses a fake registry, because a stream asks its registry only for the first record of a topic.
func measureAvro(ctx context.Context, r *round) ([]figure, error) {
	r.events *= kafkaScale
	if err := r.startKafka(ctx); err != nil {
		return nil, err
	}
	registry := srfake.New()
	defer registry.Close()
	var asAvro, asJSON usage
	err := r.inTurn(r.part(ctx, "avro", func(part *round) (err error) {
		asAvro, err = part.publishBacklog(ctx, fmt.Sprintf("      encoding: avro\n      schema_registry: {url: %q}\n", registry.URL()))
		if err != nil {
			return err
		}
		return part.checkAvroTopic(ctx, registry)
	}), r.part(ctx, "json", func(part *round) (err error) {
		asJSON, err = part.publishBacklog(ctx, "")
		if err != nil {
			return err
		}
		return part.checkTopic(ctx)
	}))
	if err != nil {
		return nil, err
	}
	return speedFigures(r.events, asAvro, "JSON", asJSON.Wall, avroGoal), nil
}

// checkAvroTopic is checkTopic with a second Avro library.
func (r *round) checkAvroTopic(ctx context.Context, registry *srfake.Registry) error {
	keySchema, _ := registry.GetSchema(r.topic()+"-key", 1)
	valueSchema, _ := registry.GetSchema(r.topic()+"-value", 1)
	keys, keyErr := goavro.NewCodec(keySchema.Schema.Schema)
	values, valueErr := goavro.NewCodec(valueSchema.Schema.Schema)
	if err := errors.Join(keyErr, valueErr); err != nil {
		return err
	}
	const header = 5
	return r.checkDecodedTopic(ctx, func(key, value []byte) ([]byte, []byte, error) {
		id, _, keyErr := keys.NativeFromBinary(key[header:])
		change, _, valueErr := values.NativeFromBinary(value[header:])
		members, _ := change.(map[string]any)
		document, _ := members["document"].(map[string]any)
		return fmt.Append(nil, id), fmt.Appendf(nil, `{"document":%s}`, document["string"]), errors.Join(keyErr, valueErr)
	})
}
