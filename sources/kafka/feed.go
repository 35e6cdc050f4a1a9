package kafka

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// feed is one partition as one stream reads it.
type feed struct {
	*Source
	request   pipeline.Request
	log       *slog.Logger
	partition kafkawire.Partition
	watched   *watchlist
	own       pipeline.Namespace // the topic's collection

	source string // as Inspect found it, for the next Reader
	// replaying is where the last chunk ended, with the records that were fetched beyond it.
	replaying *scanner
	chunked   bool // a chunk has been read since the Reader's last fetch, so the next must not wait

	warnedOfSettings, warnedOfOther bool
	gone                            atomic.Int64
}

var (
	_ pipeline.Replayer     = (*feed)(nil)
	_ pipeline.Seeker       = (*feed)(nil)
	_ pipeline.MarkListener = (*feed)(nil)
)

// Counters implements pipeline.Counter.
func (f *feed) Counters() map[string]int64 {
	return map[string]int64{"updates_without_document": f.gone.Load()}
}

// identify returns the place at offset 0 of the topic as it is now.
func (f *feed) identify(ctx context.Context) (place, error) {
	id, err := f.client.Identify(ctx, f.partition)
	return place{Source: "kafka:" + id.Cluster + "/" + id.ID, Partitions: id.Partitions}, fault(err)
}

// sameTopic lets a topic gain an id, as each does when its cluster is upgraded to Kafka 2.8.
func sameTopic(was, now string) bool {
	return was == now || (strings.HasSuffix(was, "/") && strings.HasPrefix(now, was))
}

// verify returns a halt unless the topic is still what it was at the place.
func (f *feed) verify(ctx context.Context, at place) error {
	now, err := f.identify(ctx)
	switch {
	case err != nil:
		return err
	case !sameTopic(at.Source, now.Source):
		return f.recreated(at, now)
	case at.Partitions != now.Partitions:
		return f.repartitioned(at, now)
	}
	return nil
}

// Start implements pipeline.Feed. It does not judge a trimmed log: the halt comes from the stored
// checkpoint, which an operator can then move.
func (f *feed) Start(ctx context.Context) (checkpoint.Checkpoint, error) {
	at, err := f.identify(ctx)
	if err == nil {
		at.Partitions, err = f.firstCount(ctx, at)
	}
	if err == nil {
		at.Time, err = f.oldest(ctx)
	}
	if err == nil && f.earliest {
		at.Next, err = f.client.Start(ctx, f.partition)
		at.Floor = at.Next
	}
	return at.checkpoint(checkpoint.Position{}), fault(err)
}

// firstCount returns how many partitions the topic had when the pipeline began to read it. A partition that was
// added since has no ledger to say so, and must halt with the others.
func (f *feed) firstCount(ctx context.Context, now place) (int, error) {
	for index := int32(0); index < int32(now.Partitions) && f.request.MarkOf != nil; index++ {
		mark, err := f.request.MarkOf(ctx, f.watched.describe(kafkawire.Partition{Topic: f.partition.Topic, Index: index}))
		if err != nil {
			return 0, err
		}
		if !mark.Position.IsZero() {
			other, err := decodePlace(mark.Notes)
			return other.Partitions, err
		}
	}
	return now.Partitions, nil
}

// oldest returns the time of the first record, or the present if there is none.
func (f *feed) oldest(ctx context.Context) (checkpoint.Time, error) {
	_, stamp, err := f.client.After(ctx, f.partition, time.Time{})
	if stamp.IsZero() {
		stamp = time.Now()
	}
	return timeOf(stamp), err
}

func timeOf(t time.Time) checkpoint.Time { return checkpoint.NewTime(uint32(max(0, t.Unix())), 0) }

// placeOf returns the place of a checkpoint, which may be one of MongoDB's if the pipeline's source was changed.
func (f *feed) placeOf(mark checkpoint.Checkpoint) (place, error) {
	if !strings.HasPrefix(mark.Source, "kafka:") {
		return place{Source: mark.Source}, nil
	}
	return decodePlace(mark.Notes)
}

// Inspect implements pipeline.Feed.
func (f *feed) Inspect(ctx context.Context, mark checkpoint.Checkpoint) (facts recovery.Facts, err error) {
	f.source, f.replaying = "", nil
	at, err := f.placeOf(mark)
	if err == nil {
		err = f.verify(ctx, at)
	}
	if err == nil {
		err = f.checkCloseExclusions(ctx)
	}
	if err != nil {
		return facts, err
	}
	// Only a run that ends at the head can afford to wait for a transaction that may stay open.
	ask := f.client.End
	if f.request.Hurry {
		ask = f.client.Committed
	}
	end, err := ask(ctx, f.partition)
	f.source = at.Source
	return recovery.Facts{Source: at.Source, Head: before(mark.Position, end)}, fault(err)
}

// Head implements pipeline.HeadReader.
func (f *feed) Head(ctx context.Context, mark checkpoint.Checkpoint) (checkpoint.Position, error) {
	end, err := f.client.Committed(ctx, f.partition)
	if err != nil {
		return checkpoint.Position{}, fault(err)
	}
	// The end of another topic says nothing of a mark in this one.
	at, err := f.placeOf(mark)
	if err == nil {
		err = f.verify(ctx, at)
	}
	return before(mark.Position, end), err
}

// Nudge implements pipeline.HeadReader. A broker answers a waiting fetch as soon as there are records.
func (*feed) Nudge(context.Context) {}

// Applied implements pipeline.MarkListener.
func (f *feed) Applied(ctx context.Context, mark checkpoint.Checkpoint) {
	at, err := decodePlace(mark.Notes)
	if err != nil {
		return
	}
	f.mu.Lock()
	group := f.groups[f.request.Stream]
	f.mu.Unlock()
	if group == nil {
		group = f.newGroup(f.request.Stream)
	}
	if err := group.Commit(ctx, f.partition, at.Next); err != nil {
		f.log.Debug("the offset was not committed to the group", "error", err)
	}
}
