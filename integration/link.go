package integration

import (
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
)

// Link is a network path to a server that a test can break: a TCP proxy on
// loopback, open until the test ends. Give its URL to the code under test, and
// keep the server's own for the workload and the assertions.
//
// Its methods cannot fail, and may be called from any goroutine. Of Cut, Stall,
// Slow and Heal, the last one called is in force.
type Link struct{ link *faultnet.Link }

// URL reaches the server through the link, also from another process.
func (l *Link) URL() string { return l.link.URL() }

// Cut resets every connection, and each new one as soon as it is made.
func (l *Link) Cut() { l.link.Cut() }

// Stall holds back all bytes and leaves connections open, as if the peer were
// frozen or its host gone. Neither side learns if the other closes.
func (l *Link) Stall() { l.link.Stall() }

// Slow delays all bytes by d in each direction, so a round trip by twice that.
func (l *Link) Slow(d time.Duration) { l.link.Slow(d) }

// Silence makes the connections that are open now deliver nothing more, as when a firewall
// has forgotten them. Neither side learns if the other closes. New connections work.
func (l *Link) Silence() { l.link.Silence() }

// SilenceAfter is Silence for one connection: the next on which the client sends text, such as a
// command's name or a value in a row. The server gets that request, and its reply is the first
// thing to be lost. The channel is closed once that has happened.
func (l *Link) SilenceAfter(text string) (silent <-chan struct{}) { return l.link.SilenceAfter(text) }

// Heal ends every fault. It delivers what Stall or Slow held back, and resets the silent connections.
func (l *Link) Heal() { l.link.Heal() }

// PostgresLink is a Link to Postgres.
type PostgresLink struct {
	*Link
	postgres *faultnet.PostgresLink
}

// LoseCommitReply lets the next COMMIT on the link take effect, drops its reply
// and breaks that connection, so that the client cannot know the outcome. The
// channel is closed once that transaction has committed. Each call loses one
// reply. A statement that commits by itself, outside a transaction, does not count.
func (l *PostgresLink) LoseCommitReply() (lost <-chan struct{}) { return l.postgres.LoseCommitReply() }

// LeadTo resets every connection, and leads new ones to a standby until Heal, as a load balancer or
// a DNS name can during a failover. The connections made in the meantime stay on the standby.
func (l *PostgresLink) LeadTo(standby *PostgresStandby) { l.link.Detour(standby.server.Address()) }

// KafkaLink is like a [Link], but covers all the brokers of a Kafka cluster.
// A client that starts from its Brokers connects to them only through the link.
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

// Silence is [Link.Silence].
func (l *KafkaLink) Silence() { l.link.Silence() }

// SilenceAfter is [Link.SilenceAfter].
func (l *KafkaLink) SilenceAfter(text string) (silent <-chan struct{}) {
	return l.link.SilenceAfter(text)
}

// Heal is [Link.Heal].
func (l *KafkaLink) Heal() { l.link.Heal() }

// LoseCommitReply lets the next commit of a transaction on the link succeed,
// drops its reply and breaks that connection, so that the client cannot know the
// outcome. The channel is closed once that transaction has committed. Each call
// loses one reply. An abort, or a commit that the broker refuses, does not count.
func (l *KafkaLink) LoseCommitReply() (lost <-chan struct{}) { return l.link.LoseCommitReply() }
