package kafkawire

import (
	"context"
	"errors"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

const (
	fetchVersion = 10 // the first version that can return zstd, in Kafka 2.1
	fetchBytes   = 1 << 20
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
	var extent Extent
	for readCommitted := true; ; {
		f, next, err := c.fetch(ctx, p, from, minEnd, fetchBytes, readCommitted, visit)
		if err != nil {
			return extent, err
		}
		from = next
		if readCommitted && from >= f.stable {
			extent.Stable, readCommitted = f.stable, false
		}
		extent.End = f.end
		if from >= f.end {
			return extent, nil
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

func (c *Client) fetch(ctx context.Context, p Partition, from, minEnd int64, limit int32, readCommitted bool, visit func(Stored)) (f fetchReply, next int64, err error) {
	err = c.retry(ctx, func() (err error) {
		f, err = c.fetchOnce(ctx, p, from, limit, readCommitted, 0)
		if errors.Is(err, kafka.OffsetOutOfRange) {
			if start, startErr := c.Start(ctx, p); startErr == nil && start > from {
				from = start
				return errIncomplete
			}
		}
		if err != nil {
			return err
		}
		if f.end < minEnd {
			return errIncomplete
		}
		next, err = f.visitRecords(from, readCommitted, visit)
		if err == nil && next == from && from < f.stable {
			return errIncomplete
		}
		return err
	})
	return f, next, err
}

func (c *Client) fetchOnce(ctx context.Context, p Partition, from int64, limit int32, readCommitted bool, wait time.Duration) (fetchReply, error) {
	addr, err := c.leader(ctx, p)
	if err != nil {
		return fetchReply{}, err
	}
	request := &fetch.Request{ReplicaID: -1, MaxBytes: limit, SessionEpoch: -1, Topics: []fetch.RequestTopic{{
		Topic:      p.Topic,
		Partitions: []fetch.RequestPartition{{Partition: p.Index, CurrentLeaderEpoch: -1, FetchOffset: from, LogStartOffset: -1, PartitionMaxBytes: limit}},
	}}}
	request.IsolationLevel, request.MinBytes, request.MaxWaitTime = isolation(readCommitted), 1, int32(wait.Milliseconds())
	var body []byte
	err = c.exchange(ctx, addr, protocol.Fetch, func(cn *conn) (err error) {
		if cn.versions[protocol.Fetch] < fetchVersion {
			return &Error{Code: kafka.UnsupportedVersion, Op: OpRead, Name: p.Topic}
		}
		if err = protocol.WriteRequest(cn, fetchVersion, rawCorrelationID, clientID, request); err == nil {
			body, err = cn.rawReply()
		}
		return err
	})
	if err != nil {
		return fetchReply{}, err
	}
	f, err := parseFetch(body)
	if err != nil {
		return f, err
	}
	return f, brokerError(f.code, OpRead, p.Topic, "")
}

func isolation(readCommitted bool) int8 {
	if readCommitted {
		return int8(kafka.ReadCommitted)
	}
	return int8(kafka.ReadUncommitted)
}
