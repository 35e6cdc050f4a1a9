package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// ledgerLoader loads the ledger at the start of each session. It compares the process with the plan, and stores what
// follows from that before any event is applied: new walks, a taken request, a gap or a different number of lanes.
type ledgerLoader struct {
	stream       *stream
	lease        Lease
	inbox        *inbox
	destinations *destinationTracker
	warnings     *warningCollector
	reserved     bool // the holder reserves its destinations once, before it first touches them

	// A session sets these three, and the next load acts on them.
	walkLost bool // the sink has lost the state of the walks that compare
	behind   bool // the changes need all of the sink's time, so walks must wait
	late     bool // the source has begun to read documents later than its position

	views *viewRefresher
	// viewRetries has an entry for each walk of a view that has failed on the data. It is nil until the first load.
	viewRetries map[Walk]*viewRetry

	// barrier is a drop or a rename at which a session of several lanes has ended, so that the next load plans its repairs.
	// They cannot start too early, since a repair waits for the source's head.
	barrier *Event

	origins *originTracker // for the session that follows the last load
	early   *earlyAnswers  // for the same session, or nil
	gaps    skipGaps
	waiting bool // the last load has found changes that wait
}

// load fences earlier holders and returns the ledger, after storing any change that is due. isNew says that it has
// just stored the stream's first checkpoint.
func (l *ledgerLoader) load(ctx context.Context) (next checkpoint.Ledger, isNew bool, err error) {
	s := l.stream
	l.early = nil
	record, err := s.fenceAndRead(ctx, l.lease)
	if err != nil {
		return nil, false, err
	}
	if err := s.checkNotPaused(ctx, record); err != nil {
		return nil, false, err
	}
	stored := record.Ledger
	isNew = len(stored) == 0
	if isNew {
		record.Ledger, err = l.firstLedger(ctx)
		if err != nil {
			return nil, false, err
		}
	}
	s.history.established = s.history.established || !isNew
	p, gap, err := l.replan(ctx, record, isNew)
	if err != nil {
		return nil, false, err
	}
	next = moveLargeCounts(record.Ledger, p)
	if next.Furthest() == next.Mark().Position { // otherwise only the stored keys tell which events a lane has applied
		p.Logs.LaneKeys = s.laneKeys()
	}
	if encoded := p.Encode(); !bytes.Equal(encoded, plan.Shared(next).Encode()) {
		next = next.Replan(encoded)
	}
	if n := l.lanesFor(p); len(next) != n {
		next, _ = next.Reshape(n) // it stays as it is while some lane is ahead of the mark
	}
	if !next.Same(stored) || gap != nil {
		if err := rewriteLedger(ctx, l.lease, stored, next, gap); err != nil {
			return nil, false, err
		}
		s.history.established = true
	}
	l.walkLost, l.barrier = false, nil
	if l.viewRetries == nil {
		l.viewRetries = map[Walk]*viewRetry{}
	}
	l.gaps.markRecorded()
	return next, isNew, nil
}

// firstLedger returns the ledger of a new stream. If the stream is known to have had a checkpoint, and a second
// reading confirms that it is gone, the stream halts instead.
func (l *ledgerLoader) firstLedger(ctx context.Context) (checkpoint.Ledger, error) {
	s := l.stream
	if s.history.firstPlan != nil || s.history.checkpointLost {
		if again, err := s.read(ctx); err != nil || len(again.Ledger) > 0 {
			return nil, cmp.Or(err, errors.New("the ledger was empty in one reading and not in the next"))
		}
		return nil, checkpointLostFault(s.partitioned)
	}
	start, err := s.feed.Start(ctx)
	if err != nil {
		return nil, sourceFault(err)
	}
	return checkpoint.NewLedger(start, 1), nil
}

// lanesFor returns how many lanes the stream should have now. Walks run only in a ledger of one lane.
func (l *ledgerLoader) lanesFor(p *plan.Plan) int {
	if (len(p.Walks) > 0 && !l.behind) || len(p.RemovedViews) > 0 || p.Unsettled || l.waiting || l.stream.logsNeedOneLane(p) || l.stream.firstCopy(p) != nil {
		return 1
	}
	for _, shape := range l.destinations.shapes {
		if shape.OneLane {
			return 1
		}
	}
	return l.stream.settings.Lanes
}

