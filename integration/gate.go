package integration

import (
	"context"
	"sync"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// gate is passed at the end of the projectors' work on each change. It can hold one transaction open
// there, so that a fault finds work in flight however quick the stream is.
type gate struct {
	mu     sync.Mutex
	passed int
	armed  *heldTransaction
}

// heldTransaction is a transaction that the gate keeps open.
type heldTransaction struct {
	// The gate closes when either count reaches zero. Changes do not count while a copy is under way.
	changes, copies int
	// by and change may be read once reached is closed.
	reached chan struct{}
	by      *runner
	change  change

	released <-chan struct{}
	release  context.CancelFunc
}

// arm holds the transaction of the nth change from now or, during a copy with chunks of that size, of the
// chunk after the next. The caller must release it.
func (g *gate) arm(ctx context.Context, n, chunk int) *heldTransaction {
	ctx, release := context.WithCancel(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.armed = &heldTransaction{changes: n, copies: chunk + 1 + n%max(1, chunk), reached: make(chan struct{}), released: ctx.Done(), release: release}
	return g.armed
}

// pass is called inside a change's transaction.
func (g *gate) pass(by *runner, c change, copying bool) {
	g.mu.Lock()
	g.passed++
	h := g.armed
	switch {
	case h == nil:
	case c.op == pipeline.OpCopy:
		h.copies--
	case !copying:
		h.changes--
	}
	due := h != nil && (h.copies == 0 || h.changes == 0)
	if due {
		g.armed = nil
	}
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
