package pipeline

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/pause"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	maxRenewInterval = 3 * time.Second // the report goes with each renewal, and must stay fresh under a long lease
	releaseTimeout   = 3 * time.Second // a lease that is not released runs out by itself
	followEvery      = 2 * time.Second
	// maxReopens is how often in a row the source is reopened without a wait and without progress.
	// A source needs a few to find a request that its server accepts.
	maxReopens = 10
)

// term is one process's time as the holder of a stream.
type term struct {
	*stream
	held   Lease
	health *health
	// alive ends when the lease is lost, and not when the caller asks for a stop.
	alive  context.Context
	depose context.CancelCauseFunc
	// goal is where a Once run ends.
	goal checkpoint.Position

	// posted is the last request in the sink's mailbox that this process can carry out.
	posted atomic.Pointer[request]
	// shapes are what a Fitter has said of the targets in this term.
	shapes map[string]Shape
	// reserved says that a Reserver has been told of the targets in this term.
	reserved bool
	// reload asks the session to end, so that the next one looks at the destinations again.
	reload atomic.Bool
	// walkLost says that the sink has lost its record of the walks that compare.
	walkLost bool
	// audited is when an Auditor was last asked in this session, and audit what it said.
	audit   []string
	audited time.Time
	parking *parkingLog
	// suspects are the events of a large transaction among which the sink has refused one.
	suspects positions
	// splitting says that the last part that was committed ended inside a transaction.
	splitting bool
	// behind says that the changes need all of the sink's time, so that walks must wait.
	behind bool
	// invalidating is the drop or rename at which the last session ended, if it did.
	invalidating Event
}

// hold runs the stream until ctx ends, the lease is lost, it cannot go on, or a Once run or a request
// is done. Only for those two does it return nil.
func (s *stream) hold(ctx context.Context, lease Lease) error {
	s.log.Info("took the lease", "owner", s.owner, "epoch", int64(lease.Epoch()))
	t := &term{stream: s, held: lease, health: newHealth(s.lease), parking: newParkingLog()}
	t.alive, t.depose = context.WithCancelCause(context.WithoutCancel(ctx))

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	context.AfterFunc(t.alive, func() { stop(context.Cause(t.alive)) })

	tell(s.hooks.Held, newStatus(s.name, Record{Owner: s.owner}, t.health.report()))
	var keeper sync.WaitGroup
	keeper.Go(t.keep)
	keeper.Go(t.tellFollower)
	keeper.Go(func() { t.listen(stop) })
	keeper.Go(t.watchDestinations)
	keeper.Go(t.watchParking)
	err := t.recover(ctx)
	stopped := ctx.Err() != nil
	if stopped && !errors.Is(err, ErrHalted) && !errors.Is(context.Cause(ctx), dedup.ErrDeposed) {
		t.storeDestinations(ctx)
	}
	t.depose(nil)
	keeper.Wait()

	last := t.lastReport(err, stopped)
	s.foundHalt = nil
	if err == nil {
		t.logParked(ctx, true)
	}
	if errors.Is(err, dedup.ErrDeposed) {
		s.log.Warn("lost the lease to another process", "epoch", int64(lease.Epoch()))
	}
	s.release(ctx, lease, last)
	t.observe("", last)
	return err
}

// recover runs one session after another. Nothing but the health passes from one to the next: each
// begins from the ledger.
func (t *term) recover(ctx context.Context) error {
	retry := recovery.NewBackOff()
	for reopens := 0; ; {
		err := t.session(ctx)
		if t.health.sessionEnded() {
			reopens = 0
			retry.Reset()
		}
		if err == nil {
			err = t.conclude(ctx)
		}
		again := t.startsOver(err)
		fault, ok := errors.AsType[*recovery.Fault](err)
		if ok && !again {
			switch action := recovery.Decide(fault, t.policy); {
			case action == recovery.Continue:
				err = cmp.Or(t.passByPolicy(ctx, fault), ErrReopen)
			case action == recovery.Rebuild:
				err = cmp.Or(t.rebuildPast(ctx, fault, byPolicy), ErrReopen)
			case t.mends(fault):
				err = cmp.Or(t.rebuildPast(ctx, fault, byOperator), ErrReopen)
			}
		}
		switch {
		case err == nil:
			return nil
		case errors.Is(err, dedup.ErrDeposed), t.alive.Err() != nil:
			return dedup.ErrDeposed
		case (again || errors.Is(err, ErrReopen)) && ctx.Err() == nil:
			reopens++
			if reopens <= maxReopens {
				tell(t.hooks.Reopened, troubleOf(fault))
				continue
			}
			if !again {
				err = &recovery.Fault{Cause: recovery.SourceFailed, Err: errors.New("the source is opened again and again, and gets no further")}
			}
		}
		if fault = sinkFault(err); ctx.Err() == nil {
			t.health.failed(fault)
			if recovery.Decide(fault, t.policy) != recovery.Halt {
				tell(t.hooks.Reopened, troubleOf(fault))
			}
		}
		if err := t.backOff(ctx, fault, retry); err != nil {
			return err
		}
	}
}

// startsOver reports whether an error only says that the next session must look at the sink again, and sees to that.
func (t *term) startsOver(err error) bool {
	switch {
	case errors.Is(err, ErrDestinationChanged):
		t.log.Info("a destination has changed, and is checked again", "change", recovery.Classify(err, recovery.SinkFailed).Err)
		t.reload.Store(true)
	case errors.Is(err, ErrWalkLost):
		t.walkLost = true
	default:
		return false
	}
	return true
}

// keep renews the lease, whatever the lanes are doing, and stores the report with it.
func (t *term) keep() {
	ticker := time.NewTicker(min(t.lease/3, maxRenewInterval))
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
		ctx, cancel := context.WithTimeout(t.alive, min(t.lease, ledgerTimeout))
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
		t.observe(t.owner, r)
	}
}

// announce logs a new state. The faults of a session are logged where they are retried.
func (t *term) announce(r report, renewErr error) {
	switch {
	case r.State == StateRunning:
		status := newStatus(t.name, Record{Ledger: t.health.snapshot(), Owner: t.owner}, r)
		t.log.Info("ready", "state", status.State, "position", status.Mark.Time)
	case r.State == StateBlocked, renewErr != nil:
		t.log.Warn(string(r.State), "cause", r.Cause, "runbook", r.Runbook)
	}
}

func (t *term) observe(owner string, r report) {
	if t.observer != nil || t.hooks.Held != nil {
		status := newStatus(t.name, Record{Ledger: t.health.snapshot(), Owner: owner, Parked: t.parking.count.Load()}, r)
		tell(t.observer, status)
		tell(t.hooks.Held, status)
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

// sinkFault gives a cause to an error that has none. A source's errors get theirs where they arise.
func sinkFault(err error) *recovery.Fault {
	if _, busy := errors.AsType[*dedup.BusyError](err); busy {
		return recovery.Classify(err, recovery.Busy)
	}
	return recovery.Classify(err, recovery.SinkFailed)
}

// tellFollower passes the mark on while the term lasts, and once more at its end.
func (t *term) tellFollower() {
	follower, more := t.feed.(Follower)
	for more {
		more = pause.For(t.alive, followEvery) == nil
		if ledger := t.health.snapshot(); len(ledger) > 0 && !errors.Is(context.Cause(t.alive), dedup.ErrDeposed) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(t.alive), closeTimeout)
			follower.Applied(ctx, ledger.Mark())
			cancel()
		}
	}
}
