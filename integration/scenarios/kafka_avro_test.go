package scenarios

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/linkedin/goavro/v2"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func (e *env) startFakeRegistry() *srfake.Registry {
	registry := srfake.New()
	e.t.Cleanup(registry.Close)
	return registry
}

func answerWith(status int, method string) srfake.Interceptor {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == method {
			w.WriteHeader(status)
		}
		return r.Method == method
	}
}

// avroText returns a line for each committed record of a topic, with its key and its value as goavro prints them.
func (e *env) avroText(registry *srfake.Registry, topic string) string {
	e.t.Helper()
	client, err := sr.NewClient(sr.URLs(registry.URL()))
	e.must(err)
	decode := func(data []byte) any {
		if data == nil {
			return "tombstone"
		}
		id, body, err := new(sr.ConfluentHeader).DecodeID(data)
		e.must(err)
		stored, err := client.SchemaByID(e.t.Context(), id)
		e.must(err)
		codec, err := goavro.NewCodec(stored.Schema)
		e.must(err)
		value, _, err := codec.NativeFromBinary(body)
		e.must(err)
		return value
	}
	var text strings.Builder
	for _, r := range e.kafka.Records(topic) {
		fmt.Fprintln(&text, decode(r.Key), decode(r.Value))
	}
	return text.String()
}

// Parking is on at both ends, and yet no fault of the registry may park an event.
func carriesAvroThroughARegistrysFaults(e *env) {
	registry := e.startFakeRegistry()
	registryKey := fmt.Sprintf("schema_registry: {url: %q}", registry.URL())
	publisher := e.newPublisher()
	publisher.useKafkaSink("collections: [orders], format: debezium, encoding: avro, " + registryKey)
	publisher.config.Start, publisher.config.Extra = "", publisher.config.Extra+"    on_bad_event: park\n"
	e.insertRange(e.orders, 1, 4)
	hasCause := func(cause string) func(status) bool { return func(s status) bool { return s.Cause == cause } }

	registry.Intercept(answerWith(http.StatusServiceUnavailable, http.MethodGet))
	e.wantText(publisher.tidemark(3, "check"), "registry-unreachable")
	p := publisher.launch()
	publisher.awaitStatus("the registry's outage", hasCause("registry-unreachable"))
	registry.ClearInterceptors()
	publisher.awaitKeysInOrdersTopic(3)
	publisher.stop(p)
	e.update(e.orders, 1, bson.M{"$set": bson.M{"n": 5}})
	e.remove(e.orders, 2)
	publisher.runOnce()
	e.wantText(e.avroText(registry, e.ordersTopic()), `after:map[string:{"_id": 1,"n": 5`, "map[id:2] tombstone")

	e.config.OnBadEvent = "park"
	e.useKafkaSource(registryKey)
	e.wantText(e.tidemark(0, "check"), "the schema registry at")
	registry.Intercept(answerWith(http.StatusUnauthorized, http.MethodGet))
	p = e.launch()
	integration.Eventually(e.t, "the rejected login", func() error {
		if all := e.statuses(); !slices.ContainsFunc(all, hasCause("registry-refused")) {
			return fmt.Errorf("the statuses are %+v", all)
		}
		return nil
	})
	registry.ClearInterceptors()
	e.stop(p)
	e.runOnce()
	e.wantMirror(e.orders, "orders")

	e.produce(e.ordersTopic(), 0, "\x00\x00\x00\x00\x63\x00")
	e.wantText(e.tidemark(4, "run", "--once"), "unknown-schema", "the id 99")
	e.skipHalt()
	e.runOnce()
}

func haltsOnARefusedSchema(e *env) {
	registry := e.startFakeRegistry()
	e.useKafkaSink(fmt.Sprintf("collections: [orders], format: debezium, unwrap: true, encoding: avro, schema_registry: {url: %q}", registry.URL()))
	e.config.Start, e.config.Extra = "", e.config.Extra+"    on_bad_event: park\n"
	e.insertRange(e.orders, 1, 3)
	e.runOnce()
	registry.Intercept(answerWith(http.StatusConflict, http.MethodPost))
	e.update(e.orders, 1, bson.M{"$set": bson.M{"odd": 1}})
	e.wantText(e.tidemark(4, "run", "--once"), "schema-refused", `the field "odd"`)
	e.skipHalt()
	e.runOnce()
	registry.ClearInterceptors()
	e.wantText(e.tidemark(3, "verify"), "1 different: 1\n")
	e.tidemark(0, "verify", "--repair")
	e.wantText(e.avroText(registry, e.ordersTopic()), "odd:map[int:1]")
}
