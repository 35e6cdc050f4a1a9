package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file runs the start of a stream against a readOnlySink, up to the point at which the ledger would be written.

// streamPlanner makes the plan of one stream.
type streamPlanner struct {
	stream *stream
	sink   *readOnlySink
	status Status
	paused bool
}

func newStreamPlanner(ctx context.Context, s *stream, shared *sharedPlanning) (*streamPlanner, error) {
	record, err := readRecord(ctx, s.name, s.sink)
	if err != nil {
		return nil, err
	}
	status, err := statusOf(s.commands(), record)
	if err != nil {
		return nil, err
	}
	paused, err := s.readPause(ctx, record)
	if err != nil {
		return nil, err
	}
	record = withoutHolderAndPause(record)
	sink := &readOnlySink{real: s.sink, shared: shared, record: record, stored: plan.Of(record.Ledger)}
	s.sink = sink
	return &streamPlanner{stream: s, sink: sink, status: status, paused: !paused.IsZero()}, nil
}

// withoutHolderAndPause returns the record as this process will find it when it may run the stream.
func withoutHolderAndPause(record Record) Record {
	record.Owner = ""
	if p := plan.Of(record.Ledger); p.Pause != nil {
		p.Pause = nil
		record.Ledger = record.Ledger.Replan(p.Encode())
	}
	if report, err := health.Decode(record.Report); err == nil && !report.PausedAt.IsZero() {
		report.PausedAt = time.Time{}
		record.Report = report.Encode()
	}
	return record
}

// dryStart is the result of a start that has written nothing.
type dryStart struct {
	request  *plan.Request
	decision reconcile.Decision
	// fault is what would stop the process, or nil.
	fault *recovery.Fault
	// next is the plan that would be stored, with the gap and the number of lanes. If the fault is a destination's, they are
	// what would be stored once that is corrected.
	next  *plan.Plan
	gap   *checkpoint.Gap
	lanes int
	mark  checkpoint.Checkpoint
}

// dryRun takes the steps of tryAcquire and load. request is that of a rebuild, or nil. An error means that a server
// could not be asked.
func (p *streamPlanner) dryRun(ctx context.Context, request *plan.Request) (*dryStart, error) {
	s, record := p.stream, p.sink.record
	s.request, p.sink.fitted = request, map[string]fitResult{}
	start := &dryStart{request: request, next: plan.Of(record.Ledger), lanes: len(record.Ledger)}
	if s.feed == nil { // a Splitter without partitions only prepares its sink
		return start, nil
	}
	destinations := &destinationTracker{stream: s}
	loader := &ledgerLoader{
		stream: s, inbox: &inbox{stream: s}, destinations: destinations, views: &viewRefresher{},
		warnings: &warningCollector{stream: s, health: health.NewTracker(time.Now(), s.settings.Lease), destinations: destinations},
	}
	isNew := len(record.Ledger) == 0
	err := (&streamRunner{stream: s}).admit(ctx)
	if err == nil && isNew {
		record.Ledger, err = loader.firstLedger(ctx)
	}
	if err == nil {
		start.decision, err = loader.decide(ctx, record, request, isNew)
	} else {
		start.decision = s.compareAsWriter(record, request)
	}
	if err == nil {
		err = loader.warnings.auditIfDue(ctx)
	}
	if err != nil && p.stopFor(err) == nil {
		return nil, sinkFault(err)
	}
	start.fault, start.mark = p.stopFor(err), record.Ledger.Mark()
	if len(record.Ledger) == 0 || len(start.decision.Stops()) > 0 || start.decision.Targets == nil {
		return start, nil
	}
	start.gap, err = loader.followDecision(ctx, record, start.next, request, start.decision)
	if err != nil && p.stopFor(err) == nil {
		return nil, sinkFault(err)
	}
	if start.fault == nil {
		start.fault = p.stopFor(err)
	}
	afterWalks := *start.next
	afterWalks.Walks, afterWalks.RemovedViews, afterWalks.Unsettled, loader.waiting = nil, nil, false, false
	start.lanes = loader.lanesFor(&afterWalks)
	return start, nil
}

