package pipeline

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// maxRenewInterval keeps the report, which is stored with each renewal, fresh under a long lease.
	maxRenewInterval = 3 * time.Second
	publishMarkEvery = 2 * time.Second
	// diagnoseTimeout delays a renewal, so it is also limited to a sixth of the lease.
	diagnoseTimeout = time.Second
)

// leaseHolder runs a stream for as long as this process holds its lease.
type leaseHolder struct {
	stream *stream
	lease  Lease
	// alive ends when the lease is lost or released. Unlike the caller's context, it outlasts a request to stop.
	alive  context.Context
	depose context.CancelCauseFunc
	// stop ends the sessions as a request to stop does. The holder then releases the lease, and returns the cause.
	stop context.CancelCauseFunc

	health       *health.Tracker
	inbox        *inbox
	destinations *destinationTracker
	warnings     *warningCollector
	parked       *parkedLogger
	indexes      *indexKeeper
	views        *viewRefresher
	loader       *ledgerLoader
	transactions *largeTransactions

	// goal is the source's head when it was first opened, which is where a Once run ends.
	goal checkpoint.Position
	// invalidating is the last drop or rename that has ended a session.
	invalidating Event
}

// holdLease runs the stream until ctx ends, the lease is lost or the stream cannot continue, and then releases the
// lease. It returns nil only when a Once run or a request is done. halt is the one that was stored before, if any.
func holdLease(ctx context.Context, s *stream, lease Lease, halt *earlierHalt) error {
	s.log.Info("took the lease", "owner", s.settings.Owner, "epoch", int64(lease.Epoch()))
	h := &leaseHolder{stream: s, lease: lease, health: health.NewTracker(time.Now(), s.settings.Lease), inbox: &inbox{stream: s}, transactions: &largeTransactions{}}
	h.destinations = &destinationTracker{stream: s, health: h.health}
	h.warnings = &warningCollector{stream: s, health: h.health, destinations: h.destinations}
	h.parked = &parkedLogger{stream: s, health: h.health, lock: make(chan struct{}, 1), kinds: map[reasonKind]*reasonCount{}}
	h.indexes = &indexKeeper{stream: s, health: h.health}
	h.loader = &ledgerLoader{stream: s, lease: lease, inbox: h.inbox, destinations: h.destinations, warnings: h.warnings}
	h.alive, h.depose = context.WithCancelCause(context.WithoutCancel(ctx))

	ctx, h.stop = context.WithCancelCause(ctx)
	defer h.stop(nil)
	context.AfterFunc(h.alive, func() { h.stop(context.Cause(h.alive)) })

	h.views = &viewRefresher{stream: s, health: h.health, destinations: h.destinations, halt: h.stop}
	h.loader.views = h.views

	notify(s.hooks.Holding, newStatus(s.commands(), Record{Owner: s.settings.Owner}, h.health.Report(time.Now())))
	var background sync.WaitGroup
	background.Go(h.renewLoop)
	background.Go(h.publishMarkLoop)
	background.Go(func() { h.inbox.pollRequests(h.alive, h.stop) })
	background.Go(func() { h.destinations.watch(h.alive) })
	background.Go(func() { h.parked.watch(h.alive) })
	background.Go(func() { h.indexes.keep(h.alive) })
	background.Go(func() { h.views.keep(h.alive) })
	err := h.sessionLoop(ctx)
	stopped := ctx.Err() != nil
	if stopped && !errors.Is(err, ErrHalted) && !errors.Is(err, ErrPaused) && !errors.Is(context.Cause(ctx), dedup.ErrDeposed) {
		h.storeDestinations(ctx)
	}
	if err == nil {
		h.parked.log(ctx, true)
	}
	h.depose(nil) // this also ends ctx
	background.Wait()

	last := h.finalReport(err, stopped, halt)
	if errors.Is(err, errPauseRequested) {
		err = h.pauseAtEnd(ctx, &last)
	}
	if errors.Is(err, dedup.ErrDeposed) {
		s.log.Warn("lost the lease to another process", "epoch", int64(lease.Epoch()))
	}
	if gaveWay, ok := errors.AsType[*gaveWayError](err); ok {
		s.log.Warn("giving way to another process, because this one cannot advance", "cause", gaveWay.fault.Cause, "runbook", gaveWay.fault.Error())
		s.history.turns.gaveWay(h.health.HasAdvanced())
		err = errYielded
	}
	s.release(ctx, lease, last)
	h.notifyObservers("", last)
	return err
}

// storeDestinations stores the destinations' latest descriptions when a run stops, such as that of a new topic.
func (h *leaseHolder) storeDestinations(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if h.stream.request == nil && h.destinations.changed(ctx) {
		_, _, _ = h.loader.load(ctx) // if this fails, the next start compares them again
	}
}

// renewLoop renews the lease, whatever the lanes are doing, and stores the health report with it.
func (h *leaseHolder) renewLoop() {
	s := h.stream
	interval := min(s.settings.Lease/3, maxRenewInterval)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var logged health.State
	var warnings sinkWarnings
	defer warnings.addTo(new(health.Report), s, h.lease) // a short run may end before the next renewal would log one
	for {
		if s.settings.InDirectory { // the process's streams then wake together
			ticker.Reset(sleep.ToTick(interval))
		}
		select {
		case <-h.alive.Done():
			return
		case <-ticker.C:
		case <-h.health.Changed():
		}
		report := h.diagnose(h.health.Report(time.Now()))
		report.Counters = h.counters()
		warnings.addTo(&report, s, h.lease)
		h.indexes.addWarningTo(&report)
		h.views.addWarningTo(&report)
		ctx, cancel := context.WithTimeout(h.alive, min(s.settings.Lease, ledgerTimeout))
		err := h.lease.Renew(ctx, s.encodeReport(report))
		cancel()
		if errors.Is(err, dedup.ErrDeposed) {
			h.depose(dedup.ErrDeposed)
		}
		if h.alive.Err() != nil {
			return
		}
		h.inbox.contact.renewed(err)
		h.giveWayIfDue()
		// An idle stream uses its sink only here, so nothing else would notice an outage.
		if err != nil && (report.State == health.Running || (report.State == health.Blocked && report.Cause != recovery.Stuck)) {
			report = report.WithFault(health.Recovering, sinkFault(err))
		}
		if report.State != logged {
			logged = report.State
			h.logState(report, err)
		}
		h.notifyObservers(s.settings.Owner, report)
	}
}

