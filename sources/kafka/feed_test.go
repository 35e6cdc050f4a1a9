package kafka_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

func TestOnABroker(t *testing.T) {
	broker := integration.StartKafka(t, integration.Auth(), integration.KafkaSetting("log.cleaner.backoff.ms", "100"))
	for name, test := range map[string]func(*stage){
		"aborted":    (*stage).leavesOutAbortedRecords,
		"open":       (*stage).hasAHeadBesideAnOpenTransaction,
		"hanging":    (*stage).warnsOfATransactionThatStaysOpen,
		"codecs":     (*stage).readsEveryCodecInBoundedSpans,
		"compacted":  (*stage).readsACompactedTopic,
		"tombstones": (*stage).knowsATombstonesDeleteAfterARestart,
		"gone":       (*stage).tellsAGoneDocumentFromNoLookup,
		"images":     (*stage).missesImages,
		"short":      (*stage).haltsBeyondTheEnd,
		"time":       (*stage).seeksToATime,
		"patterns":   (*stage).listsWhatPatternsSelect,
		"group":      (*stage).sharesPartitions,
		"cut":        (*stage).givesUpPartitionsWhenCutOff,
		"strangers":  (*stage).refusesAnotherCollectionsRecord,
		"stopped":    (*stage).findsEachUpdateAfterLookupsStop,
		"late":       (*stage).waitsForADeleteThatIsWrittenLate,
		"lapse":      (*stage).haltsWhereCompactionMayHaveDroppedADelete,
		"prompt":     (*stage).passesHolesThatAreTooYoungForALostDelete,
		"lasting":    (*stage).passesHolesWhereDeletesHaveNoTombstones,
		"idle":       (*stage).storesThatAnIdleReaderWasNotBehind,
		"slowreplay": (*stage).haltsAReplayThatOutlastsTheTombstones,
		"recompact":  (*stage).knowsATrimmedTopicThatIsNowCompacted,
		"released":   (*stage).goesOnFromAPlaceOfTheFirstRelease,
		"restored":   (*stage).noticesAnotherRecordUnderTheSameEpoch,
		"audit":      (*stage).auditsNamesPatternsAndExclusions,
		"spelling":   (*stage).warnsOfRecordsThatSpellTheCollectionOtherwise,
		"keys":       (*stage).refusesDocumentKeysThatCannotBeServed,
		"rights":     (*stage).namesMissingRights,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newStage(t, broker, name))
		})
	}
}

func (s *stage) begin(id string) *kgo.Client {
	c := s.client(kgo.TransactionalID(s.topic()+id), kgo.TransactionTimeout(5*time.Minute))
	s.must(c.BeginTransaction())
	return c
}

func (s *stage) leavesOutAbortedRecords() {
	s.create(s.topic(), 1, nil)
	a, b, f := s.begin("a"), s.begin("b"), s.follow()
	s.produce(a, "insert 1")
	s.produce(b, "insert 2")
	s.produce(a, "insert 3")
	s.must(a.EndTransaction(s.t.Context(), kgo.TryAbort))
	s.must(a.BeginTransaction())
	s.produce(a, "insert 4")
	s.must(b.EndTransaction(s.t.Context(), kgo.TryCommit))
	s.must(a.EndTransaction(s.t.Context(), kgo.TryCommit))
	f.want("insert 2, insert 4")
	for i := range 20 { // each head is asked for before its marker can be counted on
		s.must(a.BeginTransaction())
		s.produce(a, fmt.Sprint("insert ", i))
		s.must(a.EndTransaction(s.t.Context(), kgo.TryCommit))
		f.want(fmt.Sprint("insert ", i))
	}
}

func (s *stage) hasAHeadBesideAnOpenTransaction() {
	s.create(s.topic(), 1, nil)
	plain, open, f := s.client(), s.begin("a"), s.follow()
	s.produce(plain, "insert 1")
	s.produce(open, "insert 2")
	f.want("insert 1")
	s.produce(plain, "insert 3")
	if !f.head().After(f.mark.Position) {
		s.t.Fatal("the head leaves out a record that is committed behind an open transaction")
	}
	s.must(open.EndTransaction(s.t.Context(), kgo.TryAbort))
	f.want("insert 3")
}

