package kafka_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

func TestOnABroker(t *testing.T) {
	broker := integration.StartKafka(t, integration.Auth(), integration.KafkaSetting("log.cleaner.backoff.ms", "100"))
	for name, test := range map[string]func(*fixture){
		"aborted":      (*fixture).skipsAbortedRecords,
		"open":         (*fixture).headIncludesRecordsBehindAnOpenTransaction,
		"openwarning":  (*fixture).warnsOfATransactionThatStaysOpen,
		"codecs":       (*fixture).readsEveryCodecInBoundedSpans,
		"limit":        (*fixture).limitsSpansAndResumesInsideThem,
		"compacted":    (*fixture).readsACompactedTopic,
		"tombstones":   (*fixture).pairsATombstoneWithItsDeleteAfterARestart,
		"deleted":      (*fixture).tellsADeletedDocumentFromAMissingLookup,
		"images":       (*fixture).reportsMissingImages,
		"truncated":    (*fixture).haltsWhenTheLogEndsBeforeTheCheckpoint,
		"time":         (*fixture).seeksToATime,
		"patterns":     (*fixture).listsWhatPatternsSelect,
		"group":        (*fixture).dividesPartitionsAmongMembers,
		"cutoff":       (*fixture).givesUpPartitionsWhenCutOff,
		"wrongtopic":   (*fixture).rejectsAnotherCollectionsRecord,
		"stopped":      (*fixture).findsEachUpdateAfterLookupsStop,
		"late":         (*fixture).waitsForADeleteThatIsWrittenLate,
		"lostdelete":   (*fixture).haltsWhereCompactionMayHaveDroppedADelete,
		"recentholes":  (*fixture).passesHolesThatAreTooRecentForALostDelete,
		"notombstones": (*fixture).passesHolesWhereDeletesHaveNoTombstones,
		"idle":         (*fixture).storesThatAnIdleReaderWasNotBehind,
		"slowreplay":   (*fixture).haltsAReplayThatOutlastsTheTombstones,
		"recompact":    (*fixture).detectsATrimmedTopicThatIsNowCompacted,
		"released":     (*fixture).continuesFromACheckpointOfTheFirstRelease,
		"restored":     (*fixture).noticesAnotherRecordUnderTheSameEpoch,
		"audit":        (*fixture).auditsNamesPatternsAndExclusions,
		"spelling":     (*fixture).warnsOfRecordsThatSpellTheCollectionDifferently,
		"keys":         (*fixture).rejectsDocumentKeysThatCannotBeServed,
		"inflated":     (*fixture).reportsARecordThatInflatesPastTheLimit,
		"drop":         (*fixture).deletesTheDocumentsOfADroppedCollection,
		"drophalts":    (*fixture).haltsAtADropThatDeletesCannotFollow,
		"renamed":      (*fixture).readsTopicsWithOtherNames,
		"shared":       (*fixture).readsOneCollectionOfASharedTopic,
		"acls":         (*fixture).namesMissingACLs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, broker, name))
		})
	}
}

func (s *fixture) begin(id string) *kgo.Client {
	c := s.client(kgo.TransactionalID(s.topic()+id), kgo.TransactionTimeout(5*time.Minute))
	s.must(c.BeginTransaction())
	return c
}

func (s *fixture) limitsSpansAndResumesInsideThem() {
	s.create(s.topic(), 1, nil)
	f := s.newStream()
	s.produce(s.client(), "insert 1", "delete 1", "tombstone 1", "insert 2", "insert 3", "insert 4", "insert 5")
	reader, err := f.open()
	s.must(err)
	var events []pipeline.Event
	for _, limit := range []int{1, 2, 0} {
		reader.(pipeline.SpanLimiter).LimitSpans(limit)
		var span pipeline.Span
		for len(span.Events) == 0 {
			span, err = reader.Next(s.t.Context())
			s.must(err)
		}
		if limit > 0 && len(span.Events) > limit {
			s.t.Fatalf("a span has %d events, and the limit is %d", len(span.Events), limit)
		}
		events = append(events, span.Events...)
	}
	deleted := events[1] // its tombstone must not become a second delete
	f.mark = deleted.ResumePoint.Checkpoint(deleted.Position)
	f.want("insert 2, insert 3, insert 4, insert 5")
}

