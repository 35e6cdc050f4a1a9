package kafka_test

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/testing/logtest"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

func eventLogKeepsItsOrder(r *rig) {
	r.createTopic(r.name, 1)
	var taken int
	logtest.Run(r.T, r.mongo.Database(), logtest.Subject{
		Stream: r.name, Lanes: 1,
		NewSink: func(check func(logtest.Event) error) pipeline.Sink {
			return r.sink(kafka.Config{}, kafka.Project(logtest.Collection, func(_ context.Context, c pipeline.Change[logtest.Event]) ([]kafka.Record, error) {
				return []kafka.Record{{Topic: r.name, Key: []byte(c.Document.Account), Value: []byte(strconv.Itoa(c.Document.Version))}}, check(*c.Document)
			}, kafka.EventLog(logtest.Key, logtest.Sequence)))
		},
		Take: func() (events []logtest.Event) {
			for _, record := range r.cluster.Records(r.name)[taken:] {
				version, err := strconv.Atoi(string(record.Value))
				r.must(err)
				events = append(events, logtest.Event{Account: string(record.Key), Version: version})
			}
			taken += len(events)
			return events
		},
	})
}

func TestEventLogCannotShareItsCollectionWithABridge(t *testing.T) {
	log := kafka.Project("events", func(context.Context, pipeline.Change[bson.Raw]) ([]kafka.Record, error) { return nil, nil }, kafka.EventLog("k", "v"))
	err := kafka.New(kafka.Config{Brokers: []string{"127.0.0.1:1"}}, log, kafka.Bridge(kafka.BridgeConfig{})).Prepare(t.Context())
	if err == nil || !strings.Contains(err.Error(), "add the collection to the bridge's Exclude") {
		t.Fatalf("Prepare returned %v", err)
	}
}

func TestLogsOfAPatternCannotShareACollectionWithAProjector(t *testing.T) {
	logs := kafka.Bridge(kafka.BridgeConfig{Routes: []route.Route{{Patterns: []*regexp.Regexp{regexp.MustCompile("^events_")}, Key: "k", Sequence: "v"}}})
	other := kafka.Project("events_a", func(context.Context, pipeline.Change[bson.Raw]) ([]kafka.Record, error) { return nil, nil })
	err := kafka.New(kafka.Config{Brokers: []string{"127.0.0.1:1"}}, logs, other).Prepare(t.Context())
	if err == nil || !strings.Contains(err.Error(), "a route has a sequence and a pattern") {
		t.Fatalf("Prepare returned %v", err)
	}
}
