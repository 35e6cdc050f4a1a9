package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file checks that a partition is still the log that the stream has been reading.

const freshCopyRemedy = "To be exact, publish a fresh copy under another topic_prefix, and read that into new tables under a new pipeline name"

// identify returns the state at offset 0 of the topic as it is now.
func (f *feed) identify(ctx context.Context) (readState, error) {
	id, err := f.client.Identify(ctx, f.partition)
	return readState{Source: "kafka:" + id.Cluster + "/" + id.ID, Partitions: id.Partitions}, classify(err)
}

// sameTopic lets a topic gain an id, as each does when its cluster is upgraded to Kafka 2.8.
func sameTopic(was, now string) bool {
	return was == now || (strings.HasSuffix(was, "/") && strings.HasPrefix(now, was))
}

// checkTopic returns a fault if the topic has been created again or repartitioned since the state was stored.
func (f *feed) checkTopic(ctx context.Context, at readState) error {
	now, err := f.identify(ctx)
	switch {
	case err != nil:
		return err
	case !sameTopic(at.Source, now.Source):
		return &recovery.Fault{Cause: recovery.SourceChanged,
			Err: fmt.Errorf("the topic %s was created again, or this is another cluster: the checkpoint is of %s, and the topic is %s",
				f.partition.Topic, at.Source, now.Source),
			Remedy: "The stored offsets do not apply to that topic. Point the stream at the cluster that it was reading. Or read the new topic from its start " +
				"with `tidemark checkpoint skip`, or from a time with `tidemark checkpoint set --time T`; `tidemark rebuild` then makes the sink match it"}
	case at.Partitions != now.Partitions:
		return &recovery.Fault{Cause: recovery.SourceChanged,
			Err: fmt.Errorf("the topic %s had %d partitions and now has %d", f.partition.Topic, at.Partitions, now.Partitions),
			Remedy: "Keys have moved, so a document's changes could be applied out of order. " + freshCopyRemedy +
				". To accept the risk and go on, run `tidemark checkpoint skip`"}
	}
	return nil
}

// checkedState returns the state in a checkpoint, if the topic is still the one that it was stored for.
func (f *feed) checkedState(ctx context.Context, mark checkpoint.Checkpoint) (readState, error) {
	at, err := stateOf(mark)
	if err != nil {
		return at, err
	}
	return at, f.checkTopic(ctx, at)
}

// tail describes the end of what has been read. After an unclean election or a restore, Kafka gives the offsets of the
// records that it lost to new ones, so an offset alone does not show that the log is still the one that was read.
type tail struct {
	// Next is the offset after the last that was read, or 0 if nothing is known. Epoch is that offset's leader epoch.
	Next  int64 `json:"next"`
	Epoch int32 `json:"epoch"`
	// Record is the offset of the last record, and Stamp its timestamp in milliseconds, or 0 if there was none.
	Record int64 `json:"record"`
	Stamp  int64 `json:"stamp"`
}

// checkTail returns a fault if the log has lost records that were already read.
func (f *feed) checkTail(ctx context.Context, at readState) error {
	cut, truncated, err := f.findTruncation(ctx, at)
	if truncated {
		return f.truncated(at.Next, cut)
	}
	return err
}

func (f *feed) truncated(next, cut int64) error {
	return &recovery.Fault{
		Cause: recovery.SourceChanged,
		Err:   fmt.Errorf("%s was cut back to offset %d, and the stream had read it up to %d", f.request.Partition.Name, cut, next),
		Remedy: "Kafka has lost records, by an unclean election or a restore, and reuses their offsets. Go back to where it was cut " +
			"with `tidemark checkpoint skip`. The changes in the lost records stay applied, so have the producer publish its copy again",
	}
}

// findTruncation reports whether the log has lost records that were already read, and returns the first lost offset.
func (f *feed) findTruncation(ctx context.Context, at readState) (cut int64, truncated bool, err error) {
	if at.Tail.Next == 0 {
		return 0, false, nil
	}
	if at.Tail.Epoch >= 0 {
		end, known, err := f.client.EpochEnd(ctx, f.partition, at.Tail.Epoch)
		if err != nil {
			return 0, false, classify(err)
		}
		if known && end < at.Tail.Next {
			return end, true, nil
		}
	}

	// A cluster that is restored as a whole reuses its epochs, and some services have none. So the last record is compared too.
	replaced, err := f.lastRecordReplaced(ctx, at.Tail)
	if err != nil || !replaced {
		return 0, false, classify(err)
	}
	// The records that took the lost records' offsets were written after them.
	cut, _, err = f.client.After(ctx, f.partition, time.UnixMilli(at.Tail.Stamp+1))
	return min(cut, at.Tail.Record), err == nil, classify(err)
}

// lastRecordReplaced reports whether something else is at the last record's offset. If that offset is empty, it reports false.
func (f *feed) lastRecordReplaced(ctx context.Context, last tail) (bool, error) {
	if last.Stamp <= 0 {
		return false, nil
	}
	page, err := f.client.Read(ctx, f.partition, last.Record, 0)
	if errors.Is(err, kafkago.OffsetOutOfRange) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if page.Next == last.Record || (len(page.Holes) > 0 && page.Holes[0].First == last.Record) {
		return false, nil
	}
	return len(page.Records) == 0 || page.Records[0].Offset != last.Record || page.Records[0].Time.UnixMilli() != last.Stamp, nil
}

// outOfRange explains why the broker does not have the offset that the scanner reads next.
func (s *scanner) outOfRange(ctx context.Context, rangeErr error) error {
	if err := s.feed.checkTopic(ctx, s.at); err != nil {
		return err
	}
	first, err := s.feed.client.Start(ctx, s.feed.partition)
	if err != nil {
		return classify(err)
	}
	if first > s.at.Next {
		remedy := "Those changes cannot be read any more. Raise the topic's retention, go on from the oldest record with `tidemark checkpoint skip`, " +
			"and have the producer publish its copy again; documents that were deleted in the gap keep their rows"
		if s.at.Next == 0 || s.replays {
			remedy = "Documents that last changed before that would be missing. Accept it with `tidemark checkpoint skip` or with " +
				"start: earliest, and have the producer publish its copy again to make up for them"
		}
		return &recovery.Fault{Cause: recovery.HistoryLost, Remedy: remedy,
			Err: fmt.Errorf("%s starts at offset %d, and retention has removed the records from %d", s.feed.request.Partition.Name, first, s.at.Next)}
	}
	if err := s.feed.checkTail(ctx, s.at); err != nil {
		return err
	}
	end, err := s.feed.client.End(ctx, s.feed.partition)
	if err == nil && end < s.at.Next {
		return s.feed.truncated(s.at.Next, end)
	}
	return classify(errors.Join(err, rangeErr))
}
