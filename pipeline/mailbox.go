package pipeline

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file has how a request passes from its sender to a holder in another process.

const (
	listenEvery = 500 * time.Millisecond
	// withdrawWait lets a holder store a request that it read just before the request was withdrawn.
	withdrawWait = time.Second
)

// listen watches the mailbox while the term lasts. It calls yield for a rebuild whose sender is waiting
// with other mappings, or InPerson: only that sender can carry it out.
func (t *term) listen(yield context.CancelCauseFunc) {
	if _, ok := t.sink.(Mailbox); !ok || t.documents == nil {
		return
	}
	var last *request
	for sleep.For(t.alive, listenEvery) == nil {
		r, err := t.readMailbox(t.alive)
		if err != nil {
			continue // a sink that fails is reported where the lease is renewed
		}
		switch {
		case r.Format != requestFormat, t.request != nil && t.request.ID == r.ID:
		case r.Withdrawn:
			if posted := t.posted.Load(); posted != nil && posted.ID == r.ID {
				t.posted.Store(nil)
			}
		case last == nil, r.ID == last.ID && r.Beat == last.Beat:
			// What an earlier holder left in the mailbox counts only if it is posted again: its sender may have
			// given up long ago.
		case !slices.Contains([]requestKind{kindRebuild, kindVerify, kindRepair, kindRetry, kindDrop}, r.Kind):
		case r.fits(t.targets) && !r.InPerson:
			r.heard = time.Now()
			t.posted.Store(r)
		case r.Kind == kindRebuild && t.request == nil && r.ID == last.ID:
			t.log.Warn("making way for a rebuild")
			yield(errYielded)
			return
		}
		last = r
	}
}

// readMailbox returns the last request. One that is missing or cannot be read has no Format.
func (s *stream) readMailbox(ctx context.Context) (*request, error) {
	mailbox, ok := s.sink.(Mailbox)
	if !ok {
		return new(request), nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	data, err := mailbox.Posted(ctx, s.name)
	r := new(request)
	if json.Unmarshal(data, r) != nil {
		r = new(request)
	}
	return r, err
}

// stillWanted looks at the mailbox once more, just before another process's request is taken.
func (t *term) stillWanted(ctx context.Context, r *request) (bool, error) {
	if r.own {
		return true, nil
	}
	now, err := t.readMailbox(ctx)
	if err == nil && now.ID == r.ID && now.Withdrawn {
		t.posted.CompareAndSwap(r, nil)
		return false, nil
	}
	return err == nil, err
}

// press has another process, which holds the lease, carry out this one's request. It returns errServed
// when that is done.
func (s *stream) press(ctx context.Context) error {
	r := s.request
	if r == nil {
		return nil
	}
	status, record, err := s.look(ctx)
	if err != nil {
		s.log.Warn("could not look at the stream", "error", err)
		return nil
	}
	if s.Observer != nil {
		s.Observer(status)
	}
	troubled := (status.State == StateRecovering || status.State == StateBlocked) && status.Cause != recovery.Starting
	if troubled && status.State != r.shown {
		s.log.Warn("waiting for the holder, which is "+string(status.State), "runbook", status.Runbook)
	}
	r.shown = status.State
	p := planOf(record.Ledger)
	r.follow(p)
	if r.seen && !p.serves(r.ID) {
		return errServed
	}
	if err := s.compareWithHolder(status, record); err != nil || r.seen {
		return err
	}
	err = s.post(ctx)
	if err == nil {
		return nil
	}
	if fault := sinkFault(err); fault.Cause == recovery.SinkRefused {
		return fault
	}
	s.log.Warn("could not post the request", "error", err)
	return nil
}

// compareWithHolder keeps a holder from carrying out a request under another configuration than its sender's.
func (s *stream) compareWithHolder(status Status, record Record) error {
	r, p := s.request, planOf(record.Ledger)
	decision := s.compareWith(record, r, true)
	differing := s.targetsIn(decision.Verdicts)
	other := s.targets.where(func(t *target) bool { return r.means(t) && (differing.find(t.name) != nil || !p.has(t)) })
	settled := status.State == StateRunning || status.State == StateCopying
	if r.Kind == kindRebuild {
		differs := len(other) > 0 && len(p.Targets) > 0
		r.InPerson = r.crew != nil || differs
		if differs && settled && len(decision.Stops()) > 0 {
			return endingFor(s.stopFault(decision)) // before the holder makes way for nothing
		}
	} else if len(other) > 0 && settled {
		return endingFor(&recovery.Fault{Cause: recovery.MappingChanged,
			Err:    fmt.Errorf("its holder, %s, does not fill %s as this process would", status.Owner, other),
			Remedy: "Use the holder's configuration, or change to this one with " + s.rebuildCommand(other)})
	}
	return nil
}

func (s *stream) post(ctx context.Context) error {
	mailbox, ok := s.sink.(Mailbox)
	if !ok {
		return nil
	}
	s.request.Beat++
	posted := s.request
	if posted.Withdrawn { // without its kind, which a holder of the first release would take for the request itself
		posted = &request{Format: requestFormat, ID: posted.ID, Beat: posted.Beat, Withdrawn: true}
	}
	data, _ := json.Marshal(posted) // none of its types can fail
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	return mailbox.Post(ctx, s.name, data)
}

// withdraw takes back the request of a sender that was interrupted, and says what has become of it.
func (s *stream) withdraw(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	r := s.request
	var err error
	if r.Beat > 0 && !r.seen {
		r.Withdrawn = true
		err = s.post(ctx)
		if err == nil {
			err = sleep.For(ctx, withdrawWait)
		}
	}
	var record Record
	if err == nil {
		record, err = s.read(ctx)
	}
	switch {
	case r.seen || slices.Contains(planOf(record.Ledger).Taken, r.ID):
		return fmt.Sprintf("stopped waiting for the %s, which has begun and goes on when the stream runs", r.Kind)
	case err != nil:
		return fmt.Sprintf("stopped waiting for the %s; if it has begun, it goes on when the stream runs", r.Kind)
	}
	return fmt.Sprintf("stopped waiting for the %s, which had not begun and will not be carried out", r.Kind)
}

// follow notes whether the plan has taken the request. One that has gone from it was either pushed out by
// later ones, or lost with the sink's last commits, and must then be posted again.
func (r *request) follow(p *plan) {
	if i := slices.Index(p.Taken, r.ID); i >= 0 {
		r.seen, r.earlier = true, p.Taken[:i]
	} else if len(p.Taken) < maxTaken || slices.ContainsFunc(r.earlier, p.served) {
		r.seen = false
	}
}

func (s *stream) look(ctx context.Context) (Status, Record, error) {
	record, err := s.read(ctx)
	if err != nil {
		return Status{}, Record{}, err
	}
	r, err := decodeReport(record.Report)
	return newStatus(s.name, record, r), record, err
}
