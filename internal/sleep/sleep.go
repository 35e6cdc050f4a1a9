// Package sleep waits in a way that a context can end, and says how long to wait between retries.
package sleep

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// UntilTick waits like For, but only until the clock reaches the next multiple of d. Goroutines that poll in this way wake
// together, which costs an idle process far less than waking each by itself.
func UntilTick(ctx context.Context, d time.Duration) error {
	return For(ctx, ToTick(d))
}

// ToTick returns how long UntilTick would wait, which is more than 0 and at most d.
func ToTick(d time.Duration) time.Duration { return d - time.Duration(time.Now().UnixNano())%d }

// For returns nil after d, or the context's cause if that ends first.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// NewBackOff returns the waits between retries: from 50 ms up to about 5 s, with jitter, for ever.
func NewBackOff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond),
		backoff.WithMultiplier(2),
		backoff.WithMaxInterval(5*time.Second),
		backoff.WithMaxElapsedTime(0), // the default gives up after 15 minutes
	)
}
