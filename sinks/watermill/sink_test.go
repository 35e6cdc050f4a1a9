package watermill_test

import (
	"encoding/json"
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
)

func TestProgramLinksNeitherPgxNorAKafkaClient(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "../../sources/mongodb").Output()
	must(t, err)
	if client := regexp.MustCompile(`jackc/|kafka-go|franz-go/pkg/k`).Find(out); client != nil {
		t.Errorf("it links %s", client)
	}
}

func TestInvalidArgumentsFailBeforeAnyConnection(t *testing.T) {
	b, ledger := &broker{}, postgres.New(nil)
	for text, sink := range map[string]*watermill.Sink{
		"needs a publisher":  watermill.New(nil, ledger, watermill.Config{}),
		"and a ledger":       watermill.New(b, nil, watermill.Config{}),
		"no projectors":      watermill.New(b, postgres.New(nil, postgres.Project[bson.Raw]("orders", nil)), watermill.Config{}),
		"unknown format":     watermill.New(b, ledger, watermill.Config{Format: "avro"}),
		"holds ledgers":      watermill.New(b, ledger, watermill.Config{Collections: []string{"shop.tidemark_streams"}}),
		"is nil":             watermill.New(b, ledger, watermill.Config{Collections: []string{"a"}, Exclude: []*regexp.Regexp{nil}}),
		"has no function":    watermill.New(b, ledger, watermill.Config{}, watermill.Project[bson.Raw]("orders", nil)),
		"may set only":       watermill.New(b, ledger, watermill.Config{ExcludeFields: map[string][]string{"*": {"ssn"}}}, keysTo("a")),
		"only NewSubscriber": watermill.New(b, ledger, watermill.Config{Handlers: map[string]int{"a": 2}}),
		"and SchemaRegistry": watermill.New(b, ledger, watermill.Config{Format: watermill.FormatMongoKafka, Avro: true}),
		"below zero":         watermill.New(b, ledger, watermill.Config{Timeout: -1}),
	} {
		wantFault(t, sink.Prepare(t.Context()), recovery.Misconfigured, text)
		_, err := sink.Read(t.Context(), "s")
		wantFault(t, err, recovery.Misconfigured, text)
	}
}

func TestNoPatternSelectsALedger(t *testing.T) {
	need := watermill.New(&broker{}, postgres.New(nil), watermill.Config{}).Needs()[0]
	for name, want := range map[string]bool{"orders": true, "tidemark_streams2": true, "tidemark_streams": false, "shop.tidemark_streams": false} {
		if need.Selects(name) != want {
			t.Errorf("whether %s is selected is %t", name, !want)
		}
	}
}

// The holder freezes inside its first call of Publish, and thaws when another has taken over.
func deposedHolderStopsSoon(f *fixture) {
	old := f.takeLease(f.sink(watermill.Config{}), 3*time.Second)
	frozen, thawed, result := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	f.broker.beforeEach(func(key string) error {
		if key == "k0" {
			close(frozen)
			<-thawed
		}
		return nil
	})
	events := make([]pipeline.Event, 300)
	for i := range events {
		events[i] = eventOf(pipeline.OpInsert, "k"+strconv.Itoa(i))
	}
	go func() { result <- f.commitSpan(old, events...) }()
	select {
	case <-frozen:
	case err := <-result:
		f.t.Fatalf("the span ended with %v before it froze", err)
	}
	f.takeLease(f.ledger, time.Hour)
	close(thawed)
	// On a slow machine the renewal that would tell the holder may time out, which also stops it.
	err := <-result
	stopped := errors.Is(err, dedup.ErrDeposed) || (err != nil && recovery.Classify(err, "").Cause == recovery.SinkUnreachable)
	if !stopped || len(f.broker.all()) != 100 {
		f.t.Fatalf("it published %d messages and gave %v, want one batch and ErrDeposed", len(f.broker.all()), err)
	}
}

func formatsKeepTheID(f *fixture) {
	copied, malformed, similar := eventOf(pipeline.OpCopy, "a"), eventOf(pipeline.OpInsert, "malformed"), eventOf(pipeline.OpInsert, "b")
	copied.Walk, malformed.Document = &pipeline.Walk{ID: "walk"}, malformed.Document[:9]
	deleted := eventOf(pipeline.OpDelete, "a")
	deleted.Raw, _ = bson.Marshal(bson.M{"_id": bson.M{"_data": "8269AB"}})
	copied.Namespace.Collection, similar.Namespace.Collection = "a.b", "a_b" // These two would collide in Kafka.
	for _, config := range []watermill.Config{
		{}, {Format: watermill.FormatDebezium, TopicPrefix: "p", Topic: strings.ToUpper},
	} {
		lease := f.takeLease(f.sink(config), time.Hour)
		f.must(f.commitSpan(lease, copied, malformed, similar, deleted))
		f.must(lease.Release(f.t.Context(), nil))
	}
	want := "shop.a.b shop.a_b shop.orders P.SHOP.A.B P.SHOP.A_B P.SHOP.ORDERS P.SHOP.ORDERS"
	if got := strings.Join(f.broker.metadata("topic"), " "); got != want {
		f.t.Fatalf("the topics are %s", got)
	}
	all := f.broker.all()
	for i, msg := range all[:3] {
		var payload struct{ ID string }
		f.must(json.Unmarshal(msg.Payload, &payload))
		if payload.ID != msg.UUID || all[i+3].UUID != msg.UUID {
			f.t.Errorf("the payload's id is %s, the message's %s, and in Debezium's format %s", payload.ID, msg.UUID, all[i+3].UUID)
		}
	}
	if last := all[6]; last.UUID != "8269AB/tombstone" || last.Payload != nil || last.Metadata[watermill.MetadataKey] != `{"id":"\"a\""}` {
		f.t.Errorf("the tombstone is %s %q %v", last.UUID, last.Payload, last.Metadata)
	}
	entries, err := f.ledger.Parked(f.t.Context(), f.stream, 0)
	f.must(err)
	if !slices.EqualFunc(entries, []string{"malformed"}, func(p pipeline.Parked, key string) bool { return p.Event.Key == key }) {
		f.t.Errorf("parked: %+v", entries)
	}
}
