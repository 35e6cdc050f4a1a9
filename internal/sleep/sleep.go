// Package sleep waits in a way that a context can end.
package sleep

import (
	"context"
	"time"
)

// For returns nil after d, or the context's cause if that ends first.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
