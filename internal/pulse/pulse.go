// Package pulse lets a sink tell the pipeline that a long attempt is still getting work done,
// so that a slow projector is not shown as a stuck one.
package pulse

import (
	"context"
	"sync/atomic"
)

// Pulse counts signs of life.
type Pulse struct{ beats atomic.Uint64 }

type key struct{}

// With returns a context that carries p.
func With(ctx context.Context, p *Pulse) context.Context { return context.WithValue(ctx, key{}, p) }

// From returns the context's Pulse, or one that nobody watches.
func From(ctx context.Context) *Pulse {
	if p, ok := ctx.Value(key{}).(*Pulse); ok {
		return p
	}
	return new(Pulse)
}

// Beat records a sign of life.
func (p *Pulse) Beat() { p.beats.Add(1) }

// Count returns the number of beats so far.
func (p *Pulse) Count() uint64 { return p.beats.Load() }
