package kafkawire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
)

const (
	// A member asks for a session timeout of firstSession, and doubles it while the broker rejects it as too short.
	firstSession, longestSession = 3 * time.Second, 5 * time.Minute
	// rebalanceTimeout is how long a rebalance waits for the members to join again.
	rebalanceTimeout = 15 * time.Second
	protocolType     = "consumer"
	noGeneration     = -1
)

// Group is one member of a consumer group. Commit may be called concurrently with the other methods.
//
// kafka-go's ConsumerGroup does not fit: its leader makes brokers create any topic that has been deleted, it needs at
// least one topic, and it cannot be stopped while it joins.
type Group struct {
	client *Client
	id     string
	// strategy must be the same in all members, or the broker rejects the new member.
	strategy string
	session  time.Duration

	mu         sync.Mutex
	member     string
	generation int32
}

// Group returns a member that has not joined the group yet. It does no I/O.
func (c *Client) Group(id, strategy string) *Group {
	return &Group{client: c, id: id, strategy: strategy, session: firstSession, generation: noGeneration}
}

// Session returns how long the group waits for a silent member.
func (g *Group) Session() time.Duration { return g.session }

// Join takes part in a rebalance, and returns the partitions that are assigned to this member. The map holds the
// number of partitions of each topic that the member subscribes to.
func (g *Group) Join(ctx context.Context, topics map[string]int) ([]Partition, error) {
	subscription, err := encodeSubscription(topics)
	for err == nil {
		var assigned []Partition
		assigned, err = g.joinOnce(ctx, subscription)
		switch {
		case errors.Is(err, kafka.InvalidSessionTimeout) && g.session < longestSession:
			g.session, err = 2*g.session, nil
		case errors.Is(err, kafka.MemberIDRequired), errors.Is(err, kafka.RebalanceInProgress), Expelled(err):
			err = nil
		default:
			return assigned, err
		}
	}
	return nil, err
}

func (g *Group) joinOnce(ctx context.Context, subscription []byte) ([]Partition, error) {
	member, _ := g.membership()
	joined, err := callGroup(ctx, g, &joingroup.Request{
		GroupID: g.id, MemberID: member, ProtocolType: protocolType,
		SessionTimeoutMS: int32(g.session.Milliseconds()), RebalanceTimeoutMS: int32(rebalanceTimeout.Milliseconds()),
		Protocols: []joingroup.RequestProtocol{{Name: g.strategy, Metadata: subscription}},
	}, func(r *joingroup.Response) int16 { return r.ErrorCode })
	if err == nil || errors.Is(err, kafka.MemberIDRequired) {
		g.setMembership(joined.MemberID, joined.GenerationID)
	}
	if err != nil {
		return nil, err
	}
	assignments, err := assign(joined.Members) // Only the group's leader is given the members.
	if err != nil {
		return nil, err
	}
	synced, err := callGroup(ctx, g, &syncgroup.Request{
		GroupID: g.id, MemberID: joined.MemberID, GenerationID: joined.GenerationID,
		ProtocolType: protocolType, ProtocolName: g.strategy, Assignments: assignments,
	}, func(r *syncgroup.Response) int16 { return r.ErrorCode })
	if err != nil {
		return nil, err
	}
	return decodeAssignment(synced.Assignments)
}

// Heartbeat sends a heartbeat, which keeps the membership. After an error the member must Join again.
func (g *Group) Heartbeat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, g.session)
	defer cancel()
	member, generation := g.membership()
	_, err := callGroup(ctx, g, &heartbeat.Request{GroupID: g.id, MemberID: member, GenerationID: generation},
		func(r *heartbeat.Response) int16 { return r.ErrorCode })
	return err
}

// Probe returns an error if the user may not join the group, and changes nothing. It sends any broker a heartbeat for
// an unknown member, since brokers check the ACL first. Asking for the coordinator could create __consumer_offsets.
func (g *Group) Probe(ctx context.Context) error {
	reply, err := callAny[*heartbeat.Response](ctx, g.client, &heartbeat.Request{GroupID: g.id, MemberID: defaultClientID, GenerationID: noGeneration})
	if err == nil && kafka.Error(reply.ErrorCode) == kafka.GroupAuthorizationFailed {
		err = brokerError(reply.ErrorCode, opGroup, g.id, "")
	}
	return err
}

// Expelled reports whether err says that the group has removed the member.
func Expelled(err error) bool {
	return errors.Is(err, kafka.UnknownMemberId) || errors.Is(err, kafka.IllegalGeneration)
}

// Leave leaves the group, so that the other members need not wait for the session timeout.
func (g *Group) Leave(ctx context.Context) error {
	member, _ := g.membership()
	if member == "" {
		return nil
	}
	g.setMembership("", noGeneration)
	_, err := callGroup(ctx, g, &leavegroup.Request{GroupID: g.id, MemberID: member, Members: []leavegroup.RequestMember{{MemberID: member}}},
		func(r *leavegroup.Response) int16 { return r.ErrorCode })
	return err
}

