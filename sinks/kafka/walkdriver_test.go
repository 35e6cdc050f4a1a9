package kafka_test

import (
	"crypto/rand"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// walkDriver drives a sink as the pipeline does, so that a test decides what comes between a walk's steps. Its
// collection is orders, in a database that has the test's name.
type walkDriver struct {
	*rig
	config kafka.Config
	bridge kafka.BridgeConfig
	store  *kafka.Sink
	lease  pipeline.Lease
	step   int
	// documents stands for MongoDB. It holds the version of each _id.
	documents map[int]int
	versions  int
	// breakIndexes makes the lease's indexes fail from then on.
	breakIndexes func()
	// between is called after each step of a walk, and rollsBack says whether to roll an attempt back and repeat it.
	between   func()
	rollsBack func() bool
}

func newWalkDriver(r *rig, config kafka.Config, bridge kafka.BridgeConfig, others ...kafka.Projector) *walkDriver {
	w := &walkDriver{rig: r, config: config, step: 1, documents: map[int]int{}, between: func() {}, rollsBack: func() bool { return false }}
	w.deploy(bridge, others...)
	return w
}

// deploy hands the lease to a new process with these projectors.
func (w *walkDriver) deploy(bridge kafka.BridgeConfig, others ...kafka.Projector) {
	if w.lease != nil {
		w.must(w.lease.Release(w.Context(), nil))
	}
	if w.config.Partitions == 0 {
		w.config.Partitions = 2
	}
	bridge.TopicPrefix = "cdc"
	w.bridge, w.store = bridge, w.sink(w.config, append(others, kafka.Bridge(bridge))...)
	w.lease = w.hold(w.store, "a", time.Minute)
	w.breakIndexes = kafka.ShrinkComparisons(w.lease, 1000)
}

func (w *walkDriver) orders() pipeline.Namespace {
	return pipeline.Namespace{Database: w.name, Collection: "orders"}
}

func (w *walkDriver) topic() string { return "cdc." + w.name + ".orders" }

// try makes one attempt at a step.
func (w *walkDriver) try(do func(pipeline.Attempt) error, commits bool) error {
	attempt, _, err := w.lease.Begin(w.Context(), 0)
	if err != nil {
		return err
	}
	defer attempt.Rollback(w.Context())
	if err := do(attempt); err != nil || !commits {
		return err
	}
	w.step++
	return attempt.Commit(w.Context(), laneAt(w.step))
}

func (w *walkDriver) commit(do func(pipeline.Attempt) error) {
	w.Helper()
	for w.rollsBack() {
		w.must(w.try(do, false))
	}
	w.must(w.try(do, true))
}

func (w *walkDriver) marshal(doc bson.D) bson.Raw {
	data, err := bson.Marshal(doc)
	w.must(err)
	return data
}

// event returns an event with a document's current state. The field v shows its _id and version in every format.
func (w *walkDriver) event(op pipeline.Op, id int) pipeline.Event {
	key := w.marshal(bson.D{{Key: "zone", Value: "eu"}, {Key: "_id", Value: id}})
	e := pipeline.Event{Op: op, Match: "orders", Namespace: w.orders(), ID: key.Lookup("_id"), Position: laneAt(w.step).Checkpoint.Position}
	if w.bridge.DocumentKey {
		e.ID = bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: key}
	}
	text, err := bsonjson.AppendKey(nil, e.ID)
	w.must(err)
	e.Key = string(text)
	if version, exists := w.documents[id]; exists {
		e.Document = w.marshal(bson.D{{Key: "_id", Value: id}, {Key: "zone", Value: "eu"}, {Key: "v", Value: versionMark(id, version)}})
	}
	return e
}

func versionMark(id, version int) string { return fmt.Sprintf("<%d:%d>", id, version) }

// write and remove change the documents, and return events that the test may publish or lose.
func (w *walkDriver) write(ids ...int) (events []pipeline.Event) {
	for _, id := range ids {
		w.versions++
		w.documents[id] = w.versions
		events = append(events, w.event(pipeline.OpReplace, id))
	}
	return events
}

func (w *walkDriver) remove(ids ...int) (events []pipeline.Event) {
	for _, id := range ids {
		delete(w.documents, id)
		events = append(events, w.event(pipeline.OpDelete, id))
	}
	return events
}

// publish applies changes, and tells the walk of them if there is one.
func (w *walkDriver) publish(events []pipeline.Event, during ...pipeline.Walk) {
	w.Helper()
	w.commit(func(a pipeline.Attempt) error {
		if err := a.Project(w.Context(), events); err != nil || len(during) == 0 {
			return err
		}
		var met []*pipeline.Event
		for i := range events {
			met = append(met, &events[i])
		}
		return a.(pipeline.Walker).Met(w.Context(), during[0], met)
	})
}

func verifyWalk() pipeline.Walk {
	return pipeline.Walk{ID: rand.Text(), Target: "*", Mode: pipeline.WalkVerify}
}

func repairWalk() pipeline.Walk {
	return pipeline.Walk{ID: rand.Text(), Target: "*", Mode: pipeline.WalkRepair}
}

func rebuildWalk() pipeline.Walk {
	return pipeline.Walk{ID: rand.Text(), Target: "*", Mode: pipeline.WalkRepair, Rebuild: true}
}

