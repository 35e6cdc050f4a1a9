// Package kafkawire is the Kafka client of the Kafka sink and source. It exists because kafka-go has no transactional
// producer, and does not return a fetch's list of aborted transactions, without which a reader cannot skip their
// records. It also adds topic ids, leader epochs, and a consumer group member that never creates a topic.
//
// It uses kafka-go's message codecs, compression, SASL and partitioner, but has its own connections. kafka-go's
// Transport answers Metadata from a cache that a leader's error does not refresh, and lets a request continue after
// its context has ended.
package kafkawire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/tlserr"
)

const (
	// maxIdle is shorter than the time after which common load balancers silently drop a connection.
	maxIdle = 3 * time.Minute
	// maxMuted is the longest throttle for which a connection is kept.
	maxMuted = 5 * time.Second
	// maxClientID leaves most of the allowance for the headers of a request that writes records.
	maxClientID = 255
)

// Client talks to one cluster. It is safe for concurrent use, and has no goroutine of its own.
//
// Each request has a connection to itself, and never one that a broker has muted. So a lease or a group's heartbeat
// does not wait behind throttled records.
type Client struct {
	// MaxRequestBytes bounds a request that writes records. With 0, they are kept to about defaultRequestBytes, and a
	// larger record is sent alone. Set it before the first request.
	MaxRequestBytes int
	// ID is the client id that brokers log and apply quotas to, by default tidemark. Set it before the first request.
	ID string

	tls         *tls.Config
	sasl        sasl.Mechanism
	dialContext func(ctx context.Context, network, addr string) (net.Conn, error)

	requestLimit, fetchLimit    learnedLimit
	writeThrottle, readThrottle throttle

	mu sync.Mutex
	// live holds the cluster's brokers, first the one with the newest metadata. In both lists, one that fails moves to the end.
	live, configured []string
	idle             map[string][]*conn
	topics           map[string]*knownTopic
	coordinators     map[coordinatorKey]string
	caughtUp         map[Partition]leader // the leaders that have answered End
	clusterID        string
	refreshedAt      time.Time
	refreshing       *refreshCall // nil unless a refresh is under way
	closed           bool
}

// CheckBrokers returns an error unless there is at least one broker, and each address is a HOST:PORT.
func CheckBrokers(brokers []string) error {
	if len(brokers) == 0 {
		return errNoBrokers
	}
	for _, broker := range brokers {
		// The address is not shown, since a URL given by mistake may hold a password.
		if _, port, err := net.SplitHostPort(broker); err != nil || port == "" || strings.ContainsAny(broker, "/@") {
			return errors.New("a Kafka broker's address must be HOST:PORT")
		}
	}
	return nil
}

// CheckClientID returns an error if a request cannot carry the id.
func CheckClientID(id string) error {
	if len(id) > maxClientID {
		return fmt.Errorf("a Kafka client id has at most %d bytes", maxClientID)
	}
	return nil
}

// NewClient returns a client without connecting. The TLS configuration and the SASL mechanism may be nil.
func NewClient(brokers []string, config *tls.Config, mechanism sasl.Mechanism) *Client {
	return &Client{
		tls: config, sasl: mechanism, dialContext: (&net.Dialer{Timeout: answerTimeout}).DialContext, configured: slices.Clone(brokers),
		idle: map[string][]*conn{}, topics: map[string]*knownTopic{}, coordinators: map[coordinatorKey]string{}, caughtUp: map[Partition]leader{},
	}
}

// Close closes the idle connections, and each of the others when its request ends.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for addr := range c.idle {
		c.dropIdle(addr)
	}
}

func (c *Client) dropIdle(addr string) {
	for _, cn := range c.idle[addr] {
		cn.close()
	}
	delete(c.idle, addr)
}