func (s *stage) warnsOfATransactionThatStaysOpen() {
	s.create(s.topic(), 1, nil)
	open, f := s.begin("a"), s.follow()
	s.produce(s.client(), "insert 1")
	s.produce(open, "insert 2")
	kafka.LosePatience(f.feed)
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

func (s *stage) readsEveryCodecInBoundedSpans() {
	s.create(s.topic(), 1, nil)
	f := s.follow()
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

func (s *stage) readsACompactedTopic() {
	s.create(s.topic(), 1, map[string]*string{"cleanup.policy": new("compact"), "segment.ms": new("10"), "min.cleanable.dirty.ratio": new("0")})
	c := s.client()
	s.produce(c, "insert 1", "insert 2")
	s.produce(c, "update 1", "insert 3", "delete 2", "null 2")
	integration.Eventually(s.t, "compaction", func() error {
		s.produce(c, "replace 9") // which rolls the segment
		if got := s.follow().toHead(); !strings.HasPrefix(got, "update 1, insert 3, delete 2, replace 9") {
			return errors.New(got)
		}
		return nil
	})
	if partitions, err := s.source().Partitions(s.t.Context(), s.request); err != nil || partitions[0].Trimmed {
		s.t.Fatalf("%+v, %v", partitions, err)
	}
}

func (s *stage) knowsATombstonesDeleteAfterARestart() {
	s.create(s.topic(), 1, nil)
	c, f := s.client(), s.follow()
	s.produce(c, "delete 1")
	f.want("delete 1")
	s.produce(c, "null 1", "null 2", "moved 3", "drop 0", "insert 4")
	f.want("delete 2, moved 3, drop  invalidated, insert 4")
	chunk, err := f.feed.(pipeline.Replayer).Replay(s.t.Context(), f.mark, nil, 100)
	if err != nil || !chunk.Last || len(chunk.Events) != 1 || chunk.Events[0].Key != "4" {
		s.t.Fatalf("the replay is %+v, %v", chunk, err)
	}
}

func (s *stage) tellsAGoneDocumentFromNoLookup() {
	s.create(s.topic(), 1, nil)
	c, f := s.client(), s.follow()
	s.produce(c, "bare 1", "bare 2", "delete 1")
	f.want("update 1, update 2 missing-image, delete 1")
	s.produce(c, "update 3", "bare 3", "delete 3")
	f.want("update 3, update 3, delete 3")
}

func (s *stage) missesImages() {
	s.create(s.topic(), 1, nil)
	s.request.Needs[0].Images = true
	s.produce(s.client(), "copy 1", "insert 2", "update 2", "delete 2")
	s.follow().want("copy 1, insert 2, update 2 missing-image, delete 2 missing-image")
}

func (s *stage) refusesAnotherCollectionsRecord() {
	s.create(s.topic(), 1, nil)
	s.must(s.client().ProduceSync(s.t.Context(), kgo.StringRecord(`{"op":"delete","database":"shop","collection":"items","key":{"_id":1}}`)).FirstErr())
	s.follow().want("replace topic strangers.shop.orders, partition 0, offset 0 bad-event")
}

func (s *stage) haltsBeyondTheEnd() {
	s.create(s.topic(), 1, nil)
	c, f := s.client(), s.follow()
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

func (s *stage) wantCause(err error, cause recovery.Cause, text string) {
	s.t.Helper()
	if fault, ok := errors.AsType[*recovery.Fault](err); !ok || fault.Cause != cause || !strings.Contains(err.Error(), text) {
		s.t.Fatalf("got %v, want %s with %q", err, cause, text)
	}
}

func (s *stage) seeksToATime() {
	s.create(s.topic(), 1, nil)
	c, f, noon := s.client(), s.follow(), time.Now().Add(-time.Hour)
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
