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

// broker is a publisher that sends one message after another and stops at an error, as most do.
type broker struct {
	reject atomic.Pointer[func(key string) error]

	mu       sync.Mutex
	messages []*message.Message
}

func (b *broker) Publish(topic string, messages ...*message.Message) error {
	for _, msg := range messages {
		if reject := b.reject.Load(); reject != nil {
			if err := (*reject)(msg.Metadata[watermill.MetadataKey]); err != nil {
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

func (b *broker) beforeEach(reject func(key string) error) { b.reject.Store(&reject) }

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

// fixture is one test's database, stream and broker.
type fixture struct {
	t      *testing.T
	broker broker
	db     *mongo.Database
	ledger atleastonce.Ledger
	stream string
}

// newFixture keeps the ledger in the watched database, unless it is given one.
func newFixture(t *testing.T, rs *integration.ReplicaSet, ledger atleastonce.Ledger) *fixture {
	f := &fixture{t: t, db: rs.Database(), ledger: ledger, stream: rand.Text()}
	if ledger == nil {
		f.ledger = watermill.MongoLedger(f.db)
	}
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	must(f.t, err)
}

func (f *fixture) sink(config watermill.Config) *watermill.Sink {
	return watermill.New(&f.broker, f.ledger, config)
}

func (f *fixture) insert(ids ...string) {
	f.t.Helper()
	for _, id := range ids {
		_, err := f.db.Collection("orders").InsertOne(f.t.Context(), bson.M{"_id": id})
		f.must(err)
	}
}

var quiet = pipeline.WithLogger(slog.New(slog.DiscardHandler))

func (f *fixture) run(sink pipeline.Sink, options ...pipeline.Option) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(f.t.Context()))
	done := make(chan error, 1)
	go func() { done <- pipeline.Run(ctx, f.stream, mongodb.Watch(f.db), sink, append(options, quiet)...) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			f.t.Errorf("Run: %v", err)
		}
	})
	f.t.Cleanup(stop)
	return stop
}

// await waits until a consumer that drops repeated ids has had these changes.
func (f *fixture) await(want string) {
	f.t.Helper()
	integration.Eventually(f.t, "the messages", func() error {
		var changes []string
		seen := map[string]bool{}
		for _, msg := range f.broker.all() {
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

func (f *fixture) awaitStatus(what string, holds func(pipeline.Status) bool) {
	f.t.Helper()
	integration.Eventually(f.t, what, func() error {
		status, err := pipeline.ReadStatus(f.t.Context(), f.stream, f.ledger)
		if err == nil && !holds(status) {
			err = fmt.Errorf("the status is %+v", status)
		}
		return err
	})
}

func laneAt(step int) checkpoint.Lane {
	return checkpoint.Lane{Of: 1, Applied: int64(step), Checkpoint: checkpoint.Checkpoint{Position: checkpoint.Position{}.At([]byte{byte(step)})}}
}

// takeLease acquires and fences the lease without the pipeline, and starts the ledger if there is none.
func (f *fixture) takeLease(sink pipeline.Sink, length time.Duration) (lease pipeline.Lease) {
	f.t.Helper()
	integration.Eventually(f.t, "the lease", func() (err error) {
		lease, err = sink.Acquire(f.t.Context(), pipeline.Bid{Stream: f.stream, Owner: "test", Lease: length, Park: true, Report: []byte("{}")})
		return err
	})
	f.must(lease.Fence(f.t.Context()))
	if lease.Epoch() == 1 {
		f.must(lease.Rewrite(f.t.Context(), nil, checkpoint.Ledger{laneAt(1)}, nil))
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

func (f *fixture) commitSpan(lease pipeline.Lease, events ...pipeline.Event) error {
	attempt, row, err := lease.Begin(f.t.Context(), 0)
	if err != nil {
		return err
	}
	defer attempt.Rollback(f.t.Context())
	if err := attempt.Project(f.t.Context(), events); err != nil {
		return err
	}
	return attempt.Commit(f.t.Context(), laneAt(int(row.Lane.Applied)+1))
}

func wantFault(t *testing.T, err error, cause recovery.Cause, text string) {
	t.Helper()
	if err == nil || recovery.Classify(err, "").Cause != cause || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want a fault of cause %s with %q", err, cause, text)
	}
}
