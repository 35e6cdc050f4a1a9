package watermill_test

import (
	"context"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// outboxPublisher publishes a message by inserting it as a document.
type outboxPublisher struct{ outbox *mongo.Collection }

type outboxDocument struct {
	Topic, UUID string
	Payload     []byte
	Metadata    map[string]string
}

func (p outboxPublisher) Publish(topic string, messages ...*message.Message) error {
	var documents []outboxDocument
	for _, msg := range messages {
		documents = append(documents, outboxDocument{topic, msg.UUID, msg.Payload, msg.Metadata})
	}
	_, err := p.outbox.InsertMany(context.Background(), documents)
	return err
}

func (outboxPublisher) Close() error { return nil }

var fromOutbox = watermill.Project("outbox", func(_ context.Context, c pipeline.Change[outboxDocument]) ([]watermill.Message, error) {
	d := c.Document
	return []watermill.Message{{Topic: d.Topic, ID: d.UUID, Payload: d.Payload, Metadata: d.Metadata}}, nil
}, watermill.NoCopy())

// lazySubscriber runs its stream from its first subscription on. The suite leaves subscribers open that never
// subscribe, and those must not hold the lease.
type lazySubscriber struct {
	*watermill.Subscriber
	start func()
}

func (s lazySubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	messages, err := s.Subscriber.Subscribe(ctx, topic)
	s.start()
	return messages, err
}

// pubSubSuite runs Watermill's own tests of a Pub/Sub. Each gets one stream, which its subscribers share as the
// processes of an application do. The suite skips its tests of consumer groups, of a restart of the broker, and of a
// new subscriber that gets what another has acknowledged.
func pubSubSuite(t *testing.T, rs *integration.ReplicaSet) {
	var mu sync.Mutex
	fixtures := map[*testing.T]func() *fixture{}
	fixtureOf := func(t *testing.T) *fixture {
		mu.Lock()
		if fixtures[t] == nil {
			fixtures[t] = sync.OnceValue(func() *fixture {
				f := newFixture(t, rs, nil)
				f.must(f.db.CreateCollection(t.Context(), "outbox"))
				_, err := pipeline.Init(t.Context(), f.stream, mongodb.Watch(f.db), watermill.NewSubscriber(f.ledger, watermill.Config{}, fromOutbox), quiet)
				f.must(err)
				return f
			})
		}
		get := fixtures[t]
		mu.Unlock()
		return get()
	}
	features := tests.Features{GuaranteedOrder: true, GuaranteedOrderWithSingleSubscriber: true, Persistent: true, ForceShort: true}
	tests.TestPubSub(t, features, func(t *testing.T) (message.Publisher, message.Subscriber) {
		f := fixtureOf(t)
		sub := watermill.NewSubscriber(f.ledger, watermill.Config{}, fromOutbox)
		var running sync.WaitGroup
		t.Cleanup(func() {
			f.must(sub.Close())
			running.Wait()
		})
		return outboxPublisher{f.db.Collection("outbox")}, lazySubscriber{sub, sync.OnceFunc(func() {
			running.Go(func() {
				if err := sub.Run(context.Background(), f.stream, mongodb.Watch(f.db), quiet); err != nil {
					t.Error(err)
				}
			})
			// The suite's own deadlines are short, so they begin only once the stream has started.
			f.awaitStatus("a holder", func(s pipeline.Status) bool { return s.Owner != "" })
		})}
	}, nil)
}