func (s *fixture) skipsAbortedRecords() {
	s.create(s.topic(), 1, nil)
	a, b, f := s.begin("a"), s.begin("b"), s.newStream()
	s.produce(a, "insert 1")
	s.produce(b, "insert 2")
	s.produce(a, "insert 3")
	s.must(a.EndTransaction(s.t.Context(), kgo.TryAbort))
	s.must(a.BeginTransaction())
	s.produce(a, "insert 4")
	s.must(b.EndTransaction(s.t.Context(), kgo.TryCommit))
	s.must(a.EndTransaction(s.t.Context(), kgo.TryCommit))
	f.want("insert 2, insert 4")
	for i := range 20 { // each head is read when the commit marker may not have been written yet
		s.must(a.BeginTransaction())
		s.produce(a, fmt.Sprint("insert ", i))
		s.must(a.EndTransaction(s.t.Context(), kgo.TryCommit))
		f.want(fmt.Sprint("insert ", i))
	}
}

func (s *fixture) headIncludesRecordsBehindAnOpenTransaction() {
	s.create(s.topic(), 1, nil)
	plain, open, f := s.client(), s.begin("a"), s.newStream()
	s.produce(plain, "insert 1")
	s.produce(open, "insert 2")
	f.want("insert 1")
	s.produce(plain, "insert 3")
	if !f.head().After(f.mark.Position) {
		s.t.Fatal("the head does not include a record that is committed behind an open transaction")
	}
	s.must(open.EndTransaction(s.t.Context(), kgo.TryAbort))
	f.want("insert 3")
}

func (s *fixture) warnsOfATransactionThatStaysOpen() {
	s.create(s.topic(), 1, nil)
	open, f := s.begin("a"), s.newStream()
	s.produce(s.client(), "insert 1")
	s.produce(open, "insert 2")
	kafka.WarnOfOpenTransactionsAtOnce(f.feed)
	reader, err := f.feed.Reader(recovery.Intent{From: f.mark})
	s.must(err)
	await := func(what string, holds func(pipeline.Span) bool) {
		integration.Eventually(s.t, what, func() error {
			span, err := reader.Next(s.t.Context())
			s.must(err)
			if !holds(span) {
				return fmt.Errorf("the span is %+v", span)
			}
			return nil
		})
	}
	await("the warning", func(span pipeline.Span) bool { return strings.Contains(span.Warning, "offset 1 of "+s.topic()+"-0") })
	s.must(open.EndTransaction(s.t.Context(), kgo.TryCommit))
	await("its record, and no warning", func(span pipeline.Span) bool { return len(span.Events) == 1 && span.Warning == "" })
}

func (s *fixture) readsEveryCodecInBoundedSpans() {
	s.create(s.topic(), 1, nil)
	f := s.newStream()
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		changes := make([]string, 1500) // so that a span ends inside a batch
		for i := range changes {
			changes[i] = fmt.Sprint("insert ", i)
		}
		s.produce(s.client(kgo.ProducerBatchCompression(codec)), changes...)
		f.want(strings.Join(changes, ", "))
	}
	large := `{"op":"insert","collection":"orders","key":{"_id":1},"document":{"_id":1,"a":"` + strings.Repeat("x", 600<<10) + `"}}`
	c := s.client()
	for range 8 {
		s.must(c.ProduceSync(s.t.Context(), kgo.StringRecord(large)).FirstErr())
	}
	if span, err := f.next(); err != nil || len(span.Events) != 2 || span.Bytes < 1200<<10 {
		s.t.Fatalf("a span has %d events in %d bytes: %v", len(span.Events), span.Bytes, err)
	}
}

func (s *fixture) readsACompactedTopic() {
	s.create(s.topic(), 1, map[string]*string{"cleanup.policy": new("compact"), "segment.ms": new("10"), "min.cleanable.dirty.ratio": new("0")})
	c := s.client()
	s.produce(c, "insert 1", "insert 2")
	s.produce(c, "update 1", "insert 3", "delete 2", "tombstone 2")
	integration.Eventually(s.t, "compaction", func() error {
		s.produce(c, "replace 9") // this rolls the segment
		if got := s.newStream().toHead(); !strings.HasPrefix(got, "update 1, insert 3, delete 2, replace 9") {
			return errors.New(got)
		}
		return nil
	})
	if partitions, err := s.source().Partitions(s.t.Context(), s.request); err != nil || partitions[0].Trimmed {
		s.t.Fatalf("%+v, %v", partitions, err)
	}
}

