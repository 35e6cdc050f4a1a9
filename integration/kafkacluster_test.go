//go:build soak

package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestSoakKafkaClusterOutlivesALeader(t *testing.T) {
	ownServers(t)
	began := time.Now()
	k := StartKafka(t, Brokers(3))
	t.Logf("the cluster started in %v", time.Since(began))
	topic, link := newTopic(t, k, 1), k.Link()
	describe := func() kadm.PartitionDetail {
		metadata, err := kadm.NewClient(dialKafka(t, k.Brokers())).Metadata(t.Context(), topic)
		noError(t, err)
		return metadata.Topics[topic].Partitions[0]
	}
	client := dialKafka(t, link.Brokers(), onlyThrough(t, link), kgo.TransactionalID(topic))
	transact(t, client, kgo.TryCommit, topic, "a")

	before := describe()
	k.KillLeader(topic, 0)
	if after := describe(); after.Leader == before.Leader || len(after.ISR) != 2 {
		t.Errorf("the partition went from %+v to %+v, want another leader and two in sync", before, after)
	}
	transact(t, client, kgo.TryCommit, topic, "b")
	wantValues(t, k, topic, "a", "b")
	wantErrorText(t, k.killLeader(t.Context(), topic, 0), "no majority")

	k.Restart()
	if healed := describe(); len(healed.ISR) != 3 {
		t.Errorf("%v are in sync after the restart, want all three", healed.ISR)
	}
	wantValues(t, k, topic, "a", "b")

	leaderSeenBy := func(broker string) int32 {
		view, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), dialKafka(t, []string{broker}).SeedBrokers()[0])
		noError(t, err)
		at := slices.IndexFunc(view.Topics, func(described kmsg.MetadataResponseTopic) bool { return *described.Topic == topic })
		return view.Topics[at].Partitions[0].Leader
	}
	isolated := k.IsolateLeader(topic, 0)
	isolatedID := int32(slices.Index(k.Brokers(), isolated) + 1)
	for _, broker := range k.Brokers() {
		if leader := leaderSeenBy(broker); (leader == isolatedID) != (broker == isolated) {
			t.Errorf("%s says that %d leads, and %s (%d) is cut off", broker, leader, isolated, isolatedID)
		}
	}
	k.Rejoin()
	if healed := describe(); len(healed.ISR) != 3 {
		t.Errorf("%v are in sync after the broker rejoined, want all three", healed.ISR)
	}
	wantValues(t, k, topic, "a", "b")
}
