//go:build soak

package integration

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestKafkaClusterOutlivesALeader(t *testing.T) {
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
}
