package kafka_test

import (
	"encoding/base64"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func tooLargeRecordHalts(r *rig) {
	s := r.shop()
	topic := "big." + s.db.Name() + ".orders"
	sink := r.sink(kafka.Config{TopicConfig: map[string]string{"max.message.bytes": "20000"}},
		kafka.Bridge(kafka.BridgeConfig{Collections: []string{"orders"}, TopicPrefix: "big"}))
	p := s.start(r.name, sink)
	s.awaitApplied(r.name, 0)
	insert := func(id, text string) {
		_, err := s.db.Collection("orders").InsertOne(r.Context(), bson.M{"_id": id, "text": text})
		r.must(err)
	}
	insert("compressible", strings.Repeat("a", 60_000))
	s.awaitApplied(r.name, 1)
	insert("huge", base64.StdEncoding.EncodeToString(randomBytes(30_000)))

	r.await("the halt", p.ended)
	err := p.stop()
	r.must(isFault(err, recovery.BadEvent, "_id huge", "max.message.bytes", topic))
	if fault, _ := errors.AsType[*recovery.Fault](err); !errors.Is(err, pipeline.ErrHalted) || fault.Event.IsZero() {
		r.Fatalf("no halt at an event: %v", err)
	}
	if status, err := pipeline.ReadStatus(r.Context(), r.name, r.sink(kafka.Config{})); err != nil || status.State != pipeline.StateHalted {
		r.Fatalf("the status is %+v (%v)", status, err)
	}

	r.setLimit(topic, "100000")
	s.start(r.name, sink)
	s.awaitApplied(r.name, 2)
	if n := len(r.cluster.Records(topic)); n != 2 {
		r.Fatalf("the topic holds %d records, want 2", n)
	}
}

func bridgeUsesTopicsAsTheyAre(r *rig) {
	s := r.shop()
	orders, secrets := "cdc."+s.db.Name()+".orders", "cdc."+s.db.Name()+".secrets"
	r.createTopic(orders, 5, "compression.type=gzip")
	s.start(r.name, r.sink(kafka.Config{}, kafka.Bridge(kafka.BridgeConfig{
		Collections: []string{"orders", "secrets"}, Exclude: []*regexp.Regexp{regexp.MustCompile("^secret")}, TopicPrefix: "cdc",
	})), pipeline.WithPolicy(recovery.Policy{OnInvalidate: recovery.Continue}))
	s.awaitApplied(r.name, 0)
	_, err := s.db.Collection("secrets").InsertOne(r.Context(), bson.M{})
	r.must(err)
	r.must(s.place(r.Context(), 50))
	r.must(s.db.Collection("orders").Drop(r.Context()))
	r.must(s.place(r.Context(), 1))
	s.awaitApplied(r.name, 51)

	java, drops, inserts := kgo.StickyKeyPartitioner(nil).ForTopic(orders), map[int32]int{}, 0
	for _, record := range r.cluster.Records(orders, secrets) {
		if strings.Contains(string(record.Value), `"drop"`) {
			drops[record.Partition]++
			continue
		}
		inserts++
		if int(record.Partition) != java.Partition(&kgo.Record{Key: record.Key}, 5) {
			r.Errorf("the key %s is in partition %d", record.Key, record.Partition)
		}
	}
	if len(drops) != 5 || drops[0] != 1 || inserts != 51 {
		r.Fatalf("%d inserts, and drops by partition %v", inserts, drops)
	}
}

func topicKeepsItsOwner(r *rig) {
	s := r.shop()
	topic := "own." + s.db.Name() + ".a_b"
	run := func(exclude ...*regexp.Regexp) process {
		return s.start(r.name, r.sink(kafka.Config{Partitions: 1}, kafka.Bridge(kafka.BridgeConfig{Exclude: exclude, TopicPrefix: "own"})))
	}
	insert := func(collection, id string) {
		_, err := s.db.Collection(collection).InsertOne(r.Context(), bson.M{"_id": id})
		r.must(err)
	}
	wantHalt := func(words string) {
		r.Helper()
		p := run()
		r.await("the halt", p.ended)
		r.must(isFault(p.stop(), recovery.BadEvent, words, topic, "exclude_collections"))
	}
	spaced, joined := s.db.Name()+".a b", s.db.Name()+".a_b"

	p := run()
	s.awaitApplied(r.name, 0)
	insert("a b", "first")
	s.awaitApplied(r.name, 1)
	r.must(p.stop())
	insert("a_b", "refused")
	for range 2 {
		wantHalt(spaced + `" and "` + joined)
	}

	p = run(regexp.MustCompile("^a_b$"))
	insert("a b", "second")
	s.awaitApplied(r.name, 2)
	r.must(p.stop())

	p = run(regexp.MustCompile("^a b$"))
	insert("a_b", "third")
	s.awaitApplied(r.name, 3)
	r.must(p.stop())
	insert("a b", "late")
	wantHalt(joined + `" and "` + spaced)

	var keys []string
	for _, record := range r.cluster.Records(topic) {
		keys = append(keys, strings.Trim(string(record.Key), `"`))
	}
	// Once a_b is selected again it is also copied, as far as the run gets.
	ownersOnly := slices.Compact(slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return key == "refused" }))
	if !slices.Equal(ownersOnly, []string{"first", "second", "third"}) || slices.Contains(keys[:2], "refused") {
		r.Fatalf("the topic holds %q", keys)
	}
}

