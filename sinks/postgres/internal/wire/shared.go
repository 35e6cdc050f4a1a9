package wire

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/jackc/pgx/v5/pgxpool"
)

// This file lets many sinks use one pool of their user's with few connections.

const (
	// activeSinks is how many sinks of one pool may have connections at a time, apart from those that have had one for
	// longer than turnLength. So a burst of calls from fifty sinks opens about ten connections, and yet sinks that wait
	// for a lock, or that keep a long transaction open, do not hold up the others.
	activeSinks = 10
	turnLength  = time.Second

	// concurrentBuilds is how many indexes the sinks of one pool build at a time.
	concurrentBuilds = 4

	// The pool for renewals has one connection for every renewalShare of the user's pool, within these bounds.
	renewalShare, minRenewalConnections, maxRenewalConnections = 10, 2, 4
)

// sharedPool is what the Pools of all sinks with the same user's pool have in common.
type sharedPool struct {
	given *pgxpool.Pool
	limit connectionLimit
	// turns has an element for each sink that counts towards activeSinks, and builds one for each index build.
	turns, builds chan struct{}

	inUse      atomic.Int32 // the connections that the sinks have now
	sawPrimary atomic.Bool  // a connection has been writable

	mu         sync.Mutex
	substitute *pgxpool.Pool
	renewing   *Pool
	leases     int // how many use renewing
}

func newSharedPool(given *pgxpool.Pool) *sharedPool {
	return &sharedPool{given: given, turns: make(chan struct{}, activeSinks), builds: make(chan struct{}, concurrentBuilds)}
}

// sharedPools has an entry for each user's pool for as long as any sink refers to it.
var sharedPools = struct {
	sync.Mutex
	of map[*pgxpool.Pool]weak.Pointer[sharedPool]
}{of: map[*pgxpool.Pool]weak.Pointer[sharedPool]{}}

func sharedPoolOf(given *pgxpool.Pool) *sharedPool {
	sharedPools.Lock()
	defer sharedPools.Unlock()
	if shared := sharedPools.of[given].Value(); shared != nil {
		return shared
	}
	shared := newSharedPool(given)
	sharedPools.of[given] = weak.Make(shared)
	runtime.AddCleanup(shared, forgetSharedPool, given)
	return shared
}

func forgetSharedPool(given *pgxpool.Pool) {
	sharedPools.Lock()
	defer sharedPools.Unlock()
	if sharedPools.of[given].Value() == nil { // a new sink may have replaced the entry
		delete(sharedPools.of, given)
	}
}

// Renewals returns the pool on which all leases are renewed, and the function to call when a lease no longer needs it.
// It is separate so that slow projectors cannot use up the connections and let a lease expire.
func (p *Pool) Renewals() (pool *Pool, done func(), err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leases == 0 {
		p.renewing, err = p.Reserved(min(max(p.Config().MaxConns/renewalShare, minRenewalConnections), maxRenewalConnections))
		if err != nil {
			return nil, nil, err
		}
	}
	p.leases++
	return p.renewing, sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.leases--
		if p.leases == 0 {
			go p.renewing.Close() // Close may wait for a server that does not answer, and that must not delay a shutdown
			p.renewing = nil
		}
	}), nil
}

// BeginBuild waits until one more index may be built, since each build opens connections of its own. The caller must
// then call end once.
func (p *Pool) BeginBuild(ctx context.Context) (end func(), err error) {
	select {
	case p.builds <- struct{}{}:
		return func() { <-p.builds }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// sinkTurn makes one sink take turns with the others. Only its first connection waits for a turn, so a call that needs a
// second connection never waits for one that it holds itself, and the lanes of a sink do not wait for each other.
type sinkTurn struct {
	mu    sync.Mutex
	calls int    // those that have begun and not ended
	yield func() // gives the turn back, unless that has been done
}

// begin waits until the sink has a turn. The caller must then call end once.
func (t *sinkTurn) begin(ctx context.Context, turns chan struct{}) error {
	if t.join(nil) {
		return nil
	}
	select {
	case turns <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	giveBack := sync.OnceFunc(func() { <-turns })
	timer := time.AfterFunc(turnLength, giveBack)
	t.join(func() {
		timer.Stop()
		giveBack()
	})
	return nil
}

// join counts one more call if the sink is active, or if the caller brings a turn in the form of the function that gives
// it back. It reports whether it has counted the call.
func (t *sinkTurn) join(yield func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.calls == 0 && yield == nil:
		return false
	case t.calls == 0:
		t.yield = yield
	case yield != nil: // another call got a turn while this one waited
		yield()
	}
	t.calls++
	return true
}

func (t *sinkTurn) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calls--
	if t.calls == 0 {
		t.yield()
	}
}
