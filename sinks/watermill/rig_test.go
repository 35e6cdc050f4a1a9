package watermill_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/watermill"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// broker is a publisher that, as most do, sends one message after another and stops at an error.
type broker struct {
	refuse atomic.Pointer[func(key string) error]

	mu       sync.Mutex
	messages []*message.Message
}

func (b *broker) Publish(topic string, messages ...*message.Message) error {
	for _, msg := range messages {
		if refuse := b.refuse.Load(); refuse != nil {
			if err := (*refuse)(msg.Metadata[watermill.MetadataKey]); err != nil {
				return err
			}
		}
		msg.Metadata["topic"] = topic
		b.mu.Lock()
		b.messages = append(b.messages, msg)
		b.mu.Unlock()
	}
	return nil
}

func (b *broker) Close() error { return errors.New("the sink must not close its publisher") }

func (b *broker) on(refuse func(key string) error) { b.refuse.Store(&refuse) }

func (b *broker) all() []*message.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.messages)
}

func (b *broker) metadata(name string) (values []string) {
	for _, msg := range b.all() {
		values = append(values, msg.Metadata[name])
	}
	return values
}

// shop is one test's database, stream and broker.
type shop struct {
	*testing.T
	broker
	db     *mongo.Database
	ledger atleastonce.Ledger
	stream string
}

// newShop keeps the ledger in the watched database, unless it is given one.
func newShop(t *testing.T, rs *integration.ReplicaSet, ledger atleastonce.Ledger) *shop {
	s := &shop{T: t, db: rs.Database(), ledger: ledger, stream: rand.Text()}
	if ledger == nil {
		s.ledger = watermill.MongoLedger(s.db)
	}
	return s
}

func (s *shop) must(err error) {
	s.Helper()
	must(s.T, err)
}

func (s *shop) sink(config watermill.Config) *watermill.Sink {
	return watermill.New(&s.broker, s.ledger, config)
}

func (s *shop) insert(ids ...string) {
	s.Helper()
	for _, id := range ids {
		_, err := s.db.Collection("orders").InsertOne(s.Context(), bson.M{"_id": id})
		s.must(err)
	}
}

var quiet = pipeline.WithLogger(slog.New(slog.DiscardHandler))

func (s *shop) run(sink pipeline.Sink, options ...pipeline.Option) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.Context()))
	done := make(chan error, 1)
	go func() { done <- pipeline.Run(ctx, s.stream, mongodb.Watch(s.db), sink, append(options, quiet)...) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			s.Errorf("Run: %v", err)
		}
	})
	s.Cleanup(stop)
	return stop
}

// await waits until a consumer that drops repeated ids has had these changes.
func (s *shop) await(want string) {
	s.Helper()
	integration.Eventually(s, "the messages", func() error {
		var changes []string
		seen := map[string]bool{}
		for _, msg := range s.all() {
			if !seen[msg.UUID] {
				seen[msg.UUID], changes = true, append(changes, msg.Metadata[watermill.MetadataOp]+" "+msg.Metadata[watermill.MetadataKey])
			}
		}
		if got := strings.Join(changes, ", "); got != want {
			return fmt.Errorf("they are %q, want %q", got, want)
		}
		return nil
	})
}

func (s *shop) awaitStatus(what string, holds func(pipeline.Status) bool) {
	s.Helper()
	integration.Eventually(s, what, func() error {
		status, err := pipeline.ReadStatus(s.Context(), s.stream, s.ledger)
		if err == nil && !holds(status) {
			err = fmt.Errorf("the status is %+v", status)
		}
		return err
	})
}

func laneAt(step int) checkpoint.Lane {
	return checkpoint.Lane{Of: 1, Applied: int64(step), Checkpoint: checkpoint.Checkpoint{Position: checkpoint.Position{}.At([]byte{byte(step)})}}
}

// hold takes the lease by hand, and starts the ledger if there is none.
func (s *shop) hold(sink pipeline.Sink, length time.Duration) (lease pipeline.Lease) {
	s.Helper()
	integration.Eventually(s, "the lease", func() (err error) {
		lease, err = sink.Acquire(s.Context(), pipeline.Bid{Stream: s.stream, Owner: "test", Lease: length, Park: true, Report: []byte("{}")})
		return err
	})
	s.must(lease.Fence(s.Context()))
	if lease.Epoch() == 1 {
		s.must(lease.Rewrite(s.Context(), nil, checkpoint.Ledger{laneAt(1)}, nil))
	}
	return lease
}

func eventOf(op pipeline.Op, key string) pipeline.Event {
	document, _ := bson.Marshal(bson.M{"_id": key})
	e := pipeline.Event{
		Position: checkpoint.Position{}.At([]byte(string(op) + key)), Op: op, Match: "orders", Key: key, ID: bson.Raw(document).Lookup("_id"),
		Namespace: pipeline.Namespace{Database: "shop", Collection: "orders"},
	}
	if op != pipeline.OpDelete {
		e.Document = document
	}
	return e
}

func (s *shop) span(lease pipeline.Lease, events ...pipeline.Event) error {
	attempt, row, err := lease.Begin(s.Context(), 0)
	if err != nil {
		return err
	}
	defer attempt.Rollback(s.Context())
	if err := attempt.Project(s.Context(), events); err != nil {
		return err
	}
	return attempt.Commit(s.Context(), laneAt(int(row.Lane.Applied)+1))
}

func wantFault(t *testing.T, err error, cause recovery.Cause, text string) {
	t.Helper()
	if err == nil || recovery.Classify(err, "").Cause != cause || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want a fault of cause %s with %q", err, cause, text)
	}
}
