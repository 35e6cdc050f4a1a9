package atleastonce_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/sinktest"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// The subtests share one replica set and one Postgres server.
func TestOnRealServers(t *testing.T) {
	rs, pg := integration.StartReplicaSet(t), integration.StartPostgres(t)
	ledgerDB := rs.Database()
	ledgers := map[string]func(*testing.T) atleastonce.Ledger{
		"MongoDB": func(*testing.T) atleastonce.Ledger { return atleastonce.MongoLedger(ledgerDB) },
		"Postgres": func(t *testing.T) atleastonce.Ledger {
			pool, err := pgxpool.NewWithConfig(context.WithoutCancel(t.Context()), pg.Pool().Config())
			must(t, err)
			t.Cleanup(pool.Close)
			return postgres.New(pool)
		},
	}
	for name, newLedger := range ledgers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			t.Run("Conformance", func(t *testing.T) { conformance(t, newLedger) })
			for name, test := range map[string]func(*fixture){
				"CopyThenChanges":           copyThenChanges,
				"BadEventsAreParked":        badEventsAreParked,
				"BadEventHalts":             badEventHalts,
				"RaisedVersionRebuilds":     raisedVersionRebuilds,
				"PatternGetsDrops":          patternGetsDrops,
				"NamedDropWaitsForARebuild": namedDropWaitsForARebuild,
				"RejectedDropCanBeSkipped":  rejectedDropCanBeSkipped,
				"RebuildsDropCanBeSkipped":  rebuildsDropCanBeSkipped,
				"FlakyStoreGetsFewRepeats":  flakyStoreGetsFewRepeats,
				"BadEventIsFoundCheaply":    badEventIsFoundCheaply,
				"SkippedDropKeepsTheData":   skippedDropKeepsTheData,
				"ContinueKeepsTheData":      continueKeepsTheData,
				"SkipThenRebuildDrops":      skipThenRebuildDrops,
				"LanesKeepDocumentsOrder":   lanesKeepDocumentsOrder,
				"PausesAndResumes":          pausesAndResumes,
				"ForgottenHolderIsDeposed":  forgottenHolderCommitsNothing,
				"PanicIsRetried":            panicIsRetried,
				"HungCallIsNotOvertaken":    hungCallIsNotOvertaken,
				"DeposedHolderStopsWrites":  deposedHolderStopsWrites,
			} {
				t.Run(name, func(t *testing.T) { test(newFixture(t, rs.Database(), newLedger(t))) })
			}
		})
	}
}

func conformance(t *testing.T, newLedger func(*testing.T) atleastonce.Ledger) {
	sinktest.Run(t, sinktest.Traits{AtLeastOnce: true}, func(t *testing.T, reject func(string) error) sinktest.Store {
		s := &store{before: reject}
		return sinktest.Store{
			Open: func() pipeline.Sink {
				return atleastonce.New(s.write, newLedger(t), atleastonce.Config{Collections: []string{sinktest.Collection}})
			},
			Effects: func() (keys []string, _ error) {
				for _, c := range s.all() {
					keys = append(keys, c.Key)
				}
				return keys, nil
			},
		}
	})
}

func rejectPermanently(key string) func(string) error {
	return func(other string) error {
		if other == key {
			return pipeline.Permanent(errors.New("it is too large"))
		}
		return nil
	}
}

// The store fails once in the middle of the copy and once in a change, and the repeats have the same IDs.
func copyThenChanges(f *fixture) {
	var calls atomic.Int64
	f.store.beforeEach(func(string) error {
		if n := calls.Add(1); n == 2 || n == 5 {
			return errors.New("the store is down")
		}
		return nil
	})
	f.insert(1, "a", "b")
	f.start(f.sink(atleastonce.Config{}))
	f.awaitCopy(2)
	f.set("a", bson.M{"cents": 2})
	_, err := f.db.Collection("orders").DeleteOne(f.t.Context(), bson.M{"_id": "b"})
	must(f.t, err)
	f.awaitHistory("a=1, b=1, a=2, delete b")
	if n := len(f.store.all()); n <= 4 {
		f.t.Errorf("the store took %d changes, so none was repeated", n)
	}
}

