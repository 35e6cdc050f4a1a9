package kafkawire

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
)

// This file has the requests that tell a reader what may have become of a log while it was away.

// epochEndVersion is the oldest version of OffsetForLeaderEpoch that Kafka 4 accepts. kafka-go has no codec for it.
const epochEndVersion = 2

// EpochEnd returns the offset at which the leader's log stops having records of a leader epoch or an earlier one.
// The result is not known if the leader has not reached that epoch, or if the service keeps no epochs.
func (c *Client) EpochEnd(ctx context.Context, p Partition, epoch int32) (end int64, known bool, err error) {
	err = c.retry(ctx, func() error {
		addr, err := c.leader(ctx, p)
		if err != nil {
			return err
		}
		var body []byte
		err = c.exchange(ctx, addr, protocol.OffsetForLeaderEpoch, func(cn *conn) (err error) {
			if _, err = cn.Write(epochEndRequest(p, epoch)); err == nil {
				body, err = cn.rawReply()
			}
			return err
		})
		if err != nil {
			return err
		}
		end, err = parseEpochEnd(body, p)
		return err
	})
	if errors.Is(err, kafka.UnsupportedVersion) {
		return 0, false, nil
	}
	return end, err == nil && end >= 0, err
}

func epochEndRequest(p Partition, epoch int32) []byte {
	request := be.AppendUint16(be.AppendUint16(make([]byte, 4), uint16(protocol.OffsetForLeaderEpoch)), epochEndVersion)
	request = append(be.AppendUint16(be.AppendUint32(request, rawCorrelation), uint16(len(clientID))), clientID...)
	request = be.AppendUint32(request, 1) // one topic
	request = append(be.AppendUint16(request, uint16(len(p.Topic))), p.Topic...)
	request = be.AppendUint32(request, 1) // one partition
	request = be.AppendUint32(request, uint32(p.Index))
	request = be.AppendUint32(request, math.MaxUint32) // -1, which accepts any current epoch
	request = be.AppendUint32(request, uint32(epoch))
	be.PutUint32(request, uint32(len(request)-4))
	return request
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
	return end, refusal(code, OpDescribe, p.Topic, "")
}

// DefaultTombstoneLife is Kafka's default for delete.retention.ms.
const DefaultTombstoneLife = 24 * time.Hour

// Compaction is what a topic's settings say about compaction.
type Compaction struct {
	// Enabled says that cleanup.policy includes compact.
	Enabled bool
	// TombstoneLife is delete.retention.ms: a tombstone stays at least this long after compaction has first met it.
	TombstoneLife time.Duration
}

// Compaction reads a topic's settings, which takes the right DescribeConfigs.
func (c *Client) Compaction(ctx context.Context, topic string) (Compaction, error) {
	var entries []describeconfigs.ResponseConfigEntry
	err := c.retry(ctx, func() error {
		reply, err := callAny[*describeconfigs.Response](ctx, c, &describeconfigs.Request{Resources: []describeconfigs.RequestResource{{
			ResourceType: topicResource, ResourceName: topic, ConfigNames: []string{"cleanup.policy", "delete.retention.ms"},
		}}})
		if err != nil {
			return err
		}
		if len(reply.Resources) != 1 {
			return errIncomplete
		}
		entries = reply.Resources[0].ConfigEntries
		return refusal(reply.Resources[0].ErrorCode, OpDescribeConfigs, topic, "")
	})
	settings := Compaction{TombstoneLife: DefaultTombstoneLife}
	for _, entry := range entries {
		switch entry.ConfigName {
		case "cleanup.policy":
			settings.Enabled = strings.Contains(entry.ConfigValue, "compact")
		case "delete.retention.ms":
			millis, err := strconv.ParseInt(entry.ConfigValue, 10, 64)
			if err != nil {
				return settings, fmt.Errorf("delete.retention.ms of the topic %s: %w", topic, err)
			}
			const longest = math.MaxInt64 / int64(time.Millisecond)
			settings.TombstoneLife = time.Duration(min(millis, longest)) * time.Millisecond
		}
	}
	return settings, err
}
