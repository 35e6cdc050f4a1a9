package kafkawire

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const (
	// pageBytes bounds a Page once it is decompressed, not counting its last batch.
	pageBytes = 1 << 20
	// markerTimeout is how long a commit that was acknowledged may take to show in its partitions.
	markerTimeout = 3 * time.Second
)

// Page is a run of a partition's committed records. It may have none.
type Page struct {
	Records []Stored
	// Next is where the following page starts: past any markers, aborted records and gaps.
	Next int64
	// Holes are the offsets before Next that compaction has removed, in order.
	Holes []Hole
	// FirstEpoch and LastEpoch are the leader epochs of the first and the last batch, if the page has any batch.
	FirstEpoch, LastEpoch int32
	// Stable is the last stable offset, and End is the high watermark.
	Stable, End int64
}

// Hole is the range of offsets from First up to, and not including, Next.
type Hole struct{ First, Next int64 }

// Read returns the committed records from an offset on, as a read_committed consumer should see them. The
// broker waits up to wait for records. An offset outside the log is an Error with the code OffsetOutOfRange.
// If a quota has let nothing through for a long time, the error is a *ThrottledError.
func (c *Client) Read(ctx context.Context, p Partition, from int64, wait time.Duration) (page Page, err error) {
	request := &fetchRequest{partition: p, from: from, limit: fetchBytes, readCommitted: true, wait: wait}
	err = c.retry(ctx, func() error {
		f, err := c.tryFetch(ctx, request)
		if err != nil {
			return err
		}
		page, err = f.page(from)
		if err == nil && page.Next == from && from < f.stable {
			return request.waitLonger()
		}
		return err
	})
	return page, err
}

// page collects the records of a read_committed fetch from an offset on.
func (f *fetchReply) page(from int64) (page Page, err error) {
	page.Stable, page.End = f.stable, f.end
	expected := from
	present := func(first, next int64) {
		if first > expected {
			page.Holes = append(page.Holes, Hole{First: expected, Next: first})
		}
		expected = max(expected, next)
	}
	batches, size := 0, 0
	f.onBatch = func(b batchHeader) {
		if batches == 0 {
			page.FirstEpoch = b.epoch
		}
		batches++
		page.LastEpoch = b.epoch
		if b.hidden {
			present(b.first, b.next)
		}
	}
	page.Next, err = f.visitRecords(from, true, func(r Stored) {
		const overhead = 128 // the size of a Stored
		present(r.Offset, r.Offset+1)
		size += overhead + len(r.Key) + len(r.Value) + len(r.headers)
		page.Records, f.enough = append(page.Records, r), size >= pageBytes
	})
	present(page.Next, page.Next)
	return page, err
}

// Committed returns an offset that is after every record that is committed now. That is the high watermark, unless
// the only records after the last stable offset belong to transactions that stay open.
func (c *Client) Committed(ctx context.Context, p Partition) (int64, error) {
	end, err := c.End(ctx, p)
	if err != nil {
		return 0, err
	}
	var stable int64
	for waits := newBackOff(longestWait/4, markerTimeout); ; {
		found, err := c.listOffset(ctx, p, kafka.LastOffset, true)
		stable = found.Offset
		if err != nil || stable >= end {
			return end, err
		}
		wait := waits.NextBackOff()
		if wait == backoff.Stop {
			break
		}
		if sleep.For(ctx, wait) != nil {
			return 0, ctx.Err()
		}
	}
	// A marker counts even if it is past the end, because it may commit records that are before the end.
	for from, last := stable, end; from < last; {
		sawCommitted := false
		f, next, err := c.fetch(ctx, p, from, end, fetchBytes, false, func(r Stored) { sawCommitted = sawCommitted || r.Offset < end })
		if err != nil || sawCommitted || f.sawMarker || next == from {
			return end, err
		}
		if from == stable {
			last = f.end
		}
		from = next
	}
	return stable, nil
}

