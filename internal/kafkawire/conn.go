package kafkawire

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
)

const (
	clientID       = "tidemark"
	connectTimeout = 10 * time.Second
	// brokerTimeout is how long a broker may wait for its replicas or its controller.
	brokerTimeout  = 15 * time.Second
	requestTimeout = 2 * brokerTimeout
	// rawCorrelationID marks a request whose reply is parsed here. protocol.Conn counts its own from 1.
	rawCorrelationID = 0
)

// conn carries one request at a time.
type conn struct {
	*protocol.Conn
	socket      net.Conn // closed directly, since closing TLS writes and so can block
	versions    map[protocol.ApiKey]int16
	hasTopicIDs bool
	expires     time.Time // when the broker would want a new login, if ever
	lastUsed    time.Time
}

func (c *Client) dial(ctx context.Context, addr string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(addr) // The dial has succeeded, so the address is valid.
	stream := socket
	if c.tls != nil {
		config := c.tls.Clone()
		if config.ServerName == "" {
			config.ServerName = host
		}
		stream = tls.Client(socket, config)
	}
	cn := &conn{Conn: protocol.NewConn(stream, clientID), socket: socket}
	err = cn.withContext(ctx, func() error {
		if secure, ok := stream.(*tls.Conn); ok {
			if err := secure.HandshakeContext(ctx); err != nil {
				return fmt.Errorf("TLS handshake: %w", err)
			}
		}
		if err := cn.negotiate(); err != nil || c.sasl == nil {
			return err
		}
		number, _ := strconv.Atoi(port)
		return cn.logIn(sasl.WithMetadata(ctx, &sasl.Metadata{Host: host, Port: number}), c.sasl)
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
	request = be.AppendUint16(be.AppendUint32(request, rawCorrelationID), uint16(len(clientID)))
	request = append(append(request, clientID...), body...)
	be.PutUint32(request, uint32(len(request)-4))
	if _, err := cn.Write(request); err != nil {
		return nil, err
	}
	return cn.rawReply()
}

// rawReply reads a reply, and returns what follows its correlation id.
func (cn *conn) rawReply() ([]byte, error) {
	var head [8]byte
	if _, err := io.ReadFull(cn, head[:]); err != nil {
		return nil, err
	}
	size := be.Uint32(head[:])
	if size < 4 || size > maxReplyBytes || be.Uint32(head[4:]) != rawCorrelationID {
		return nil, errMalformed
	}
	body := make([]byte, size-4)
	_, err := io.ReadFull(cn, body)
	return body, err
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

func (cn *conn) logIn(ctx context.Context, mechanism sasl.Mechanism) error {
	name := mechanism.Name()
	reply, err := cn.RoundTrip(&saslhandshake.Request{Mechanism: name})
	if err != nil {
		return err
	}
	if r := reply.(*saslhandshake.Response); r.ErrorCode != 0 {
		return brokerError(r.ErrorCode, opLogIn, name, fmt.Sprintf("the listener offers %q", r.Mechanisms))
	}
	session, answer, err := mechanism.Start(ctx)
	for done := false; err == nil && !done; {
		reply, err = cn.RoundTrip(&saslauthenticate.Request{AuthBytes: answer})
		if err != nil {
			return err
		}
		r := reply.(*saslauthenticate.Response)
		if r.ErrorCode != 0 {
			return brokerError(r.ErrorCode, opLogIn, name, r.ErrorMessage)
		}
		if r.SessionLifetimeMs > 0 {
			cn.expires = time.Now().Add(time.Duration(r.SessionLifetimeMs) * time.Millisecond / 2)
		}
		done, answer, err = session.Next(ctx, r.AuthBytes)
	}
	if err != nil {
		return &Error{Code: kafka.SASLAuthenticationFailed, Op: opLogIn, Name: name, Message: err.Error()}
	}
	return nil
}
