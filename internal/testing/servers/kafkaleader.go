package servers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// KillLeader kills the broker that leads a partition with SIGKILL, and waits
// until the others have taken over all that it led and that has a copy. It
// refuses if too few controllers would be left to choose a leader.
func (k *Kafka) KillLeader(ctx context.Context, topic string, partition int32) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	leader, err := k.replaceableLeader(ctx, topic, partition)
	if err != nil {
		return err
	}
	leader.kill()
	return k.settle(ctx)
}

// replaceableLeader returns the broker that leads a partition, once another one could take over from it.
func (k *Kafka) replaceableLeader(ctx context.Context, topic string, partition int32) (*broker, error) {
	live := k.live()
	if len(live)-1 <= len(k.brokers)/2 {
		return nil, fmt.Errorf("losing one of %d live brokers in %d would leave no majority to choose a leader", len(live), len(k.brokers))
	}
	var leader *broker
	err := live[0].awaitView(ctx, fmt.Sprintf("the leader of %s/%d", topic, partition), func(view *kmsg.MetadataResponse) error {
		p, ok := findPartition(view, topic, partition)
		at := slices.IndexFunc(live, func(b *broker) bool { return b.id == int(p.Leader) })
		switch {
		case !ok:
			return errors.New("there is no such partition")
		case len(p.Replicas) < 2:
			return permanentError{errors.New("the partition has one replica, so no other broker could lead it")}
		case at < 0 || len(p.ISR) < 2:
			return errors.New("it has no live leader with a follower in sync")
		}
		leader = live[at]
		return nil
	})
	return leader, err
}

func findPartition(view *kmsg.MetadataResponse, topic string, partition int32) (kmsg.MetadataResponseTopicPartition, bool) {
	for _, t := range view.Topics {
		for _, p := range t.Partitions {
			if *t.Topic == topic && p.Partition == partition {
				return p, true
			}
		}
	}
	return kmsg.MetadataResponseTopicPartition{}, false
}

// live returns the brokers that are running and not cut off.
func (k *Kafka) live() []*broker {
	return slices.DeleteFunc(slices.Clone(k.brokers), func(b *broker) bool { return !b.running() || b == k.isolated })
}

// settle waits until each live broker knows who is alive, and has every replica
// on a live broker in sync behind a live leader.
func (k *Kafka) settle(ctx context.Context) error {
	live := k.live()
	alive := func(id int32) bool {
		return slices.ContainsFunc(live, func(b *broker) bool { return b.id == int(id) })
	}
	settled := func(view *kmsg.MetadataResponse) error {
		if len(view.Brokers) != len(live) {
			return fmt.Errorf("it lists %d brokers, and %d are running", len(view.Brokers), len(live))
		}
		for _, t := range view.Topics {
			for _, p := range t.Partitions {
				for _, id := range p.Replicas {
					if alive(id) && (!alive(p.Leader) || !slices.Contains(p.ISR, id)) {
						return fmt.Errorf("%s/%d has the leader %d, with %v in sync", *t.Topic, p.Partition, p.Leader, p.ISR)
					}
				}
			}
		}
		return nil
	}
	for _, b := range live {
		if err := b.awaitView(ctx, b.name+" to see the whole cluster", settled); err != nil {
			return b.withLog(err)
		}
	}
	return nil
}

// awaitView waits until check accepts this broker's own view of the cluster.
func (b *broker) awaitView(ctx context.Context, what string, check func(*kmsg.MetadataResponse) error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(address(b.ports.plain)))
	if err != nil {
		return err
	}
	defer client.Close()
	return poll(ctx, what, func(ctx context.Context) error {
		view, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		if err != nil {
			return err
		}
		return check(view)
	})
}
