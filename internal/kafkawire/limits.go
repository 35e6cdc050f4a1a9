package kafkawire

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
)

// This file keeps the client within the limits that a cluster sets: its quotas, and the size of a request.

const (
	// MinRequestBytes is the least MaxRequestBytes, and the size at which requests stop shrinking.
	MinRequestBytes = 16 << 10
	// defaultRequestBytes keeps requests small, because kafka-go copies each one.
	defaultRequestBytes = 8 << 20
	// requestOverhead is the room that a request needs beside its only batch, for its header and the names in it.
	requestOverhead = 1 << 10
	minFetchBytes   = 64 << 10

	// A limit that has shrunk is lifted after a while, because its cause may have passed.
	smallRequestsLast, smallFetchesLast = 10 * time.Minute, time.Minute
	// throttleMemory is how long after a throttle's end the client still warns of it.
	throttleMemory = 30 * time.Second
	// longestFetchPause bounds the pause after a throttled fetch. The broker has not counted that fetch.
	longestFetchPause = 5 * time.Second
)

// learnedLimit is a size that the brokers' refusals have shown to be a better limit than the usual one.
type learnedLimit struct {
	mu    sync.Mutex
	bytes int
	until time.Time
}

// apply returns the lower of the usual limit and the learned one.
func (l *learnedLimit) apply(usual int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Now().Before(l.until) {
		return min(usual, l.bytes)
	}
	return usual
}

// shrink lowers the limit to half of a size that has failed. It reports false if that size cannot be lowered.
func (l *learnedLimit) shrink(failed, least int, lasts time.Duration) bool {
	if failed <= least {
		return false
	}
	bytes := l.apply(max(failed/2, least))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bytes, l.until = bytes, time.Now().Add(lasts)
	return true
}

// RequestLimit returns the size that a request to write should have at most, as things are now.
func (c *Client) RequestLimit() int { return c.requestLimit.apply(c.usualRequestLimit()) }

func (c *Client) usualRequestLimit() int { return cmp.Or(c.MaxRequestBytes, defaultRequestBytes) }

func (c *Client) shrinkRequests(failed int) bool {
	return c.requestLimit.shrink(failed, MinRequestBytes, smallRequestsLast)
}

// throttle is the time until which the brokers have asked the client not to write, or not to read.
type throttle struct {
	mu    sync.Mutex
	until time.Time
}

func (t *throttle) extend(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if until := time.Now().Add(d); d > 0 && until.After(t.until) {
		t.until = until
	}
}

func (t *throttle) remaining() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Until(t.until)
}

func (t *throttle) recent() bool { return t.remaining() > -throttleMemory }

// pause waits as a broker has asked. That is how the stream advances under a quota, so it counts as progress.
func pause(ctx context.Context, d time.Duration) error {
	for end := time.Now().Add(d); time.Now().Before(end); heartbeat.From(ctx).Beat() {
		if err := sleep.For(ctx, min(time.Until(end), time.Second)); err != nil {
			return err
		}
	}
	return nil
}

// ThrottledError says that a broker has returned no records because the client is over its quota.
type ThrottledError struct {
	Topic string
	Pause time.Duration
}

func (e *ThrottledError) Error() string {
	return fmt.Sprintf("Kafka throttles reads of the topic %s, because the client is over its quota, and asks for a pause of %s", e.Topic, e.Pause)
}

func raiseQuota(quota string) string {
	return fmt.Sprintf("Raise %s (or request_percentage) for this user or its client_id (by default %s)", quota, defaultClientID)
}

// Warnings says which of the cluster's limits have lately held the client back.
func (c *Client) Warnings() (warnings []string) {
	if c.writeThrottle.recent() {
		warnings = append(warnings, "Kafka throttles writes, so the stream is only as fast as its quota allows. "+raiseQuota("producer_byte_rate")+".")
	}
	if c.readThrottle.recent() {
		warnings = append(warnings, "Kafka throttles reads, so the stream is only as fast as its quota allows, and cannot read a batch "+
			"that is larger than ten seconds of it. "+raiseQuota("consumer_byte_rate")+".")
	}
	if limit := c.RequestLimit(); limit < c.usualRequestLimit() {
		warnings = append(warnings, fmt.Sprintf("Kafka has failed larger requests, so for now they are kept under %d bytes. "+
			"If the service limits their size, set max_request_bytes to that limit.", limit))
	}
	return warnings
}