func badEventsAreParked(f *fixture) {
	ctx, sink := f.t.Context(), f.sink(atleastonce.Config{})
	f.store.beforeEach(rejectPermanently("b"))
	f.insert(1, "a", "b", "c", "d")
	f.set("c", bson.M{"cents": "one"})
	f.start(sink, pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park}))
	awaitCounts := func(applied, copied, parked int64) {
		f.t.Helper()
		f.awaitStatus("the counts", func(s pipeline.Status) bool {
			return s.Applied == applied && s.Copied == copied && s.Parked == parked && len(s.Walks) == 0 && len(s.Targets) == 1 &&
				s.Targets[0].Applied == applied && s.Targets[0].Copied == copied && s.Targets[0].Parked == parked
		})
	}
	awaitCounts(0, 2, 2)
	f.awaitHistory("a=1, d=1")
	parked, err := sink.Parked(ctx, f.stream, 0)
	must(f.t, err)
	if len(parked) != 2 || !strings.Contains(parked[0].Reason, "it is too large") ||
		!strings.Contains(parked[1].Reason, "the document cannot be decoded as atleastonce_test.order: ") {
		f.t.Fatalf("the parked events are %+v", parked)
	}

	f.set("c", bson.M{"cents": 3}) // A good change removes its document's entry.
	awaitCounts(1, 2, 1)
	f.store.beforeEach(nil)
	must(f.t, pipeline.RetryParked(ctx, f.stream, mongodb.Watch(f.db), sink, nil, quiet))
	f.awaitHistory("a=1, d=1, c=3, b=1")
	awaitCounts(1, 3, 0)
}

func badEventHalts(f *fixture) {
	sink := f.sink(atleastonce.Config{})
	must(f.t, f.once(sink))
	f.store.beforeEach(rejectPermanently("b"))
	f.insert(1, "a", "b", "c")
	wantFault(f.t, f.once(sink), recovery.BadEvent, "the insert of _id b ")
	f.awaitHistory("a=1")
	f.store.beforeEach(nil)
	must(f.t, f.once(sink))
	f.awaitHistory("a=1, b=1, c=1")
}

func raisedVersionRebuilds(f *fixture) {
	version := func(n int) pipeline.Sink { return f.sink(atleastonce.Config{Version: n}) }
	rebuild := pipeline.WithPolicy(recovery.Policy{OnMappingChange: recovery.Rebuild})
	f.insert(1, "a", "b")
	must(f.t, f.once(version(0)))
	wantFault(f.t, f.once(version(1)), recovery.MappingChanged, "Rebuild")
	f.awaitHistory("a=1, b=1")
	must(f.t, f.once(version(1), rebuild))
	f.awaitHistory("a=1, b=1, a=1, b=1")

	f.insert(1, "c")
	wantFault(f.t, f.once(version(0), rebuild), recovery.MappingChanged, "outdated")
	f.awaitHistory("a=1, b=1, a=1, b=1")
}

func patternGetsDrops(f *fixture) {
	ctx, sink := f.t.Context(), f.sink(atleastonce.Config{Patterns: []*regexp.Regexp{regexp.MustCompile("^orders")}})
	must(f.t, f.once(sink))
	f.insert(1, "a")
	f.rename("orders", "orders2")
	f.rename("orders2", "archive")
	f.insert(2, "a")
	must(f.t, f.db.Collection("orders").Drop(ctx))
	must(f.t, f.once(sink))
	f.awaitHistory("a=1, rename orders orders2, drop orders2, a=2, drop orders")
}

