package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

var kafkaCase = benchCase{
	name: "kafka", rounds: speedRounds, measure: measureKafka,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts of about 470 bytes into Kafka, exactly once, beside a bare drain of the change stream", kafkaScale*events)
	},
}

// A drain is so quick that a shorter backlog would mostly measure the start and the broker's JIT.
const kafkaScale = 4

var kafkaGoal = atLeast(1)

const bridgeConfiguration = `name: %[1]s
source:
  mongodb:
    url: ${MONGODB_URL}
    database: %[1]s
    start: now
sinks:
  events:
    kafka:
      brokers: ${KAFKA_BROKERS}
      collections: [orders]
`

func measureKafka(ctx context.Context, r *round) ([]figure, error) {
	r.events *= kafkaScale
	if err := r.startKafka(ctx); err != nil {
		return nil, err
	}
	if err := r.primeBridge(ctx, ""); err != nil {
		return nil, err
	}
	used, baseline, err := r.besideDrain(ctx, r.Binary(), "run", "--once")
	if err != nil {
		return nil, err
	}
	return speedFigures(r.events, used, "bare drain", baseline, kafkaGoal), r.checkTopic(ctx)
}

// primeBridge has a new stream make its topics, which it does once in its life, for one order that is not
// of the backlog. The settings are lines that end the sink's configuration.
func (r *round) primeBridge(ctx context.Context, settings string) error {
	if err := r.Configure(fmt.Sprintf(bridgeConfiguration, r.name) + settings); err != nil {
		return err
	}
	if _, err := r.Tidemark(ctx, "run", "--once"); err != nil {
		return err
	}
	if _, err := r.orders.InsertOne(ctx, rig.NewOrder(r.events, 0)); err != nil {
		return err
	}
	_, err := r.Tidemark(ctx, "run", "--once")
	return err
}

// timeDrain reads the backlog as raw BSON and does nothing with it.
func (r *round) timeDrain(ctx context.Context, start bson.Raw) (time.Duration, error) {
	began := time.Now()
	changes, err := r.orders.Watch(ctx, mongo.Pipeline{}, options.ChangeStream().SetResumeAfter(start))
	if err != nil {
		return 0, err
	}
	defer changes.Close(ctx) //nolint:errcheck // the database is dropped next
	for range r.events {
		if !changes.Next(ctx) {
			return 0, fmt.Errorf("drain the change stream: %w", changes.Err())
		}
	}
	return time.Since(began), nil
}

// checkTopic requires exactly one record for each order, whose document is the stored one.
func (r *round) checkTopic(ctx context.Context) error {
	return r.checkDecodedTopic(ctx, func(key, value []byte) ([]byte, []byte, error) { return key, value, nil })
}

// checkDecodedTopic is checkTopic for records that decode turns into JSON.
func (r *round) checkDecodedTopic(ctx context.Context, decode func(key, value []byte) ([]byte, []byte, error)) error {
	cursor, err := r.orders.Find(ctx, bson.D{})
	if err != nil {
		return err
	}
	want := map[string][]byte{}
	for cursor.Next(ctx) {
		want[cursor.Current.Lookup("_id").ObjectID().Hex()], err = bson.MarshalExtJSON(cursor.Current, false, false)
		if err != nil {
			return err
		}
	}
	if err := cursor.Err(); err != nil {
		return err
	}
	err = r.ReadTopic(ctx, r.topic(), func(key, value []byte) error {
		key, value, err := decode(key, value)
		if err != nil {
			return err
		}
		if !holdsDocument(value, want[string(key)]) {
			return fmt.Errorf("the record %s is repeated or wrong: %s", key, value)
		}
		delete(want, string(key))
		return nil
	})
	if err == nil && len(want) > 0 {
		err = fmt.Errorf("%d orders have no record", len(want))
	}
	return err
}

// holdsDocument goes through BSON, which is slow, only if the record spells its document in another way than want.
func holdsDocument(value, want []byte) bool {
	var record struct{ Document json.RawMessage }
	if json.Unmarshal(value, &record) != nil || want == nil {
		return false
	}
	if bytes.Equal(record.Document, want) {
		return true
	}
	var document bson.Raw
	if bson.UnmarshalExtJSON(record.Document, false, &document) != nil {
		return false
	}
	got, err := bson.MarshalExtJSON(document, false, false)
	return err == nil && bytes.Equal(got, want)
}
