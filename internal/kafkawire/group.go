package kafkawire

import (
	"context"
	"errors"
	"sync"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
)

const (
	// A member asks for firstSession, and for twice as much each time that the broker finds that too short.
	firstSession, longestSession = 3 * time.Second, 5 * time.Minute
	protocolType                 = "consumer"
	noGeneration                 = -1
)

// Group is one member's side of a consumer group. Commit may be called beside the other methods.
//
// kafka-go's ConsumerGroup would not do: whichever member leads it makes brokers create any topic that has
// been deleted, it cannot be without a topic, and it cannot be stopped while it joins.
type Group struct {
	client *Client
	id     string
	// strategy must be the same in all members, or the broker refuses the newcomer.
	strategy string
	session  time.Duration

	mu          sync.Mutex
	coordinator string
	member      string
	generation  int32
}

// Group does no I/O.
func (c *Client) Group(id, strategy string) *Group {
	return &Group{client: c, id: id, strategy: strategy, session: firstSession, generation: noGeneration}
}

// Session returns how long the group waits for a silent member.
func (g *Group) Session() time.Duration { return g.session }

// Join takes part in a rebalance, offering to read topics with so many partitions, and returns this member's share.
func (g *Group) Join(ctx context.Context, topics map[string]int) ([]Partition, error) {
	offer, err := encodeOffer(topics)
	for err == nil {
		var share []Partition
		share, err = g.joinOnce(ctx, offer)
		switch {
		case errors.Is(err, kafka.InvalidSessionTimeout) && g.session < longestSession:
			g.session, err = 2*g.session, nil
		case errors.Is(err, kafka.MemberIDRequired), errors.Is(err, kafka.RebalanceInProgress), Expelled(err):
			err = nil
		default:
			return share, err
		}
	}
	return nil, err
}

func (g *Group) joinOnce(ctx context.Context, offer []byte) ([]Partition, error) {
	member, _ := g.standing()
	joined, err := ask(ctx, g, &joingroup.Request{
		GroupID: g.id, MemberID: member, ProtocolType: protocolType,
		SessionTimeoutMS: int32(g.session.Milliseconds()), RebalanceTimeoutMS: int32(brokerTimeout.Milliseconds()),
		Protocols: []joingroup.RequestProtocol{{Name: g.strategy, Metadata: offer}},
	}, func(r *joingroup.Response) int16 { return r.ErrorCode })
	if err == nil || errors.Is(err, kafka.MemberIDRequired) {
		g.stand(joined.MemberID, joined.GenerationID)
	}
	if err != nil {
		return nil, err
	}
	shares, err := assign(joined.Members) // only the leader is given any
	if err != nil {
		return nil, err
	}
	synced, err := ask(ctx, g, &syncgroup.Request{
		GroupID: g.id, MemberID: joined.MemberID, GenerationID: joined.GenerationID,
		ProtocolType: protocolType, ProtocolName: g.strategy, Assignments: shares,
	}, func(r *syncgroup.Response) int16 { return r.ErrorCode })
	if err != nil {
		return nil, err
	}
	return decodeShare(synced.Assignments)
}

// Beat keeps the membership. After an error the member must Join again.
func (g *Group) Beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, g.session)
	defer cancel()
	member, generation := g.standing()
	_, err := ask(ctx, g, &heartbeat.Request{GroupID: g.id, MemberID: member, GenerationID: generation},
		func(r *heartbeat.Response) int16 { return r.ErrorCode })
	return err
}

// Probe returns an error if the user may not join, and changes nothing. It sends the heartbeat of nobody to
// any broker, which checks the right before all else. Asking for the coordinator could create the groups' topic.
func (g *Group) Probe(ctx context.Context) error {
	reply, err := callAny[*heartbeat.Response](ctx, g.client, &heartbeat.Request{GroupID: g.id, MemberID: clientID, GenerationID: noGeneration})
	if err == nil && kafka.Error(reply.ErrorCode) == kafka.GroupAuthorizationFailed {
		err = refusal(reply.ErrorCode, OpJoin, g.id, "")
	}
	return err
}

// Expelled reports whether err says that the group has gone on without the member.
func Expelled(err error) bool {
	return errors.Is(err, kafka.UnknownMemberId) || errors.Is(err, kafka.IllegalGeneration)
}

// Leave saves the others the wait for the session's end.
func (g *Group) Leave(ctx context.Context) error {
	member, _ := g.standing()
	if member == "" {
		return nil
	}
	g.stand("", noGeneration)
	_, err := ask(ctx, g, &leavegroup.Request{GroupID: g.id, MemberID: member, Members: []leavegroup.RequestMember{{MemberID: member}}},
		func(r *leavegroup.Response) int16 { return r.ErrorCode })
	return err
}

// Commit stores the offset of a partition's next record. From one that is no member, the broker takes it
// only while the group has none.
func (g *Group) Commit(ctx context.Context, p Partition, next int64) error {
	member, generation := g.standing()
	request := &offsetcommit.Request{
		GroupID: g.id, MemberID: member, GenerationID: generation, RetentionTimeMs: -1,
		Topics: []offsetcommit.RequestTopic{{Name: p.Topic, Partitions: []offsetcommit.RequestPartition{
			{PartitionIndex: p.Index, CommittedOffset: next, CommittedLeaderEpoch: -1},
		}}},
	}
	return g.client.retry(ctx, func() error {
		_, err := ask(ctx, g, request, func(r *offsetcommit.Response) int16 {
			if len(r.Topics) != 1 || len(r.Topics[0].Partitions) != 1 {
				return int16(kafka.Unknown)
			}
			return r.Topics[0].Partitions[0].ErrorCode
		})
		return err
	})
}

func (g *Group) standing() (member string, generation int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.member, g.generation
}

func (g *Group) stand(member string, generation int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.member, g.generation = member, generation
}

// ask sends one request to the group's coordinator.
func ask[Reply protocol.Message](ctx context.Context, g *Group, request protocol.Message, code func(Reply) int16) (reply Reply, err error) {
	g.mu.Lock()
	addr := g.coordinator
	g.mu.Unlock()
	if addr == "" {
		addr, err = g.client.findCoordinator(ctx, g.id, groupCoordinator, OpJoin)
	}
	if err == nil {
		reply, err = call[Reply](ctx, g.client, addr, request)
	}
	if err == nil {
		err = refusal(code(reply), OpJoin, g.id, "")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.coordinator = addr
	if retriable(err) {
		g.coordinator = ""
	}
	if errors.Is(err, kafka.UnknownMemberId) && request.ApiKey() != protocol.OffsetCommit { // whose answer may be to an earlier member
		g.member, g.generation = "", noGeneration
	}
	return reply, err
}
