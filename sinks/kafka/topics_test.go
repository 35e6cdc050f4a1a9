package kafka_test

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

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
	noise := make([]byte, 30_000)
	_, _ = rand.Read(noise) // never fails
	insert("whale", base64.StdEncoding.EncodeToString(noise))

	r.await("the halt", p.ended)
	err := p.stop()
	r.must(isFault(err, recovery.BadEvent, "_id whale", "max.message.bytes", topic))
	if fault, _ := errors.AsType[*recovery.Fault](err); !errors.Is(err, pipeline.ErrHalted) || fault.Event.IsZero() {
		r.Fatalf("no halt at an event: %v", err)
	}
	if status, err := pipeline.ReadStatus(r.Context(), r.name, r.sink(kafka.Config{})); err != nil || status.State != pipeline.StateHalted {
		r.Fatalf("the status is %+v (%v)", status, err)
	}

	_, err = r.admin.AlterTopicConfigs(r.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: new("100000")}}, topic)
	r.must(err)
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
		} else if inserts++; int(record.Partition) != java.Partition(&kgo.Record{Key: record.Key}, 5) {
			r.Errorf("the key %s is in partition %d", record.Key, record.Partition)
		}
	}
	if len(drops) != 5 || drops[0] != 1 || inserts != 51 {
		r.Fatalf("%d inserts, and drops by partition %v", inserts, drops)
	}
}