// stopFor returns the fault with which an error would end a run. It returns nil if a run would try again.
func (p *streamPlanner) stopFor(err error) *recovery.Fault {
	if err == nil {
		return nil
	}
	fault := p.stream.commands().inFault(sinkFault(err))
	if isRefusal(fault) || fault.Cause == recovery.Misconfigured || p.stream.actionFor(fault) == recovery.Halt {
		return fault
	}
	return nil
}

// stop makes a fault the outcome, unless that has an earlier one. The fault may be nil.
func (o *Outcome) stop(fault *recovery.Fault) {
	if fault != nil && o.Cause == "" {
		o.Decision, o.Cause, o.Runbook = decisionOf(fault), fault.Cause, fault.Error()
	}
}

func decisionOf(fault *recovery.Fault) Decision {
	if isRefusal(fault) || fault.Cause == recovery.Misconfigured {
		return DecisionRefuse
	}
	return DecisionHalt
}

func (p *streamPlanner) planRun(ctx context.Context) (StreamPlan, error) {
	run, err := p.dryRun(ctx, nil)
	if err != nil {
		return StreamPlan{}, err
	}
	command, targets := p.advisedRebuild(run.decision)
	if len(targets) == 0 {
		return p.describe(ctx, run)
	}
	planned, err := p.planRebuild(ctx, targets)
	planned.Rebuild, planned.Outcome = &RebuildPlan{Command: command, Outcome: planned.Outcome}, Outcome{}
	planned.stop(run.fault)
	return planned, err
}

// advisedRebuild returns the command that stopFault advises, and the targets that it rebuilds. There are none if no
// rebuild gets past the decision.
func (p *streamPlanner) advisedRebuild(decision reconcile.Decision) (command string, targets plan.Targets) {
	s, stops := p.stream, decision.Stops()
	if len(stops) == 0 || stops[0].Reason == reconcile.MissingTarget || stops[0].Reason == reconcile.Superseded {
		return "", nil
	}
	var halted plan.Targets
	if stops[0].Reason != reconcile.OtherDatabase {
		halted = s.targetsToRebuild(decision)
	}
	command, targets = s.rebuildCommand(halted), s.targets
	if command != s.rebuildCommand(nil) {
		targets, _ = s.targets.Choose(halted.Names()) // they are the stream's own
	}
	if s.checkRebuild(targets) != nil {
		return "", nil
	}
	return strings.Trim(command, "`"), targets
}

func (p *streamPlanner) planRebuild(ctx context.Context, chosen plan.Targets) (StreamPlan, error) {
	s := p.stream
	own := s.targets.Where(func(t *plan.Target) bool { return chosen.Find(t.Name) != nil })
	if err := s.checkRebuild(own); err != nil && s.feed != nil {
		return StreamPlan{}, &recovery.Fault{Cause: recovery.Misconfigured, Err: err, Remedy: "It cannot be rebuilt"}
	}
	last, _ := health.Decode(p.sink.record.Report) // newStreamPlanner has decoded it
	replacesCheckpoint := last.CheckpointLost(p.sink.record.Ledger) && len(own) == len(s.targets) && !s.partitioned
	if replacesCheckpoint {
		p.sink.record.Report = nil
	}
	start, err := p.dryRun(ctx, plan.NewRequest(plan.KindRebuild, own).Limit(s.settings.Origins))
	if err != nil {
		return StreamPlan{}, err
	}
	if replacesCheckpoint {
		for _, t := range own {
			start.next.Rebuild(t, true)
		}
		start.gap = &checkpoint.Gap{Effect: "The checkpoint has gone from the sink, so the stream continues from the present time."}
	}
	return p.describe(ctx, start)
}

// sourceLosses are the causes for which a stream cannot resume at its mark.
var sourceLosses = []recovery.Cause{recovery.HistoryLost, recovery.SourceChanged, recovery.ShardRemoved, recovery.Invalidated}

