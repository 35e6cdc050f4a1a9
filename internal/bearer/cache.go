package bearer

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
)

const (
	// fetchTimeout bounds one fetch of a token.
	fetchTimeout = 10 * time.Second
	// A token is not used in the last quarter of its life, or in its last maxMargin if that is shorter. A broker ends
	// the session when the token expires, and its clock may be ahead.
	maxMargin = 30 * time.Second
	// These are the longest waits before the next fetch, while fetches fail and while brokers reject their tokens.
	// The second is longer because some issuers charge for each token.
	longestFailedWait, longestRejectedWait = 5 * time.Second, time.Minute
)

// Token is what a Provider fetches.
type Token struct {
	Value string
	// Life is how long the token stays valid from now. It must be positive.
	Life time.Duration
}

// cachedToken never changes. Its times have no monotonic reading, because that clock stops while a machine sleeps.
type cachedToken struct {
	value             string
	renewAt, usableTo time.Time
}

// cache holds the current token. Once half of that token's life has passed, a login starts to fetch the next one and
// does not wait for it. A broker that ends sessions makes the client log in again several times in that half, so a
// slow issuer or a short outage delays no request.
type cache struct {
	fetch func(context.Context) (Token, error)

	mu       sync.Mutex
	current  *cachedToken // nil before the first fetch, and after a rejection
	fetching *fetchCall   // nil unless a fetch is under way
	failure  error        // that of the last fetch

	afterFailure, afterRejection pacer
}

// fetchCall is a fetch that is under way. Its other fields may be read once done is closed.
type fetchCall struct {
	done  chan struct{}
	token *cachedToken
	err   error
}

func newCache(fetch func(context.Context) (Token, error)) *cache {
	return &cache{fetch: fetch, afterFailure: newPacer(longestFailedWait), afterRejection: newPacer(longestRejectedWait)}
}

// get returns a token. It waits for a fetch only if the current token cannot be used.
func (c *cache) get(ctx context.Context) (*cachedToken, error) {
	c.mu.Lock()
	now := time.Now()
	due := c.current == nil || !now.Before(c.current.renewAt)
	if due && c.fetching == nil && c.afterFailure.ready() {
		c.fetching = &fetchCall{done: make(chan struct{})}
		// The fetch outlasts ctx, so that an issuer which is slower than a login's deadline still serves the next login.
		go c.runFetch(context.WithoutCancel(ctx), c.fetching)
	}
	current, call, failure := c.current, c.fetching, c.failure
	c.mu.Unlock()

	switch {
	case current != nil && now.Before(current.usableTo):
		return current, nil
	case call == nil:
		return nil, failure
	}
	select {
	case <-call.done:
		return call.token, call.err
	case <-ctx.Done():
		return nil, &Error{
			Err: fmt.Errorf("the token for the login to Kafka has not arrived: %w", ctx.Err()), Outage: true,
			Remedy: "Check that the token server, or the source of the AWS credentials, is running and can be reached from here",
		}
	}
}

func (c *cache) runFetch(ctx context.Context, call *fetchCall) {
	defer close(call.done)
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	token, err := c.fetch(ctx)
	now := time.Now().Round(0)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		margin := min(token.Life/4, maxMargin)
		c.current = &cachedToken{value: token.Value, renewAt: now.Add(token.Life / 2), usableTo: now.Add(token.Life - margin)}
		c.afterFailure.reset()
		call.token = c.current
	} else {
		c.afterFailure.delay()
		if c.failure == nil && c.current != nil && now.Before(c.current.usableTo) { // No login fails yet, so nothing else reports it.
			slog.Warn("the token for Kafka could not be renewed, and the old one is used meanwhile", "until", c.current.usableTo, "error", err)
		}
	}
	c.fetching, c.failure, call.err = nil, err, err
}

// accepted records that a broker has accepted a token.
func (c *cache) accepted() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.afterRejection.reset()
}

// rejected discards a token that a broker has rejected, since it may have been revoked or have expired early. It keeps
// the token if the one before was rejected a moment ago. It reports whether the next login will have another token.
func (c *cache) rejected(token *cachedToken) (replaced bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == token && c.afterRejection.ready() {
		c.current = nil
		c.afterRejection.delay()
	}
	return c.current != token
}

// pacer spaces out something that keeps failing.
type pacer struct {
	waits backoff.BackOff
	next  time.Time
}

func newPacer(longest time.Duration) pacer {
	return pacer{waits: backoff.NewExponentialBackOff(backoff.WithMaxInterval(longest), backoff.WithMaxElapsedTime(0))}
}

func (p *pacer) ready() bool { return !time.Now().Before(p.next) }

func (p *pacer) delay() { p.next = time.Now().Add(p.waits.NextBackOff()) }

func (p *pacer) reset() {
	p.next = time.Time{}
	p.waits.Reset()
}
