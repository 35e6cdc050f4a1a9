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
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/tidemark-cdc/tidemark/internal/tlserr"
)

// maxIdle is shorter than the time after which common load balancers silently drop a connection.
const maxIdle = 3 * time.Minute

// Client talks to one cluster. It is safe for concurrent use, and has no goroutine of its own.
type Client struct {
	tls  *tls.Config
	sasl sasl.Mechanism

	mu           sync.Mutex
	seeds        []string // the brokers to ask first; one that fails moves to the end
	idle         map[string][]*conn
	leaders      map[string][]string // by topic, each partition's leader, or "" while it has none
	coordinators map[string]string   // by transactional id
	closed       bool
}

// CheckBrokers returns an error unless there is at least one broker, and each address is a HOST:PORT.
func CheckBrokers(brokers []string) error {
	if len(brokers) == 0 {
		return errors.New("no Kafka broker is named")
	}
	for _, broker := range brokers {
		// The address is not shown, since a URL given by mistake may hold a password.
		if _, port, err := net.SplitHostPort(broker); err != nil || port == "" || strings.ContainsAny(broker, "/@") {
			return errors.New("a Kafka broker's address must be HOST:PORT")
		}
	}
	return nil
}

// NewClient returns a client without connecting. The TLS configuration and the SASL mechanism may be nil.
func NewClient(brokers []string, config *tls.Config, mechanism sasl.Mechanism) *Client {
	return &Client{
		tls: config, sasl: mechanism, seeds: slices.Clone(brokers),
		idle: map[string][]*conn{}, leaders: map[string][]string{}, coordinators: map[string]string{},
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
	for n := len(c.idle[addr]); n > 0; n-- {
		cn := c.idle[addr][n-1]
		c.idle[addr] = c.idle[addr][:n-1]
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
		cn, err = c.dial(ctx, addr)
	}
	if err == nil {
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
		cn.lastUsed = time.Now()
		c.idle[addr] = append(c.idle[addr], cn)
		if c.closed {
			c.dropIdle(addr)
		}
		return nil
	}
	if _, answered := errors.AsType[*Error](err); answered {
		return err
	}
	c.dropIdle(addr) // Whatever broke this connection has most likely broken the idle ones too.
	if i := slices.Index(c.seeds, addr); i >= 0 {
		c.seeds = append(slices.Delete(c.seeds, i, i+1), addr)
	}
	if isTLSRejection(err) {
		return finalError{&ConnError{Addr: addr, Err: err}}
	}
	return &ConnError{Addr: addr, Err: err}
}

// isTLSRejection reports whether err says that one side did not accept the other's TLS.
func isTLSRejection(err error) bool {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	op, _ := errors.AsType[*net.OpError](err)
	return tlserr.IsUntrustedCertificate(err) || notTLS || (op != nil && op.Op == "remote error") // how crypto/tls reports an alert
}

func call[Reply protocol.Message](ctx context.Context, c *Client, addr string, request protocol.Message) (reply Reply, err error) {
	err = c.exchange(ctx, addr, request.ApiKey(), func(cn *conn) error {
		message, err := cn.RoundTrip(request)
		reply, _ = message.(Reply)
		return err
	})
	return reply, err
}

// callAny asks the seeds in turn. When none answers it gives up at once, so that the caller can say
// that the cluster is out of reach.
func callAny[Reply protocol.Message](ctx context.Context, c *Client, request protocol.Message) (reply Reply, err error) {
	c.mu.Lock()
	seeds := slices.Clone(c.seeds)
	if len(c.idle[seeds[0]]) > 0 {
		seeds = append(seeds, seeds[0]) // The first try may fail only because the idle connection is stale.
	}
	c.mu.Unlock()
	for _, addr := range seeds {
		reply, err = call[Reply](ctx, c, addr, request)
		if _, unanswered := errors.AsType[*ConnError](err); !unanswered {
			return reply, err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return reply, finalError{err}
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
