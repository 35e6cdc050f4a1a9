package kafka_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func comparisonTests() map[string]func(*rig) {
	tests := map[string]func(*rig){
		"EarlierKeysGetTombstones":     earlierKeysGetTombstones,
		"DroppedCollectionGetsDeletes": droppedCollectionGetsDeletes,
		"ExpiredRecordsAreNotFindings": expiredRecordsAreNotFindings,
		"OtherWritersKeysStay":         otherWritersKeysStay,
		"ShardKeysAreOneDocument":      shardKeysAreOneDocument,
		"AddedPartitionsAreRead":       addedPartitionsAreRead,
		"DeletesArePublishedOnce":      deletesArePublishedOnce,
		"SuccessorBeginsAgain":         successorBeginsAgain,
		"RenamePreventsDeletes":        renamePreventsDeletes,
		"SharedTopicIsSkipped":         sharedTopicIsSkipped,
		"OtherSinksKeysStay":           otherSinksKeysStay,
		"OtherPipelinesKeysStay":       otherPipelinesKeysStay,
		"LaterWritersKeysStay":         laterWritersKeysStay,
		"TakenOverKeysAreDeleted":      takenOverKeysAreDeleted,
		"ConnectorsOwnKeysStay":        connectorsOwnKeysStay,
		"DocumentKeyKeepsLiveBareKeys": documentKeyKeepsLiveBareKeys,
		"LateFailureIsAGap":            lateFailureIsAGap,
		"ShorterTopicEndsTheWalk":      shorterTopicEndsTheWalk,
		"UnpublishableIsAFinding":      unpublishableIsAFinding,
		"ManyFindingsFitInARecord":     manyFindingsFitInARecord,
		"OnlyComparisonsNeedToRead":    onlyComparisonsNeedToRead,
	}
	for name, bridge := range map[string]kafka.BridgeConfig{
		"Tidemark":           {},
		"TidemarkWholeKey":   {Canonical: true, Tombstones: new(true), DocumentKey: true},
		"Debezium":           {Format: kafka.FormatDebezium},
		"DebeziumRewritten":  {Format: kafka.FormatDebezium, Unwrap: kafka.UnwrapRewrite, Schemas: true},
		"DebeziumNoDeletes":  {Format: kafka.FormatDebezium, Unwrap: kafka.UnwrapDrop, DocumentKey: true},
		"MongoKafka":         {Format: kafka.FormatMongoKafka, Schemas: true},
		"MongoKafkaWholeKey": {Format: kafka.FormatMongoKafka, Unwrap: kafka.UnwrapTombstone, DocumentKey: true},
	} {
		tests["UnderWrites"+name] = func(r *rig) { comparesUnderWrites(r, bridge) }
	}
	return tests
}

// comparesUnderWrites loses changes to the documents below 10, and publishes random changes between all steps.
func comparesUnderWrites(r *rig, bridge kafka.BridgeConfig) {
	const documents = 60
	w := newWalkDriver(r, kafka.Config{AtLeastOnce: bridge.Schemas}, bridge)
	random := rand.New(rand.NewPCG(uint64(len(r.name)), 14))
	w.publish(w.write(idsUpTo(documents)[2:]...))
	w.rollsBack = func() bool { return random.IntN(3) == 0 }
	underWrites := func(walk pipeline.Walk, lowest int) pipeline.Findings {
		w.between = func() {
			var events []pipeline.Event
			for range 4 {
				change := []func(...int) []pipeline.Event{w.write, w.remove}[random.IntN(2)]
				events = append(events, change(lowest+random.IntN(documents))...)
			}
			w.publish(events, walk)
		}
		return w.run(walk)
	}

	w.publish(w.remove(2))
	w.write(1, 2, 5)
	w.remove(3, 4)
	want, limit := "missing 1 2; extra 3 4; different 5", ""
	switch bridge.Unwrap {
	case kafka.UnwrapDrop:
		want, limit = "missing 1; different 2 5", "deletes: drop"
	case kafka.UnwrapRewrite:
		limit = "a change of type alone is not seen"
	}
	w.wantFound(underWrites(verifyWalk(), 10), want, limit)
	w.wantFound(underWrites(repairWalk(), 10), want)
	w.wantTopicMatches()

	w.write(6)
	w.remove(idsUpTo(documents)[30:]...) // Some of these come back during the rebuild.
	underWrites(rebuildWalk(), 0)
	w.wantTopicMatches()

	w.between = func() {}
	before := len(w.cluster.Records(w.topic()))
	found := w.run(repairWalk())
	w.wantFound(found, "")
	if after := len(w.cluster.Records(w.topic())); found.Checked != int64(len(w.documents)) || after != before {
		w.Fatalf("a repair has checked %d of %d matching documents, and published %d records", found.Checked, len(w.documents), after-before)
	}
}

