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
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	releaseTimeout = 3 * time.Second // a lease that is not released runs out by itself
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
	s.log.Info("took the lease", "owner", s.Owner, "epoch", int64(lease.Epoch()))
	t := &term{stream: s, held: lease, health: newHealth(s.Lease), parking: newParkingLog()}
	t.alive, t.depose = context.WithCancelCause(context.WithoutCancel(ctx))

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	context.AfterFunc(t.alive, func() { stop(context.Cause(t.alive)) })

	tell(s.hooks.Holding, newStatus(s.name, Record{Owner: s.Owner}, t.health.report()))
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
	if err == nil {
		t.logParked(ctx, true)
	}
	t.depose(nil) // which ends ctx
	keeper.Wait()

	last := t.lastReport(err, stopped)
	s.foundHalt = nil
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
			switch action := recovery.Decide(fault, t.Policy); {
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
				tell(t.hooks.Reopened, failureOf(fault))
				continue
			}
			if !again {
				err = &recovery.Fault{Cause: recovery.SourceFailed, Err: errors.New("the source is opened again and again, and gets no further")}
			}
		}
		fault = sinkFault(err)
		if ctx.Err() == nil {
			t.health.failed(fault)
			if recovery.Decide(fault, t.Policy) != recovery.Halt {
				tell(t.hooks.Reopened, failureOf(fault))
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

// sinkFault gives a cause to an error that has none. A source's errors get theirs where they arise.
func sinkFault(err error) *recovery.Fault {
	if _, busy := errors.AsType[*dedup.BusyError](err); busy {
		return recovery.Classify(err, recovery.Busy)
	}
	return recovery.Classify(err, recovery.SinkFailed)
}
