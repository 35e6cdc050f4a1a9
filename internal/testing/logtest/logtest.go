// Package logtest checks that a sink keeps the promises of an event log, by running real streams from MongoDB into it.
// Each sink's tests call Run with their own servers.
package logtest

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// These are the log's collection, and the paths of its key and its sequence.
const (
	Collection = "events"
	Key        = "account"
	Sequence   = "version"
)

// Event is a document of the log.
type Event struct {
	ID      string `bson:"_id"`
	Account string `bson:"account"`
	Version int    `bson:"version"`
	Bad     bool   `bson:"bad"`
}

// Subject is the sink under test.
type Subject struct {
	Stream string
	Lanes  int
	// NewSink returns the sink. Its projector reads the log, calls check with each event, and returns check's error.
	// It must be possible to rebuild it.
	NewSink func(check func(Event) error) pipeline.Sink
	// Take returns the events that have taken effect since the last call, each account's in order.
	Take func() []Event
}

type run struct {
	*testing.T
	Subject
	events *mongo.Collection
	source pipeline.Source
	sink   pipeline.Sink
	fixed  atomic.Bool // the projector takes Bad events
	parks  bool
}

// Run runs a stream from a new database through a copy, bad events of every kind, retries, drops, skips and rebuilds.
func Run(t *testing.T, db *mongo.Database, subject Subject) {
	r := &run{T: t, Subject: subject, events: db.Collection(Collection), source: mongodb.Watch(db), parks: true}
	r.sink = subject.NewSink(func(e Event) error {
		if e.Bad && !r.fixed.Load() {
			return pipeline.Permanent(errors.New("the event is bad"))
		}
		return nil
	})
	_, err := r.events.Indexes().CreateOne(t.Context(),
		mongo.IndexModel{Keys: bson.D{{Key: Key, Value: 1}, {Key: Sequence, Value: 1}}, Options: options.Index().SetUnique(true)})
	r.must(err)
	r.badEventHoldsBackItsAggregate()
	r.droppedEventsAreRemembered()
	r.skippedEventsAreRemembered()
}

func (r *run) badEventHoldsBackItsAggregate() {
	r.append("b3 a2 b1 b2! a1 c1 a3")
	r.must(r.once())
	r.want("the copy", "a1 a2 a3 b1 c1", "b2 b3")

	r.append("b4 a4! c5 a5 c6")
	r.must(r.once())
	r.want("the stream", "c5 c6", "a4 a5 b2 b3 b4")
	r.must(pipeline.RetryParked(r.Context(), r.Stream, r.source, r.sink, nil, r.options()...))
	r.want("a retry of events that are still bad", "", "a4 a5 b2 b3 b4")

	r.fixed.Store(true)
	r.must(pipeline.RetryParked(r.Context(), r.Stream, r.source, r.sink, r.numbersOf("a5"), r.options()...))
	r.want("a retry of an event that waits", "", "a4 a5 b2 b3 b4")
	r.must(pipeline.RetryParked(r.Context(), r.Stream, r.source, r.sink, nil, r.options()...))
	r.want("a retry", "a4 a5 b2 b3 b4", "")
	r.fixed.Store(false)

	// Each run is a new holder, so only the sink can know that c has had 6.
	r.append("c4 c7 a6")
	r.must(r.once())
	r.must(pipeline.RetryParked(r.Context(), r.Stream, r.source, r.sink, nil, r.options()...))
	r.want("a sequence that does not rise", "a6", "c4 c7")
	r.rebuild()
	r.want("a rebuild", "a1 a2 a3 b1 c1 c4 c5 c6 c7", "a4 a5 a6 b2 b3 b4")
}

func (r *run) droppedEventsAreRemembered() {
	var many []string // more than a plan lists
	for i := range 120 {
		many = append(many, fmt.Sprint("b", 10+i))
	}
	r.append(strings.Join(many, " "))
	r.must(r.once())
	// A command that has only the ledger drops the first, and the holder the others.
	r.must(pipeline.DropParked(r.Context(), r.Stream, nil, r.sink, r.numbersOf(append(many[10:], "a4")...), r.options()...))
	r.must(pipeline.DropParked(r.Context(), r.Stream, r.source, r.sink, r.numbersOf(append(many[:10:10], "b2")...), r.options()...))
	if s := r.status(); s.SkippedCount != 122 || len(s.Skipped) != 100 {
		r.Fatalf("%d events are skipped, and %d are listed", s.SkippedCount, len(s.Skipped))
	}

	_, err := r.events.DeleteMany(r.Context(), bson.M{Key: "c"})
	r.must(err)
	r.must(r.once())
	r.want("deletes", "", "a5 a6 b3 b4")
	advice := r.rebuild()
	r.want("a rebuild after drops", "a1 a2 a3 a5 a6 b1 b3 b4", "")
	const notWhole = "no longer whole, so its last copy lacks the events that had been deleted: 5"
	if s := r.status(); s.Counters["deleted_events"] != 5 || !strings.Contains(advice, notWhole) || !strings.Contains(s.Warning, notWhole) {
		r.Fatalf("after 5 deletes the advice is %q, and the status is %+v", advice, s)
	}
	r.append("c1")
	r.must(r.once())
	r.want("a new aggregate with the key of a deleted one", "c1", "")
}

