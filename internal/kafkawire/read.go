package kafkawire

import (
	"context"
	"time"

	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

const (
	// pageBytes bounds a Page once it is decompressed, but for its last batch.
	pageBytes = 1 << 20
	// markerGrace is how long a commit that was acknowledged may take to show in its partitions.
	markerGrace = 3 * time.Second
)

// Page is a run of a partition's committed records. It may have none.
type Page struct {
	Records []Stored
	// Next is where the following page starts: past any markers, aborted records and gaps.
	Next int64
	// Holes are the offsets before Next that compaction has removed, in order.
	Holes []Hole
	// FirstEpoch and LastEpoch are the leader epochs of the first and the last batch, if the page has moved on at all.
	FirstEpoch, LastEpoch int32
	Extent
}

// Hole is the offsets from First up to, and not including, Next.
type Hole struct{ First, Next int64 }

// Read returns the committed records from an offset on, as a read_committed consumer should see them. The
// broker waits up to wait for some. An offset outside the log is an Error with the code OffsetOutOfRange.
func (c *Client) Read(ctx context.Context, p Partition, from int64, wait time.Duration) (page Page, err error) {
	err = c.retry(ctx, func() error {
		f, err := c.fetchOnce(ctx, p, from, fetchBytes, true, wait)
		if err != nil {
			return err
		}
		page, err = f.page(from)
		if err == nil && page.Next == from && from < f.stable {
			return errIncomplete
		}
		return err
	})
	return page, err
}

// page collects the records of a read_committed fetch from an offset on.
func (f *fetched) page(from int64) (page Page, err error) {
	page.Extent = Extent{Stable: f.stable, End: f.end}
	expected := from
	present := func(first, next int64) {
		if first > expected {
			page.Holes = append(page.Holes, Hole{First: expected, Next: first})
		}
		expected = max(expected, next)
	}
	batches, size := 0, 0
	f.seeBatch = func(b batchHeader) {
		if batches == 0 {
			page.FirstEpoch = b.epoch
		}
		batches++
		page.LastEpoch = b.epoch
		if b.hidden {
			present(b.first, b.next)
		}
	}
	page.Next, err = f.visit(from, true, func(r Stored) {
		const overhead = 104 // of a Stored
		present(r.Offset, r.Offset+1)
		size += overhead + len(r.Key) + len(r.Value)
		page.Records, f.enough = append(page.Records, r), size >= pageBytes
	})
	present(page.Next, page.Next)
	return page, err
}

// Committed returns an offset before which lies every record that is committed now. It is the high
// watermark, unless all that holds a reader back from there is transactions that stay open.
func (c *Client) Committed(ctx context.Context, p Partition) (int64, error) {
	end, err := c.End(ctx, p)
	if err != nil {
		return 0, err
	}
	var stable int64
	for began, wait := time.Now(), firstWait; ; wait = min(2*wait, longestWait/4) {
		found, err := c.listOffset(ctx, p, latest, true)
		stable = found.Offset
		if err != nil || stable >= end {
			return end, err
		}
		if time.Since(began) > markerGrace {
			break
		}
		if sleep.For(ctx, wait) != nil {
			return 0, ctx.Err()
		}
	}
	// A marker counts even past the end, where it may close records that lie before that.
	for from, last := stable, end; from < last; {
		plain := false
		f, next, err := c.fetch(ctx, p, from, end, fetchBytes, false, func(r Stored) { plain = plain || r.Offset < end })
		if err != nil || plain || f.marked || next == from {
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
	return c.offset(ctx, p, earliest)
}

// After returns the offset and the time of the first record that is stamped t or later. If none is, it
// returns the last stable offset and the zero time.
func (c *Client) After(ctx context.Context, p Partition, t time.Time) (int64, time.Time, error) {
	stable, err := c.listOffset(ctx, p, latest, true) // first, so that a record written meanwhile is not passed
	if err != nil {
		return 0, time.Time{}, err
	}
	found, err := c.listOffset(ctx, p, max(0, t.UnixMilli()), true)
	if err != nil || found.Offset < 0 {
		return stable.Offset, time.Time{}, err
	}
	return found.Offset, time.UnixMilli(found.Timestamp), nil
}

func (c *Client) offset(ctx context.Context, p Partition, which int64) (int64, error) {
	found, err := c.listOffset(ctx, p, which, false)
	return found.Offset, err
}

func (c *Client) listOffset(ctx context.Context, p Partition, which int64, readCommitted bool) (found listoffsets.ResponsePartition, err error) {
	request := &listoffsets.Request{ReplicaID: -1, IsolationLevel: isolation(readCommitted), Topics: []listoffsets.RequestTopic{{
		Topic: p.Topic, Partitions: []listoffsets.RequestPartition{{Partition: p.Index, CurrentLeaderEpoch: -1, Timestamp: which}},
	}}}
	err = c.retry(ctx, func() error {
		addr, err := c.leader(ctx, p)
		if err != nil {
			return err
		}
		reply, err := call[*listoffsets.Response](ctx, c, addr, request)
		if err != nil {
			return err
		}
		if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
			return errIncomplete
		}
		found = reply.Topics[0].Partitions[0]
		return refusal(found.ErrorCode, OpDescribe, p.Topic, "")
	})
	return found, err
}