// coverage lists the collection only while it has documents, as if it were dropped otherwise.
func (w *walkDriver) coverage() pipeline.Coverage {
	c := pipeline.Coverage{Covers: func(ns pipeline.Namespace) (string, bool) { return ns.Collection, ns == w.orders() }}
	if len(w.documents) > 0 {
		c.Collections = []pipeline.Namespace{w.orders()}
	}
	return c
}

func (w *walkDriver) readTopics(walk pipeline.Walk) (result pipeline.ReadTargetResult) {
	w.Helper()
	w.commit(func(a pipeline.Attempt) error { return a.(pipeline.Walker).BeginWalk(w.Context(), walk) })
	for result == pipeline.ReadTargetUnfinished {
		w.between()
		w.commit(func(a pipeline.Attempt) (err error) {
			result, err = a.(pipeline.TargetReader).ReadTarget(w.Context(), walk, w.coverage())
			return err
		})
	}
	return result
}

func (w *walkDriver) readDocuments(walk pipeline.Walk) {
	w.Helper()
	const chunkSize = 25
	for cursor := -1; ; {
		w.between()
		var chunk []pipeline.Event
		for _, id := range slices.Sorted(maps.Keys(w.documents)) {
			if id > cursor && len(chunk) < chunkSize {
				e := w.event(pipeline.OpCopy, id)
				e.Walk = &walk
				chunk, cursor = append(chunk, e), id
			}
		}
		if len(chunk) == 0 {
			return
		}
		w.publish(chunk)
	}
}

func (w *walkDriver) sweep(walk pipeline.Walk) {
	w.Helper()
	for done := false; !done; w.between() {
		w.commit(func(a pipeline.Attempt) (err error) {
			done, err = a.(pipeline.Walker).Sweep(w.Context(), walk)
			return err
		})
	}
}

// findings reads a walk's findings through a new sink, as a command would.
func (w *walkDriver) findings(walk pipeline.Walk) (pipeline.Findings, error) {
	w.Helper()
	if walk.Rebuild {
		walk.ID = ""
	}
	found, ended, err := w.sink(w.config).Findings(w.Context(), w.name, walk)
	if err == nil && !ended {
		w.Fatalf("the walk %+v has no findings", walk)
	}
	return found, err
}

func (w *walkDriver) run(walk pipeline.Walk) pipeline.Findings {
	w.Helper()
	w.readTopics(walk)
	w.readDocuments(walk)
	w.sweep(walk)
	found, err := w.findings(walk)
	w.must(err)
	return found
}

// wantFound compares the names of findings, such as "missing 1 2; extra 3", and checks that
// the walk's limits contain each of the phrases.
func (w *walkDriver) wantFound(found pipeline.Findings, want string, limits ...string) {
	w.Helper()
	var parts []string
	for _, kind := range []struct {
		name string
		keys pipeline.Keys
	}{{"missing", found.Missing}, {"extra", found.Extra}, {"different", found.Different}, {"duplicate", found.Duplicate}, {"unfit", found.Unfit}} {
		if kind.keys.Count != int64(len(kind.keys.First)) {
			w.Fatalf("%s counts %d, and names %q", kind.name, kind.keys.Count, kind.keys.First)
		}
		if kind.keys.Count > 0 {
			parts = append(parts, kind.name+" "+strings.Join(kind.keys.First, " "))
		}
	}
	if got := strings.NewReplacer(`{"zone":"eu","_id":`, "", "}", "").Replace(strings.Join(parts, "; ")); got != want {
		w.Fatalf("the walk has found %q, want %q", got, want)
	}
	for _, words := range limits {
		if !strings.Contains(strings.Join(found.Limits, "\n"), words) {
			w.Fatalf("no limit says %q: %q", words, found.Limits)
		}
	}
}

var versionMarks = regexp.MustCompile(`<\d+:\d+>`)

// published returns the versions that the last records of the topic's keys show, as another client reads them.
func (w *walkDriver) published() (marks []string) {
	last := map[string][]byte{}
	for _, r := range w.cluster.Records(w.topic()) {
		last[fmt.Sprintf("%d/%s", r.Partition, r.Key)] = r.Value
	}
	for _, value := range last {
		if mark := versionMarks.Find(value); mark != nil {
			marks = append(marks, string(mark))
		}
	}
	return slices.Sorted(slices.Values(marks))
}

// wantTopicMatches checks that the keys' last records show exactly the documents. If the format drops deletes,
// it ignores extra keys.
func (w *walkDriver) wantTopicMatches() {
	w.Helper()
	var want []string
	for id, version := range w.documents {
		want = append(want, versionMark(id, version))
	}
	slices.Sort(want)
	got := w.published()
	if w.bridge.Unwrap == kafka.UnwrapDrop {
		got = slices.DeleteFunc(got, func(mark string) bool { return !slices.Contains(want, mark) })
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the topic shows\n%v, want\n%v", got, want)
	}
}

func (w *walkDriver) countRecords(containing string) (n int) {
	for _, r := range w.cluster.Records(w.topic()) {
		if strings.Contains(string(r.Value), containing) {
			n++
		}
	}
	return n
}

// produce writes a record as another program would.
func (w *walkDriver) produce(key string, value []byte) {
	w.Helper()
	w.must(w.client.ProduceSync(w.Context(), &kgo.Record{Topic: w.topic(), Key: []byte(key), Value: value}).FirstErr())
}

func idsUpTo(n int) (ids []int) {
	for id := range n {
		ids = append(ids, id)
	}
	return ids
}
