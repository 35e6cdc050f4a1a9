// Package renewal decides how long a holder may rely on its lease without asking the ledger. It is for sinks
// whose writes nothing fences, so that only the holder itself can stop them once it has been replaced.
package renewal

import (
	"sync/atomic"
	"time"
)

// Instant is a reading of both of the machine's clocks. Neither is enough alone: the monotonic clock stands still
// while the machine is suspended, and the wall clock can be set back.
type Instant struct {
	Monotonic, Wall time.Time
}

// Now reads the clocks.
func Now() Instant {
	now := time.Now()
	return Instant{Monotonic: now, Wall: now.Round(0)}
}

// Last is the last renewal of a lease that the ledger confirmed. Its zero value has none. It is safe for
// concurrent use.
type Last struct {
	sent atomic.Pointer[Instant]
}

// Confirm records a renewal by the time at which it was sent, since the lease cannot have begun before that.
func (l *Last) Confirm(sent Instant) { l.sent.Store(&sent) }

// Within reports whether both clocks say that less than one lease has passed since the renewal.
func (l *Last) Within(lease time.Duration) bool {
	sent, now := l.sent.Load(), Now()
	return sent != nil && now.Monotonic.Sub(sent.Monotonic) < lease && now.Wall.Sub(sent.Wall) < lease
}
