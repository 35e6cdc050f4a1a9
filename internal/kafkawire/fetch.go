package kafkawire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

const (
	fetchVersion = 10 // the first version that can return zstd, in Kafka 2.1
	fetchBytes   = 1 << 20
	// These bound how long a broker may wait when a fetch is repeated because its reply lacked records.
	firstRemoteWait, longestFetchWait = 500 * time.Millisecond, 5 * time.Second
)

// Extent is where a partition ended when it was read.
type Extent struct {
	// Stable is the last stable offset: every transaction before it has been committed or aborted.
	Stable int64
	// End is the high watermark.
	End int64
}

// End returns the partition's high watermark. A new leader answers only once its high watermark covers every
// acknowledged write.
func (c *Client) End(ctx context.Context, p Partition) (int64, error) {
	found, err := c.listOffset(ctx, p, kafka.LastOffset, false)
	return found.Offset, err
}

// Scan calls visit, in order, with the records from an offset to the partition's end. These are the records of
// transactions that committed before the last stable offset, and all records that are in no transaction. So unlike a
// read_committed consumer, Scan reads past an open transaction.
//
// Scan follows the end as it moves. If compaction removes a record meanwhile, Scan reads the one that replaced it.
//
// Scan waits for the high watermark to reach minEnd, which should come from End. A new leader answers a fetch even
// while its high watermark is behind the acknowledged writes.
func (c *Client) Scan(ctx context.Context, p Partition, from, minEnd int64, visit func(Stored)) (Extent, error) {
	f, next, err := c.fetch(ctx, p, from, minEnd, fetchBytes, true, visit)
	if err != nil {
		return Extent{}, err
	}
	return c.finishScan(ctx, p, f, next, minEnd, visit)
}

// ScanAgain is Scan without the round trip of End, for a partition whose leader has answered End before. The high
// watermark never falls within one leader epoch, so that leader's still covers every acknowledged write.
//
// If the partition has another leader, if it ends before minEnd or if the first fetch fails, ScanAgain visits nothing
// and reports that it has not started. The caller must then use End and Scan.
func (c *Client) ScanAgain(ctx context.Context, p Partition, from, minEnd int64, visit func(Stored)) (_ Extent, started bool, _ error) {
	l, known := c.caughtUpLeader(p)
	if !known {
		return Extent{}, false, nil
	}
	f, err := c.fetchFrom(ctx, l, &fetchRequest{partition: p, from: from, readCommitted: true}, int32(c.fetchLimit.apply(fetchBytes)))
	if err != nil || f.end < minEnd {
		c.forgetCaughtUp(p)
		return Extent{}, false, nil //nolint:nilerr // End and Scan retry, and report the error if it lasts
	}
	next, err := f.visitRecords(from, true, visit)
	if err != nil {
		return Extent{}, true, err
	}
	extent, err := c.finishScan(ctx, p, f, next, f.end, visit)
	return extent, true, err
}

// finishScan continues a scan from the offset at which its first fetch has ended.
func (c *Client) finishScan(ctx context.Context, p Partition, f fetchReply, from, minEnd int64, visit func(Stored)) (extent Extent, err error) {
	for readCommitted := true; ; {
		if readCommitted && from >= f.stable {
			extent.Stable, readCommitted = f.stable, false
		}
		extent.End = f.end
		if from >= f.end {
			return extent, nil
		}
		f, from, err = c.fetch(ctx, p, from, minEnd, fetchBytes, readCommitted, visit)
		if err != nil {
			return extent, err
		}
	}
}

// Range calls visit, in order, with the committed records from one offset to another, and maybe with later ones.
// A Scan must have found both offsets to be before the last stable offset.
func (c *Client) Range(ctx context.Context, p Partition, from, to int64, visit func(Stored)) error {
	for from <= to {
		_, next, err := c.fetch(ctx, p, from, to+1, fetchBytes, true, visit)
		if err != nil || next == from {
			return err
		}
		from = next
	}
	return nil
}

// At returns the committed record at an offset, unless compaction or retention has removed it.
func (c *Client) At(ctx context.Context, p Partition, offset int64) (record Stored, found bool, err error) {
	// A broker sends the first batch whole, however few bytes are asked for.
	_, _, err = c.fetch(ctx, p, offset, 0, 1, true, func(r Stored) {
		if r.Offset == offset {
			record, found = r, true
		}
	})
	return record, found, err
}