func (s *fixture) pairsATombstoneWithItsDeleteAfterARestart() {
	s.create(s.topic(), 1, nil)
	c, f := s.client(), s.newStream()
	s.produce(c, "delete 1")
	f.want("delete 1")
	s.produce(c, "tombstone 1", "tombstone 2", "moved 3", "drop 0", "insert 4")
	f.want("delete 2, moved 3, drop  invalidated, insert 4")
	chunk, err := f.feed.(pipeline.Replayer).Replay(s.t.Context(), f.mark, nil, 100)
	if err != nil || !chunk.Last || len(chunk.Events) != 1 || chunk.Events[0].Key != "4" {
		s.t.Fatalf("the replay is %+v, %v", chunk, err)
	}
}

func (s *fixture) tellsADeletedDocumentFromAMissingLookup() {
	s.create(s.topic(), 1, nil)
	c, f := s.client(), s.newStream()
	s.produce(c, "update-no-document 1", "update-no-document 2", "delete 1")
	f.want("update 1, update 2 missing-image, delete 1")
	s.produce(c, "update 3", "update-no-document 3", "delete 3")
	f.want("update 3, update 3, delete 3")
}

func (s *fixture) reportsMissingImages() {
	s.create(s.topic(), 1, nil)
	s.request.Needs[0].Images = true
	s.produce(s.client(), "copy 1", "insert 2", "update 2", "delete 2")
	s.newStream().want("copy 1, insert 2, update 2 missing-image, delete 2 missing-image")
}

func (s *fixture) rejectsAnotherCollectionsRecord() {
	s.create(s.topic(), 1, nil)
	s.must(s.client().ProduceSync(s.t.Context(), kgo.StringRecord(`{"op":"delete","database":"shop","collection":"items","key":{"_id":1}}`)).FirstErr())
	s.newStream().want("replace topic wrongtopic.shop.orders, partition 0, offset 0 bad-event")
}

func TestAnEventIsDescribedByItsOffset(t *testing.T) {
	source := kafka.Read(kafka.Config{Brokers: []string{"127.0.0.1:9092"}, TopicPrefix: "cdc", Database: "shop"}) // it never connects
	defer source.Close()
	feed, err := source.Feed(pipeline.Request{
		Needs: []pipeline.Need{{Collection: "orders"}}, Partition: pipeline.Partition{Name: "cdc.shop.orders-3", Collection: "orders"},
	})
	if err != nil {
		t.Fatal(err)
	}
	var position checkpoint.Position
	if err := position.UnmarshalText([]byte("2:000000000000001B:0")); err != nil {
		t.Fatal(err)
	}
	got := feed.(pipeline.EventDescriber).DescribeEvent(position)
	if want := "offset 26 of cdc.shop.orders, partition 3"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func (s *fixture) haltsWhenTheLogEndsBeforeTheCheckpoint() {
	s.create(s.topic(), 1, nil)
	c, f := s.client(), s.newStream()
	s.produce(c, "insert 1")
	f.want("insert 1")
	f.mark.Token, f.mark.Notes = "5", bytes.Replace(f.mark.Notes, []byte(`"next":1`), []byte(`"next":5`), 1)
	_, err := f.next()
	s.wantCause(err, recovery.SourceChanged, "cut back to offset 1")
	f.mark, _, err = f.feed.(pipeline.Seeker).Past(s.t.Context(), recovery.SourceChanged, f.mark)
	s.must(err)
	s.produce(c, "insert 2")
	f.want("insert 2")
}

func (s *fixture) wantCause(err error, cause recovery.Cause, text string) {
	s.t.Helper()
	if fault, ok := errors.AsType[*recovery.Fault](err); !ok || fault.Cause != cause || !strings.Contains(err.Error(), text) {
		s.t.Fatalf("got %v, want %s with %q", err, cause, text)
	}
}

func (s *fixture) seeksToATime() {
	s.create(s.topic(), 1, nil)
	c, f, noon := s.client(), s.newStream(), time.Now().Add(-time.Hour)
	for i := range 3 {
		r := kgo.KeyStringRecord(fmt.Sprint(i), "")
		r.Value, r.Timestamp = nil, noon.Add(time.Duration(i)*time.Minute)
		s.must(c.ProduceSync(s.t.Context(), r).FirstErr())
	}
	for after, want := range map[time.Duration]string{time.Second: "delete 1, delete 2", time.Hour: ""} {
		var err error
		f.mark, err = f.feed.(pipeline.Seeker).At(s.t.Context(), noon.Add(after))
		s.must(err)
		f.want(want)
	}
}
