package kafkawire

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
)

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
