package atleastonce_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

type order struct{ Cents int }

var quiet = pipeline.WithLogger(slog.New(slog.DiscardHandler))

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFault(t *testing.T, err error, cause recovery.Cause, text string) {
	t.Helper()
	if err == nil || recovery.Classify(err, "").Cause != cause || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want a fault of cause %s with %q", err, cause, text)
	}
}

// store records the changes that it takes. It takes them one by one, and stops at an error.
type store struct {
	mu      sync.Mutex
	before  func(key string) error
	changes []atleastonce.Change[order]
}

// beforeEach sets a function that can delay or reject each change.
func (s *store) beforeEach(f func(key string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.before = f
}

func (s *store) write(_ context.Context, changes []atleastonce.Change[order]) error {
	for _, c := range changes {
		s.mu.Lock()
		before := s.before
		s.mu.Unlock()
		if before != nil {
			if err := before(c.Key); err != nil {
				return err
			}
		}
		s.mu.Lock()
		s.changes = append(s.changes, c)
		s.mu.Unlock()
	}
	return nil
}

func (s *store) all() []atleastonce.Change[order] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.changes)
}

// history describes the changes that remain once repeated IDs are dropped.
func (s *store) history() string {
	var lines []string
	seen := map[string]bool{}
	for _, c := range s.all() {
		line := string(c.Action) + " " + c.Key
		switch c.Action {
		case atleastonce.Upsert:
			line = fmt.Sprintf("%s=%d", c.Key, c.Document.Cents)
		case atleastonce.Drop, atleastonce.Rename:
			line = strings.TrimSpace(line + c.Namespace.Collection + " " + c.RenamedTo.Collection)
		}
		if !seen[c.ID] {
			lines = append(lines, line)
		}
		seen[c.ID] = true
	}
	return strings.Join(lines, ", ")
}

// fixture is one test's database, stream and store.
type fixture struct {
	t      *testing.T
	db     *mongo.Database
	ledger atleastonce.Ledger
	stream string
	store  store
}

func newFixture(t *testing.T, db *mongo.Database, ledger atleastonce.Ledger) *fixture {
	return &fixture{t: t, db: db, ledger: ledger, stream: rand.Text()}
}

// sink returns the sink of a new process. It selects the collection orders unless the config has patterns.
func (f *fixture) sink(config atleastonce.Config) *atleastonce.Sink {
	if config.Patterns == nil {
		config.Collections = []string{"orders"}
	}
	return atleastonce.New(f.store.write, f.ledger, config)
}

func (f *fixture) insert(cents int, ids ...string) {
	f.t.Helper()
	for _, id := range ids {
		_, err := f.db.Collection("orders").InsertOne(f.t.Context(), bson.M{"_id": id, "cents": cents})
		must(f.t, err)
	}
}

func (f *fixture) set(id string, fields bson.M) {
	f.t.Helper()
	_, err := f.db.Collection("orders").UpdateByID(f.t.Context(), id, bson.M{"$set": fields})
	must(f.t, err)
}

func (f *fixture) rename(from, to string) {
	f.t.Helper()
	command := bson.D{
		{Key: "renameCollection", Value: f.db.Name() + "." + from}, {Key: "to", Value: f.db.Name() + "." + to}, {Key: "dropTarget", Value: true},
	}
	must(f.t, f.db.Client().Database("admin").RunCommand(f.t.Context(), command).Err())
}

func (f *fixture) once(sink pipeline.Sink, options ...pipeline.Option) error {
	return pipeline.Run(f.t.Context(), f.stream, mongodb.Watch(f.db), sink, append(options, pipeline.Once(), quiet)...)
}

func (f *fixture) skip(sink pipeline.Sink) {
	f.t.Helper()
	confirm := func(pipeline.Status, checkpoint.Gap) error { return nil }
	must(f.t, pipeline.Skip(f.t.Context(), f.stream, mongodb.Watch(f.db), sink, confirm, quiet))
}

func (f *fixture) start(sink pipeline.Sink, options ...pipeline.Option) (stop func()) {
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

func (f *fixture) awaitHistory(want string) {
	f.t.Helper()
	integration.Eventually(f.t, "the changes", func() error {
		if got := f.store.history(); got != want {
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

// awaitCopy waits until the copy has ended after n documents.
func (f *fixture) awaitCopy(n int64) {
	f.t.Helper()
	f.awaitStatus("the end of the copy", func(s pipeline.Status) bool { return s.Copied == n && len(s.Walks) == 0 })
}
