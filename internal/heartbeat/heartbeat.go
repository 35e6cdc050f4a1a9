// Package heartbeat lets a sink tell the pipeline that a long attempt is still getting work done,
// so that a slow projector is not shown as a stuck one.
package heartbeat

import (
	"context"
	"sync/atomic"
)

// Counter counts signs of life. A beat is a piece of work done, of which an attempt has only so many.
// A request is weaker, since a projector can send them for ever.
type Counter struct{ beats, sent, answered atomic.Uint64 }

type key struct{}

// With returns a context that carries p.
func With(ctx context.Context, p *Counter) context.Context { return context.WithValue(ctx, key{}, p) }

// From returns the context's Counter, or one that nobody watches.
func From(ctx context.Context) *Counter {
	if p, ok := ctx.Value(key{}).(*Counter); ok {
		return p
	}
	return new(Counter)
}

// Beat records a piece of work.
func (p *Counter) Beat() { p.beats.Add(1) }

// Beats returns the number of beats so far.
func (p *Counter) Beats() uint64 { return p.beats.Load() }

// RequestSent records a request to the sink. Call Answered when it is over.
func (p *Counter) RequestSent() *Counter {
	p.sent.Add(1)
	return p
}

// RequestAnswered records the end of a request.
func (p *Counter) RequestAnswered() { p.answered.Add(1) }

// Requests returns the number of requests so far.
func (p *Counter) Requests() uint64 { return p.sent.Load() }

// AwaitingReply reports whether a request is waiting for its reply.
func (p *Counter) AwaitingReply() bool { return p.answered.Load() < p.sent.Load() }
