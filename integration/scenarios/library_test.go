package scenarios

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// running is a call of pipeline.Run in the test's own process.
type running struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	mu     sync.Mutex
	log    bytes.Buffer
	status pipeline.Status
}

func (w *world) watch(options ...mongodb.Option) *mongodb.Source {
	return mongodb.Watch(w.db, append([]mongodb.Option{mongodb.StartNow()}, options...)...)
}

func (w *world) sink(projectors ...postgres.Projector) *postgres.Sink {
	return postgres.New(w.pg.Pool(), projectors...)
}

// run starts a stream under the binary's name, so that the status command serves it too.
func (w *world) run(source pipeline.Source, sink pipeline.Sink, options ...pipeline.Option) *running {
	ctx, cancel := context.WithCancel(w.t.Context())
	r := &running{t: w.t, cancel: cancel, done: make(chan struct{})}
	options = append([]pipeline.Option{
		pipeline.WithLease(time.Second),
		pipeline.WithLogger(slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))),
		pipeline.WithObserver(func(s pipeline.Status) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.status = s
		}),
	}, options...)
	go func() {
		defer close(r.done)
		r.err = pipeline.Run(ctx, counterStream, source, sink, options...)
	}()
	w.t.Cleanup(func() {
		<-r.done
		if log := r.output(); w.t.Failed() {
			w.t.Logf("Run returned %v, and its log ends:\n%s", r.err, log[max(0, len(log)-2000):])
		}
	})
	return r
}

// runOnce runs a stream until it has caught up.
func (w *world) runOnce(source pipeline.Source, sink pipeline.Sink) {
	w.t.Helper()
	w.must(w.run(source, sink, pipeline.Once()).wait())
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *running) output() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *running) wait() error {
	r.t.Helper()
	await(r.t, "Run to return", r.done)
	return r.err
}

func (r *running) stop() {
	r.t.Helper()
	r.cancel()
	if err := r.wait(); err != nil {
		r.t.Fatal(err)
	}
}

// wantHalt waits for Run to return, and returns the runbook of its halt.
func (r *running) wantHalt(cause recovery.Cause) string {
	r.t.Helper()
	err := r.wait()
	if fault, ok := errors.AsType[*recovery.Fault](err); !ok || !errors.Is(err, pipeline.ErrHalted) || fault.Cause != cause {
		r.t.Fatalf("Run returned %v, want a halt for %s", err, cause)
	}
	return err.Error()
}

func (r *running) await(what string, holds func(pipeline.Status) bool) (s pipeline.Status) {
	r.t.Helper()
	integration.Eventually(r.t, what, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		s = r.status
		if !holds(s) {
			return fmt.Errorf("the status is %+v", s)
		}
		return nil
	})
	return s
}

func (r *running) awaitState(state pipeline.State) pipeline.Status {
	r.t.Helper()
	return r.await("the state "+string(state), func(s pipeline.Status) bool { return s.State == state })
}

func (r *running) awaitRecovering(cause recovery.Cause) {
	r.t.Helper()
	r.await("a recovery from "+string(cause), func(s pipeline.Status) bool { return s.State == pipeline.StateRecovering && s.Cause == cause })
}

func (r *running) ready() *running {
	r.t.Helper()
	r.awaitState(pipeline.StateRunning)
	return r
}

// awaitLog waits until the log holds the text n times.
func (r *running) awaitLog(text string, n int) {
	r.t.Helper()
	integration.Eventually(r.t, fmt.Sprintf("%q to be logged %d times", text, n), func() error {
		if got := strings.Count(r.output(), text); got < n {
			return fmt.Errorf("it was logged %d times", got)
		}
		return nil
	})
}

// mark reads the stored high-water mark.
func (w *world) mark() checkpoint.Checkpoint {
	w.t.Helper()
	s, err := pipeline.ReadStatus(w.t.Context(), counterStream, w.sink())
	w.must(err)
	return s.Mark
}

// insertOne adds {_id: id, n: 0} to the orders, and returns the cluster time of that.
func (w *world) insertOne(id int) checkpoint.Time {
	w.t.Helper()
	reply, err := w.db.RunCommand(w.t.Context(), bson.D{
		{Key: "insert", Value: "orders"}, {Key: "documents", Value: []bson.M{{"_id": id, "n": 0}}},
	}).Raw()
	w.must(err)
	if seconds, increment, ok := reply.Lookup("operationTime").TimestampOK(); ok {
		return checkpoint.NewTime(seconds, increment)
	}
	return w.lastWrite() // a new set with access control gives no time until it has keys to sign it with
}

func (w *world) lastWrite() checkpoint.Time {
	w.t.Helper()
	return checkpoint.NewTime(w.admin(bson.D{{Key: "hello", Value: 1}}).Lookup("lastWrite", "opTime", "ts").Timestamp())
}

// transact runs writes as one MongoDB transaction.
func (w *world) transact(writes func(context.Context) error) {
	w.t.Helper()
	session, err := w.mongo.Client().StartSession()
	w.must(err)
	defer session.EndSession(w.t.Context())
	_, err = session.WithTransaction(w.t.Context(), func(ctx context.Context) (any, error) { return nil, writes(ctx) })
	w.must(err)
}

// recorder keeps the changes that its projector is given.
type recorder[T any] struct {
	mu      sync.Mutex
	changes []pipeline.Change[T]
}

func (r *recorder[T]) project(collection string, options ...postgres.ProjectorOption) postgres.Projector {
	return postgres.Project(collection, func(_ context.Context, _ postgres.Tx, c pipeline.Change[T]) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.changes = append(r.changes, c)
		return nil
	}, options...)
}
