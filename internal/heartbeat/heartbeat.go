// Package heartbeat lets a sink tell the pipeline that a long attempt is still getting work done,
// so that a slow projector is not shown as a stuck one.
package heartbeat

import (
	"context"
	"sync/atomic"
)

// Pulse counts signs of life. A beat is a piece of work done, of which an attempt has only so many.
// A request is weaker, since a projector can send them for ever.
type Pulse struct{ beats, sent, answered atomic.Uint64 }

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

// Beat records a piece of work.
func (p *Pulse) Beat() { p.beats.Add(1) }

// Count returns the number of beats so far.
func (p *Pulse) Count() uint64 { return p.beats.Load() }

// Send records a request to the sink. Call Answered when it is over.
func (p *Pulse) Send() *Pulse {
	p.sent.Add(1)
	return p
}

// Answered records the end of a request.
func (p *Pulse) Answered() { p.answered.Add(1) }

// Sent returns the number of requests so far.
func (p *Pulse) Sent() uint64 { return p.sent.Load() }

// Expecting reports whether a request is waiting for its reply.
func (p *Pulse) Expecting() bool { return p.answered.Load() < p.sent.Load() }
