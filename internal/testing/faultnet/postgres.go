package faultnet

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	postgresHeaderBytes = 5 // a type, then a length that counts itself
	postgresMaxBytes    = 1 << 30

	commandComplete = 'C'
	readyForQuery   = 'Z'
)

var errCommitReplyLost = errors.New("the reply to a commit was dropped")

// PostgresLink is a Link that can also lose the reply to a commit.
type PostgresLink struct {
	*Link

	mu     sync.Mutex
	losses []loss
}

// loss is a commit's reply that is yet to be dropped.
type loss struct {
	needsInsert bool
	lost        chan struct{}
}

// NewPostgres opens a link to the first host of a postgres:// URL. The link's
// URL turns TLS off, because the link has to read the server's replies.
func NewPostgres(serverURL string) (*PostgresLink, error) {
	// The parsers' errors would quote the URL, password and all.
	u, urlErr := url.Parse(serverURL)
	config, configErr := pgconn.ParseConfig(serverURL)
	if urlErr != nil || configErr != nil || !strings.HasPrefix(u.Scheme, "postgres") || strings.HasPrefix(config.Host, "/") {
		return nil, errors.New("a link to Postgres needs a postgres:// URL with a TCP host")
	}
	l := &PostgresLink{Link: newLink()}
	l.newReaders = func() (requests, replies messageReader) { return readBytes, (&postgresReplies{link: l}).read }
	var err error
	u.Host, err = l.route(net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))))
	if err != nil {
		l.Close()
		return nil, err
	}
	query := u.Query()
	for _, name := range []string{"host", "port", "sslnegotiation", "sslrootcert", "channel_binding"} {
		query.Del(name)
	}
	query.Set("sslmode", "disable")
	// Postgres URLs do not take + for a space.
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	l.url = u.String()
	return l, nil
}

// LoseCommitReply lets the next COMMIT of a transaction take effect, drops its
// reply and breaks that connection. The channel is closed once the transaction
// has committed and the reply is dropped. Each call loses one reply.
func (l *PostgresLink) LoseCommitReply() <-chan struct{} { return l.addLoss(false) }

// LoseInsertCommitReply is LoseCommitReply for the next transaction that has
// run an INSERT or a COPY. It passes over those that only store a stream's progress.
func (l *PostgresLink) LoseInsertCommitReply() <-chan struct{} { return l.addLoss(true) }

func (l *PostgresLink) addLoss(needsInsert bool) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	lost := make(chan struct{})
	l.losses = append(l.losses, loss{needsInsert: needsInsert, lost: lost})
	return lost
}

func (l *PostgresLink) takeLoss(inserted bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.losses) == 0 || l.losses[0].needsInsert && !inserted {
		return false
	}
	close(l.losses[0].lost)
	l.losses = l.losses[1:]
	return true
}

// postgresReplies follows the server's side of one connection. That side looks
// the same for simple, prepared and pipelined statements, and it says COMMIT
// only once a transaction has committed: a failed one says ROLLBACK.
type postgresReplies struct {
	link          *PostgresLink
	started       bool
	inTransaction bool
	inserted      bool // since the last BEGIN
}

func (p *postgresReplies) read(buf []byte, r *bufio.Reader) ([]byte, error) {
	if !p.started {
		p.started = true
		// A client that asks for TLS in spite of the URL gets a bare byte.
		switch first, err := r.Peek(1); {
		case err != nil:
			return buf, err
		case first[0] == 'N':
			return readExactly(buf, r, 1)
		case first[0] == 'S':
			return buf, errors.New("a link cannot forward TLS")
		}
	}
	header, err := r.Peek(postgresHeaderBytes)
	if err != nil {
		return buf, err
	}
	kind, length := header[0], binary.BigEndian.Uint32(header[1:])
	if length < postgresHeaderBytes-1 || length > postgresMaxBytes {
		return buf, errors.New("the server does not speak the Postgres protocol")
	}
	longer, err := readExactly(buf, r, 1+int(length))
	if err != nil {
		return buf, err
	}
	if p.commits(kind, longer[len(buf)+postgresHeaderBytes:]) && p.link.takeLoss(p.inserted) {
		return buf, errCommitReplyLost
	}
	return longer, nil
}

// commits reports whether a message ends a transaction with a commit. A stray
// COMMIT outside any transaction gets the same tag, and does not count.
func (p *postgresReplies) commits(kind byte, body []byte) bool {
	was := p.inTransaction
	switch kind {
	case readyForQuery:
		p.inTransaction = string(body) != "I"
	case commandComplete:
		p.inserted = p.inserted || bytes.HasPrefix(body, []byte("INSERT ")) || bytes.HasPrefix(body, []byte("COPY "))
		switch string(body) {
		case "BEGIN\x00", "START TRANSACTION\x00":
			p.inTransaction, p.inserted = true, false
		case "COMMIT\x00":
			p.inTransaction = false
			return was
		}
	}
	return false
}
