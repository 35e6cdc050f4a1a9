package kafka_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// createCompacted makes a topic that is compacted as soon as it can be.
func (s *fixture) createCompacted(tombstoneLife time.Duration) {
	s.create(s.topic(), 1, map[string]*string{
		"cleanup.policy": new("compact"), "segment.ms": new("10"), "min.cleanable.dirty.ratio": new("0"),
		"delete.retention.ms": new(fmt.Sprint(tombstoneLife.Milliseconds())),
	})
}

func (s *fixture) alter(name, value string) {
	s.t.Helper()
	_, err := s.admin.AlterTopicConfigs(s.t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, s.topic())
	s.must(err)
	integration.Eventually(s.t, "the new "+name, func() error {
		described, err := s.admin.DescribeTopicConfigs(s.t.Context(), s.topic())
		s.must(err)
		for _, c := range described[0].Configs {
			if c.Key == name && c.MaybeValue() == value {
				return nil
			}
		}
		return errors.New("the topic still has the old value")
	})
}

// compactUntil writes the filler document 9, which rolls the segment, until a new reader finds only the wanted events beside it.
func (s *fixture) compactUntil(c *kgo.Client, want string) {
	s.t.Helper()
	integration.Eventually(s.t, "compaction", func() error {
		s.produce(c, "replace 9")
		var got []string
		for f, caughtUp := s.newStream(), false; !caughtUp; {
			span, err := f.next()
			if err != nil {
				return err // compaction has overtaken this reader too
			}
			for _, e := range span.Events {
				got = append(got, fmt.Sprint(e.Op, " ", e.Key))
			}
			caughtUp = span.CaughtUp
		}
		if all := strings.Join(got, ", "); withoutFiller(all) != want {
			return errors.New(all)
		}
		return nil
	})
}

func withoutFiller(events string) string {
	return strings.Trim(strings.ReplaceAll(events+", ", "replace 9, ", ""), ", ")
}

// restart gives the testStream the feed of a new process.
func (f *testStream) restart() { f.feed, f.reader = f.fixture.newStream().feed, nil }

func (f *testStream) wantWithoutFiller(want string) {
	f.t.Helper()
	if got := withoutFiller(f.toHead()); got != want {
		f.t.Fatalf("got %q, want %q", got, want)
	}
}

func (f *testStream) skip(cause recovery.Cause, effect string) {
	f.t.Helper()
	to, lost, err := f.feed.(pipeline.Seeker).Past(f.t.Context(), cause, f.mark)
	f.fixture.must(err)
	if !strings.Contains(lost, effect) {
		f.t.Fatalf("the gap says %q, want %q", lost, effect)
	}
	f.mark = to
}

func (s *fixture) haltsWhereCompactionMayHaveDroppedADelete() {
	s.createCompacted(100 * time.Millisecond)
	c, f := s.client(), s.newStream()
	s.produce(c, "insert 1", "insert 2")
	f.want("insert 1, insert 2")
	s.produce(c, "insert 3", "delete 1", "tombstone 1", "insert 4")
	s.compactUntil(c, "insert 2, insert 3, insert 4")

	s.alter("delete.retention.ms", "86400000") // raising it now brings no tombstone back
	f.restart()
	span, err := f.next()
	if err != nil || len(span.Events) != 1 || span.Events[0].Key != "3" {
		s.t.Fatalf("before the hole there is %+v, %v", span.Events, err)
	}
	for range 2 {
		_, err = f.next()
		s.wantCause(err, recovery.HistoryLost, "compaction has removed the offsets 3 to 4")
	}
	f.skip(recovery.HistoryLost, "their rows stay until a rebuild")
	f.wantWithoutFiller("insert 4")
}

func (s *fixture) passesHolesThatAreTooRecentForALostDelete() {
	s.createCompacted(time.Hour)
	c, f := s.client(), s.newStream()
	s.recordTime = time.Now().Add(-48 * time.Hour) // the records' age does not matter, only how long the reader was away
	s.produce(c, "insert 1", "insert 2")
	f.want("insert 1, insert 2")
	s.produce(c, "update 2", "delete 1", "tombstone 1", "replace 2")
	s.recordTime = time.Time{}
	s.compactUntil(c, "delete 1, replace 2")
	f.restart()
	f.wantWithoutFiller("delete 1, replace 2")
}

