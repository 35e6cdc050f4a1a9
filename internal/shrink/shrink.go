// Package shrink limits the size of batches after a failure, so that a destination which fails now and then still
// makes progress, and little work is repeated. It does no I/O.
package shrink

import (
	"errors"
	"sync"
)

// share is the inverse of the largest part of the work since the last failure that one batch may have. A failure
// repeats at most one batch, so at most about 3% of the work is repeated, however often the destination fails.
const share = 32

// Limit is the most items that the next batch may have. After a failure it is 1, and it grows with the items that have
// been counted since. The zero value has seen no failure and limits nothing. It is safe for concurrent use.
type Limit struct {
	mu     sync.Mutex
	failed bool
	items  int64 // counted since the last failure
}

// Restart records a failure.
func (l *Limit) Restart() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failed, l.items = true, 0
}

// Count records that n more items have passed.
func (l *Limit) Count(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items += int64(n)
}

// Apply returns the size of the next batch, which would be usual if nothing had failed.
func (l *Limit) Apply(usual int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.failed {
		return usual
	}
	return int(min(int64(usual), max(1, l.items/share)))
}

// tooLargeError marks an error without changing its message.
type tooLargeError struct{ error }

func (e tooLargeError) Unwrap() error { return e.error }

// TooLarge marks an error with which the destination has said that the batch was too large.
func TooLarge(err error) error { return tooLargeError{err} }

// IsTooLarge reports whether TooLarge has marked the error.
func IsTooLarge(err error) bool {
	_, marked := errors.AsType[tooLargeError](err)
	return marked
}