// replan returns the plan under which this process may write: it has the process's targets, a walk for each target
// that needs one, and the request that is due. replan returns a fault if the process may not write at all.
func (l *ledgerLoader) replan(ctx context.Context, record Record, isNew bool) (*plan.Plan, *checkpoint.Gap, error) {
	p := plan.Of(record.Ledger)
	request := l.inbox.due(p)
	decision, err := l.decide(ctx, record, request, isNew)
	if err != nil {
		return nil, nil, err
	}
	gap, err := l.followDecision(ctx, record, p, request, decision)
	return p, gap, err
}

// followDecision changes p as the decision and the request say, and returns the gap that must be stored with it, if any.
// Plan calls it too.
func (l *ledgerLoader) followDecision(ctx context.Context, record Record, p *plan.Plan, request *plan.Request, decision reconcile.Decision) (*checkpoint.Gap, error) {
	gap := l.gaps.addTo(l.applyDecision(p, decision))
	if err := l.stream.repairReselected(ctx, p, decision.Verdicts); err != nil {
		return nil, err
	}
	if l.barrier != nil {
		l.origins.repairAfter(p, l.barrier)
	}
	if l.viewRetries == nil {
		p.RetryFailedViews() // a new holder tries them again, as it does a bad event
	}
	if view := l.views.rejected.Swap(nil); view != nil {
		p.RefillView(*view)
	}
	// The decision may have started a walk that is in the request's way. A drop waits until it can have its own gap.
	if request != nil && p.CanTake(request) && (gap == nil || request.Kind != plan.KindDrop) {
		wanted, err := l.inbox.stillWanted(ctx, request)
		if err != nil {
			return nil, err
		}
		if wanted {
			p.Take(request, l.stream.targets)
		}
		if wanted && request.Kind == plan.KindRebuild && !l.stream.partitioned { // a partition's fill waits for the others
			p.AwaitFills(request, l.destinations.reads())
		}
		if wanted && request.Kind == plan.KindDrop {
			gap = joinGaps(gap, recovery.BadEvent, request.Effect)
		}
	}
	p.ReleaseFailedViews(l.destinations.reads())
	l.noteUnsettled(p, record)
	if err := l.checkPausedWalks(p); err != nil {
		return nil, err
	}
	return stampGap(gap, record.Ledger), l.destinations.reserveForRemoval(ctx, record.Ledger, p)
}

// decide compares the process with the ledger twice. The first comparison uses only the ledger, so that a process
// that may not write alters no destination. The second adds what the sink reports about the destinations.
func (l *ledgerLoader) decide(ctx context.Context, record Record, request *plan.Request, isNew bool) (decision reconcile.Decision, err error) {
	s := l.stream
	var local *plan.Request
	if request != nil && request.Local {
		local = request
	}
	facts, process := s.describeLedger(record), s.describeWriter(local, isNew)
	process.Existing, err = s.listIfNeeded(ctx, facts, process)
	if err != nil {
		return decision, err
	}
	decision = reconcile.Decide(facts, process)
	if len(decision.Stops()) > 0 {
		return decision, s.stopFault(decision)
	}
	if !facts.Resolved || len(decision.Verdicts) > 0 {
		if err := l.checkSource(ctx, record.Ledger.Mark(), isNew); err != nil {
			return decision, err
		}
	}
	l.origins, err = s.trackOrigins(ctx, &l.gaps)
	if err != nil {
		return decision, auditFault(err, s.history.opened)
	}
	if !l.reserved && l.warnings.audited.IsZero() { // the checks above have not audited the source
		wait := l.askSourceEarly(ctx, record.Ledger.Mark())
		defer func() { wait(err == nil) }()
	}
	if !l.reserved {
		if err := s.reserve(ctx, record.Ledger, Reservation{New: isNew, Sweeping: s.targets.Where(local.Rebuilds).Names()}); err != nil {
			return decision, err
		}
		l.reserved = true
	}
	found, err := l.destinations.examine(ctx, plan.Shared(record.Ledger), decision, request)
	if err != nil {
		return decision, err
	}
	for i := range process.Targets {
		process.Targets[i].Found = found[process.Targets[i].Name]
	}
	decision = reconcile.Decide(facts, process)
	if len(decision.Stops()) > 0 {
		return decision, s.stopFault(decision)
	}
	return decision, nil
}

