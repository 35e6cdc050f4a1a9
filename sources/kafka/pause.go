package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.PauseWarner = (*feed)(nil)

// PauseWarning implements pipeline.PauseWarner. It warns once the first unread record is half as old as the topic's
// settings allow. It cannot foresee what retention.bytes will remove.
func (f *feed) PauseWarning(ctx context.Context, mark checkpoint.Checkpoint) (string, error) {
	at, err := f.checkedState(ctx, mark)
	if err != nil {
		return "", err
	}
	name := f.request.Partition.Name
	first, err := f.client.Start(ctx, f.partition)
	if err != nil {
		return "", classify(err)
	}
	if first > at.Next {
		return fmt.Sprintf("Retention has removed records of %s that this paused stream has not read, so changes are lost. "+
			"Once it is resumed, it halts and says what to do.", name), nil
	}
	written, err := f.timeOfRecord(ctx, at.Next)
	if err != nil || written.IsZero() {
		return "", classify(err)
	}
	setting, limit, err := f.shortestRetention(ctx)
	age := time.Since(written)
	if err != nil || limit == 0 || age < limit/2 {
		return "", err
	}
	return fmt.Sprintf("The first record of %s that this paused stream has not read is %s old, and Kafka may remove records after %s. "+
		"Resume the stream before then, or raise the topic's %s.", name, age.Round(time.Second), limit, setting), nil
}

// recordTime is the timestamp of the first record at or after an offset.
type recordTime struct {
	offset  int64
	written time.Time
}

// timeOfRecord returns the timestamp of the first record at or after an offset, or the zero time if there is none yet.
// It remembers the answer, because a paused stream asks again and again, and a fetch can be large.
func (f *feed) timeOfRecord(ctx context.Context, offset int64) (time.Time, error) {
	if known := f.firstUnread.Load(); known != nil && known.offset == offset {
		return known.written, nil
	}
	for from := offset; ; {
		page, err := f.client.Read(ctx, f.partition, from, 0)
		switch {
		case err != nil:
			return time.Time{}, err
		case len(page.Records) > 0:
			f.firstUnread.Store(&recordTime{offset, page.Records[0].Time})
			return page.Records[0].Time, nil
		case page.Next == from:
			return time.Time{}, nil
		}
		from = page.Next // the page had only markers or aborted records
	}
}

// shortestRetention returns the setting of the topic that removes unread changes first, and its value. That is 0 if none does.
func (f *feed) shortestRetention(ctx context.Context) (setting string, limit time.Duration, err error) {
	limit, err = f.client.Retention(ctx, f.partition.Topic)
	if err != nil {
		return "", 0, classify(err)
	}
	compaction, err := f.source.settingsOf(ctx, f.partition.Topic, settingsMaxAge)
	if compaction.Enabled && (limit == 0 || compaction.TombstoneLife < limit) {
		return "delete.retention.ms", max(compaction.TombstoneLife, time.Millisecond), err
	}
	return "retention.ms", limit, err
}