// Commit stores the offset of a partition's next record. If this member has not joined, the broker accepts the offset
// only while the group is empty.
func (g *Group) Commit(ctx context.Context, p Partition, next int64) error {
	member, generation := g.membership()
	request := &offsetcommit.Request{
		GroupID: g.id, MemberID: member, GenerationID: generation, RetentionTimeMs: -1,
		Topics: []offsetcommit.RequestTopic{{Name: p.Topic, Partitions: []offsetcommit.RequestPartition{
			{PartitionIndex: p.Index, CommittedOffset: next, CommittedLeaderEpoch: -1},
		}}},
	}
	return g.client.retry(ctx, func() error {
		_, err := callGroup(ctx, g, request, func(r *offsetcommit.Response) int16 {
			if len(r.Topics) != 1 || len(r.Topics[0].Partitions) != 1 {
				return int16(kafka.Unknown)
			}
			return r.Topics[0].Partitions[0].ErrorCode
		})
		return err
	})
}

func (g *Group) membership() (member string, generation int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.member, g.generation
}

func (g *Group) setMembership(member string, generation int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.member, g.generation = member, generation
}

// callGroup sends one request to the group's coordinator.
func callGroup[Reply protocol.Message](ctx context.Context, g *Group, request protocol.Message, code func(Reply) int16) (reply Reply, err error) {
	addr, err := g.client.coordinator(ctx, coordinatorKey{g.id, kafka.CoordinatorKeyTypeConsumer}, opGroup)
	if err == nil {
		reply, err = call[Reply](ctx, g.client, addr, request)
	}
	if err == nil {
		err = brokerError(code(reply), opGroup, g.id, "")
	}
	g.client.forgetRoutes(err)
	// An OffsetCommit runs concurrently with Join, so its error may be about an earlier member id.
	if errors.Is(err, kafka.UnknownMemberId) && request.ApiKey() != protocol.OffsetCommit {
		g.setMembership("", noGeneration)
	}
	return reply, err
}

// encodeSubscription returns a subscription whose user data has each topic's number of partitions, in four bytes.
// The group's leader then needs no metadata. A member that sees a number change starts a rebalance by joining again.
func encodeSubscription(topics map[string]int) ([]byte, error) {
	subscription := consumer.Subscription{Topics: slices.Sorted(maps.Keys(topics))}
	for _, topic := range subscription.Topics {
		subscription.UserData = be.AppendUint32(subscription.UserData, uint32(topics[topic]))
	}
	return protocol.Marshal(0, subscription)
}

// assign gives each partition to the member that has the fewest so far, among those that have subscribed to it.
// That balances each topic as well as the total.
func assign(members []joingroup.ResponseMember) ([]syncgroup.RequestAssignment, error) {
	slices.SortFunc(members, func(a, b joingroup.ResponseMember) int { return cmp.Compare(a.MemberID, b.MemberID) })
	subscribed, partitionCounts := make([]map[string]int32, len(members)), map[string]int32{}
	for i, m := range members {
		var subscription consumer.Subscription
		if err := protocol.Unmarshal(m.Metadata, 0, &subscription); err != nil || len(subscription.UserData) < 4*len(subscription.Topics) {
			return nil, fmt.Errorf("the subscription of the group's member %s cannot be read", m.MemberID)
		}
		subscribed[i] = map[string]int32{}
		for j, topic := range subscription.Topics {
			subscribed[i][topic] = int32(be.Uint32(subscription.UserData[4*j:]))
			partitionCounts[topic] = max(partitionCounts[topic], subscribed[i][topic])
		}
	}
	assignments, load := make([]consumer.Assignment, len(members)), make([]int, len(members))
	for _, topic := range slices.Sorted(maps.Keys(partitionCounts)) {
		taken := make([][]int32, len(members))
		for index := range partitionCounts[topic] {
			best := -1
			for i := range members {
				if index < subscribed[i][topic] && (best < 0 || load[i] < load[best]) {
					best = i
				}
			}
			taken[best], load[best] = append(taken[best], index), load[best]+1
		}
		for i, partitions := range taken {
			if len(partitions) > 0 {
				assignments[i].AssignedPartitions = append(assignments[i].AssignedPartitions, consumer.TopicPartition{Topic: topic, Partitions: partitions})
			}
		}
	}
	var all []syncgroup.RequestAssignment
	for i, assignment := range assignments {
		data, err := protocol.Marshal(0, assignment)
		if err != nil {
			return nil, err
		}
		all = append(all, syncgroup.RequestAssignment{MemberID: members[i].MemberID, Assignment: data})
	}
	return all, nil
}

func decodeAssignment(data []byte) (partitions []Partition, err error) {
	var assignment consumer.Assignment
	if err := protocol.Unmarshal(data, 0, &assignment); err != nil {
		return nil, fmt.Errorf("read the group's assignment: %w", err)
	}
	for _, t := range assignment.AssignedPartitions {
		for _, index := range t.Partitions {
			partitions = append(partitions, Partition{Topic: t.Topic, Index: index})
		}
	}
	return partitions, nil
}
