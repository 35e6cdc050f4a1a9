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
	// rawCorrelation marks a request whose reply is parsed here. protocol.Conn counts its own from 1.
	rawCorrelation = 0
)

// conn carries one request at a time.
type conn struct {
	*protocol.Conn
	socket   net.Conn // closed directly, since closing TLS writes and so can block
	versions map[protocol.ApiKey]int16
	topicIDs bool
	expires  time.Time // when the broker would want a new login, if ever
	lastUsed time.Time
}

func (c *Client) dial(ctx context.Context, addr string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(addr) // it was dialled, so it splits
	stream := socket
	if c.tls != nil {
		config := c.tls.Clone()
		if config.ServerName == "" {
			config.ServerName = host
		}
		stream = tls.Client(socket, config)
	}
	cn := &conn{Conn: protocol.NewConn(stream, clientID), socket: socket}
	err = cn.within(ctx, func() error {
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

// within runs an exchange that ends with ctx. After an error the connection is closed.
func (cn *conn) within(ctx context.Context, exchange func() error) error {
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

func (cn *conn) close() { _ = cn.socket.Close() } // nothing is left to flush

// rawReply returns what follows the correlation id of a reply.
func (cn *conn) rawReply() ([]byte, error) {
	var head [8]byte
	if _, err := io.ReadFull(cn, head[:]); err != nil {
		return nil, err
	}
	size := be.Uint32(head[:])
	if size < 4 || size > maxInflated || be.Uint32(head[4:]) != rawCorrelation {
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
		cn.topicIDs = cn.topicIDs || (key == protocol.Metadata && api.MinVersion <= topicIDVersion && topicIDVersion <= api.MaxVersion)
	}
	if _, offered := cn.versions[protocol.Heartbeat]; offered {
		cn.versions[protocol.Heartbeat] = 0 // in later ones kafka-go takes the throttle time for the error code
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
		return refusal(r.ErrorCode, OpLogIn, name, fmt.Sprintf("the listener offers %q", r.Mechanisms))
	}
	session, answer, err := mechanism.Start(ctx)
	for done := false; err == nil && !done; {
		reply, err = cn.RoundTrip(&saslauthenticate.Request{AuthBytes: answer})
		if err != nil {
			return err
		}
		r := reply.(*saslauthenticate.Response)
		if r.ErrorCode != 0 {
			return refusal(r.ErrorCode, OpLogIn, name, r.ErrorMessage)
		}
		if r.SessionLifetimeMs > 0 {
			cn.expires = time.Now().Add(time.Duration(r.SessionLifetimeMs) * time.Millisecond / 2)
		}
		done, answer, err = session.Next(ctx, r.AuthBytes)
	}
	if err != nil {
		return refusal(int16(kafka.SASLAuthenticationFailed), OpLogIn, name, err.Error())
	}
	return nil
}