func (r *run) skippedEventsAreRemembered() {
	r.parks = false
	r.append("d1!")
	r.haltAndSkip("the event is bad")
	r.append("d2")
	r.must(r.once())
	r.want("a skip", "d2", "")
	if skipped := r.status().Skipped; !strings.HasSuffix(skipped[len(skipped)-1].Key, "-d1") {
		r.Fatalf("the last skipped event is %+v", skipped[len(skipped)-1])
	}

	_, err := r.events.UpdateOne(r.Context(), bson.M{Key: "a", Sequence: 4}, bson.M{"$set": bson.M{"bad": false}})
	r.must(err)
	r.haltAndSkip("it changes an event")
	_, err = r.events.InsertOne(r.Context(), bson.M{Key: "d"})
	r.must(err)
	r.haltAndSkip("its sequence version is missing")
	r.rebuild()
	r.want("a rebuild after skips and a correction", "a1 a2 a3 a4 a5 a6 b1 b3 b4 c1 d2", "")

	before := time.Now().Add(-time.Second)
	r.append("e1 e2")
	r.must(r.once())
	r.want("the stream after a rebuild", "e1 e2", "")
	r.repeatsArePassed(before)

	r.must(pipeline.ForgetSkipped(r.Context(), r.Stream, r.source, r.sink, agree, r.options()...))
	_, err = pipeline.Rebuild(r.Context(), r.Stream, r.source, r.sink, nil, r.options()...)
	if !errors.Is(err, pipeline.ErrHalted) || !strings.Contains(err.Error(), "its sequence version is missing") {
		r.Fatalf("a rebuild that has forgotten the skips returned %v", err)
	}
	// Each halt must name its own event, although the chunk has skipped ones before it.
	r.must(pipeline.Skip(r.Context(), r.Stream, r.source, r.sink, agree, r.options()...))
	r.haltAndSkip("-b2")
	r.haltAndSkip("-d1")
	r.must(r.once())
}

// repeatsArePassed moves the stream back. It parks, because the bad events of the last second come again too.
func (r *run) repeatsArePassed(since time.Time) {
	r.must(pipeline.Seek(r.Context(), r.Stream, r.source, r.sink, since, agree, r.options()...))
	r.append("e3")
	r.parks = true
	r.must(r.once())
	r.parks = false
	again := slices.DeleteFunc(r.Take(), func(e Event) bool { return e.Account != "e" })
	if len(again) != 1 || again[0].Version != 3 {
		r.Fatalf("after the stream was moved back, e got %v", again)
	}
}

func agree(pipeline.Status, checkpoint.Gap) error { return nil }

func (r *run) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// append inserts events that are written as an account's letter and a version. A bad one ends in "!".
func (r *run) append(names string) {
	r.Helper()
	var events []Event
	for name := range strings.FieldsSeq(names) {
		name, bad := strings.CutSuffix(name, "!")
		e := Event{ID: fmt.Sprintf("%08x-%s", rand.Uint32(), name), Account: name[:1], Bad: bad}
		_, err := fmt.Sscan(name[1:], &e.Version)
		r.must(err)
		events = append(events, e)
	}
	_, err := r.events.InsertMany(r.Context(), events)
	r.must(err)
}

func (r *run) options() []pipeline.Option {
	policy := recovery.Policy{}
	if r.parks {
		policy.OnBadEvent = recovery.Park
	}
	return []pipeline.Option{pipeline.WithPolicy(policy), pipeline.WithLanes(r.Lanes), pipeline.WithLogger(slog.New(slog.DiscardHandler))}
}

func (r *run) once() error {
	return pipeline.Run(r.Context(), r.Stream, r.source, r.sink, append(r.options(), pipeline.Once())...)
}

func (r *run) rebuild() (advice string) {
	r.Helper()
	sentences, err := pipeline.Rebuild(r.Context(), r.Stream, r.source, r.sink, nil, r.options()...)
	r.must(err)
	return strings.Join(sentences, " ")
}

func (r *run) haltAndSkip(reason string) {
	r.Helper()
	if err := r.once(); !errors.Is(err, pipeline.ErrHalted) || !strings.Contains(err.Error(), reason) {
		r.Fatalf("the stream returned %v, want a halt because %s", err, reason)
	}
	r.must(pipeline.Skip(r.Context(), r.Stream, nil, r.sink, agree, r.options()...))
}

func (r *run) status() pipeline.Status {
	r.Helper()
	status, err := pipeline.ReadStatus(r.Context(), r.Stream, r.sink)
	r.must(err)
	return status
}

// parked returns the numbers of the parked events by their names.
func (r *run) parked() map[string]int64 {
	r.Helper()
	numbers := map[string]int64{}
	for p, err := range pipeline.ReadParked(r.Context(), r.Stream, r.sink) {
		r.must(err)
		_, name, _ := strings.Cut(p.Event.Key, "-")
		if numbers[name] != 0 {
			r.Fatalf("%s is parked twice", name)
		}
		numbers[name] = p.Number
	}
	return numbers
}

func (r *run) numbersOf(names ...string) (numbers []int64) {
	parked := r.parked()
	for _, name := range names {
		numbers = append(numbers, parked[name])
	}
	return numbers
}

// want checks which events have taken effect since the last check, and which are parked.
func (r *run) want(after, applied, parked string) {
	r.Helper()
	events := r.Take()
	slices.SortStableFunc(events, func(a, b Event) int { return strings.Compare(a.Account, b.Account) })
	var names []string
	for _, e := range events {
		names = append(names, fmt.Sprint(e.Account, e.Version))
	}
	gotApplied, gotParked := strings.Join(names, " "), strings.Join(slices.Sorted(maps.Keys(r.parked())), " ")
	if gotApplied != applied || gotParked != parked {
		r.Fatalf("after %s, [%s] are applied and [%s] parked; want [%s] and [%s]", after, gotApplied, gotParked, applied, parked)
	}
}
