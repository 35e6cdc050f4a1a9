package kafka_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

// secondPipeline returns a stream with a ledger of its own, which publishes another deployment's collection of the same name.
func (w *walkDriver) secondPipeline(config kafka.Config) (publish func(ids ...int)) {
	theirs := *w.rig
	theirs.name += "-theirs"
	return func(ids ...int) {
		other := newWalkDriver(&theirs, config, w.bridge)
		kafka.HideFromProcess(w.store)
		kafka.HideFromProcess(other.store)
		events := other.write(ids...)
		for i := range events {
			events[i].Namespace = w.orders()
		}
		other.publish(events)
		other.must(other.lease.Release(other.Context(), nil))
	}
}

func (w *walkDriver) wantLiveIDs(want ...int) {
	w.Helper()
	var got []int
	for _, mark := range w.published() {
		var id, version int
		_, err := fmt.Sscanf(mark, "<%d:%d>", &id, &version)
		w.must(err)
		got = append(got, id)
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the topic shows the documents %v, want %v", got, want)
	}
}

func (w *walkDriver) wantGap(words string) {
	w.Helper()
	w.must(w.lease.Fence(w.Context())) // Fence waits until the last commit can be read.
	if gaps := w.read(w.store).Gaps; len(gaps) != 1 || !strings.Contains(gaps[0].Effect, words) {
		w.Fatalf("want one gap that says %q, got %+v", words, gaps)
	}
}

func otherPipelinesKeysStay(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{})
	publishTheirs := w.secondPipeline(kafka.Config{})
	publishTheirs(1)
	w.publish(w.write(2, 3))
	publishTheirs(4)
	w.remove(2)
	w.deploy(w.bridge)
	for _, walk := range []pipeline.Walk{verifyWalk(), rebuildWalk()} {
		w.wantFound(w.run(walk), "extra 2", "which are left alone: 2.")
	}
	w.wantLiveIDs(1, 3, 4)
}

// laterWritersKeysStay has no transactions, so that each holder has a producer id of its own.
func laterWritersKeysStay(r *rig) {
	config := kafka.Config{AtLeastOnce: true, Partitions: 1}
	w := newWalkDriver(r, config, kafka.BridgeConfig{})
	publishTheirs := w.secondPipeline(config)
	publishTheirs(1)
	w.publish(w.write(2))
	w.deploy(w.bridge)
	w.publish(w.write(3, 4))
	publishTheirs(5)
	w.remove(2, 3)
	w.deploy(w.bridge)
	w.wantFound(w.run(rebuildWalk()), "extra 2 3", "which are left alone: 2.")
	w.wantLiveIDs(1, 4, 5)
}

// produceAsDebezium writes the insert of a document as the connector would, under a key of the test's choice.
func (w *walkDriver) produceAsDebezium(key string, id int) {
	const envelope = `{"after":"{\"_id\": %d,\"v\": \"%s\"}","source":{"db":%q,"collection":"orders"},"op":"c"}`
	w.produce(key, fmt.Appendf(nil, envelope, id, versionMark(id, 0), w.name))
}

func takenOverKeysAreDeleted(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{Format: kafka.FormatDebezium})
	w.createTopic(w.topic(), 1)
	w.produceAsDebezium(`{"id":"1"}`, 1)
	w.produceAsDebezium(`{"id":"2.0"}`, 2) // MongoDB treats 2.0 as equal to 2.
	w.produceAsDebezium(`Struct{id=3}`, 3)
	w.write(2, 3)
	w.publish(w.write(4))
	w.wantFound(w.run(rebuildWalk()), "extra 1", "which are left alone: 1.")
	w.wantLiveIDs(2, 2, 3, 3, 4)
}

// connectorsOwnKeysStay starts from what MongoDB's connector writes with change.stream.document.key.as.key=false.
func connectorsOwnKeysStay(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{Format: kafka.FormatMongoKafka})
	w.createTopic(w.topic(), 1)
	const event = `{"_id": {"_data": "82AB"}, "operationType": "insert", "fullDocument": {"_id": 1}, "ns": {"db": %q, "coll": "orders"}, "documentKey": {"_id": 1}}`
	w.produce(`{"_id": {"_data": "82AB"}}`, fmt.Appendf(nil, event, w.name))
	w.write(1)
	w.wantFound(w.run(rebuildWalk()), "", "which are left alone: 1.")
	if n := w.countRecords(`"delete"`); n > 0 {
		w.Fatalf("a resume token has been given %d deletes", n)
	}
}

// documentKeyKeepsLiveBareKeys sets id: document_key for a sharded collection whose copies were keyed by the _id alone.
func documentKeyKeepsLiveBareKeys(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{Format: kafka.FormatMongoKafka})
	w.publish(w.write(1, 2, 3))
	w.remove(2, 3)
	w.deploy(kafka.BridgeConfig{Format: kafka.FormatMongoKafka, DocumentKey: true})
	walk := rebuildWalk()
	w.readTopics(walk)
	w.readDocuments(walk)
	w.publish(w.write(3), walk)
	w.sweep(walk)
	var deleted []string
	for _, record := range w.cluster.Records(w.topic()) {
		if strings.Contains(string(record.Value), `"delete"`) {
			deleted = append(deleted, string(record.Key))
		}
	}
	if want := []string{`{"_id": 2}`}; !slices.Equal(deleted, want) {
		w.Fatalf("the keys %q have deletes, want %q", deleted, want)
	}
}

func lateFailureIsAGap(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{})
	w.publish(w.write(1, 2))
	w.remove(1)
	walk := rebuildWalk()
	w.readTopics(walk)
	w.breakIndexes()
	w.readDocuments(walk)
	w.sweep(walk)
	w.sweep(walk)
	w.wantGap("has not published a delete for each document that is gone")
}

// shorterTopicEndsTheWalk replaces the topic with an empty one, which will never reach the end that the walk saw.
func shorterTopicEndsTheWalk(r *rig) {
	w := newWalkDriver(r, kafka.Config{Partitions: 1}, kafka.BridgeConfig{})
	w.publish(w.write(1))
	w.remove(1)
	walk := verifyWalk()
	w.readTopics(walk)
	_, err := w.admin.DeleteTopic(w.Context(), w.topic())
	w.must(err)
	integration.Eventually(w, "the new topic", func() error {
		_, err := w.admin.CreateTopic(w.Context(), 1, -1, nil, w.topic())
		return err
	})
	integration.Eventually(w, "the new topic's leader", func() error {
		ends, err := w.admin.ListEndOffsets(w.Context(), w.topic())
		if end, listed := ends.Lookup(w.topic(), 0); err == nil && (!listed || end.Offset != 0) {
			return fmt.Errorf("the topic ends at %v", ends)
		}
		return errors.Join(err, ends.Error())
	})
	err = w.try(func(a pipeline.Attempt) error {
		_, err := a.(pipeline.Walker).Sweep(w.Context(), walk)
		return err
	}, true)
	if !errors.Is(err, pipeline.ErrWalkLost) {
		w.Fatalf("the sweep gives %v, and would wait for records that never come", err)
	}
}
