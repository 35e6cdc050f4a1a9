package atleastonce_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// topic is a topic of two partitions that holds the changes of shop.orders.
type topic struct {
	*fixture
	name   string
	client *kgo.Client
	source *kafka.Source
}

func newTopic(f *fixture, brokers []string) *topic {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(f.t, err)
	f.t.Cleanup(client.Close)
	prefix := rand.Text()
	source := kafka.Read(kafka.Config{Brokers: brokers, TopicPrefix: prefix, Database: "shop"})
	f.t.Cleanup(source.Close)
	_, err = kadm.NewClient(client).CreateTopic(f.t.Context(), 2, 1, nil, prefix+".shop.orders")
	must(f.t, err)
	return &topic{fixture: f, name: prefix + ".shop.orders", client: client, source: source}
}

func (p *topic) produce(partition int32, key, members string) {
	value := `{"database":"shop","collection":"orders",` + members + `}`
	record := &kgo.Record{Topic: p.name, Partition: partition, Key: []byte(key), Value: []byte(value)}
	must(p.t, p.client.ProduceSync(p.t.Context(), record).FirstErr())
}

func (p *topic) produceDrop(partition int32) { p.produce(partition, `{"$op":"drop"}`, `"op":"drop"`) }

func (p *topic) produceReplace(partition int32, id string, cents int) {
	p.produce(partition, id, fmt.Sprintf(`"op":"replace","key":{"_id":%[1]q},"document":{"_id":%[1]q,"cents":%d}`, id, cents))
}

func (p *topic) read(config atleastonce.Config, policy recovery.Policy) error {
	return pipeline.Run(p.t.Context(), p.stream, p.source, p.sink(config), pipeline.WithPolicy(policy), pipeline.Once(), quiet)
}

func TestFromKafka(t *testing.T) {
	rs, brokers := integration.StartReplicaSet(t), integration.StartKafka(t).Brokers()
	for name, test := range map[string]func(*topic){
		"LateDropRemovesNothing":   lateDropRemovesNothing,
		"HaltKeepsWhatWasWritten":  haltKeepsWhatWasWritten,
		"PatternsAreRejected":      patternsAreRejected,
		"SameOffsetGivesAnotherID": sameOffsetGivesAnotherID,
	} {
		t.Run(name, func(t *testing.T) {
			test(newTopic(newFixture(t, nil, atleastonce.MongoLedger(rs.Database())), brokers))
		})
	}
}

// The second partition reaches its copy of the drop after the first has delivered a newer document.
func lateDropRemovesNothing(p *topic) {
	goOn := recovery.Policy{OnInvalidate: recovery.Continue}
	p.produceDrop(0)
	p.produceReplace(0, "a", 1)
	must(p.t, p.read(atleastonce.Config{}, goOn))
	p.produceDrop(1)
	p.produceReplace(1, "b", 2)
	wantFault(p.t, p.read(atleastonce.Config{}, recovery.Policy{}), recovery.Invalidated, "was dropped")
	must(p.t, p.read(atleastonce.Config{}, goOn))
	if got := p.store.history(); got != "a=1, b=2" {
		p.t.Errorf("the changes are %q", got)
	}
}

// The four changes are in one span.
func haltKeepsWhatWasWritten(p *topic) {
	oneByOne := atleastonce.Config{BatchSize: 1}
	must(p.t, p.read(oneByOne, recovery.Policy{}))
	for i, id := range []string{"a", "b", "c", "d"} {
		p.produceReplace(0, id, i)
	}
	p.store.beforeEach(func(key string) error {
		if key == "c" {
			return pipeline.Permanent(errors.New("too large"))
		}
		return nil
	})
	wantFault(p.t, p.read(oneByOne, recovery.Policy{}), recovery.BadEvent, "too large")
	p.store.beforeEach(nil)
	must(p.t, p.read(oneByOne, recovery.Policy{}))
	if got, writes := p.store.history(), len(p.store.all()); got != "a=0, b=1, c=2, d=3" || writes != 4 {
		p.t.Errorf("the changes are %q, in %d writes", got, writes)
	}
}

func patternsAreRejected(p *topic) {
	p.produceDrop(0)
	p.produceReplace(0, "a", 1)
	err := p.read(atleastonce.Config{Patterns: []*regexp.Regexp{regexp.MustCompile("^orders")}}, recovery.Policy{})
	wantFault(p.t, err, recovery.Misconfigured, "Patterns")
	if got := p.store.history(); got != "" {
		p.t.Errorf("the changes are %q", got)
	}
}

// A document's changes move to another partition when its topic gains partitions, or its shard key changes.
func sameOffsetGivesAnotherID(p *topic) {
	for partition := range int32(2) {
		p.produceReplace(partition, "a", int(partition))
		must(p.t, p.read(atleastonce.Config{}, recovery.Policy{}))
	}
	if got := p.store.history(); got != "a=0, a=1" {
		p.t.Errorf("the changes are %q", got)
	}
}
