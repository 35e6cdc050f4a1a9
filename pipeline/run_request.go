package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file passes an operator's request to the holder: a streamRunner posts it, and the holder's inbox reads it.

const (
	pollRequestsEvery = 500 * time.Millisecond
	// pollRequestsInDirectoryEvery replaces pollRequestsEvery in a process that may run dozens of pipelines.
	pollRequestsInDirectoryEvery = 2 * time.Second
	// withdrawWait gives a holder time to store a request that it read just before the request was withdrawn.
	withdrawWait = time.Second
	// blockedWait gives a holder whose copy is blocked the time to notice that an operator has just removed the cause.
	blockedWait = 15 * time.Second
)

var errServed = errors.New("the holder has carried out the request")
var errYielded = errors.New("the lease was released for another process")

// runRequest returns when the request has been carried out, by this process or by another holder.
func (r *streamRunner) runRequest(ctx context.Context, request *plan.Request) error {
	r.stream.request, r.stream.settings.Once = request, false
	return r.run(ctx)
}

// submitRequest posts this process's request, if it has one, to the process that holds the lease. It is called
// repeatedly, and returns errServed once the request has been carried out.
func (r *streamRunner) submitRequest(ctx context.Context) error {
	s, request := r.stream, r.stream.request
	if request == nil {
		return nil
	}
	status, record, err := s.readStatus(ctx)
	if err != nil {
		s.log.Warn("could not read the stream's status", "error", err)
		return nil
	}
	notify(s.settings.Observer, status)
	unhealthy := (status.State == StateRecovering || status.State == StateBlocked) && status.Cause != recovery.Starting
	if unhealthy && status.State != r.holderState {
		s.log.Warn("waiting for the holder, which is "+string(status.State), "runbook", status.Runbook)
	}
	r.holderState = status.State
	p := plan.Of(record.Ledger)
	request.Track(p)
	if request.Taken && !p.Serving(request.ID) {
		return errServed
	}
	if s.coordinator != nil {
		if err := s.coordinator.leases.checkNotReplaced(s, p); err != nil {
			return err
		}
	}
	if err := r.checkHolderNotBlocked(record); err != nil {
		return err
	}
	if err := r.compareWithHolder(status, record); err != nil || request.Taken {
		return err
	}
	err = r.postRequest(ctx)
	if err == nil {
		return nil
	}
	if fault := sinkFault(err); fault.Cause == recovery.SinkRefused {
		return fault
	}
	s.log.Warn("could not post the request", "error", err)
	return nil
}

// checkHolderNotBlocked returns a recovery.ErrCopyBlocked once the holder has reported one for blockedWait.
func (r *streamRunner) checkHolderNotBlocked(record Record) error {
	report, _ := health.Decode(record.Report) // the status has been made from it
	switch {
	case report.CopyBlocked == "":
		r.blockedSince = time.Time{}
	case r.blockedSince.IsZero():
		r.blockedSince = time.Now()
	case time.Since(r.blockedSince) >= blockedWait:
		return &recovery.Fault{Cause: recovery.SourceFailed, Err: fmt.Errorf("%w in the running process %s", recovery.ErrCopyBlocked, record.Owner),
			Remedy: "That process says: " + report.CopyBlocked}
	}
	return nil
}

// compareWithHolder keeps the holder from carrying out a request under a different configuration than the sender's.
// A rebuild then asks for the lease, and any other request fails.
func (r *streamRunner) compareWithHolder(status Status, record Record) error {
	s, request, p := r.stream, r.stream.request, plan.Of(record.Ledger)
	decision := s.compareAsWriter(record, request)
	changed := s.targets.In(decision.Verdicts)
	differing := s.targets.Where(func(t *plan.Target) bool { return request.Includes(t) && (changed.Find(t.Name) != nil || !p.Has(t)) })
	settled := status.State == StateRunning || status.State == StateCopying
	if request.Kind == plan.KindRebuild {
		differs := len(differing) > 0 && len(p.Targets) > 0
		request.NeedsLease = s.coordinator != nil || differs
		if differs && settled && len(decision.Stops()) > 0 {
			return finalError(s.stopFault(decision)) // fail now, before the holder gives up its lease for nothing
		}
		return nil
	}
	if len(differing) == 0 || !settled {
		return nil
	}
	text := fmt.Sprintf("the running process %s has another configuration for %s", status.Owner, differing)
	if len(decision.Verdicts) > 0 {
		text += ": " + reasons(decision.Verdicts)
	}
	return finalError(&recovery.Fault{Cause: recovery.MappingChanged, Err: errors.New(text),
		Remedy: "Use that process's configuration, or change to this one with " + s.rebuildCommand(differing)})
}