func earlierKeysGetTombstones(r *rig) {
	w := newWalkDriver(r, kafka.Config{Partitions: 1}, kafka.BridgeConfig{})
	w.publish(w.write(1, 2, 3, 4))
	for i, bridge := range []kafka.BridgeConfig{{DocumentKey: true}, {Format: kafka.FormatDebezium}, {Format: kafka.FormatMongoKafka}} {
		w.remove(i + 1)
		w.deploy(bridge)
		before := len(w.cluster.Records(w.topic()))
		w.run(rebuildWalk())
		w.wantTopicMatches()
		// The documents' new records come last, so that a consumer which knows both formats keeps them.
		for n, record := range w.cluster.Records(w.topic())[before:] {
			if tombstone := record.Value == nil; tombstone != (n <= len(w.documents)) {
				w.Fatalf("with %+v, record %d of the rebuild is %s: %s", bridge, n, record.Key, record.Value)
			}
		}
		w.wantFound(w.run(verifyWalk()), "")
	}
}

func droppedCollectionGetsDeletes(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{})
	other := w.write(9)
	other[0].Match, other[0].Namespace.Collection = "other", "other" // The walk does not cover this one.
	w.publish(slices.Concat(w.write(1, 2), other))
	clear(w.documents)
	w.publish([]pipeline.Event{{Op: pipeline.OpDrop, Match: "orders", Namespace: w.orders()}})
	w.deploy(w.bridge)
	w.wantFound(w.run(rebuildWalk()), "extra 1 2")
	w.wantTopicMatches()
	if records := w.cluster.Records("cdc." + w.name + ".other"); len(records) != 1 {
		w.Fatalf("another target's topic has %d records", len(records))
	}
}

func expiredRecordsAreNotFindings(r *rig) {
	w := newWalkDriver(r, kafka.Config{Partitions: 1}, kafka.BridgeConfig{})
	w.publish(w.write(1, 2, 3, 4))
	w.publish(w.remove(4))
	var trim kadm.Offsets
	trim.AddOffset(w.topic(), 0, w.cluster.Records(w.topic())[2].Offset, -1)
	_, err := w.admin.DeleteRecords(w.Context(), trim)
	w.must(err)
	w.write(3, 4)
	w.wantFound(w.run(verifyWalk()), "missing 4; different 3", "retention may have removed their last record: 2.")
}

func otherWritersKeysStay(r *rig) {
	w := newWalkDriver(r, kafka.Config{Partitions: 1}, kafka.BridgeConfig{}, echo(r.name))
	w.publish(w.write(1, 2, 3))
	update := w.write(3)
	update[0].Op, update[0].Document = pipeline.OpUpdate, nil
	w.publish(update)
	w.produce("1", []byte("not JSON"))
	w.produce("2", nil)
	w.produce("theirs", []byte(`{"note": "keep"}`))
	w.wantFound(w.run(repairWalk()), "missing 2; different 1",
		"which are left alone: 1.", "only their existence was compared: 1.", "kafka.Project publishes for orders")
	w.wantKeys("1 2 3 3") // A repair gives no event to a Project.
	w.wantFound(w.run(rebuildWalk()), "")
	w.wantKeys("1 2 3 3 1 2 3")
	w.wantTopicMatches()
}

