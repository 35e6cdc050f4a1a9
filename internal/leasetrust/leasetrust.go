// Package leasetrust decides when a holder may rely on its lease without asking the ledger. It is for writes that
// nothing fences, such as a call to a broker: once the holder has been replaced, only the holder can stop them.
package leasetrust

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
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

// Tracker follows the renewals of one lease. It is safe for concurrent use.
type Tracker struct {
	duration time.Duration
	renewed  atomic.Pointer[Instant]
	ended    atomic.Bool
}

// New returns a tracker for a lease that lasts for duration after each renewal. It has seen no renewal yet.
func New(duration time.Duration) *Tracker { return &Tracker{duration: duration} }

// Record takes the result of a request to acquire or renew the lease. The lease counts from the time at which the
// request was sent, since the ledger cannot have granted it earlier. dedup.ErrDeposed ends the lease, and any other
// error changes nothing.
func (t *Tracker) Record(sent Instant, result error) {
	switch {
	case result == nil:
		t.renewed.Store(&sent)
	case errors.Is(result, dedup.ErrDeposed):
		t.End()
	}
}

// End records that the lease was released or lost. It is never trusted again.
func (t *Tracker) End() { t.ended.Store(true) }

// Ended reports whether the lease was released or lost.
func (t *Tracker) Ended() bool { return t.ended.Load() }

// Check returns nil if no other process can have the lease, and dedup.ErrDeposed if the lease has ended. It does no
// I/O while renewals succeed. If the last one is too old it returns the result of renew, which must call Record.
func (t *Tracker) Check(ctx context.Context, renew func(context.Context) error) error {
	switch {
	case t.Ended():
		return dedup.ErrDeposed
	case t.RenewedWithin(t.duration):
		return nil
	}
	// A renewal that takes longer than the lease has already expired when it is confirmed.
	ctx, cancel := context.WithTimeout(ctx, t.duration)
	defer cancel()
	return renew(ctx)
}

// RenewedWithin reports whether both clocks say that the last successful renewal was sent less than d ago.
func (t *Tracker) RenewedWithin(d time.Duration) bool {
	sent, now := t.renewed.Load(), Now()
	return sent != nil && now.Monotonic.Sub(sent.Monotonic) < d && now.Wall.Sub(sent.Wall) < d
}
