package wire

import (
	"sync"
	"time"
)

const (
	// unlimitedRows is the size from which a limit makes no difference, since no span or chunk is much larger.
	unlimitedRows = 8192
	shrinkFactor  = 4
	growthFactor  = 8
	// A call with fewer than minTellingRows events says little about its statements, since one document can have many rows.
	minTellingRows = 16
)

// Rows returns how many of n rows the next statement may take.
func (s *Session) Rows(n int) int {
	if s.MaxRows > 0 {
		return min(n, s.MaxRows)
	}
	return n
}

// HasRoom reports whether a statement that has n rows may take another.
func (s *Session) HasRoom(n int) bool { return s.MaxRows == 0 || n < s.MaxRows }

// RowLimit is how many rows one statement may write to a target. There is no limit until a statement fails for its size,
// and the limit is lifted again once statements are quick. The zero RowLimit is ready, and is safe for concurrent use.
type RowLimit struct {
	mu   sync.Mutex
	rows int
	// timeout is how long the last statement that failed was allowed to run.
	timeout time.Duration
}

// Rows returns the limit, or zero if there is none.
func (l *RowLimit) Rows() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rows
}

// Shrink records that a statement has failed after timeout, in a call that had that many events and that ran under the
// limit used. It returns the new limit.
func (l *RowLimit) Shrink(used, events int, timeout time.Duration) int {
	if used == 0 {
		used = unlimitedRows
	}
	if events >= minTellingRows {
		used = min(used, events)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rows, l.timeout = max(used/shrinkFactor, 1), timeout
	return l.rows
}

// Grow records that a call has written that many rows in that time. It raises the limit to what would take half of the
// timeout at that rate. The time includes all of the call's other work, so the estimate errs on the low side.
func (l *RowLimit) Grow(rows int, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.rows == 0 {
		return
	}
	fitting := int64(l.timeout/2) * int64(rows) / max(int64(took), 1)
	l.rows = max(l.rows, int(min(fitting, int64(growthFactor*l.rows))))
	if l.rows >= unlimitedRows {
		l.rows = 0
	}
}