// Start returns the first offset that the partition still has.
func (c *Client) Start(ctx context.Context, p Partition) (int64, error) {
	found, err := c.listOffset(ctx, p, kafka.FirstOffset, false)
	return found.Offset, err
}

// After returns the offset and the time of the first record whose timestamp is t or later. If there is none, it
// returns the last stable offset and the zero time.
func (c *Client) After(ctx context.Context, p Partition, t time.Time) (int64, time.Time, error) {
	stable, err := c.listOffset(ctx, p, kafka.LastOffset, true) // This comes first, so that no new record is skipped.
	if err != nil {
		return 0, time.Time{}, err
	}
	found, err := c.listOffset(ctx, p, max(0, t.UnixMilli()), true)
	if err != nil || found.Offset < 0 {
		return stable.Offset, time.Time{}, err
	}
	return found.Offset, time.UnixMilli(found.Timestamp), nil
}

func (c *Client) listOffset(ctx context.Context, p Partition, which int64, readCommitted bool) (found listoffsets.ResponsePartition, err error) {
	request := &listoffsets.Request{ReplicaID: -1, IsolationLevel: isolation(readCommitted), Topics: []listoffsets.RequestTopic{{
		Topic: p.Topic, Partitions: []listoffsets.RequestPartition{{Partition: p.Index, Timestamp: which}},
	}}}
	err = c.retryAtLeader(ctx, p, func(l leader) error {
		request.Topics[0].Partitions[0].CurrentLeaderEpoch = l.epoch
		reply, err := call[*listoffsets.Response](ctx, c, l.addr, request)
		if err != nil {
			return err
		}
		if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
			return errIncomplete
		}
		found = reply.Topics[0].Partitions[0]
		if found.ErrorCode == 0 && which == kafka.LastOffset && !readCommitted {
			c.noteCaughtUp(p, l)
		}
		return brokerError(found.ErrorCode, OpDescribe, p.Topic, "")
	})
	return found, err
}

// epochEndVersion is the oldest version of OffsetForLeaderEpoch that Kafka 4 accepts. kafka-go has no codec for it.
const epochEndVersion = 2

// EpochEnd returns the offset after the last record that has this leader epoch or an earlier one. A reader uses it to
// find out whether the log was truncated. The result is not known if the leader has not reached that epoch, or if the
// service keeps no epochs.
func (c *Client) EpochEnd(ctx context.Context, p Partition, epoch int32) (end int64, known bool, err error) {
	err = c.retryAtLeader(ctx, p, func(l leader) error {
		request := be.AppendUint32(nil, 1) // one topic
		request = append(be.AppendUint16(request, uint16(len(p.Topic))), p.Topic...)
		request = be.AppendUint32(request, 1) // one partition
		request = be.AppendUint32(request, uint32(p.Index))
		request = be.AppendUint32(request, uint32(l.epoch))
		request = be.AppendUint32(request, uint32(epoch))
		var body []byte
		err := c.exchange(ctx, l.addr, protocol.OffsetForLeaderEpoch, func(cn *conn) (err error) {
			body, err = cn.rawRoundTrip(protocol.OffsetForLeaderEpoch, epochEndVersion, request)
			return err
		})
		if err == nil {
			end, err = parseEpochEnd(body, p)
		}
		return err
	})
	if errors.Is(err, kafka.UnsupportedVersion) {
		return 0, false, nil
	}
	return end, err == nil && end >= 0, err
}

func parseEpochEnd(body []byte, p Partition) (int64, error) {
	c := cursor{rest: body}
	c.take(4) // the throttle time
	topics := c.fixed(4)
	c.take(c.fixed(2)) // the topic
	partitions := c.fixed(4)
	code := int16(c.fixed(2))
	c.take(4 + 4) // the partition's index, and the epoch that the leader found
	end := c.fixed(8)
	if c.bad || topics != 1 || partitions != 1 {
		return 0, errIncomplete
	}
	return end, brokerError(code, OpDescribe, p.Topic, "")
}
