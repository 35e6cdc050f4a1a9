package integration

import (
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
)

// KafkaLink is what a [Link] is, for all the brokers of a Kafka cluster at once.
// A client that starts from its Brokers learns of no way round it.
type KafkaLink struct{ link *faultnet.KafkaLink }

// Link opens a new link to the cluster's plaintext listeners.
func (k *Kafka) Link() *KafkaLink {
	k.t.Helper()
	link, err := faultnet.NewKafka(k.brokers)
	if err != nil {
		k.t.Fatal(err)
	}
	k.t.Cleanup(link.Close)
	return &KafkaLink{link}
}

// Brokers reach the cluster through the link, also from another process.
func (l *KafkaLink) Brokers() []string { return l.link.Brokers() }

// Cut is [Link.Cut].
func (l *KafkaLink) Cut() { l.link.Cut() }

// Stall is [Link.Stall].
func (l *KafkaLink) Stall() { l.link.Stall() }

// Slow is [Link.Slow].
func (l *KafkaLink) Slow(d time.Duration) { l.link.Slow(d) }

// Heal is [Link.Heal].
func (l *KafkaLink) Heal() { l.link.Heal() }

// LoseCommitReply lets the next commit of a transaction on the link succeed,
// drops its reply and breaks that connection, so that the client cannot know the
// outcome. The channel is closed once that transaction has committed. Each call
// loses one reply. An abort, or a commit that the broker refuses, does not count.
func (l *KafkaLink) LoseCommitReply() (lost <-chan struct{}) { return l.link.LoseCommitReply() }
