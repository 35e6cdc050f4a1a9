//go:build soak

package kafka_test

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
)

func TestSoakLeadersKilledUnderLoad(t *testing.T) {
	r := newRig(t, integration.StartKafka(t, integration.Brokers(3)), integration.StartReplicaSet(t), "soak")
	s := r.shop()
	s.start(r.name, r.sink(kafka.Config{}, byCustomer(r.name)))
	s.awaitApplied(r.name, 0)
	s.start(r.name, r.sink(kafka.Config{}, byCustomer(r.name)))
	stop := s.keepPlacing(20)
	for _, topic := range []string{r.name, r.checkpointTopic()} {
		s.awaitApplied(r.name, s.awaitApplied(r.name, 0)+1000)
		r.cluster.KillLeader(topic, 0)
		s.awaitApplied(r.name, s.awaitApplied(r.name, 0)+1000)
		r.cluster.Restart()
	}
	stop()
	s.wantEveryOrder(r.name, false)
}

func TestSoakAQuotaIsHeeded(t *testing.T) {
	publishesUnderAQuota(newRig(t, integration.StartKafka(t, integration.Auth()), integration.StartReplicaSet(t), "quota"), 1000)
}

// The broker closes the connection for a larger request, as Event Hubs does at about 1 MB.
func TestSoakRequestsShrinkToTheBrokersLimit(t *testing.T) {
	r := newRig(t, integration.StartKafka(t, integration.KafkaSetting("socket.request.max.bytes", "300000")), integration.StartReplicaSet(t), "small")
	s := r.shop()
	s.start(r.name, r.sink(kafka.Config{}, padded(r.name, 10_000)))
	s.awaitApplied(r.name, 0)
	r.must(s.place(t.Context(), 1000))
	s.wantEveryOrder(r.name, false)
}
