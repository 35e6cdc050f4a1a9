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
	fetchVersion = 10 // the first that may return zstd, in Kafka 2.1
	fetchBytes   = 1 << 20

	latest, earliest = -1, -2 // ListOffsets's timestamps
)

// Extent is how far a scan got.
type Extent struct {
	// Stable is the last stable offset: every transaction before it has been settled.
	Stable int64
	// End is the high watermark.
	End int64
}

// End returns the partition's high watermark. A new leader answers only once its own has caught up
// with all that was acknowledged.
func (c *Client) End(ctx context.Context, p Partition) (int64, error) {
	return c.offset(ctx, p, latest)
}

// Scan calls see, in order, with the records from an offset to the partition's end: those of the
// transactions committed before the last stable offset, and all that are in no transaction. So unlike
// a read_committed consumer it sees past an open transaction.
//
// It follows the end as that moves. A record that compaction removes meanwhile is then never missed
// together with the one that replaced it.
//
// It waits for the end to be at least at reached, which End has given: a new leader answers a fetch
// while its high watermark is still behind what was acknowledged.
func (c *Client) Scan(ctx context.Context, p Partition, from, reached int64, see func(Stored)) (Extent, error) {
	var extent Extent
	for readCommitted := true; ; {
		f, next, err := c.fetch(ctx, p, from, reached, fetchBytes, readCommitted, see)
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

// Range calls see, in order, with the committed records from one offset to another, and maybe with later ones.
// A Scan must have found both to be before the last stable offset.
func (c *Client) Range(ctx context.Context, p Partition, from, to int64, see func(Stored)) error {
	for from <= to {
		_, next, err := c.fetch(ctx, p, from, to+1, fetchBytes, true, see)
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

func (c *Client) fetch(ctx context.Context, p Partition, from, reached int64, limit int32, readCommitted bool, see func(Stored)) (f fetched, next int64, err error) {
	err = c.retry(ctx, func() (err error) {
		f, err = c.fetchOnce(ctx, p, from, limit, readCommitted, 0)
		if errors.Is(err, kafka.OffsetOutOfRange) {
			if start, startErr := c.offset(ctx, p, earliest); startErr == nil && start > from {
				from = start
				return errIncomplete
			}
		}
		if err != nil {
			return err
		}
		if f.end < reached {
			return errIncomplete
		}
		next, err = f.visit(from, readCommitted, see)
		if err == nil && next == from && from < f.stable {
			return errIncomplete
		}
		return err
	})
	return f, next, err
}

func (c *Client) fetchOnce(ctx context.Context, p Partition, from int64, limit int32, readCommitted bool, wait time.Duration) (fetched, error) {
	addr, err := c.leader(ctx, p)
	if err != nil {
		return fetched{}, err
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
		if err = protocol.WriteRequest(cn, fetchVersion, rawCorrelation, clientID, request); err == nil {
			body, err = cn.rawReply()
		}
		return err
	})
	if err != nil {
		return fetched{}, err
	}
	f, err := parseFetch(body)
	if err != nil {
		return f, err
	}
	return f, refusal(f.code, OpRead, p.Topic, "")
}

func isolation(readCommitted bool) int8 {
	if readCommitted {
		return int8(kafka.ReadCommitted)
	}
	return int8(kafka.ReadUncommitted)
}
