package kafka_test

import (
	"net/http"

	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/schemaregistry"
	"github.com/tidemark-cdc/tidemark/sinks/compat"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// avroTests run the tests of comparisons and of routes again. Their marks are strings, which Avro keeps as they are.
func avroTests() map[string]func(*rig) {
	tests := map[string]func(*rig){
		"EncodingChangesByARebuild": encodingChangesByARebuild,
		"VerifyWaitsForTheRegistry": verifyWaitsForTheRegistry,
	}
	for name, bridge := range map[string]kafka.BridgeConfig{
		"Tidemark":   {Avro: true},
		"Debezium":   {Avro: true, Format: kafka.FormatDebezium},
		"Rewritten":  {Avro: true, Format: kafka.FormatDebezium, Unwrap: kafka.UnwrapRewrite},
		"MongoKafka": {Avro: true, Format: kafka.FormatMongoKafka},
	} {
		tests["AvroUnderWrites"+name] = func(r *rig) {
			r.startRegistry()
			comparesUnderWrites(r, bridge)
		}
	}
	for name, bridge := range map[string]kafka.BridgeConfig{
		"Tidemark":  {Avro: true, Tombstones: new(true)},
		"Unwrapped": {Avro: true, Format: kafka.FormatDebezium, Unwrap: kafka.UnwrapTombstone},
	} {
		tests["AvroRoutes"+name] = func(r *rig) {
			r.startRegistry()
			routesAreRebuilt(r, bridge)
		}
	}
	return tests
}

// startRegistry gives a schema registry to the sinks that the rig makes from now on.
func (r *rig) startRegistry() *srfake.Registry {
	fake := srfake.New()
	r.Cleanup(fake.Close)
	r.registry = &schemaregistry.Config{URL: fake.URL()}
	return fake
}

func encodingChangesByARebuild(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{Format: kafka.FormatDebezium})
	w.publish(w.write(1, 2, 3, 4, 5))
	rebuildAs := func(bridge kafka.BridgeConfig, gone int) {
		w.Helper()
		bridge.Format = kafka.FormatDebezium
		w.remove(gone)
		w.write(5)
		w.deploy(bridge)
		w.run(rebuildWalk())
		w.wantTopicMatches()
		w.wantFound(w.run(verifyWalk()), "")
	}
	r.startRegistry()
	rebuildAs(kafka.BridgeConfig{Compat: compat.Options{ValueConverter: compat.Avro}}, 1)
	rebuildAs(kafka.BridgeConfig{Avro: true}, 2)
	r.registry = nil // The old records can no longer be read.
	rebuildAs(kafka.BridgeConfig{}, 3)
	r.startRegistry()
	rebuildAs(kafka.BridgeConfig{Avro: true}, 4)
}

func verifyWaitsForTheRegistry(r *rig) {
	fake := r.startRegistry()
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{Avro: true})
	w.publish(w.write(1, 2))
	fake.Intercept(func(reply http.ResponseWriter, _ *http.Request) bool {
		reply.WriteHeader(http.StatusBadGateway)
		return true
	})
	walk := repairWalk()
	w.commit(func(a pipeline.Attempt) error { return a.(pipeline.Walker).BeginWalk(w.Context(), walk) })
	var err error
	for result := pipeline.ReadTargetUnfinished; result == pipeline.ReadTargetUnfinished && err == nil; {
		err = w.try(func(a pipeline.Attempt) (err error) {
			result, err = a.(pipeline.TargetReader).ReadTarget(w.Context(), walk, w.coverage())
			return err
		}, true)
	}
	w.must(isFault(err, recovery.RegistryUnreachable))
	fake.ClearInterceptors()
	w.wantFound(w.run(walk), "")
	if records := w.cluster.Records(w.topic()); len(records) != 2 {
		w.Fatalf("the topic has %d records", len(records))
	}
}
