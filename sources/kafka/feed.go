package kafka

import (
	"context"
	"fmt"
	"log/slog"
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

	firstUnread atomic.Pointer[recordTime] // what PauseWarning has last found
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
	return fmt.Sprintf("offset %d of %s, partition %d", offsetBefore(position), f.partition.Topic, f.partition.Index)
}

// Counters implements pipeline.Counter.
func (f *feed) Counters() map[string]int64 {
	return map[string]int64{"updates_without_document": f.updatesWithoutDocument.Load()}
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

// Inspect implements pipeline.Feed.
func (f *feed) Inspect(ctx context.Context, mark checkpoint.Checkpoint) (facts recovery.Facts, err error) {
	f.identity, f.replaying = "", nil
	at, err := f.checkedState(ctx, mark)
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
	_, err = f.checkedState(ctx, mark) // the end of a topic that was created again cannot be compared with the mark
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

// Check implements pipeline.Checker. It reads the next few records as a run would.
func (f *feed) Check(ctx context.Context, c *pipeline.Checkup) {
	c.Collections[f.request.Partition.Collection] = f.namespace
	c.Failed(f.readSample(ctx, c.Mark, c))
}

func (f *feed) readSample(ctx context.Context, mark checkpoint.Checkpoint, c *pipeline.Checkup) (err error) {
	const sampleEvents = 16
	if mark.Position.IsZero() {
		mark, err = f.Start(ctx)
		if err != nil {
			return err
		}
	}
	at, err := f.checkedState(ctx, mark)
	if err != nil {
		return err
	}
	s := f.newScanner(at, mark.Position, false)
	events, err := s.sample(ctx, sampleEvents)
	for i := range events {
		switch e := &events[i]; {
		case e.Defect == nil || mark.MayPass(e.Position):
		case e.Defect.Cause == recovery.BadEvent && settingRemedy(e.Defect.Err) == "": // the stream may be set to park it
			c.Warn(e.Defect.Err.Error(), "Check format and the topic's producer; a run halts there unless on_bad_event is park")
			return nil
		default:
			return e.Defect
		}
	}
	return err
}

// sample returns the next few events. It waits briefly for the delete that may explain an update without a document.
func (s *scanner) sample(ctx context.Context, limit int) (events []pipeline.Event, err error) {
	deadline := time.Now().Add(deleteGrace + 2*idleWait)
	for wait := time.Duration(0); ; wait = idleWait {
		if err := s.fetch(ctx, wait); err != nil {
			return nil, err
		}
		more, _, err := s.take(ctx, noEnd, limit-len(events))
		events = append(events, more...)
		if err != nil || !s.awaitingDelete || time.Now().After(deadline) {
			return events, err
		}
	}
}