// shardKeysAreOneDocument covers mongo-kafka on a sharded collection, where a change and a copy have different keys.
func shardKeysAreOneDocument(r *rig) {
	w := newWalkDriver(r, kafka.Config{Partitions: 3}, kafka.BridgeConfig{Format: kafka.FormatMongoKafka})
	w.publish(w.write(idsUpTo(8)...))
	changes := slices.Concat(w.write(0, 1, 2, 3), w.remove(4, 5, 6))
	for i := range changes {
		e := &changes[i]
		e.Raw = w.marshal(bson.D{
			{Key: "_id", Value: bson.M{"_data": e.Key}}, {Key: "operationType", Value: string(e.Op)},
			{Key: "ns", Value: bson.M{"db": w.name, "coll": "orders"}}, {Key: "documentKey", Value: bson.D{{Key: "zone", Value: "eu"}, {Key: "_id", Value: e.ID}}},
		})
	}
	w.publish(changes)
	w.remove(0)
	w.wantFound(w.run(verifyWalk()), "extra 0", "several keys")
	w.wantFound(w.run(rebuildWalk()), "extra 0 4 5 6") // A compacted topic would keep their copies.
	w.wantFound(w.run(verifyWalk()), "")
	if marks := slices.Compact(w.published()); len(marks) != len(w.documents) {
		w.Fatalf("the topic shows %v of %v", marks, w.documents)
	}
}

func addedPartitionsAreRead(r *rig) {
	w := newWalkDriver(r, kafka.Config{Partitions: 1}, kafka.BridgeConfig{})
	w.publish(w.write(idsUpTo(10)...))
	_, err := w.admin.UpdatePartitions(w.Context(), 3, w.topic())
	w.must(err)
	integration.Eventually(w, "the partitions", func() error {
		ends, err := w.admin.ListEndOffsets(w.Context(), w.topic())
		if err == nil && len(ends[w.topic()]) != 3 {
			return fmt.Errorf("the topic has %v", ends)
		}
		return errors.Join(err, ends.Error())
	})
	w.deploy(w.bridge)
	w.publish(slices.Concat(w.write(0, 1, 2, 3), w.remove(4, 5, 6)))
	w.remove(0, 9)
	w.wantFound(w.run(verifyWalk()), "extra 0 9")
	clear(w.documents)
	w.run(rebuildWalk())
	w.wantTopicMatches()
}

func deletesArePublishedOnce(r *rig) {
	link := r.cluster.Link()
	w := newWalkDriver(r, kafka.Config{Brokers: link.Brokers(), Partitions: 1}, kafka.BridgeConfig{})
	w.publish(w.write(1, 2, 3))
	w.remove(1, 2)
	walk := rebuildWalk()
	w.readTopics(walk)
	w.readDocuments(walk)
	sweep := func(a pipeline.Attempt) error {
		_, err := a.(pipeline.Walker).Sweep(w.Context(), walk)
		return err
	}
	w.must(w.try(func(a pipeline.Attempt) error { return errors.Join(sweep(a), kafka.Flush(w.Context(), w.lease)) }, false))
	w.must(w.lease.Fence(w.Context()))
	lost := link.LoseCommitReply()
	_ = w.try(sweep, true) // The producer may or may not learn that it has committed.
	<-lost
	integration.Eventually(w, "the fence", func() error { return w.lease.Fence(w.Context()) })
	w.sweep(walk)
	found, err := w.findings(walk)
	w.must(err)
	w.wantFound(found, "extra 1 2")
	if n := w.countRecords(`"op":"delete"`); n != 2 {
		w.Fatalf("two documents have %d deletes", n)
	}
}

func successorBeginsAgain(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{})
	w.publish(w.write(1, 2))
	walk := rebuildWalk()
	w.readTopics(walk)
	w.deploy(w.bridge)
	chunk := []pipeline.Event{w.event(pipeline.OpCopy, 1)}
	chunk[0].Walk = &walk
	for name, step := range map[string]func(pipeline.Attempt) error{
		"a chunk":  func(a pipeline.Attempt) error { return a.Project(w.Context(), chunk) },
		"a change": func(a pipeline.Attempt) error { return a.(pipeline.Walker).Met(w.Context(), walk, nil) },
		"the sweep": func(a pipeline.Attempt) error {
			_, err := a.(pipeline.Walker).Sweep(w.Context(), walk)
			return err
		},
	} {
		if err := w.try(step, true); !errors.Is(err, pipeline.ErrWalkLost) {
			w.Fatalf("%s gives %v", name, err)
		}
	}
	if _, ended, err := w.store.Findings(w.Context(), w.name, walk); ended || err != nil {
		w.Fatalf("a walk that was lost has ended: %t (%v)", ended, err)
	}
	w.wantFound(w.run(walk), "")
}