// diagnose adds to a report what the sink knows about a stuck attempt.
func (h *leaseHolder) diagnose(report health.Report) health.Report {
	diagnoser, ok := h.lease.(Diagnoser)
	stuck := report.Stuck
	if !ok || stuck == nil || stuck.Looping {
		return report
	}
	ctx, cancel := context.WithTimeout(heartbeat.With(h.alive, stuck.Counter), min(diagnoseTimeout, h.stream.settings.Lease/6))
	defer cancel()
	diagnosis, err := diagnoser.Diagnose(ctx, stuck.Lane)
	if err != nil {
		diagnosis = "the sink does not answer on the lease's connection either, so it or the network to it may be down"
	}
	finding, remedy, _ := strings.Cut(diagnosis, "\n")
	return report.WithFault(health.Blocked, &recovery.Fault{Cause: recovery.Stuck, Err: fmt.Errorf("%w: %s", stuck, finding), Remedy: remedy})
}

func (h *leaseHolder) counters() map[string]int64 {
	all := map[string]int64{"split_transactions": h.stream.history.splitTransactions.Load()}
	feed, _ := h.stream.feed.(Counter)
	sink, _ := h.stream.sink.(Counter)
	for _, counter := range []Counter{feed, sink} {
		if counter != nil {
			for name, n := range counter.Counters() {
				all[name] += n
			}
		}
	}
	return all
}

// logState logs a new state. A session's faults are not logged here, but where they are retried.
func (h *leaseHolder) logState(report health.Report, renewErr error) {
	s := h.stream
	switch {
	case report.State == health.Running:
		status := newStatus(s.commands(), Record{Ledger: h.health.Ledger(), Owner: s.settings.Owner}, report)
		s.log.Info("ready", "state", status.State, "position", status.Mark.Time)
	case report.State == health.Blocked, renewErr != nil:
		s.log.Warn(string(report.State), "cause", report.Cause, "runbook", report.Runbook)
	}
}

func (h *leaseHolder) notifyObservers(owner string, report health.Report) {
	s := h.stream
	if s.settings.Observer != nil || s.hooks.Holding != nil {
		status := newStatus(s.commands(), Record{Ledger: h.health.Ledger(), Owner: owner, Parked: h.parked.count.Load()}, report)
		notify(s.settings.Observer, status)
		notify(s.hooks.Holding, status)
	}
}

// publishMarkLoop gives the mark to a MarkListener while the lease is held, and once more before it is released.
func (h *leaseHolder) publishMarkLoop() {
	listener, more := h.stream.feed.(MarkListener)
	for more {
		more = sleep.For(h.alive, publishMarkEvery) == nil
		if ledger := h.health.Ledger(); len(ledger) > 0 && !errors.Is(context.Cause(h.alive), dedup.ErrDeposed) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(h.alive), closeTimeout)
			listener.Applied(ctx, ledger.Mark())
			cancel()
		}
	}
}

// earlierHalt is a halt that was stored before this process took the lease, with the ledger at that time.
type earlierHalt struct {
	report health.Report
	ledger checkpoint.Ledger
}

// finalReport returns the report to store when the holder ends with err. stopped says that it was asked to stop.
//
// Taking the lease has replaced any earlier halt. If this process never reached the cause of that halt, the halt is
// stored again, because otherwise an operator could not skip past it.
func (h *leaseHolder) finalReport(err error, stopped bool, halt *earlierHalt) health.Report {
	fault, faulted := errors.AsType[*recovery.Fault](err)
	halted := faulted && errors.Is(err, ErrHalted) && !isRefusal(err)
	couldNotRun := errors.Is(err, errOutdated) || errors.Is(err, ErrPaused) || (faulted && !halted && !stopped)
	gaveWay, _ := errors.AsType[*gaveWayError](err)
	ledger := h.health.Ledger()
	last := health.Report{State: health.Stopped}
	switch {
	case halt != nil && couldNotRun && (len(ledger) == 0 || ledger.Same(halt.ledger)):
		last = halt.report
	case halted:
		last = last.WithFault(health.Halted, fault)
	case halt != nil && halt.stillAhead(h.stream.request, ledger):
		last = halt.report
	case gaveWay != nil: // if no process takes over, the status must still say why
		last = last.WithFault(health.Stopped, gaveWay.fault)
	}
	last.Audit = h.health.Report(time.Now()).Audit
	return last
}

// stillAhead reports whether a command has ended before it reached the event or the document that caused the halt.
// A rebuild does not count, because it may have removed the cause.
func (e *earlierHalt) stillAhead(request *plan.Request, ledger checkpoint.Ledger) bool {
	if request == nil || request.Kind == plan.KindRebuild {
		return false
	}
	if document := e.report.Document; document != nil {
		return request.Kind == plan.KindDrop && plan.Of(ledger).WalkOf(document.Target) != nil
	}
	return e.report.Event.After(ledger.Mark().Position)
}