// examineSource adds the source's warnings, such as those about mapped fields. If the stream cannot resume at its mark, it
// adds what the policy then does. It also examines the reservations, which need the source's collections.
func (p *streamPlanner) examineSource(ctx context.Context, start *dryStart, planned *StreamPlan) error {
	s := p.stream
	if s.feed == nil {
		return nil
	}
	c := &Checkup{Stream: s.name, Mark: p.sink.record.Ledger.Mark(), Collections: map[string]Namespace{}, commands: s.commands()}
	feed, err := s.source.Feed(s.checkRequest())
	if err != nil {
		return err
	}
	if auditor, ok := feed.(Auditor); ok {
		c.runAudit(ctx, auditor.Audit)
	}
	if checker, ok := feed.(Checker); ok {
		c.runChecker(ctx, checker, subjectSource)
	}
	for _, r := range c.remarks {
		text := strings.TrimSuffix(r.Text+". "+r.Remedy, ". ")
		action := s.actionFor(&recovery.Fault{Cause: r.Cause})
		switch {
		case r.Severity == SeverityOK, r.Cause != "" && r.Cause == planned.Cause:
		case !slices.Contains(sourceLosses, r.Cause) || planned.Decision.Stops():
			planned.Warnings = append(planned.Warnings, text)
		case action == recovery.Halt && (start.request == nil || r.Cause == recovery.SourceChanged):
			planned.Decision, planned.Cause, planned.Runbook = DecisionHalt, r.Cause, text
		case action == recovery.Continue:
			planned.Decision, planned.Gap = DecisionGap, strings.TrimSpace(planned.Gap+" "+r.Text+".")
		default:
			planned.Decision, planned.Gap = DecisionGap, strings.TrimSpace(planned.Gap+" "+r.Text+". The targets are rebuilt.")
		}
	}
	return p.examineReservations(ctx, c.Collections, planned)
}

// examineReservations stops the plan if another sink of this process would write one of the collections to the same place.
func (p *streamPlanner) examineReservations(ctx context.Context, collections map[string]Namespace, planned *StreamPlan) error {
	s := p.stream
	planner, ok := p.sink.real.(ReservationPlanner)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkerTimeout)
	defer cancel()
	for _, name := range slices.Sorted(maps.Keys(collections)) {
		err := planner.PlanReserve(ctx, s.group, name, collections[name]) // a source's partitions do not conflict with each other
		if err == nil {
			continue
		}
		fault := p.stopFor(err)
		if fault == nil {
			return sinkFault(err)
		}
		// A new stream is refused at its start for a collection that it names. One that a pattern selects halts it later.
		if len(p.sink.record.Ledger) == 0 && s.targets.Find(name) != nil {
			fault.Cause = recovery.Misconfigured
		}
		planned.stop(fault)
	}
	return nil
}

// stateWarnings says what in the stream's present state may keep this process from starting at once. It uses the Brief,
// because a Runbook may quote a value that this configuration masks.
func (p *streamPlanner) stateWarnings(planned *StreamPlan, isRebuild bool) (warnings []string) {
	status := p.status
	switch {
	case p.paused:
		warnings = append(warnings, "The stream is paused, so nothing happens until "+p.stream.commands().resume()+".")
	case status.Owner != "" && !isRebuild:
		warnings = append(warnings, fmt.Sprintf("The process %s runs the stream. Another run stands by, and does this when it takes over.", status.Owner))
	case status.State == StateHalted && status.Cause != recovery.MappingChanged && status.Cause != planned.Cause:
		warnings = append(warnings, "The stream has halted, and halts again unless the cause is gone: "+status.Brief)
	}
	if _, isFitter := p.sink.real.(Fitter); isFitter {
		if _, isPlanner := p.sink.real.(Planner); !isPlanner {
			warnings = append(warnings, "The sink cannot say what it would create or alter.")
		}
	}
	return warnings
}