func renamePreventsDeletes(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{})
	w.publish(w.write(1))
	clear(w.documents)
	walk := rebuildWalk()
	w.readTopics(walk)
	w.readDocuments(walk)
	w.write(1) // The rename brings this document in, with no change of its own.
	w.publish([]pipeline.Event{{Op: pipeline.OpRename, Match: "drafts", Namespace: pipeline.Namespace{Database: w.name, Collection: "drafts"}, To: w.orders()}})
	w.sweep(walk)
	found, err := w.findings(walk)
	w.must(err)
	w.wantFound(found, "", "the topic of orders, because a collection was renamed to that name")
	if n := w.countRecords(`"op":"delete"`); n > 0 {
		w.Fatal("a live document was deleted")
	}
	w.wantGap("no deletes for orders")
}

func sharedTopicIsSkipped(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{}, kafka.Bridge(kafka.BridgeConfig{TopicPrefix: "cdc", Format: kafka.FormatDebezium}))
	w.publish(w.write(1))
	w.wantFound(w.run(repairWalk()), "", "Nothing was compared or deleted in "+w.topic())
	if n := len(w.cluster.Records(w.topic())); n != 2 {
		w.Fatalf("two bridges have published %d records of one document", n)
	}
}

// otherSinksKeysStay has two sinks whose collections give one topic, with records that name no collection.
func otherSinksKeysStay(r *rig) {
	bridge := kafka.BridgeConfig{Format: kafka.FormatMongoKafka, Unwrap: kafka.UnwrapTombstone}
	theirs := *r
	theirs.name += "-theirs"
	other := newWalkDriver(&theirs, kafka.Config{}, bridge)
	events := other.write(1)
	events[0].Namespace.Database = r.name + " x"
	other.publish(events)

	ours := *r
	ours.name += "_x"
	w := newWalkDriver(&ours, kafka.Config{}, bridge)
	w.write(2)
	w.wantFound(w.run(repairWalk()), "", "Nothing was compared or deleted in "+w.topic())
	if marks := w.published(); len(marks) != 1 {
		w.Fatalf("the other sink's document has become %v", marks)
	}
}

func unpublishableIsAFinding(r *rig) {
	config := kafka.Config{Compression: kafka.Uncompressed, TopicConfig: map[string]string{"max.message.bytes": "2000"}}
	w := newWalkDriver(r, config, kafka.BridgeConfig{})
	w.publish(w.write(1, 2))
	w.write(3)
	for _, walk := range []pipeline.Walk{verifyWalk(), repairWalk()} {
		w.readTopics(walk)
		chunk := []pipeline.Event{w.event(pipeline.OpCopy, 1), w.event(pipeline.OpCopy, 2), w.event(pipeline.OpCopy, 3)}
		chunk[1].Document = w.marshal(bson.D{{Key: "_id", Value: 2}, {Key: "large", Value: strings.Repeat("x", 3000)}})
		second := pipeline.Event{Op: pipeline.OpCopy, Match: "orders", Namespace: w.orders(), ID: chunk[0].ID, Key: "second"}
		second.Defect = &recovery.Fault{Cause: recovery.BadEvent, Err: errors.New("two shards have its _id")}
		chunk = append(chunk, second)
		for i := range chunk {
			chunk[i].Walk = &walk
		}
		w.publish(chunk)
		w.sweep(walk)
		found, err := w.findings(walk)
		w.must(err)
		w.wantFound(found, "missing 3; duplicate second; unfit 2")
		if parked := w.read(w.store).Parked; (parked == 1) != (walk.Mode == pipeline.WalkRepair) {
			w.Fatalf("a %s has parked %d events", walk.Mode, parked)
		}
	}
	w.wantTopicMatches()
}

