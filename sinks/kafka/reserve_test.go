package kafka_test

import (
	"errors"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// otherStream is another stream of the rig's process, with a bridge of its own.
type otherStream struct {
	*inspector
	database string
}

func (r *rig) otherStream(name string, collections ...string) otherStream {
	own := *r
	own.name += "-" + name
	return otherStream{own.newInspector(kafka.Bridge(kafka.BridgeConfig{Collections: collections})), r.name}
}

func (s otherStream) publish(collection string) error {
	s.must(s.lease.Fence(s.Context()))
	e := s.changeIn(collection, insert)
	e.Namespace.Database = s.database
	return s.span(e)
}

func (s otherStream) reserve(collection string, r pipeline.Reservation) error {
	r.Stream, r.Sources = s.name, map[string][]pipeline.Namespace{collection: {{Database: s.database, Collection: collection}}}
	return s.holder.Reserve(s.Context(), r)
}

func (s otherStream) stop() {
	s.must(s.lease.Release(s.Context(), nil))
	s.holder.Close()
}

func topicHasOneStream(r *rig) {
	first, second := r.otherStream("first"), r.otherStream("second")
	r.must(first.publish("a b"))
	for collection, words := range map[string]string{"a_b": r.name + ".a b", "a.b": r.name + ".a b", "a b": "twice"} {
		second.takeOver(kafka.Bridge(kafka.BridgeConfig{}))
		r.must(isFault(second.publish(collection), recovery.DestinationTaken, first.name, words, "topic_prefix"))
	}
	r.must(second.publish("other"))
	if records := r.cluster.Records(r.name + ".a_b"); len(records) != 1 {
		r.Fatalf("the topic has %d records, want the first stream's one", len(records))
	}

	// After a restart the topic is still the first stream's, though that has had nothing to publish.
	first.stop()
	second.stop()
	second, first = r.otherStream("second", "a_b"), r.otherStream("first")
	r.must(isFault(second.reserve("a_b", pipeline.Reservation{New: true}), recovery.Misconfigured, first.name))
	r.must(isFault(second.reserve("a_b", pipeline.Reservation{}), recovery.DestinationTaken, first.name))

	// If two streams shared the topic from separate processes, the later one is rejected.
	first.stop()
	r.must(second.publish("a_b"))
	second.stop()
	second, first = r.otherStream("second", "a_b"), r.otherStream("first", "a b")
	r.must(isFault(second.publish("a_b"), recovery.DestinationTaken, first.name))
	r.must(first.reserve("a b", pipeline.Reservation{Cluster: "staging"}))
	r.must(first.publish("a b"))
	second.stop()

	// A stream may take over from one that has stopped, as after a rename, unless it reads another deployment.
	r.must(first.lease.Release(r.Context(), nil))
	renamed := r.otherStream("renamed", "a b")
	r.must(isFault(renamed.reserve("a b", pipeline.Reservation{Cluster: "prod"}), recovery.DestinationTaken, first.name, "another deployment"))
	r.must(renamed.reserve("a b", pipeline.Reservation{Cluster: "staging"}))
}

func transactionalIDHasOneStream(r *rig) {
	acquire := func(config kafka.Config, stream string, partition bool) (pipeline.Lease, error) {
		return r.sink(config).Acquire(r.Context(), pipeline.Bid{Stream: r.name + stream, Owner: "a", Lease: time.Minute, Partition: partition})
	}
	fixed := kafka.Config{TransactionalID: r.name}
	for _, config := range []kafka.Config{fixed, {CheckpointTopic: r.name}} {
		_, err := acquire(config, "/orders/0", true)
		r.must(isFault(err, recovery.Misconfigured, "each partition", "Remove both"))
	}
	_, err := acquire(kafka.Config{}, "/orders/0", true)
	r.must(err)

	first, err := acquire(fixed, "/first", false)
	r.must(err)
	_, err = acquire(fixed, "/second", false)
	r.must(isFault(err, recovery.Misconfigured, r.name+"/first", "transactional_id"))
	r.must(first.Release(r.Context(), nil))
	_, err = acquire(fixed, "/second", false)
	r.must(err)
}

func TestProjectorsOfOneCollectionAgreeOnItsKeys(t *testing.T) {
	prepare := func(collections ...string) error {
		sink := kafka.New(kafka.Config{Brokers: []string{"127.0.0.1:1"}}, echo("t"), kafka.Bridge(kafka.BridgeConfig{Collections: collections, DocumentKey: true}))
		return sink.Prepare(t.Context())
	}
	err := errors.Join(prepare("customers"), isFault(prepare("orders"), recovery.Misconfigured, "DocumentKey"), isFault(prepare(), recovery.Misconfigured, "DocumentKey"))
	if err != nil {
		t.Fatal(err)
	}
}
