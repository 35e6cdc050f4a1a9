// Package heartbeat lets a sink tell the pipeline that a long attempt is still getting work done,
// so that a slow projector is not shown as a stuck one.
package heartbeat

import (
	"context"
	"sync/atomic"
)

// Counter counts signs of life. A beat stands for finished work, so an attempt has a limited number of them.
// A request is weaker evidence of progress, since a projector can send requests for ever.
type Counter struct{ beats, sent, answered atomic.Uint64 }

type key struct{}

// With returns a context that carries c.
func With(ctx context.Context, c *Counter) context.Context { return context.WithValue(ctx, key{}, c) }

// From returns the context's Counter, or one that nobody watches.
func From(ctx context.Context) *Counter {
	if c, ok := ctx.Value(key{}).(*Counter); ok {
		return c
	}
	return new(Counter)
}

// Beat records a piece of work.
func (c *Counter) Beat() { c.beats.Add(1) }

// Beats returns the number of beats so far.
func (c *Counter) Beats() uint64 { return c.beats.Load() }

// RequestSent records a request to the sink. Call RequestAnswered when it is over.
func (c *Counter) RequestSent() *Counter {
	c.sent.Add(1)
	return c
}

// RequestAnswered records the end of a request.
func (c *Counter) RequestAnswered() { c.answered.Add(1) }

// Requests returns the number of requests so far.
func (c *Counter) Requests() uint64 { return c.sent.Load() }

// AwaitingReply reports whether a request is waiting for its reply.
func (c *Counter) AwaitingReply() bool { return c.answered.Load() < c.sent.Load() }
