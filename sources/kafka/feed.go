package kafka

import (
	"context"
	"fmt"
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
	source    *Source
	client    *kafkawire.Client
	request   pipeline.Request
	log       *slog.Logger
	partition kafkawire.Partition
	watched   *watchlist
	namespace pipeline.Namespace // the topic's collection

	identity string // the cluster and topic that Inspect found, for the next Reader
	// replaying is the scanner of the last chunk, which keeps the records that were fetched beyond that chunk.
	replaying *scanner
	chunked   bool // a chunk has been read since the Reader's last fetch, so the next fetch must not wait

	warnedOfSettings, warnedOfOtherCollection bool
	updatesWithoutDocument                    atomic.Int64
}

var (
	_ pipeline.Replayer       = (*feed)(nil)
	_ pipeline.Seeker         = (*feed)(nil)
	_ pipeline.MarkListener   = (*feed)(nil)
	_ pipeline.EventDescriber = (*feed)(nil)
	_ pipeline.Resolver       = (*feed)(nil)
)

// Scope implements pipeline.Resolver.
func (f *feed) Scope() pipeline.Namespace { return pipeline.Namespace(f.watched.scope) }

// Origin implements pipeline.Resolver. A topic does not say which MongoDB deployment its records came from.
func (*feed) Origin(checkpoint.Checkpoint) (cluster, database string) { return "", "" }

// DescribeEvent implements pipeline.EventDescriber.
func (f *feed) DescribeEvent(position checkpoint.Position) string {
	var generation, next uint64
	_, _ = fmt.Sscanf(position.String(), "%d:%X", &generation, &next) // see positionBefore
	return fmt.Sprintf("offset %d of %s, partition %d", next-1, f.partition.Topic, f.partition.Index)
}

// Counters implements pipeline.Counter.
func (f *feed) Counters() map[string]int64 {
	return map[string]int64{"updates_without_document": f.updatesWithoutDocument.Load()}
}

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
		return f.recreated(at, now)
	case at.Partitions != now.Partitions:
		return f.repartitioned(at, now)
	}
	return nil
}

// Start implements pipeline.Feed. It accepts a trimmed log, so that the stream halts with a stored
// checkpoint, which an operator can then move.
func (f *feed) Start(ctx context.Context) (checkpoint.Checkpoint, error) {
	at, err := f.identify(ctx)
	if err == nil {
		at.Partitions, err = f.initialPartitions(ctx, at)
	}
	if err == nil {
		at.Time, err = f.oldestTime(ctx)
	}
	if err == nil && f.source.earliest {
		at.Next, err = f.client.Start(ctx, f.partition)
		at.Floor = at.Next
	}
	return at.checkpoint(checkpoint.Position{}), classify(err)
}

// initialPartitions returns how many partitions the topic had when the pipeline began to read it. A partition that was
// added since has no ledger to say so, and must halt with the others.
func (f *feed) initialPartitions(ctx context.Context, now readState) (int, error) {
	for index := int32(0); index < int32(now.Partitions) && f.request.MarkOf != nil; index++ {
		mark, err := f.request.MarkOf(ctx, f.watched.describe(kafkawire.Partition{Topic: f.partition.Topic, Index: index}))
		if err != nil {
			return 0, err
		}
		if !mark.Position.IsZero() {
			other, err := decodeState(mark.Notes)
			return other.Partitions, err
		}
	}
	return now.Partitions, nil
}

// oldestTime returns the time of the first record, or the present if there is none.
func (f *feed) oldestTime(ctx context.Context) (checkpoint.Time, error) {
	_, stamp, err := f.client.After(ctx, f.partition, time.Time{})
	if stamp.IsZero() {
		stamp = time.Now()
	}
	return timeOf(stamp), err
}

func timeOf(t time.Time) checkpoint.Time { return checkpoint.NewTime(uint32(max(0, t.Unix())), 0) }

// stateOf returns the state in a checkpoint. If the pipeline's source was changed, the checkpoint may be MongoDB's.
func stateOf(mark checkpoint.Checkpoint) (readState, error) {
	if !strings.HasPrefix(mark.Source, "kafka:") {
		return readState{Source: mark.Source}, nil
	}
	return decodeState(mark.Notes)
}

// Inspect implements pipeline.Feed.
func (f *feed) Inspect(ctx context.Context, mark checkpoint.Checkpoint) (facts recovery.Facts, err error) {
	f.identity, f.replaying = "", nil
	at, err := stateOf(mark)
	if err == nil {
		err = f.checkTopic(ctx, at)
	}
	if err == nil {
		err = f.checkCloseExclusions(ctx)
	}
	if err != nil {
		return facts, err
	}
	// Only a run that ends at the head can afford to wait for a transaction that may stay open.
	readEnd := f.client.End
	if f.request.Hurry {
		readEnd = f.client.Committed
	}
	end, err := readEnd(ctx, f.partition)
	f.identity = at.Source
	return recovery.Facts{Source: at.Source, Head: positionBefore(mark.Position, end)}, classify(err)
}

// Head implements pipeline.HeadReader.
func (f *feed) Head(ctx context.Context, mark checkpoint.Checkpoint) (checkpoint.Position, error) {
	end, err := f.client.Committed(ctx, f.partition)
	if err != nil {
		return checkpoint.Position{}, classify(err)
	}
	// If the topic has been created again, its end cannot be compared with the mark.
	at, err := stateOf(mark)
	if err == nil {
		err = f.checkTopic(ctx, at)
	}
	return positionBefore(mark.Position, end), err
}

// Nudge implements pipeline.HeadReader. A broker answers a waiting fetch as soon as there are records.
func (*feed) Nudge(context.Context) {}

// Applied implements pipeline.MarkListener. It commits the offset only for tools that show the group's lag.
func (f *feed) Applied(ctx context.Context, mark checkpoint.Checkpoint) {
	at, err := decodeState(mark.Notes)
	if err != nil {
		return
	}
	f.source.mu.Lock()
	group := f.source.groups[f.request.Stream]
	f.source.mu.Unlock()
	if group == nil {
		group = f.source.newGroup(f.request.Stream)
	}
	if err := group.Commit(ctx, f.partition, at.Next); err != nil {
		f.log.Debug("the offset was not committed to the group", "error", err)
	}
}