func (c *Client) fetch(ctx context.Context, p Partition, from, minEnd int64, limit int, readCommitted bool, visit func(Stored)) (f fetchReply, next int64, err error) {
	request := &fetchRequest{partition: p, from: from, limit: limit, readCommitted: readCommitted}
	err = c.retry(ctx, func() (err error) {
		f, err = c.tryFetch(ctx, request)
		if errors.Is(err, kafka.OffsetOutOfRange) {
			if start, startErr := c.Start(ctx, p); startErr == nil && start > request.from {
				request.from = start
				return errIncomplete
			}
		}
		if err != nil {
			return err
		}
		if f.end < minEnd {
			return errIncomplete
		}
		next, err = f.visitRecords(request.from, readCommitted, visit)
		if err == nil && next == request.from && next < f.stable {
			return request.waitLonger()
		}
		return err
	})
	return f, next, err
}

// fetchRequest is a fetch of one partition, which changes from one try to the next.
type fetchRequest struct {
	partition     Partition
	from          int64
	limit         int
	readCommitted bool
	wait          time.Duration

	wasThrottled, wasOutOfRange bool
}

// waitLonger is for a reply that lacks records which the partition has. In Kafka 3.6 and 3.7, a read from tiered storage
// gets only as long as the fetch may wait, and is given up after that.
func (r *fetchRequest) waitLonger() error {
	r.wait = min(max(2*r.wait, firstRemoteWait), longestFetchWait)
	return fmt.Errorf("%w: it has no record from offset %d of %s-%d, which may be in tiered storage that is slow or down",
		errIncomplete, r.from, r.partition.Topic, r.partition.Index)
}

// tryFetch is one try of a fetch. If the broker throttles it, tryFetch pauses as it was asked to before it returns.
func (c *Client) tryFetch(ctx context.Context, r *fetchRequest) (fetchReply, error) {
	limit := c.fetchLimit.apply(r.limit)
	f, err := c.fetchOnce(ctx, r, int32(limit))
	c.readThrottle.extend(f.throttle)
	switch {
	case f.throttle > 0 && errors.Is(err, errIncomplete):
		if r.wasThrottled { // A broker returns a fetch only if all of it fits into what is left of the quota.
			c.fetchLimit.shrink(limit, minFetchBytes, smallFetchesLast)
		}
		r.wasThrottled = true
		_ = pause(ctx, min(f.throttle, longestFetchPause)) // The caller notices the end of ctx.
		return f, &ThrottledError{Topic: r.partition.Topic, Pause: f.throttle}
	case errors.Is(err, kafka.OffsetOutOfRange) && !r.wasOutOfRange:
		// The log of a leader that has been replaced ends early, so this is believed only with new metadata.
		r.wasOutOfRange = true
		c.expireMetadata()
		return c.tryFetch(ctx, r)
	}
	return f, err
}

func (c *Client) fetchOnce(ctx context.Context, r *fetchRequest, limit int32) (fetchReply, error) {
	l, err := c.leader(ctx, r.partition)
	if err != nil {
		return fetchReply{}, err
	}
	return c.fetchFrom(ctx, l, r, limit)
}

func (c *Client) fetchFrom(ctx context.Context, l leader, r *fetchRequest, limit int32) (f fetchReply, _ error) {
	p := r.partition
	request := &fetch.Request{ReplicaID: -1, MaxBytes: limit, SessionEpoch: -1, Topics: []fetch.RequestTopic{{
		Topic:      p.Topic,
		Partitions: []fetch.RequestPartition{{Partition: p.Index, CurrentLeaderEpoch: l.epoch, FetchOffset: r.from, LogStartOffset: -1, PartitionMaxBytes: limit}},
	}}}
	request.IsolationLevel, request.MinBytes, request.MaxWaitTime = isolation(r.readCommitted), 1, int32(r.wait.Milliseconds())
	var unreadable error
	err := c.exchange(ctx, l.addr, protocol.Fetch, func(cn *conn) error {
		if cn.versions[protocol.Fetch] < fetchVersion {
			return &Error{Code: kafka.UnsupportedVersion, Op: OpRead, Name: p.Topic}
		}
		if err := protocol.WriteRequest(cn, fetchVersion, rawCorrelationID, cn.clientID, request); err != nil {
			return err
		}
		body, cutShort, err := cn.rawReply()
		if err == nil {
			f, unreadable = parseFetch(body, cutShort)
			cn.mute(f.throttle)
		}
		return err
	})
	return f, cmp.Or(err, unreadable, brokerError(f.code, OpRead, p.Topic, ""))
}

func isolation(readCommitted bool) int8 {
	if readCommitted {
		return int8(kafka.ReadCommitted)
	}
	return int8(kafka.ReadUncommitted)
}
