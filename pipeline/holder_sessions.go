package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/redact"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// maxReopens is how often in a row the source may be reopened without a wait and without progress. A source needs
	// a few tries to find a request that its server accepts.
	maxReopens   = 10
	closeTimeout = time.Second // a cursor that is not closed times out on its server
)

// sessionLoop runs one session after another, and decides what to do about the fault that ends each. No position
// is carried over in memory: every session starts from the stored ledger.
func (h *leaseHolder) sessionLoop(ctx context.Context) error {
	s, retry := h.stream, sleep.NewBackOff()
	for reopens := 0; ; {
		err := h.runSession(ctx)
		wentWell := h.health.SessionEnded(time.Now())
		if wentWell {
			reopens = 0
		}
		if s.history.sizer.progressedInParts() || wentWell {
			retry.Reset()
		}
		if err == nil {
			err = h.checkDestinationsAtEnd(ctx)
		}
		sinkChanged := h.noteSinkChange(err)
		fault, isFault := errors.AsType[*recovery.Fault](err)
		if isFault && !sinkChanged {
			err = h.passIfAllowed(ctx, fault, err)
		}
		switch {
		case err == nil, errors.Is(err, ErrPaused):
			return err
		case errors.Is(err, dedup.ErrDeposed), h.alive.Err() != nil:
			return dedup.ErrDeposed
		case (sinkChanged || errors.Is(err, ErrReopen)) && ctx.Err() == nil:
			reopens++
			if reopens <= maxReopens {
				notify(s.hooks.Reopened, failureOf(fault))
				continue
			}
			if !sinkChanged {
				err = &recovery.Fault{Cause: recovery.SourceFailed, Err: errors.New("the source is reopened again and again without progress")}
			}
		}
		fault = sinkFault(err)
		if ctx.Err() == nil {
			h.health.SessionFailed(time.Now(), fault)
			if s.actionFor(fault) != recovery.Halt {
				notify(s.hooks.Reopened, failureOf(fault))
			}
			h.giveWayIfDue()
		}
		if err := s.backOff(ctx, fault, retry); err != nil {
			return err
		}
	}
}

// runSession loads the ledger, opens the source at its mark, and applies spans until something ends the session.
// No attempt is running when it returns. It returns nil only when a Once run or a request is done.
func (h *leaseHolder) runSession(ctx context.Context) error {
	s := h.stream
	h.warnings.audited = time.Time{} // every session begins with an audit
	ledger, isNew, err := h.loader.load(ctx)
	if err != nil {
		return err
	}
	s.history.hadCheckpoint.Store(true)
	p := plan.Of(ledger)
	h.health.SessionBegan(time.Now(), ledger, len(p.Walks) > 0)
	reader, err := h.openSource(ctx, ledger.Mark())
	if err != nil {
		return err
	}
	defer closeReader(ctx, reader)

	queue := &dispatcher{plan: p, sent: ledger.Mark(), revision: p.NewRevision(ledger[0].Revision, ledger[0].Plan)}
	walker := &walker{stream: s, queue: queue, health: h.health, destinations: h.destinations, parked: h.parked, viewRetries: h.loader.viewRetries}
	walker.settling = h.loader.newSettling(len(ledger))
	if err := walker.prepare(ctx, len(ledger), isNew); err != nil {
		return sourceFault(err)
	}
	applier := &applier{stream: s, lease: h.lease, health: h.health, transactions: h.transactions, lanes: len(ledger), waived: ledger.Waived()}
	applier.laneKeys = p.Logs.LaneKeys
	queue.lanes, err = applier.startLanes(ctx, h.alive)
	if err != nil {
		return err
	}
	session := &session{
		stream: s, health: h.health, loader: h.loader, warnings: h.warnings, ledger: ledger, goal: h.goal,
		reader: reader, queue: queue, walker: walker, reached: ledger.Mark().Position, invalidating: &h.invalidating,
	}
	return session.run()
}

// openSource returns a reader that resumes at the mark. Its request is checked against a second reading of the
// ledger, because the first reading would agree with any mistake that came from it.
func (h *leaseHolder) openSource(ctx context.Context, mark checkpoint.Checkpoint) (Reader, error) {
	s := h.stream
	facts, err := h.auditAndInspect(ctx, mark)
	if err != nil {
		return nil, err
	}
	intent, err := recovery.Resume(mark, facts)
	if err != nil {
		return nil, err
	}
	reader, err := s.feed.Reader(intent)
	if err != nil {
		return nil, sourceFault(err)
	}
	again, err := s.read(ctx)
	if err == nil {
		err = recovery.Check(reader.Opening(), again.Ledger)
	}
	if err != nil {
		reader.Close(ctx)
		return nil, err
	}
	if h.goal.IsZero() {
		h.goal = facts.Head
	}
	s.log.Debug("opening the source", "method", intent.Method, "position", redact.Position(mark.Position))
	return reader, nil
}

