package kafka

import (
	"context"
	"errors"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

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

func tailOf(record *kafkawire.Stored) tail {
	return tail{Next: record.Offset + 1, Epoch: record.Epoch, Record: record.Offset, Stamp: record.Time.UnixMilli()}
}

// checkTail returns a fault if the log has lost records that were already read.
func (f *feed) checkTail(ctx context.Context, at readState) error {
	cut, truncated, err := f.findTruncation(ctx, at)
	if truncated {
		return f.truncated(at.Next, cut)
	}
	return err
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
