package ledger

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// An attempt's statements have no timeout, because one may rightly run for an hour. To the client that looks the same as
// a connection that has gone silent. So while an attempt waits for a reply, a watchdog asks the server on another
// connection whether it is working on that attempt.

const (
	watchEvery   = 2 * time.Second
	probeTimeout = 4 * time.Second
	// minSilence is how long an attempt may wait for a server that does nothing for it.
	minSilence = 8 * time.Second
	// slowLinkMemory is how long a longer wait stays in force after a request was given up while it was being sent.
	slowLinkMemory = 5 * time.Minute
)

const (
	// One of these two comes before inspectBackend, and says which transaction that is about. A transaction whose id has not
	// been read is found by the lane that it has locked.
	noteTransaction = `select set_config('tidemark.watched', $1::xid8::xid::text, true)`
	noteLaneHolder  = `select set_config('tidemark.watched', coalesce((select xmax::text from tidemark.lanes where stream = $1 and lane = $2), ''), true)`

	inspectBackend = `
select coalesce(wait_event, '') not in ('ClientRead', 'ClientWrite'), coalesce(state = 'active', false), state_change::text,
       coalesce(wait_event_type = 'Lock', false)
from pg_stat_activity where backend_xid::text = current_setting('tidemark.watched')`
)

// backendState is what the server says about an attempt's transaction. It is zero if the server does not have that
// transaction, or cannot be asked.
type backendState struct {
	working    bool   // it does not wait for the client
	midRequest bool   // it has begun a statement
	changedAt  string // when it last began or ended one
	blocked    bool   // it waits for a lock
}

// silenceLimit is how long the attempts of a stream may wait without a sign of progress. A request that takes long to
// cross a slow network gives no such sign, and must succeed in the end. So the limit doubles each time that it expires.
type silenceLimit struct {
	mu        sync.Mutex
	doublings int
	keepUntil time.Time
}

func (l *silenceLimit) get() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return minSilence << l.doublings
}

// expired doubles the limit, unless another lane has done so since it was read.
func (l *silenceLimit) expired(limit time.Duration, backend backendState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if limit == minSilence<<l.doublings {
		l.doublings++
	}
	if backend.midRequest { // smaller writes may commit each time before that request is sent again
		l.keepUntil = time.Now().Add(slowLinkMemory)
	}
}

// reset is called when an attempt has committed more than a position.
func (l *silenceLimit) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Now().After(l.keepUntil) {
		l.doublings = 0
	}
}

// watchdog closes one attempt's connection if that has gone silent.
type watchdog struct {
	lease     *Lease
	identify  wire.Statement // noteTransaction or noteLaneHolder
	counter   *heartbeat.Counter
	interrupt func()
	// patient says that the server's work on a statement counts as the attempt's progress.
	patient atomic.Bool

	timer  *time.Timer
	cancel context.CancelFunc

	mu      sync.Mutex
	stopped bool
	verdict error // why it has closed the connection, or nil
}

// watch starts a watchdog, which the caller must stop before it releases the connection.
func (l *Lease) watch(ctx context.Context, conn *wire.Connection, identify wire.Statement) *watchdog {
	w := &watchdog{lease: l, identify: identify, counter: heartbeat.From(ctx), interrupt: conn.Interrupter()}
	// The probes must not count as the attempt's own requests.
	ctx, w.cancel = context.WithCancel(heartbeat.With(context.WithoutCancel(ctx), new(heartbeat.Counter)))
	w.timer = time.AfterFunc(watchEvery, func() { w.run(ctx) }) // most attempts end before it fires
	return w
}

func (w *watchdog) run(ctx context.Context) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	limit, lastSign := w.lease.timeouts.silence.get(), time.Now()
	var steps uint64
	var backend backendState
	quiet := func() bool { return w.counter.AwaitingReply() && w.counter.Beats()+w.counter.Requests() == steps }
	for {
		if quiet() {
			before := backend
			backend = w.probe(ctx)
			if backend.working || (before.changedAt != "" && backend.changedAt != "" && backend.changedAt != before.changedAt) {
				lastSign = time.Now()
			}
			if backend.working && !backend.blocked && w.patient.Load() {
				w.counter.Beat()
			}
		}
		if !quiet() { // the reply may also have come during the probe
			steps, backend, lastSign = w.counter.Beats()+w.counter.Requests(), backendState{}, time.Now()
		}
		if time.Since(lastSign) >= limit {
			w.giveUp(limit, backend)
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (w *watchdog) probe(ctx context.Context) (backend backendState) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	inspect := wire.SQL(inspectBackend).Each(func(row wire.Row) {
		backend = backendState{working: wire.IsTrue(row[0]), midRequest: wire.IsTrue(row[1]), changedAt: string(row[2]), blocked: wire.IsTrue(row[3])}
	})
	// A server that does not answer here either gives no sign of progress.
	_ = wire.Use(ctx, w.lease.renewing, func(s *wire.Session) error { return s.Exec(ctx, w.identify, wire.SQL(wire.AsSessionUser), inspect) })
	return backend
}

func (w *watchdog) giveUp(limit time.Duration, backend backendState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return
	}
	w.verdict = fmt.Errorf("the connection has gone silent, and the server shows no work on its request: %w", wire.NoReply(limit))
	w.lease.timeouts.silence.expired(limit, backend)
	w.interrupt()
}

// silence returns why the watchdog has closed the connection, or nil if it has not.
func (w *watchdog) silence() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.verdict
}

// stop makes sure that the watchdog leaves the connection alone from now on.
func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
}
