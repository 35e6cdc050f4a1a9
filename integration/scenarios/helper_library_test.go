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

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// quiet discards a stream's log.
var quiet = pipeline.WithLogger(slog.New(slog.DiscardHandler))

// defaultStream is the name that the binary gives the default configuration's stream. A stream that a test runs through
// the library has it too, so that the status command shows that stream.
const defaultStream = "shop/readmodel"

// libraryRun is a call of pipeline.Run in the test's own process.
type libraryRun struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	mu     sync.Mutex
	log    bytes.Buffer
	status pipeline.Status
	// reports counts the calls of the observer. There is one after each renewal of the lease.
	reports int
}

func (e *env) watch(options ...mongodb.Option) *mongodb.Source {
	return mongodb.Watch(e.db, append([]mongodb.Option{mongodb.StartNow()}, options...)...)
}

func (e *env) sink(projectors ...postgres.Projector) *postgres.Sink {
	return postgres.New(e.pg.Pool(), projectors...)
}

// runLibrary starts pipeline.Run in a goroutine, and does not wait for it.
func (e *env) runLibrary(source pipeline.Source, sink pipeline.Sink, options ...pipeline.Option) *libraryRun {
	ctx, cancel := context.WithCancel(e.t.Context())
	r := &libraryRun{t: e.t, cancel: cancel, done: make(chan struct{})}
	options = append([]pipeline.Option{
		pipeline.WithLease(time.Second),
		pipeline.WithLogger(slog.New(slog.NewTextHandler(r, &slog.HandlerOptions{Level: slog.LevelDebug}))),
		pipeline.WithObserver(func(s pipeline.Status) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.status = s
			r.reports++
		}),
	}, options...)
	go func() {
		defer close(r.done)
		r.err = pipeline.Run(ctx, defaultStream, source, sink, options...)
	}()
	e.t.Cleanup(func() {
		<-r.done
		if log := r.output(); e.t.Failed() {
			e.t.Logf("Run returned %v, and its log ends:\n%s", r.err, log[max(0, len(log)-2000):])
		}
	})
	return r
}

// runLibraryOnce runs a stream until it has caught up.
func (e *env) runLibraryOnce(source pipeline.Source, sink pipeline.Sink) {
	e.t.Helper()
	e.must(e.runLibrary(source, sink, pipeline.Once()).wait())
}

func (r *libraryRun) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *libraryRun) output() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *libraryRun) wait() error {
	r.t.Helper()
	awaitClosed(r.t, "Run to return", r.done)
	return r.err
}

func (r *libraryRun) stop() {
	r.t.Helper()
	r.cancel()
	if err := r.wait(); err != nil {
		r.t.Fatal(err)
	}
}

// wantHalt waits for Run to return, and returns the runbook of its halt.
func (r *libraryRun) wantHalt(cause recovery.Cause) string {
	r.t.Helper()
	err := r.wait()
	if fault, ok := errors.AsType[*recovery.Fault](err); !ok || !errors.Is(err, pipeline.ErrHalted) || fault.Cause != cause {
		r.t.Fatalf("Run returned %v, want a halt for %s", err, cause)
	}
	return err.Error()
}

// wantLogged checks that the log of a run that has ended holds the text at least n times.
func (r *libraryRun) wantLogged(text string, n int) {
	r.t.Helper()
	if got := strings.Count(r.output(), text); got < n {
		r.t.Fatalf("%q was logged %d times, want at least %d", text, got, n)
	}
}

func (r *libraryRun) awaitStatus(what string, holds func(pipeline.Status) bool) (s pipeline.Status) {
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

func (r *libraryRun) awaitState(state pipeline.State) pipeline.Status {
	r.t.Helper()
	return r.awaitStatus("the state "+string(state), func(s pipeline.Status) bool { return s.State == state })
}

func (r *libraryRun) awaitRecovering(cause recovery.Cause) {
	r.t.Helper()
	r.awaitStatus("a recovery from "+string(cause), func(s pipeline.Status) bool { return s.State == pipeline.StateRecovering && s.Cause == cause })
}

func (r *libraryRun) awaitRunning() *libraryRun {
	r.t.Helper()
	r.awaitState(pipeline.StateRunning)
	return r
}

// awaitReports waits until the stream has reported its status n more times.
func (r *libraryRun) awaitReports(n int) {
	r.t.Helper()
	r.mu.Lock()
	want := r.reports + n
	r.mu.Unlock()
	r.awaitStatus("more status reports", func(pipeline.Status) bool { return r.reports >= want })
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