func (r *streamRunner) postRequest(ctx context.Context) error {
	s := r.stream
	mailbox, ok := s.sink.(Mailbox)
	if !ok {
		return nil
	}
	s.request.Heartbeat++
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	return mailbox.Post(ctx, s.name, s.request.Encode())
}

// withdrawRequest cancels the request of a sender that was interrupted, and says what will happen to it.
func (r *streamRunner) withdrawRequest(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	request := r.stream.request
	var err error
	if request.Heartbeat > 0 && !request.Taken {
		request.Withdrawn = true
		err = r.postRequest(ctx)
		if err == nil {
			err = sleep.For(ctx, withdrawWait)
		}
	}
	var record Record
	if err == nil {
		record, err = r.stream.read(ctx)
	}
	switch {
	case request.Taken || slices.Contains(plan.Of(record.Ledger).Taken, request.ID):
		return fmt.Sprintf("stopped waiting for the %s, which has begun and continues whenever the stream runs", request.Kind)
	case err != nil:
		return fmt.Sprintf("stopped waiting for the %s; if it has begun, it continues whenever the stream runs", request.Kind)
	}
	return fmt.Sprintf("stopped waiting for the %s, which had not begun and will not be carried out", request.Kind)
}

// inbox has the operators' requests that a holder could take: its own, and the last one in the sink's mailbox.
type inbox struct {
	stream  *stream
	posted  atomic.Pointer[plan.Request]
	contact contact
}

// pollRequests reads the mailbox until ctx ends. It calls yield for a pause, and for a rebuild that only its sender can
// carry out, because that has other mappings or needs the lease.
func (in *inbox) pollRequests(ctx context.Context, yield context.CancelCauseFunc) {
	s := in.stream
	if _, ok := s.sink.(Mailbox); !ok {
		return
	}
	in.contact.polled(false) // a mailbox that can never be read counts as silent from now
	var last *plan.Request
	wait, interval := sleep.For, pollRequestsEvery
	if s.settings.InDirectory {
		wait, interval = sleep.UntilTick, pollRequestsInDirectoryEvery
	}
	for wait(ctx, interval) == nil {
		r, err := in.read(ctx)
		if err != nil {
			continue // renewLoop reports a failing sink
		}
		// The first offer that is found may be an old one.
		in.contact.polled(r.Kind == plan.KindOffer && last != nil && r.ID != last.ID)
		switch {
		case r.Kind == plan.KindOffer:
			in.posted.Store(nil) // the offer may have overwritten a withdrawal, and a live sender posts again
		case r.Kind == plan.KindPause && last != nil && (r.ID != last.ID || r.Heartbeat != last.Heartbeat):
			yield(errPauseRequested)
			return
		case s.copier == nil && !r.OnlyViews(s.targets), !r.KnownFormat(), s.request != nil && s.request.ID == r.ID:
		case r.Withdrawn:
			if posted := in.posted.Load(); posted != nil && posted.ID == r.ID {
				in.posted.Store(nil)
			}
		case last == nil, r.ID == last.ID && r.Heartbeat == last.Heartbeat:
			// A request counts only once it has been posted again, because its sender may have given up long ago.
		case !slices.Contains(plan.Kinds, r.Kind):
		case r.Fits(s.targets) && !r.NeedsLease:
			r.Received = time.Now()
			in.posted.Store(r)
		case r.Kind == plan.KindRebuild && s.request == nil && r.ID == last.ID:
			s.log.Warn("releasing the lease for a rebuild")
			yield(errYielded)
			return
		}
		last = r
	}
}

// read returns the request in the mailbox. Only a sink that has a mailbox gets here.
func (in *inbox) read(ctx context.Context) (*plan.Request, error) {
	mailbox, _ := in.stream.sink.(Mailbox)
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	data, err := mailbox.Posted(ctx, in.stream.name)
	return plan.DecodeRequest(data), err
}

// due returns the request that the holder should take now, or nil.
func (in *inbox) due(p *plan.Plan) *plan.Request {
	for _, r := range []*plan.Request{in.stream.request, in.posted.Load()} {
		if r != nil && p.CanTake(r) && !r.Expired(time.Now()) {
			return r
		}
	}
	return nil
}

// stillWanted reads the mailbox once more just before a posted request is taken, in case it has been withdrawn.
func (in *inbox) stillWanted(ctx context.Context, r *plan.Request) (bool, error) {
	if r.Local {
		return true, nil
	}
	latest, err := in.read(ctx)
	if err == nil && (latest.Kind == plan.KindOffer || (latest.ID == r.ID && latest.Withdrawn)) {
		in.posted.CompareAndSwap(r, nil)
		return false, nil
	}
	return err == nil, err
}
