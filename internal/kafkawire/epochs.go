package kafkawire

import (
	"context"
	"errors"
	"math"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
)

// epochEndVersion is the oldest version of OffsetForLeaderEpoch that Kafka 4 accepts. kafka-go has no codec for it.
const epochEndVersion = 2

// EpochEnd returns the offset after the last record that has this leader epoch or an earlier one. A reader uses it to
// find out whether the log was truncated. The result is not known if the leader has not reached that epoch, or if the
// service keeps no epochs.
func (c *Client) EpochEnd(ctx context.Context, p Partition, epoch int32) (end int64, known bool, err error) {
	request := be.AppendUint32(nil, 1) // one topic
	request = append(be.AppendUint16(request, uint16(len(p.Topic))), p.Topic...)
	request = be.AppendUint32(request, 1) // one partition
	request = be.AppendUint32(request, uint32(p.Index))
	request = be.AppendUint32(request, math.MaxUint32) // -1, which accepts any current epoch
	request = be.AppendUint32(request, uint32(epoch))

	err = c.retryAtLeader(ctx, p, func(addr string) error {
		var body []byte
		err := c.exchange(ctx, addr, protocol.OffsetForLeaderEpoch, func(cn *conn) (err error) {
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