func (s *fixture) passesHolesWhereDeletesHaveNoTombstones() {
	s.createCompacted(time.Millisecond)
	c, f := s.client(), s.newStream()
	s.produce(c, "insert 1", "delete 5", "insert 2")
	f.want("insert 1, delete 5, insert 2")
	s.produce(c, "update 1", "delete 1")
	s.compactUntil(c, "delete 5, insert 2, delete 1")
	f.wantWithoutFiller("delete 1")
}

func (s *fixture) storesThatAnIdleReaderWasNotBehind() {
	s.createCompacted(16 * time.Second)
	f := s.newStream()
	s.produce(s.client(), "insert 1")
	f.want("insert 1")
	first := f.mark
	integration.Eventually(s.t, "a later checkpoint at the same offset", func() error {
		position := f.mark.Position
		notes := f.mark.Notes
		_, err := f.next()
		s.must(err)
		if f.mark.Position == position {
			f.mark.Notes = notes // as in a ledger, which stores nothing at the same position
			return errors.New("none yet")
		}
		return nil
	})
	since := func(notes []byte) int64 {
		var stored struct{ Tombstones struct{ Since int64 } }
		s.must(json.Unmarshal(notes, &stored))
		return stored.Tombstones.Since
	}
	if f.mark.Token != first.Token || since(f.mark.Notes) < since(first.Notes)+1000 {
		s.t.Fatalf("%s has become %s", first.Notes, f.mark.Notes)
	}
}

func (s *fixture) haltsAReplayThatOutlastsTheTombstones() {
	s.createCompacted(100 * time.Millisecond)
	s.alter("min.compaction.lag.ms", "3600000")
	c, f := s.client(), s.newStream()
	s.produce(c, "insert 1", "delete 1", "tombstone 1", "insert 2")
	f.want("insert 1, delete 1, insert 2")
	first, err := f.feed.(pipeline.Replayer).Replay(s.t.Context(), f.mark, nil, 1)
	s.must(err)
	s.alter("min.compaction.lag.ms", "0")
	s.compactUntil(c, "insert 2")

	f.restart()
	_, err = f.feed.(pipeline.Replayer).Replay(s.t.Context(), f.mark, first.Cursor, 1)
	s.wantCause(err, recovery.HistoryLost, "compaction has removed the offsets 1 to 2")
	f.skip(recovery.HistoryLost, "their rows stay until a rebuild")
	rest, err := f.feed.(pipeline.Replayer).Replay(s.t.Context(), f.mark, first.Cursor, 1)
	if err != nil || len(rest.Events) != 1 || rest.Events[0].Key != "2" {
		s.t.Fatalf("the rest of the replay is %+v, %v", rest, err)
	}
}

func (s *fixture) detectsATrimmedTopicThatIsNowCompacted() {
	s.create(s.topic(), 1, nil)
	f := s.newStream()
	s.produce(s.client(), "insert 1", "insert 2")
	f.want("insert 1, insert 2")
	var offsets kadm.Offsets
	offsets.AddOffset(s.topic(), 0, 1, -1)
	deleted, err := s.admin.DeleteRecords(s.t.Context(), offsets)
	s.must(errors.Join(err, deleted.Error()))
	s.alter("cleanup.policy", "compact")

	if partitions, err := s.source().Partitions(s.t.Context(), s.request); err != nil || !partitions[0].Trimmed {
		s.t.Fatalf("%+v, %v", partitions, err)
	}
	_, err = f.feed.(pipeline.Replayer).Replay(s.t.Context(), f.mark, nil, 10)
	s.wantCause(err, recovery.HistoryLost, "starts at offset 1")
}

func (s *fixture) continuesFromACheckpointOfTheFirstRelease() {
	s.createCompacted(time.Hour)
	c, f := s.client(), s.newStream()
	s.recordTime = time.Now().Add(-48 * time.Hour)
	s.produce(c, "insert 1")
	f.want("insert 1")
	var notes map[string]json.RawMessage
	s.must(json.Unmarshal(f.mark.Notes, &notes))
	f.mark.Notes = fmt.Appendf(nil, `{"v":1,"source":%s,"partitions":1,"next":1,"time":%s,"trail":{"format":"tidemark"}}`, notes["source"], notes["time"])

	s.produce(c, "update 1", "replace 1")
	s.recordTime = time.Time{}
	s.compactUntil(c, "replace 1")
	f.wantWithoutFiller("replace 1")
	if !strings.Contains(string(f.mark.Notes), `"tail"`) || !strings.Contains(string(f.mark.Notes), `"since"`) {
		s.t.Fatalf("the checkpoint has not gained the newer fields: %s", f.mark.Notes)
	}
}
