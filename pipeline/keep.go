package pipeline

import (
	"context"
	"errors"
	"time"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file has what a holder does beside its sessions: it renews the lease, and tells others how the stream is doing.

const (
	maxRenewInterval = 3 * time.Second // the report goes with each renewal, and must stay fresh under a long lease
	followEvery      = 2 * time.Second
)

// keep renews the lease, whatever the lanes are doing, and stores the report with it.
func (t *term) keep() {
	ticker := time.NewTicker(min(t.Lease/3, maxRenewInterval))
	defer ticker.Stop()
	var shown State
	for {
		select {
		case <-t.alive.Done():
			return
		case <-ticker.C:
		case <-t.health.changed:
		}
		r := t.diagnose(t.health.report())
		r.Counters = t.counters()
		ctx, cancel := context.WithTimeout(t.alive, min(t.Lease, ledgerTimeout))
		err := t.held.Renew(ctx, t.encode(r))
		cancel()
		if errors.Is(err, dedup.ErrDeposed) {
			t.depose(dedup.ErrDeposed)
		}
		if t.alive.Err() != nil {
			return
		}
		if err != nil && (r.State == StateRunning || (r.State == StateBlocked && r.Cause != recovery.Stuck)) {
			// An idle stream meets its sink only here.
			r = r.with(StateRecovering, sinkFault(err))
		}
		if r.State != shown {
			shown = r.State
			t.announce(r, err)
		}
		t.observe(t.Owner, r)
	}
}

// announce logs a new state. The faults of a session are logged where they are retried.
func (t *term) announce(r report, renewErr error) {
	switch {
	case r.State == StateRunning:
		status := newStatus(t.name, Record{Ledger: t.health.snapshot(), Owner: t.Owner}, r)
		t.log.Info("ready", "state", status.State, "position", status.Mark.Time)
	case r.State == StateBlocked, renewErr != nil:
		t.log.Warn(string(r.State), "cause", r.Cause, "runbook", r.Runbook)
	}
}

func (t *term) observe(owner string, r report) {
	if t.Observer != nil || t.hooks.Holding != nil {
		status := newStatus(t.name, Record{Ledger: t.health.snapshot(), Owner: owner, Parked: t.parking.count.Load()}, r)
		tell(t.Observer, status)
		tell(t.hooks.Holding, status)
	}
}

func (s *stream) counters() map[string]int64 {
	all := map[string]int64{"split_transactions": s.splits.Load()}
	feed, _ := s.feed.(Counter)
	sink, _ := s.sink.(Counter)
	for _, counter := range []Counter{feed, sink} {
		if counter != nil {
			for name, n := range counter.Counters() {
				all[name] += n
			}
		}
	}
	return all
}

func (s *stream) release(ctx context.Context, lease Lease, last report) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := lease.Release(ctx, s.encode(last)); err != nil && !errors.Is(err, dedup.ErrDeposed) {
		s.log.Warn("could not release the lease, which will run out by itself", "error", err)
	}
}

// tellFollower passes the mark on while the term lasts, and once more at its end.
func (t *term) tellFollower() {
	follower, more := t.feed.(MarkListener)
	for more {
		more = sleep.For(t.alive, followEvery) == nil
		if ledger := t.health.snapshot(); len(ledger) > 0 && !errors.Is(context.Cause(t.alive), dedup.ErrDeposed) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(t.alive), closeTimeout)
			follower.Applied(ctx, ledger.Mark())
			cancel()
		}
	}
}
