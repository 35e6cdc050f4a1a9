package watermill_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// patient lets a test keep a message unanswered for as long as it likes.
var patient = watermill.Config{Timeout: time.Hour}

// runSubscriber runs a subscriber until it is closed, which the test's end does.
func (f *fixture) runSubscriber(config watermill.Config, projectors ...watermill.Projector) *watermill.Subscriber {
	sub := watermill.NewSubscriber(f.ledger, config, projectors...)
	done := make(chan error, 1)
	go func() { done <- sub.Run(context.Background(), f.stream, mongodb.Watch(f.db), quiet) }()
	f.t.Cleanup(func() { f.must(errors.Join(sub.Close(), <-done)) })
	return sub
}

// startStream stores the stream's first checkpoint, so that later writes are changes.
func (f *fixture) startStream(projector watermill.Projector) {
	f.t.Helper()
	f.once(watermill.NewSubscriber(f.ledger, watermill.Config{}, projector))
}

func (f *fixture) subscribe(sub message.Subscriber, topic string) <-chan *message.Message {
	f.t.Helper()
	messages, err := sub.Subscribe(f.t.Context(), topic)
	f.must(err)
	return messages
}

func (f *fixture) receive(messages <-chan *message.Message, payload string) *message.Message {
	f.t.Helper()
	select {
	case msg := <-messages:
		if msg == nil || string(msg.Payload) != payload {
			f.t.Fatalf("received %+v, want %s", msg, payload)
		}
		return msg
	case <-time.After(time.Minute):
		f.t.Fatalf("%s has not arrived", payload)
		return nil
	}
}

func (f *fixture) awaitRunbook(text string) {
	f.t.Helper()
	f.awaitStatus(text, func(s pipeline.Status) bool {
		return s.State != pipeline.StateRunning && strings.Contains(s.Runbook, text)
	})
}

type (
	evenPlaced struct{ N int }
	oddPlaced  struct{ N int }
)

// Half of the events are there before the stream starts, and the router starts after it. Some handlers fail once.
func eventProcessorGetsAllInOrder(f *fixture) {
	marshaler := cqrs.JSONMarshaler{GenerateName: cqrs.StructName}
	f.insertRange(0, 1000)
	sub := f.runSubscriber(watermill.Config{}, watermill.Project("orders", func(_ context.Context, c pipeline.Change[evenPlaced]) ([]watermill.Message, error) {
		msg, err := marshaler.Marshal(c.Document)
		if c.Document.N%2 == 1 {
			msg, err = marshaler.Marshal(oddPlaced(*c.Document))
		}
		if err != nil {
			return nil, err
		}
		return []watermill.Message{{Topic: marshaler.NameFromMessage(msg), Payload: msg.Payload, Metadata: msg.Metadata}}, nil
	}))
	f.awaitStatus("the holder", func(s pipeline.Status) bool { return len(s.Walks) > 0 })

	var mu sync.Mutex
	var handled []int
	seen, failed := map[string]bool{}, map[int]bool{}
	handle := func(ctx context.Context, n int) error {
		mu.Lock()
		defer mu.Unlock()
		if n%400 == 7 && !failed[n] {
			failed[n] = true
			return errors.New("the handler fails once")
		}
		if id := cqrs.OriginalMessageFromCtx(ctx).UUID; !seen[id] {
			seen[id], handled = true, append(handled, n)
		}
		return nil
	}
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	f.must(err)
	processor, err := cqrs.NewEventProcessorWithConfig(router, cqrs.EventProcessorConfig{
		GenerateSubscribeTopic: func(p cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) { return p.EventName, nil },
		SubscriberConstructor:  func(cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) { return sub, nil },
		Marshaler:              marshaler,
	})
	f.must(err)
	f.must(processor.AddHandlers(
		cqrs.NewEventHandler("even", func(ctx context.Context, e *evenPlaced) error { return handle(ctx, e.N) }),
		cqrs.NewEventHandler("odd", func(ctx context.Context, e *oddPlaced) error { return handle(ctx, e.N) }),
	))
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(f.t.Context()) }()

	f.awaitStatus("the copy's end", func(s pipeline.Status) bool { return s.Copied == 1000 && len(s.Walks) == 0 })
	f.insertRange(1000, 2000)
	f.awaitStatus("the changes", func(s pipeline.Status) bool { return s.Applied == 1000 })
	f.must(errors.Join(router.Close(), <-stopped))
	f.awaitStatus("the lease is free", func(s pipeline.Status) bool { return s.Owner == "" })
	mu.Lock()
	defer mu.Unlock()
	if len(handled) != 2000 || !slices.IsSorted(handled) {
		f.t.Errorf("%d events were handled, and whether in order is %t", len(handled), slices.IsSorted(handled))
	}
}

