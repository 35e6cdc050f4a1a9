package kafkawire

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
)

const (
	defaultClientID = "tidemark"
	// answerTimeout is how long a connection may carry nothing, beyond the time for which its request lets the broker wait.
	answerTimeout = 10 * time.Second
	// brokerTimeout is how long a broker may wait for its replicas or its controller.
	brokerTimeout = 10 * time.Second
	// requestTimeout bounds a request whose bytes keep moving, but slowly.
	requestTimeout = 2 * time.Minute
	// rawCorrelationID marks a request whose reply is parsed here. protocol.Conn counts its own from 1.
	rawCorrelationID = 0
)

// silenceLimit returns how long a connection may carry nothing while a request of that kind is under way.
func silenceLimit(key protocol.ApiKey) time.Duration {
	switch key {
	case protocol.JoinGroup, protocol.SyncGroup:
		return rebalanceTimeout + answerTimeout
	case protocol.Produce, protocol.InitProducerId, protocol.AddPartitionsToTxn, protocol.EndTxn, protocol.CreateTopics, protocol.ListOffsets:
		return brokerTimeout + answerTimeout
	case protocol.Fetch:
		return longestFetchWait + answerTimeout
	default:
		return answerTimeout
	}
}

// watchedSocket fails a read or a write that moves no bytes for its limit.
type watchedSocket struct {
	net.Conn
	limit time.Duration
}

func (s *watchedSocket) Read(b []byte) (int, error)  { return s.watch(s.Conn.Read, b) }
func (s *watchedSocket) Write(b []byte) (int, error) { return s.watch(s.Conn.Write, b) }

func (s *watchedSocket) watch(move func([]byte) (int, error), b []byte) (int, error) {
	_ = s.SetDeadline(time.Now().Add(s.limit)) // This fails only on a closed socket, and then so does the move.
	n, err := move(b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = s.Close() // After an error kafka-go reads on, to skip the rest of the reply, and would wait as long again.
		err = fmt.Errorf("the connection was silent for %s: %w", s.limit, context.DeadlineExceeded)
	}
	return n, err
}

// conn carries one request at a time.
type conn struct {
	*protocol.Conn
	clientID    string
	socket      *watchedSocket // closed directly, since closing TLS writes and so can block
	versions    map[protocol.ApiKey]int16
	hasTopicIDs bool
	expires     time.Time // when the broker would want a new login, if ever
	lastUsed    time.Time
	// mutedUntil is when the broker will read from the connection again, after it has throttled a request.
	mutedUntil time.Time
}

func (cn *conn) mute(throttle time.Duration) { cn.mutedUntil = time.Now().Add(throttle) }

func milliseconds(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// dial opens a connection, and logs it in unless l is nil.
func (c *Client) dial(ctx context.Context, addr string, l *login) (*conn, error) {
	opened, err := c.dialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	socket := &watchedSocket{Conn: opened, limit: answerTimeout}
	host, _, _ := net.SplitHostPort(addr) // The dial has succeeded, so the address is valid.
	var stream net.Conn = socket
	if c.tls != nil {
		config := c.tls.Clone()
		if config.ServerName == "" {
			config.ServerName = host
		}
		stream = tls.Client(socket, config)
	}
	clientID := cmp.Or(c.ID, defaultClientID)
	cn := &conn{Conn: protocol.NewConn(stream, clientID), clientID: clientID, socket: socket}
	err = cn.withContext(ctx, func() error {
		if secure, ok := stream.(*tls.Conn); ok {
			if err := secure.HandshakeContext(ctx); err != nil {
				return fmt.Errorf("TLS handshake: %w", err)
			}
		}
		if err := cn.negotiate(); err != nil || l == nil {
			return err
		}
		return l.run(ctx, cn)
	})
	return cn, err
}

// withContext runs an exchange, and interrupts it when ctx ends. After any error it closes the connection.
func (cn *conn) withContext(ctx context.Context, exchange func() error) error {
	stop := context.AfterFunc(ctx, cn.close)
	err := ctx.Err()
	if err == nil {
		err = exchange()
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		cn.close()
	}
	return err
}

func (cn *conn) close() { _ = cn.socket.Close() } // There is nothing to flush.

// rawRoundTrip sends a request for which kafka-go has no codec, and returns the reply as rawReply does.
func (cn *conn) rawRoundTrip(key protocol.ApiKey, version uint16, body []byte) ([]byte, error) {
	request := be.AppendUint16(be.AppendUint16(make([]byte, 4), uint16(key)), version)
	request = be.AppendUint16(be.AppendUint32(request, rawCorrelationID), uint16(len(cn.clientID)))
	request = append(append(request, cn.clientID...), body...)
	be.PutUint32(request, uint32(len(request)-4))
	if _, err := cn.Write(request); err != nil {
		return nil, err
	}
	reply, cutShort, err := cn.rawReply()
	if cutShort {
		return nil, errMalformed
	}
	return reply, err
}

// rawReply reads a reply, and returns what follows its correlation id. Of a reply that is larger than MaxReadBytes it
// returns only the start.
func (cn *conn) rawReply() (body []byte, cutShort bool, err error) {
	var head [8]byte
	if _, err := io.ReadFull(cn, head[:]); err != nil {
		return nil, false, err
	}
	size := int64(be.Uint32(head[:])) - 4
	if size < 0 || be.Uint32(head[4:]) != rawCorrelationID {
		return nil, false, errMalformed
	}
	kept := size
	if size > MaxReadBytes {
		kept = fetchBytes
	}
	body = make([]byte, kept)
	if _, err := io.ReadFull(cn, body); err != nil {
		return nil, false, err
	}
	_, err = io.CopyN(io.Discard, cn, size-kept)
	return body, kept < size, err
}

func (cn *conn) negotiate() error {
	reply, err := cn.RoundTrip(new(apiversions.Request))
	if err != nil {
		return err
	}
	cn.versions = map[protocol.ApiKey]int16{}
	for _, api := range reply.(*apiversions.Response).ApiKeys {
		key := protocol.ApiKey(api.ApiKey)
		cn.versions[key] = key.SelectVersion(api.MinVersion, api.MaxVersion)
		cn.hasTopicIDs = cn.hasTopicIDs || (key == protocol.Metadata && api.MinVersion <= topicIDVersion && topicIDVersion <= api.MaxVersion)
	}
	if _, offered := cn.versions[protocol.Heartbeat]; offered {
		cn.versions[protocol.Heartbeat] = 0 // In later versions, kafka-go reads the throttle time as the error code.
	}
	cn.SetVersions(cn.versions)
	return nil
}