func (c *Client) takeIdle(addr string) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := len(c.idle[addr]) - 1; i >= 0; i-- {
		cn := c.idle[addr][i]
		if time.Now().Before(cn.mutedUntil) {
			continue
		}
		c.idle[addr] = slices.Delete(c.idle[addr], i, i+1)
		if time.Since(cn.lastUsed) < maxIdle && (cn.expires.IsZero() || time.Now().Before(cn.expires)) {
			return cn
		}
		cn.close()
	}
	return nil
}

// exchange runs one request, once, on a connection that nothing else is using.
func (c *Client) exchange(ctx context.Context, addr string, key protocol.ApiKey, run func(*conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var err error
	cn := c.takeIdle(addr)
	if cn == nil {
		cn, err = c.connect(ctx, addr)
	}
	connected := err == nil
	if connected {
		cn.socket.limit = silenceLimit(key)
		err = cn.withContext(ctx, func() error {
			if _, offered := cn.versions[key]; !offered {
				return &Error{Code: kafka.UnsupportedVersion, Op: RequestOp(key), Name: addr}
			}
			return run(cn)
		})
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.putIdle(addr, cn)
		return nil
	}
	if _, answered := errors.AsType[*Error](err); answered || isTokenError(err) {
		return err
	}
	// Whatever broke this connection has most likely broken the broker's idle ones too. Silence often comes from a
	// firewall that has forgotten its connections, and finding that out for each broker in turn would take long.
	for other := range c.idle {
		if other == addr || (connected && errors.Is(err, context.DeadlineExceeded)) {
			c.dropIdle(other)
		}
	}
	c.live, c.configured = moveToEnd(c.live, addr), moveToEnd(c.configured, addr)
	if tlserr.IsRejection(err) {
		return finalError{&ConnError{Addr: addr, Err: err}}
	}
	return &ConnError{Addr: addr, Err: err, sent: connected}
}

func (c *Client) putIdle(addr string, cn *conn) {
	if c.closed || time.Until(cn.mutedUntil) > maxMuted {
		cn.close()
		return
	}
	cn.lastUsed = time.Now()
	c.idle[addr] = append(c.idle[addr], cn)
}

func call[Reply protocol.Message](ctx context.Context, c *Client, addr string, request protocol.Message) (reply Reply, err error) {
	err = c.exchange(ctx, addr, request.ApiKey(), func(cn *conn) error {
		message, err := cn.RoundTrip(request)
		reply, _ = message.(Reply)
		switch r := message.(type) { // A broker throttles the other requests for a second at most.
		case *produce.Response:
			cn.mute(milliseconds(r.ThrottleTimeMs))
		case *createtopics.Response:
			cn.mute(milliseconds(r.ThrottleTimeMs))
		}
		return err
	})
	return reply, err
}

// callAny is call for a request that any broker can answer.
func callAny[Reply protocol.Message](ctx context.Context, c *Client, request protocol.Message) (reply Reply, err error) {
	err = c.atAnyBroker(ctx, func(addr string) (err error) {
		reply, err = call[Reply](ctx, c, addr, request)
		return err
	})
	return reply, err
}

// atAnyBroker tries the seeds in turn. When none answers it gives up at once, so that the caller can say that the
// cluster is out of reach.
func (c *Client) atAnyBroker(ctx context.Context, try func(addr string) error) error {
	err := c.refreshIfDue(ctx)
	if err != nil {
		return err
	}
	for _, addr := range c.seeds() {
		err = c.repeatIfStale(ctx, addr, func() error { return try(addr) })
		if !isUnanswered(err) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return finalError{err}
}

// seeds returns the brokers to ask, the most promising first. The configured ones may have been replaced over time.
func (c *Client) seeds() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return union(c.live, c.configured)
}

// repeatIfStale tries a request a second time if it may have failed only because an idle connection was stale.
func (c *Client) repeatIfStale(ctx context.Context, addr string, try func() error) error {
	c.mu.Lock()
	hadIdle := len(c.idle[addr]) > 0
	c.mu.Unlock()
	err := try()
	if hadIdle && isUnanswered(err) && ctx.Err() == nil {
		return try()
	}
	return err
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