// checkDestinationsAtEnd inspects the destinations once more when a Once run or a request is done. It returns
// ErrReopen if a Once run must rebuild one of them first.
func (h *leaseHolder) checkDestinationsAtEnd(ctx context.Context) error {
	if !h.destinations.changed(ctx) && len(plan.Shared(h.health.Ledger()).EmptyTargets()) == 0 {
		return nil
	}
	h.destinations.requestReload()
	ledger, _, err := h.loader.load(ctx)
	if err != nil {
		return err
	}
	h.health.SessionBegan(time.Now(), ledger, false)
	if h.stream.settings.Once && h.stream.hasWorkForOnce(plan.Of(ledger)) {
		return ErrReopen
	}
	return nil
}

// noteSinkChange reports whether an error only means that the sink must be examined again, and if so makes the next
// session do that.
func (h *leaseHolder) noteSinkChange(err error) bool {
	switch {
	case errors.Is(err, ErrDestinationChanged):
		h.stream.log.Info("a destination has changed, and is checked again", "change", recovery.Classify(err, recovery.SinkFailed).Err)
		h.destinations.requestReload()
	case errors.Is(err, ErrWalkLost):
		h.loader.walkLost = true
	default:
		return false
	}
	return true
}

// passIfAllowed moves the stream past the fault in sessionErr, if the policy, a skip or this process's rebuild
// allows that, and then returns ErrReopen. Otherwise it returns sessionErr.
func (h *leaseHolder) passIfAllowed(ctx context.Context, fault *recovery.Fault, sessionErr error) error {
	s, by := h.stream, byPolicy
	action := s.actionFor(fault)
	if action != recovery.Continue && action != recovery.Rebuild {
		switch permitted, err := s.skipPermitted(ctx, fault); {
		case err != nil:
			return err
		case h.requestRepairs(fault):
			action, by = recovery.Rebuild, byOperator
		case permitted:
			action, by = recovery.Continue, byOperator
		default:
			return sessionErr
		}
	}
	record, err := s.read(ctx)
	if err != nil {
		return err
	}
	if slices.Contains(record.Ledger.Waived(), fault.Event) {
		return ErrReopen // an earlier try, whose outcome was unknown, has committed since the session began
	}
	var m move
	if action == recovery.Rebuild {
		m, err = s.moveAndRebuild(ctx, record.Ledger, fault, h.affectedBy(fault), h.barrierOf(fault))
	} else {
		m, err = s.movePast(ctx, record.Ledger, fault.Cause, fault.Event)
	}
	if err != nil {
		return err
	}
	m.gap.By, m.gap.At, m.gap.Effect = by, time.Now().UTC(), fmt.Sprintf("%v. %s", fault.Err, m.gap.Effect)
	if err := rewriteLedger(ctx, h.lease, record.Ledger, m.to, &m.gap); err != nil {
		return err
	}
	if action == recovery.Rebuild {
		s.log.Warn("rebuilding past a gap", "cause", fault.Cause, "by", by, "effect", m.gap.Effect)
	} else {
		s.log.Warn("continuing past a gap, as the "+by+" says", "cause", fault.Cause, "effect", m.gap.Effect)
	}
	return ErrReopen
}

// barrierOf returns the drop or rename that has caused a fault, or nil.
func (h *leaseHolder) barrierOf(fault *recovery.Fault) *Event {
	if fault.Cause != recovery.Invalidated || h.invalidating.Position != fault.Event {
		return nil
	}
	return &h.invalidating
}

// affectedBy returns the targets that will be wrong once the stream has passed a fault.
func (h *leaseHolder) affectedBy(fault *recovery.Fault) plan.Targets {
	if barrier := h.barrierOf(fault); barrier != nil {
		return h.stream.targetsOfBarrier(barrier)
	}
	return h.stream.targets.WithoutViews()
}

// requestRepairs reports whether this process was started for a rebuild that repairs everything that passing a fault
// would damage. The operator's request covers only the faults that existed when it was made.
func (h *leaseHolder) requestRepairs(fault *recovery.Fault) bool {
	s := h.stream
	notRebuilt := func(t *plan.Target) bool { return !s.request.Rebuilds(t) && !s.repairsBarrier(t, h.barrierOf(fault)) }
	if s.request == nil || s.coordinator != nil || fault.Event.After(h.goal) || slices.ContainsFunc(h.affectedBy(fault), notRebuilt) {
		return false
	}
	switch fault.Cause {
	case recovery.Invalidated, recovery.HistoryLost, recovery.ShardRemoved:
		return true
	case recovery.BadEvent, recovery.MissingImage:
		return !fault.Event.IsZero() && !slices.ContainsFunc(s.targets, (*plan.Target).NeedsEveryChange)
	default:
		return false
	}
}
