package pipeline

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A holder that cannot advance but still renews its lease gives way to a process that can:
//
//  1. The holder's report says that it is failing.
//  2. A standby that reads this, and that can itself use the source, posts an offer to the sink's mailbox.
//  3. The holder releases the lease once it has failed for long enough and has a recent offer.
//
// So the lease stays where it is if there is no standby, or if the source is down for everyone. A standby cannot know
// whether its projector or its destination would fail too, so a process that has given way waits before it offers.
//
// A holder that cannot read the mailbox, or whose sink has none, releases the lease without an offer.

const (
	// offerLifetime spans several offers, since an operator's command may overwrite one before the holder has read it.
	offerLifetime = 10 * time.Second
	maxTurnWait   = time.Minute
	// turnWaitWithoutMailbox is the time between two releases of the lease if the sink has no mailbox. It is long, because
	// there may be no standby at all, and each release interrupts the report that says what is wrong and since when.
	turnWaitWithoutMailbox = 5 * time.Minute
)

// gaveWayError ends a holder that has released the lease because of a fault.
type gaveWayError struct{ fault *recovery.Fault }

func (e *gaveWayError) Error() string { return "gave up the lease, because: " + e.fault.Error() }

// turns slows down the exchange of the lease between processes that all fail. The zero value is ready for use.
type turns struct {
	waits *backoff.ExponentialBackOff
	last  time.Time // when this process last gave way
	next  time.Time // until then, this process neither offers to take over nor gives way without an offer
}

// gaveWay starts a wait, which is twice as long as the last one unless the process has advanced meanwhile.
func (t *turns) gaveWay(advanced bool) {
	if t.waits == nil || advanced {
		t.waits = backoff.NewExponentialBackOff(backoff.WithInitialInterval(health.GiveWayAfter), backoff.WithMultiplier(2),
			backoff.WithMaxInterval(maxTurnWait), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	}
	t.last = time.Now()
	t.next = t.last.Add(t.waits.NextBackOff())
}

// offerIfAble offers to take over from a holder that is failing, if this standby can use the source.
func (r *streamRunner) offerIfAble(ctx context.Context, record Record) {
	s := r.stream
	mailbox, ok := s.sink.(Mailbox)
	if !ok || r.difference != "" || time.Now().Before(s.history.turns.next) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if len(record.Ledger) > 0 {
		fault := s.inspectSource(ctx, record.Ledger.Mark())
		if fault != nil && s.actionFor(fault) != recovery.Continue && s.actionFor(fault) != recovery.Rebuild {
			return
		}
	}
	_ = mailbox.Post(ctx, s.name, plan.NewRequest(plan.KindOffer, nil).Encode()) // the next offer follows in a few seconds
}

// contact holds when a holder last heard from its sink and its standbys. It is safe for concurrent use.
type contact struct {
	mu            sync.Mutex
	offeredAt     time.Time // when a new offer was last found in the mailbox
	polledAt      time.Time // when the mailbox was last read; it is zero if that has never happened
	renewingSince time.Time // since when every renewal has succeeded; it is zero after one has failed
}

func (c *contact) polled(newOffer bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.polledAt = time.Now()
	if newOffer {
		c.offeredAt = c.polledAt
	}
}

func (c *contact) renewed(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.renewingSince = time.Time{}
	} else if c.renewingSince.IsZero() {
		c.renewingSince = time.Now()
	}
}

// offers reports whether a standby has offered to take over, and whether the holder could not know if one had. That is
// so if it renews the lease but reads no mailbox. If the renewals fail too, the lease expires by itself.
func (c *contact) offers() (offered, unknown bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	renewing := !c.renewingSince.IsZero() && time.Since(c.renewingSince) >= offerLifetime
	return time.Since(c.offeredAt) < offerLifetime, renewing && time.Since(c.polledAt) >= health.GiveWayAfter
}

// giveWayIfDue stops the holder if it cannot advance and another process may. A rebuild of all partitions needs all of
// their leases, so it keeps them.
func (h *leaseHolder) giveWayIfDue() {
	fault := h.health.CannotAdvance(time.Now())
	if fault == nil || h.stream.coordinator != nil || h.stream.actionFor(fault) != recovery.Retry {
		return
	}
	offered, unknown := h.inbox.contact.offers()
	turns := &h.stream.history.turns
	waited := !time.Now().Before(turns.next)
	if _, hasMailbox := h.stream.sink.(Mailbox); !hasMailbox {
		waited = h.health.HasAdvanced() || time.Since(turns.last) >= turnWaitWithoutMailbox
	}
	if offered || (unknown && waited) {
		h.stop(&gaveWayError{fault})
	}
}
