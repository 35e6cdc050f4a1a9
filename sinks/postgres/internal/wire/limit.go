package wire

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// limitFor is how long a limit lasts after the server last refused a connection. It may have room again by then.
	limitFor = 10 * time.Minute
	// minLimit lets the ledger be read while an attempt runs.
	minLimit = 2
)

// connectionLimit makes calls take turns at the connections that a server has granted, once it has refused more.
// The zero value sets no limit.
type connectionLimit struct {
	mu sync.Mutex
	// places has an element for each call that has a connection. A lower limit replaces the channel.
	places  chan struct{}
	expires time.Time
}

// current returns the places, or nil if there is no limit.
func (l *connectionLimit) current() chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.places != nil && time.Now().After(l.expires) {
		l.places = nil
	}
	return l.places
}

// size returns the limit, or 0 if there is none.
func (l *connectionLimit) size() int { return cap(l.current()) }

// lower sets the limit to two thirds of the connections that were open when the server refused one more. The rest are
// left for the lease, a standby and an operator.
func (l *connectionLimit) lower(open int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if size := max(minLimit, open*2/3); l.places == nil || size < cap(l.places) {
		l.places = make(chan struct{}, size)
	}
	l.expires = time.Now().Add(limitFor)
}

// enter waits for a place. The caller must then call leave once.
func (l *connectionLimit) enter(ctx context.Context) (leave func(), err error) {
	places := l.current()
	if places == nil {
		return func() {}, nil
	}
	select {
	case places <- struct{}{}:
		return func() { <-places }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Warnings says that the server has granted fewer connections than the sink asked for, if it has.
func (p *Pool) Warnings() []string {
	size := p.limit.size()
	if size == 0 {
		return nil
	}
	return []string{fmt.Sprintf("Postgres has refused a connection because it has too many, so the lanes take turns at %d connections. "+
		"Use fewer lanes, or raise max_connections or the limit of the role or the database.", size)}
}
