package integration

import (
	"context"
	"sync"
)

// gate stands at the end of the projectors' work on each change. It can hold one transaction open
// there, so that a fault finds work in flight however quick the stream is.
type gate struct {
	mu     sync.Mutex
	passed int
	armed  *hold
}

// hold is one stop at the gate.
type hold struct {
	at int // the value of passed at which it closes
	// Closing reached publishes by and change.
	reached chan struct{}
	by      *contender
	change  change

	released <-chan struct{}
	release  context.CancelFunc
}

// arm holds the transaction of the nth change from now. The caller must release it.
func (g *gate) arm(ctx context.Context, n int) *hold {
	ctx, release := context.WithCancel(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.armed = &hold{at: g.passed + n, reached: make(chan struct{}), released: ctx.Done(), release: release}
	return g.armed
}

// pass is called inside a change's transaction.
func (g *gate) pass(by *contender, c change) {
	g.mu.Lock()
	g.passed++
	h, due := g.armed, g.armed != nil && g.armed.at == g.passed
	g.mu.Unlock()
	if due {
		h.by, h.change = by, c
		close(h.reached)
		<-h.released
	}
}

// count returns how many changes have come to the gate, whether or not they then committed.
func (g *gate) count() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.passed
}