func ownerCommitsWithItsRecord(r *rig) {
	ctx, step := r.Context(), 1
	hold := func(config kafka.BridgeConfig) pipeline.Lease {
		return r.hold(r.sink(kafka.Config{Partitions: 1}, kafka.Bridge(config)), "a", time.Minute)
	}
	// publish gives an insert as a source that watches a cluster would.
	publish := func(lease pipeline.Lease, collection string, commit bool) error {
		attempt, _, err := lease.Begin(ctx, 0)
		r.must(err)
		defer attempt.Rollback(ctx)
		document, err := bson.Marshal(bson.M{"_id": 1})
		r.must(err)
		events, ns := insertOf("1"), pipeline.Namespace{Database: r.name, Collection: collection}
		events[0].Match, events[0].Namespace, events[0].Document, events[0].ID = ns.String(), ns, document, bson.Raw(document).Lookup("_id")
		if err := attempt.Project(ctx, events); err != nil {
			return err
		}
		step++
		if commit {
			return attempt.Commit(ctx, laneAt(step))
		}
		return kafka.Flush(ctx, lease)
	}

	lease := hold(kafka.BridgeConfig{})
	r.must(publish(lease, "a b", false))
	r.must(lease.Release(ctx, nil))

	lease = hold(kafka.BridgeConfig{})
	for _, commit := range []bool{false, true, true} {
		r.must(publish(lease, "a_b", commit))
	}
	r.must(lease.Release(ctx, nil))

	lease = hold(kafka.BridgeConfig{})
	r.must(isFault(publish(lease, "a.b", true), recovery.BadEvent, "collide"))
	r.must(publish(lease, "a_b", true))
	r.must(lease.Release(ctx, nil))
	stored := slices.DeleteFunc(r.cluster.Records(r.checkpointTopic()), func(record integration.KafkaRecord) bool {
		return !strings.HasPrefix(string(record.Key), "topic/")
	})
	if len(stored) != 1 {
		r.Fatalf("the owner is stored %d times", len(stored))
	}

	for _, config := range []kafka.BridgeConfig{{TopicPrefix: "moved"}, {Exclude: []*regexp.Regexp{regexp.MustCompile("^" + r.name + `\.a_b$`)}}} {
		lease = hold(config)
		r.must(publish(lease, "a b", true))
		r.must(lease.Release(ctx, nil))
	}
}
