package config

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

func TestAnOutboxsKeysAreRead(t *testing.T) {
	x := mustParse(t, withRoute("from: outbox",
		`outbox: {id: i, key: k, payload: p, route_by: r, route_pattern: "/(a)/", topic: "e.{1}", max_topics: 3, expand_payload: true, on_update: ignore,`,
		`  tombstone_on_empty_payload: true, headers: [type], envelope: {z: "trace?", a: b}, timestamp: at, partition: to, schema_version: v}`,
	)).Sinks[0].Kafka.Format.Routes[0].Outbox
	fields := []route.OutboxField{{Name: "type", Field: "type"}, {Name: "z", Field: "trace", Optional: true}, {Name: "a", Field: "b"}}
	if x.ID+x.Key+x.Payload+x.RouteBy+x.RoutePattern.String()+x.Topic+x.Timestamp+x.Partition+x.SchemaVersion != "ikpr(a)e.{1}attov" || x.MaxTopics != 3 ||
		!x.ExpandPayload || !x.TombstoneOnEmptyPayload || x.OnUpdate != route.UpdateIgnore || !slices.Equal(slices.Concat(x.Headers, x.Envelope), fields) {
		t.Errorf("got %+v", x)
	}
}

// withKafkaKeys returns a file whose Kafka sink has a line for each key, from line 10 on.
func withKafkaKeys(keys ...string) string { return withKafka(strings.Join(keys, "\n      ")) }

func TestConvertersAndUnwrapsOptionsAreRead(t *testing.T) {
	c := mustParse(t, withKafkaKeys("format: debezium", "key_converter: string", "key_name: false", "context_headers: false",
		`unwrap: {add_fields: [op, "ts_ms:at"], add_fields_prefix: "", add_headers: op, flatten: true, arrays: document}`)).Sinks[0].Kafka.Format.Compat
	if u := c.Unwrap; c.KeyConverter != compat.String || !c.BareKey || !c.NoContextHeaders || len(u.AddFields) != 2 || *u.AddFieldsPrefix != "" ||
		len(u.AddHeaders) != 1 || u.AddHeadersPrefix != nil || !u.Flatten || !u.ArraysAsDocuments {
		t.Errorf("got %+v", c)
	}
}

func TestAWrongOutboxOrConverterIsReportedAtItsLine(t *testing.T) {
	for text, want := range map[string]string{
		withRoute("from: a", "outbox: {}", "key: k"):                         ":12: sinks.read.kafka.routes.outbox: is given together with the route's",
		withRoute("from: a", "outbox: {topic: 'a b.{value}'}"):               ":12: sinks.read.kafka.routes.outbox: has a topic that cannot give a legal name",
		withRoute("from: a", "outbox: {topic: 'a.{1}'}"):                     "has the placeholder {1}",
		withRoute("from: a", "outbox: {route_pattern: a}"):                   "route_pattern: is not between slashes",
		withRoute("from: a", "outbox: {envelope: [payload]}"):                "in its envelope",
		withRoute("from: a", "outbox: {}", "exclude_fields: [aggregateid]"):  "needs the field aggregateid",
		withKafkaKeys("key_converter: string"):                               ":10: sinks.read.kafka.key_converter: has no effect in the tidemark format",
		withKafkaKeys("format: debezium", "json: simplified"):                ":11: sinks.read.kafka.json: is only for the format mongo-kafka",
		withKafkaKeys("format: mongo-kafka", "infer_schema: true"):           "expected value_converter: json",
		withKafkaKeys("format: mongo-kafka", "unwrap: {add_fields: [op]}"):   "only the debezium format",
		withKafkaKeys("format: debezium", "unwrap:", "  add_fields: [when]"): `:12: sinks.read.kafka.unwrap.add_fields: has "when"`,
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s, for\n%s", err, want, text)
		}
	}
}
