// Package kafkawire has what kafka-go lacks: a transactional producer, a fetch that leaves out
// aborted records, topics' ids, and a group's member that creates no topic.
//
// It uses kafka-go's message codecs, compression and SASL, but its own connections. kafka-go's
// Transport answers Metadata from a cache that a leader's error does not refresh, and lets a request
// go on after its context has ended.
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
)

// maxIdle is under the time after which common load balancers drop a connection without a word.
const maxIdle = 3 * time.Minute

// Client talks to one cluster. It is safe for concurrent use, and has no goroutine of its own.
type Client struct {
	tls  *tls.Config
	sasl sasl.Mechanism

	mu           sync.Mutex
	seeds        []string // the one that last answered comes first
	idle         map[string][]*conn
	leaders      map[string][]string // by topic, each partition's leader, or "" while it has none
	coordinators map[string]string   // by transactional id
	closed       bool
}

// CheckBrokers returns an error unless there are some, and each is a HOST:PORT.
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

// NewClient does no I/O. The TLS configuration and the mechanism may be nil.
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
		err = cn.within(ctx, func() error {
			if _, offered := cn.versions[key]; !offered {
				return &Error{Code: kafka.UnsupportedVersion, Op: Op(key.String()), Name: addr}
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
	if _, refused := errors.AsType[*Error](err); refused {
		return err
	}
	c.dropIdle(addr) // whatever broke this one has most likely broken them
	if i := slices.Index(c.seeds, addr); i >= 0 {
		c.seeds = append(slices.Delete(c.seeds, i, i+1), addr)
	}
	if tlsRefused(err) {
		return finalError{&ConnError{Addr: addr, Err: err}}
	}
	return &ConnError{Addr: addr, Err: err}
}

// tlsRefused reports whether err says that one side did not accept the other's TLS.
func tlsRefused(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	op, _ := errors.AsType[*net.OpError](err)
	return untrusted || notTLS || (op != nil && op.Op == "remote error") // how crypto/tls reports an alert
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
		seeds = append(seeds, seeds[0]) // its first try may only find that the idle connection is stale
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