func namedDropWaitsForARebuild(f *fixture) {
	sink := f.sink(atleastonce.Config{})
	f.insert(1, "a")
	must(f.t, f.once(sink))
	must(f.t, f.db.Collection("orders").Drop(f.t.Context()))
	f.insert(2, "b")
	wantFault(f.t, f.once(sink), recovery.Invalidated, "was dropped")
	f.awaitHistory("a=1")
	_, err := pipeline.Rebuild(f.t.Context(), f.stream, mongodb.Watch(f.db), sink, nil, quiet)
	must(f.t, err)
	f.awaitHistory("a=1, drop orders, b=2, b=2") // The document comes as an insert and as a copy.

	// A rename that replaces the collection is a drop too, and the rebuild brings the new documents.
	_, err = f.db.Collection("staging").InsertOne(f.t.Context(), bson.M{"_id": "c", "cents": 3})
	must(f.t, err)
	f.rename("staging", "orders")
	must(f.t, f.once(sink, pipeline.WithPolicy(recovery.Policy{OnInvalidate: recovery.Rebuild})))
	f.awaitHistory("a=1, drop orders, b=2, b=2, drop orders, c=3")
}

func rejectedDropCanBeSkipped(f *fixture) {
	sink := f.sink(atleastonce.Config{Patterns: []*regexp.Regexp{regexp.MustCompile("^orders")}})
	f.insert(1, "a")
	must(f.t, f.once(sink))
	f.store.beforeEach(rejectPermanently("")) // A drop and a rename have no key.
	f.rename("orders", "orders2")
	must(f.t, f.db.Collection("orders2").Drop(f.t.Context()))
	f.insert(2, "b")
	for _, event := range []string{"the rename of", "the drop of"} {
		wantFault(f.t, f.once(sink, pipeline.WithLanes(2)), recovery.BadEvent, event)
		f.skip(sink)
	}
	must(f.t, f.once(sink, pipeline.WithLanes(2)))
	f.awaitHistory("a=1, b=2")
}

func rebuildsDropCanBeSkipped(f *fixture) {
	sink := f.sink(atleastonce.Config{})
	f.insert(1, "a")
	must(f.t, f.once(sink))
	f.store.beforeEach(rejectPermanently(""))
	must(f.t, f.db.Collection("orders").Drop(f.t.Context()))
	f.insert(2, "b")
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	defer cancel()
	_, err := pipeline.Rebuild(ctx, f.stream, mongodb.Watch(f.db), sink, nil, quiet)
	wantFault(f.t, err, recovery.BadEvent, "the drop of")
	f.skip(sink)
	must(f.t, f.once(sink))
	f.awaitHistory("a=1, b=2, b=2")
}

// skipDrop copies the document a, drops its collection, inserts b, and skips the halt that the drop causes.
func skipDrop(f *fixture) pipeline.Sink {
	sink := f.sink(atleastonce.Config{})
	f.insert(1, "a")
	must(f.t, f.once(sink))
	must(f.t, f.db.Collection("orders").Drop(f.t.Context()))
	f.insert(2, "b")
	wantFault(f.t, f.once(sink), recovery.Invalidated, "was dropped")
	f.skip(sink)
	return sink
}

func skippedDropKeepsTheData(f *fixture) {
	must(f.t, f.once(skipDrop(f)))
	f.awaitHistory("a=1, b=2")
}

func skipThenRebuildDrops(f *fixture) {
	_, err := pipeline.Rebuild(f.t.Context(), f.stream, mongodb.Watch(f.db), skipDrop(f), nil, quiet)
	must(f.t, err)
	f.awaitHistory("a=1, drop orders, b=2, b=2")
}

func continueKeepsTheData(f *fixture) {
	sink := f.sink(atleastonce.Config{})
	f.insert(1, "a")
	must(f.t, f.once(sink))
	f.rename("orders", "archive")
	f.insert(2, "b")
	must(f.t, f.db.Collection("orders").Drop(f.t.Context()))
	f.insert(3, "c")
	must(f.t, f.once(sink, pipeline.WithPolicy(recovery.Policy{OnInvalidate: recovery.Continue})))
	f.awaitHistory("a=1, b=2, c=3")
}

