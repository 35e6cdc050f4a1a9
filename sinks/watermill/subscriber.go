package watermill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
)

// reportAfter is how long a message waits for a subscription, or is nacked, before the stream reports a fault. The
// stream then goes on trying.
const reportAfter = 5 * time.Second

var errClosed = errors.New("the subscriber is closed")

// Subscriber is a message.Subscriber of changes. It delivers them while Run runs. It is also the pipeline.Sink to
// give to pipeline.Wait, pipeline.Rebuild and the other functions that act on its stream.
//
// A lane delivers its next message, whatever its topic, only when the last has been acknowledged, and the mark passes
// only acknowledged messages. A message that is nacked is delivered again. One whose topic has no subscription waits
// for it. Of several processes that run the same stream, only the holder of the lease delivers.
type Subscriber struct {
	batchsink.Sink
	previewer
	handlers map[string]int
	closing  context.Context
	close    context.CancelFunc
	running  sync.WaitGroup // the subscriptions, and Run

	mu sync.Mutex
	// topics has a place for each of a topic's handlers, which is nil until that has subscribed.
	topics     map[string][]*subscription
	subscribed chan struct{}   // closed and replaced at each new subscription
	stopping   <-chan struct{} // closed when Run's context ends
}

var _ interface {
	message.Subscriber
	pipeline.SerialSink
} = (*Subscriber)(nil)

// NewSubscriber returns a subscriber of the configured collections' changes, or of the messages of the projectors if
// there are any. It does no I/O. If an argument is invalid, Run returns the error.
func NewSubscriber(ledger atleastonce.Ledger, config Config, projectors ...Projector) *Subscriber {
	s := &Subscriber{handlers: maps.Clone(config.Handlers), topics: map[string][]*subscription{}, subscribed: make(chan struct{})}
	s.closing, s.close = context.WithCancel(context.Background())
	var invalid error
	for topic, n := range config.Handlers {
		if n < 0 {
			invalid, s.handlers = fmt.Errorf("the topic %s has %d Handlers, which is below zero", topic, n), nil
		}
	}
	s.Sink, s.previewer = newSink(ledger, config, projectors, invalid, batchsink.Config[addressed]{
		BatchSize: 1, // Each message is then known to be done as soon as it is acknowledged.
		Describe:  func(messages []addressed) string { return "deliver a message to the handler of " + topicsOf(messages) },
		Write:     s.deliverAll,
		Remedy: "No later message can pass this one. Give each topic its handlers, or 0 in Config.Handlers to discard its messages. " +
			"Correct a handler that keeps failing, or give it a poison queue, and raise Config.Timeout for a slow one",
	})
	return s
}

// Run is pipeline.Run with the subscriber as the sink. It also returns when the subscriber is closed, as a Router does
// when it closes, so that another process can take over.
func (s *Subscriber) Run(ctx context.Context, name string, source pipeline.Source, options ...pipeline.Option) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.closing, stop)()
	s.mu.Lock()
	if s.closing.Err() != nil {
		s.mu.Unlock()
		return nil
	}
	s.running.Add(1)
	s.stopping = ctx.Done()
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stopping = nil
		s.running.Done()
	}()
	return pipeline.Run(ctx, name, source, s, options...)
}

// Subscribe returns a topic's messages. The channel is closed when ctx ends or the subscriber is closed. A topic takes
// as many subscriptions at a time as Config.Handlers says, which is one by default.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		return nil, errClosed
	}
	places := s.placesOf(topic)
	i := slices.IndexFunc(places, func(sub *subscription) bool { return !sub.active() })
	if i < 0 {
		return nil, fmt.Errorf("the topic %s has all its %d subscriptions, and one more could miss messages; "+
			"set the number of its handlers in Config.Handlers", topic, len(places))
	}
	ctx, stop := context.WithCancel(ctx)
	sub := &subscription{ctx: ctx, out: make(chan *message.Message)}
	places[i] = sub
	s.running.Go(func() {
		select {
		case <-ctx.Done():
		case <-s.closing.Done():
		}
		stop()
		sub.closeChannel()
	})
	close(s.subscribed)
	s.subscribed = make(chan struct{})
	return sub.out, nil
}

// Close ends the subscriptions, and waits until Run has stored what was acknowledged and has released the lease.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.close()
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

// DeliversSerially implements pipeline.SerialSink.
func (*Subscriber) DeliversSerially() bool { return true }

// placesOf returns the places for a topic's subscriptions. The caller holds the lock.
func (s *Subscriber) placesOf(topic string) []*subscription {
	if s.topics[topic] == nil {
		s.topics[topic] = make([]*subscription, s.handlersOf(topic))
	}
	return s.topics[topic]
}

func (s *Subscriber) handlersOf(topic string) int {
	if n, ok := s.handlers[topic]; ok {
		return n
	}
	return 1
}

// deliverAll returns nil once every handler of their topics has acknowledged the messages.
func (s *Subscriber) deliverAll(ctx context.Context, messages []addressed) error {
	for _, m := range messages {
		for place := range s.handlersOf(m.topic) {
			if err := s.deliver(ctx, m, place); err != nil {
				return err
			}
		}
	}
	return nil
}

// deliver sends a message to one of its topic's subscriptions, again and again until it is acknowledged.
func (s *Subscriber) deliver(ctx context.Context, m addressed, place int) error {
	deadline, _ := ctx.Deadline() // It is Config.Timeout, which would hide the reason for the wait.
	trying, stop := context.WithTimeout(ctx, min(reportAfter, time.Until(deadline)/2))
	defer stop()
	for waits := sleep.NewBackOff(); ; {
		sub, err := s.awaitSubscription(trying, m.topic, place)
		if err != nil {
			return err
		}
		if sub.send(ctx, m) {
			return nil
		}
		if sub.active() && sleep.For(trying, waits.NextBackOff()) != nil {
			return errors.New("the handler has nacked it")
		}
	}
}

// awaitSubscription waits until all of a topic's handlers have subscribed, and returns the subscription of one.
func (s *Subscriber) awaitSubscription(ctx context.Context, topic string, place int) (*subscription, error) {
	for {
		s.mu.Lock()
		places, subscribed, stopping := slices.Clone(s.placesOf(topic)), s.subscribed, s.stopping
		s.mu.Unlock()
		if !slices.ContainsFunc(places, func(sub *subscription) bool { return !sub.active() }) {
			return places[place], nil
		}
		select {
		case <-subscribed:
		case <-stopping:
			return nil, errors.New("the stream is stopping")
		case <-s.closing.Done():
			return nil, errClosed
		case <-ctx.Done():
			return nil, errors.New("a handler has not subscribed")
		}
	}
}
