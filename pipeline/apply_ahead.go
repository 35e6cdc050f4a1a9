package pipeline

import (
	"context"
	"sync"
)

// AheadEncoder is a Lease that can encode a lane's next events while the lane waits for a commit.
type AheadEncoder interface {
	// EncodeAhead is called concurrently with an attempt's Commit, and must return soon after ctx ends. The lane's next
	// attempt begins only when it has returned. That attempt probably gets copies of these events first. EncodeAhead
	// must not change them, must have no effect outside the process, and must bound what it keeps.
	EncodeAhead(ctx context.Context, lane int, events []Event)
}

// encodeAhead has the sink encode the next span that waits in the lane, if there is one, until the caller calls stop.
func (a *applier) encodeAhead(ctx context.Context, w *work) (stop func()) {
	encoder, ok := a.lease.(AheadEncoder)
	if !ok {
		return func() {}
	}
	events := w.delivery.Upcoming()
	if len(events) == 0 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var encoding sync.WaitGroup
	encoding.Go(func() {
		defer func() { _ = recover() }() // the attempt encodes the same event again, and reports the panic
		encoder.EncodeAhead(ctx, w.delivery.Lane, events)
	})
	return func() {
		cancel()
		encoding.Wait()
	}
}