func lanesKeepDocumentsOrder(f *fixture) {
	const documents, rounds = 10, 5
	sink := f.sink(atleastonce.Config{BatchSize: 3})
	must(f.t, f.once(sink, pipeline.WithLanes(4)))
	for i := range documents {
		f.insert(0, fmt.Sprint("k", i))
	}
	for i := range documents * rounds {
		_, err := f.db.Collection("orders").ReplaceOne(f.t.Context(), bson.M{"_id": fmt.Sprint("k", i%documents)}, order{i/documents + 1})
		must(f.t, err)
	}
	must(f.t, f.once(sink, pipeline.WithLanes(4)))
	cents := map[string][]int{}
	for _, c := range f.store.all() {
		cents[c.Key] = append(cents[c.Key], c.Document.Cents)
	}
	for i := range documents {
		if got := fmt.Sprint(cents[fmt.Sprint("k", i)]); got != "[0 1 2 3 4 5]" {
			f.t.Errorf("document %d had the states %s", i, got)
		}
	}
}

func panicIsRetried(f *fixture) {
	f.store.beforeEach(func(string) error { panic("out of range") })
	f.insert(1, "a")
	f.start(f.sink(atleastonce.Config{}))
	site := regexp.MustCompile(`panicked at .*stream_test.go:\d+: out of range`)
	f.awaitStatus("the panic and its place", func(s pipeline.Status) bool { return site.MatchString(fmt.Sprintf("%+v", s)) })
	f.store.beforeEach(nil)
	f.awaitHistory("a=1")
}

func hungCallIsNotOvertaken(f *fixture) {
	hung := make(chan struct{})
	release := sync.OnceFunc(func() { close(hung) })
	defer release()
	var calls atomic.Int64
	f.store.beforeEach(func(string) error {
		if calls.Add(1) == 1 {
			<-hung
		}
		return nil
	})
	f.insert(1, "a")
	f.start(f.sink(atleastonce.Config{Timeout: 100 * time.Millisecond}), pipeline.WithLease(time.Second))
	f.awaitStatus("the cause busy, or a second call", func(s pipeline.Status) bool { return s.Cause == recovery.Busy || calls.Load() > 1 })
	if calls.Load() > 1 {
		f.t.Fatal("a later call overtook the one that hangs")
	}
	release()
	f.awaitCopy(1)
	f.awaitHistory("a=1")
}

// frozenLedger blocks the renewals of a process while frozen is locked, whatever their deadline.
type frozenLedger struct {
	atleastonce.Ledger
	frozen *sync.RWMutex
}

type frozenLease struct {
	batchledger.Lease
	frozen *sync.RWMutex
}

func (l frozenLedger) AcquireAsLedger(ctx context.Context, bid pipeline.Bid) (batchledger.Lease, error) {
	lease, err := l.Ledger.AcquireAsLedger(ctx, bid)
	return frozenLease{lease, l.frozen}, err
}

func (l frozenLease) Renew(ctx context.Context, report json.RawMessage) error {
	l.frozen.RLock()
	defer l.frozen.RUnlock()
	return l.Lease.Renew(ctx, report)
}

// The holder freezes in the first of three batches, and thaws after a standby has written all three.
func deposedHolderStopsWrites(f *fixture) {
	var frozen sync.RWMutex
	var oldCalls atomic.Int64
	thawed, lease := make(chan struct{}), pipeline.WithLease(time.Second)
	thaw := sync.OnceFunc(func() { close(thawed) })
	defer thaw()
	old := atleastonce.New(func(context.Context, []atleastonce.Change[order]) error {
		if oldCalls.Add(1) == 1 {
			frozen.Lock()
			defer frozen.Unlock()
			<-thawed
		}
		return nil
	}, frozenLedger{f.ledger, &frozen}, atleastonce.Config{Collections: []string{"orders"}, BatchSize: 1, Timeout: time.Hour})

	f.insert(1, "a", "b", "c")
	stopOld := f.start(old, lease)
	f.awaitStatus("the first call", func(pipeline.Status) bool { return oldCalls.Load() == 1 })
	f.start(f.sink(atleastonce.Config{}))
	f.awaitCopy(3)
	f.awaitHistory("a=1, b=1, c=1")
	thaw()
	f.insert(1, "d")
	f.awaitHistory("a=1, b=1, c=1, d=1")
	stopOld()
	if n := oldCalls.Load(); n != 1 {
		f.t.Errorf("the deposed holder made %d calls, want only the one in which it froze", n)
	}
}
