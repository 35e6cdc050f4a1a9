package ledger

import (
	"context"
	"time"
)

// BoundCommit runs a function under the timeout of a commit.
func (l *Lease) BoundCommit(ctx context.Context, commit func(context.Context) error) error {
	return l.timeouts.commit.do(ctx, func(ctx context.Context, start func()) error {
		start()
		return commit(ctx)
	})
}

// ExpireSilence does what a watchdog does when it gives up, and returns the limit that was in force.
func (l *Lease) ExpireSilence() time.Duration {
	limit := l.timeouts.silence.get()
	l.timeouts.silence.expired(limit, backendState{})
	return limit
}