// The five changes are in one span.
func markMovesOnAck(f *fixture) {
	f.startStream(keysTo("keys"))
	keys := f.insertRange(0, 5)
	sub := f.runSubscriber(patient, keysTo("keys"))
	messages := f.subscribe(sub, "keys")
	f.receive(messages, keys[0]).Ack()
	nacked := f.receive(messages, keys[1])
	nacked.Nack()
	repeated := f.receive(messages, keys[1])
	if repeated.UUID != nacked.UUID {
		f.t.Errorf("the id %s became %s", nacked.UUID, repeated.UUID)
	}
	repeated.Ack()
	f.receive(messages, keys[2])
	f.awaitStatus("the mark passes two changes", func(s pipeline.Status) bool { return s.Applied == 2 })
	f.must(sub.Close())

	messages = f.subscribe(f.runSubscriber(patient, keysTo("keys")), "keys")
	for _, key := range keys[2:] {
		f.receive(messages, key).Ack()
	}
	f.awaitStatus("the mark passes all", func(s pipeline.Status) bool { return s.Applied == 5 })
}

func markMovesInACopy(f *fixture) {
	keys := f.insertRange(0, 5)
	sub := f.runSubscriber(patient, keysTo("keys"))
	messages := f.subscribe(sub, "keys")
	f.receive(messages, keys[0]).Ack()
	f.receive(messages, keys[1])
	f.must(sub.Close())

	messages = f.subscribe(f.runSubscriber(patient, keysTo("keys")), "keys")
	for _, key := range keys[1:] {
		f.receive(messages, key).Ack()
	}
}

func unansweredMessageIsReported(f *fixture) {
	f.startStream(keysTo("keys"))
	f.insert("a", "b")
	sub := f.runSubscriber(watermill.Config{Timeout: time.Second}, keysTo("keys"))
	f.awaitRunbook("keys: a handler has not subscribed")

	messages := f.subscribe(sub, "keys")
	hung := f.receive(messages, "a")
	f.awaitRunbook("which has not returned")
	select {
	case msg := <-messages:
		f.t.Fatalf("%s has overtaken the message that hangs", msg.Payload)
	case <-hung.Context().Done():
	}
	hung.Nack()

	var last string
	var mu sync.Mutex
	nacking := true
	go func() {
		for msg := range messages {
			mu.Lock()
			if nacking {
				msg.Nack()
			} else if msg.Ack() {
				last = string(msg.Payload)
			}
			mu.Unlock()
		}
	}()
	f.awaitRunbook("the handler has nacked it")
	mu.Lock()
	nacking = false
	mu.Unlock()
	integration.Eventually(f.t, "the last message", func() error {
		mu.Lock()
		defer mu.Unlock()
		if last != "b" {
			return fmt.Errorf("it is %q", last)
		}
		return nil
	})
}

func eachHandlerGetsEveryMessage(f *fixture) {
	f.insert("a", "b")
	config := watermill.Config{Handlers: map[string]int{"keys": 2, "ignored": 0}, Timeout: time.Hour}
	sub := f.runSubscriber(config, keysTo("ignored"), keysTo("keys"))
	first := f.subscribe(sub, "keys")
	f.awaitStatus("the copy", func(s pipeline.Status) bool { return len(s.Walks) > 0 })
	second := f.subscribe(sub, "keys")
	if _, err := sub.Subscribe(f.t.Context(), "keys"); err == nil || !strings.Contains(err.Error(), "Config.Handlers") {
		f.t.Errorf("a third subscription gave %v", err)
	}
	for _, key := range []string{"a", "b"} {
		f.receive(first, key).Ack()
		f.receive(second, key).Ack()
	}
}

// The manual quotes these examples.
func examplesRun(f *fixture) {
	f.insert("a")
	ctx, stop := context.WithCancel(f.t.Context())
	defer stop()
	billed, done := make(chan string, 100), make(chan error, 1)
	go func() {
		done <- consumeOrders(ctx, f.db, func(_ context.Context, order *OrderPlaced) error {
			billed <- order.ID
			return nil
		})
	}()
	select {
	case id := <-billed:
		stop()
		if err := <-done; err != nil || id != "a" {
			f.t.Errorf("the order %s was billed, and the example ended with %v", id, err)
		}
	case err := <-done:
		f.t.Fatalf("the example ended early, with %v", err)
	}
	f.once(watermill.New(&f.broker, f.ledger, watermill.Config{}, placedOrders), retrying())
	f.await("copy a")
}