func manyFindingsFitInARecord(r *rig) {
	const documents = 1500
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{})
	walk := verifyWalk()
	w.readTopics(walk)
	var chunk []pipeline.Event
	for id := range documents {
		key := fmt.Sprintf("k%01000d", id)
		doc := w.marshal(bson.D{{Key: "_id", Value: key}})
		chunk = append(chunk, pipeline.Event{Op: pipeline.OpCopy, Match: "orders", Namespace: w.orders(), ID: doc.Lookup("_id"), Key: key, Document: doc, Walk: &walk})
	}
	w.publish(chunk)
	w.sweep(walk)
	found, err := w.findings(walk)
	w.must(err)
	if found.Missing.Count != documents || len(found.Missing.First) == 0 {
		w.Fatalf("%d are missing, of which %d are named", found.Missing.Count, len(found.Missing.First))
	}
}

func onlyComparisonsNeedToRead(r *rig) {
	login := r.cluster.Login()
	config := r.logins(login.Password)[0]
	bridge := kafka.Bridge(kafka.BridgeConfig{TopicPrefix: "cdc"})
	script, err := commands(r.sink(config, bridge).Script(r.name), r.TempDir(), "PRINCIPAL=User:"+login.User)
	r.must(err)
	topics := script[3]
	topics["--topic"][0] += r.name // The grant must not cover the other tests' topics.
	r.createTopic(r.checkpointTopic(), 1, script[0]["--config"]...)
	r.grant(topics, slices.DeleteFunc(slices.Clone(topics["--operation"]), func(op string) bool { return op == "Read" })...)
	r.grant(script[2], script[2]["--operation"]...)
	r.grant(script[1], script[1]["--operation"]...)

	w := newWalkDriver(r, config, kafka.BridgeConfig{})
	w.publish(w.write(1, 2))
	w.remove(1)
	warnsOfRead := func() bool {
		remarks, err := pipeline.Check(w.Context(), w.name, oneCollection{w.orders()}, w.store)
		w.must(err)
		if slices.ContainsFunc(remarks, func(r pipeline.Remark) bool { return r.Severity == pipeline.SeverityProblem && r.Subject == "sink" }) {
			w.Fatalf("check has found %+v", remarks)
		}
		return slices.ContainsFunc(remarks, func(r pipeline.Remark) bool { return strings.Contains(r.Remedy, "Read on the topic "+w.topic()) })
	}
	if !warnsOfRead() {
		w.Fatal("check does not name the ACL")
	}
	walk := rebuildWalk()
	if result := w.readTopics(walk); result != pipeline.ReadTargetFailed {
		w.Fatalf("reading the topics gives the result %d", result)
	}
	w.publish(w.write(3), walk)
	w.readDocuments(walk)
	w.sweep(walk)
	_, err = w.findings(walk)
	w.must(isFault(err, recovery.SinkRefused, "Grant the user Read on the topic "+w.topic()))
	if n := w.countRecords(`"op":"copy"`); n != 2 {
		w.Fatalf("the rebuild has published %d of 2 documents", n)
	}

	w.grant(topics, topics["--operation"]...)
	integration.Eventually(w, "the grant", func() error {
		if warnsOfRead() {
			return errors.New("check still warns")
		}
		return nil
	})
	w.run(rebuildWalk())
	w.wantTopicMatches()
}

// missingDiskEndsOnlyTheWalk sets the environment, so it cannot run in parallel with other tests.
func missingDiskEndsOnlyTheWalk(r *rig) {
	w := newWalkDriver(r, kafka.Config{}, kafka.BridgeConfig{})
	w.publish(w.write(idsUpTo(30)...))
	r.Setenv("TMPDIR", filepath.Join(r.TempDir(), "missing"))
	walk := verifyWalk()
	if result := w.readTopics(walk); result != pipeline.ReadTargetFailed {
		w.Fatalf("reading the topics gives the result %d", result)
	}
	w.publish(w.write(1), walk)
	w.sweep(walk)
	_, err := w.findings(walk)
	w.must(isFault(err, recovery.SinkFailed, "Set TMPDIR"))
	w.wantTopicMatches()
}
