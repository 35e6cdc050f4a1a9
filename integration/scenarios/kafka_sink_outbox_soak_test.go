//go:build soak

package scenarios

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
)

// publishesEachChangeOnceUnderFaults does the same with one broker, which crashes and comes back.
func TestSoakOutboxOutlastsKillsAndFailovers(t *testing.T) {
	e := newKafkaSinkEnv(t, integration.StartReplicaSet(t), integration.StartKafka(t, integration.Brokers(3)))
	e.config.Lease, e.config.Extra = "10s", ""
	e.addOutboxSink(e.kafka.Brokers(), "")
	p := e.start()
	stopWrites := e.startOutboxWrites()
	for _, topic := range []string{e.outboxTopic(), "tidemark." + e.config.Name + ".messages.checkpoint"} {
		e.awaitMorePublished()
		e.kafka.KillLeader(topic, 0)
		e.awaitMorePublished()
		p.Kill()
		p = e.start()
		e.awaitMorePublished()
		e.kafka.Restart()
	}
	written := stopWrites()
	e.tidemark(0, "wait")
	e.stop(p)
	e.wantEachEventOnce(written)
}