// checkSource keeps a process with the wrong deployment or a misspelled collection from storing its targets.
func (l *ledgerLoader) checkSource(ctx context.Context, mark checkpoint.Checkpoint, isNew bool) error {
	if !isNew {
		fault := l.stream.inspectSource(ctx, mark)
		if fault != nil && (fault.Cause == recovery.SourceChanged || l.stream.actionFor(fault) == recovery.Retry) {
			return fault
		}
	}
	return l.warnings.auditIfDue(ctx)
}

// applyDecision changes the plan as the decision says, and returns the gap that must be stored with it, if any.
func (l *ledgerLoader) applyDecision(p *plan.Plan, decision reconcile.Decision) *checkpoint.Gap {
	s, ranBefore := l.stream, len(p.Targets) > 0
	inherited := s.targets.Where(func(t *plan.Target) bool {
		_, known := p.Targets[t.Name]
		return !known && t.KeepsPast && !s.partitioned && l.destinations.shapes[t.Name].Inherited
	})
	p.SetTargets(s.scope().Database, decision.Targets, s.targets)
	p.Settings = s.sinkSettings()
	gap := l.reviewComparisons(p)
	if len(inherited) > 0 {
		effect := fmt.Sprintf("An earlier stream has filled %s. Changes between its end and the start of this stream are missing there.", inherited)
		s.log.Warn(effect)
		gap = joinGaps(gap, recovery.MappingChanged, effect)
	}
	for _, v := range decision.Verdicts {
		p.Apply(v, s.targets.Find(v.Target), l.destinations.shapes[v.Target].Inherited)
		if v.Action == reconcile.Rebuild && v.Reason == reconcile.Damaged && s.partition.Trimmed {
			v.Gap = fmt.Sprintf("The log has lost its first changes, so %s gets only the rest again: %s.", v.Target, v.Why)
		}
		if v.Gap != "" {
			gap = joinGaps(gap, causeOf(v.Reason), v.Gap)
		}
		switch {
		case !ranBefore:
		case v.Gap != "":
			s.log.Warn(v.Gap)
		case v.Reason == reconcile.Damaged:
			s.log.Warn("rebuilding a target whose destination has changed", "target", v.Target, "why", v.Why)
		default:
			s.log.Info("the targets have changed", "target", v.Target, "why", v.Why, "decision", v.Action)
		}
	}
	return gap
}

// reviewComparisons restarts the walks whose state the sink has lost. It returns a gap if a rebuild could not read
// its target back.
func (l *ledgerLoader) reviewComparisons(p *plan.Plan) (gap *checkpoint.Gap) {
	for i := range p.Walks {
		w := &p.Walks[i]
		switch {
		case l.walkLost && w.Begun && w.Compares():
			l.stream.log.Info("restarting a comparison that another process began", "for", w.Mode, "target", w.Target)
			w.Restart()
		case w.ReadBack == plan.ReadBackFailed && w.Rebuild:
			w.ReadBack = plan.ReadBackGap
			effect := fmt.Sprintf("The rebuild of %s cannot read back what was published, so it publishes no delete for a document that is gone.", w.Target)
			l.stream.log.Warn(effect)
			gap = joinGaps(gap, recovery.SinkRefused, effect)
		}
	}
	return gap
}

// checkPausedWalks halts the stream if a rebuild of all partitions has paused a walk and this process is not the one
// that carries that rebuild out. The target may then be half cleared.
func (l *ledgerLoader) checkPausedWalks(p *plan.Plan) error {
	s := l.stream
	if s.coordinator != nil {
		s.coordinator.leases.admitNext(s)
	}
	paused := s.targets.Where(func(t *plan.Target) bool {
		w := p.WalkOf(t.Name)
		return w != nil && w.Paused
	})
	abandoned := paused.Where(func(t *plan.Target) bool { // only the latest request may unpause a walk
		requests := p.WalkOf(t.Name).Requests
		return s.request == nil || len(requests) == 0 || requests[len(requests)-1] != s.request.ID
	})
	if len(abandoned) == 0 {
		return nil
	}
	return &recovery.Fault{
		Cause: recovery.RebuildInterrupted, Err: fmt.Errorf("a rebuild of %s was interrupted while it was being cleared", abandoned),
		Remedy: "Run " + s.rebuildCommand(paused) + " again",
	}
}
