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

// Heal ends Cut, Stall or Slow, and delivers what was held back.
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
