package pipeline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/redact"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file has what a process does while its stream is paused or halted: it holds no lease, and follows the ledger.

const (
	followEvery        = time.Second
	checkHeadroomEvery = 5 * time.Second
	logHeadroomEvery   = 5 * time.Minute
)

// Stay keeps Run from returning when the stream halts. The process then follows the ledger: it runs the stream again
// after Resume, Skip, Seek or Rebuild, and stands by if another process takes the stream up. A Once run ignores it.
//
// onHalt may be nil. It is called with the error that Run would have returned, and with nil when the stream is no longer
// halted. With a Splitter, the stream counts as halted while all of this process's partitions are. Calls do not overlap.
func Stay(onHalt func(halt error)) Option {
	return func(s *runconfig.Settings[Status]) {
		s.OnHalt = func(halt error) { notify(onHalt, halt) }
	}
}

// waitWhilePaused returns nil once the stream is no longer paused. It returns an error when ctx ends, or if the pause has
// ended because the stream was forgotten.
func (r *streamRunner) waitWhilePaused(ctx context.Context) error {
	s := r.stream
	s.log.Info("paused; nothing is written until the stream is resumed", "command", s.commands().resume())
	s.history.established, s.history.stoodBy = true, true // the sink has answered, so a later outage is no sign of a wrong setting
	var headroom headroomWatch
	for {
		status, record, err := s.readStatusWithPause(ctx)
		if err == nil && status.State != StatePaused && s.partitioned && len(record.Report) == 0 {
			record, err = readRecord(ctx, s.group, s.sink) // a partition that has not started follows the whole source
		}
		switch {
		case err == nil && status.State != StatePaused && record.forgottenAndNotResumed():
			return finalError(refuseForgotten())
		case err == nil && status.State != StatePaused:
			s.log.Info("no longer paused")
			return nil
		case err == nil:
			s.notifyWaiting(headroom.addWarning(ctx, s, status))
		case ctx.Err() == nil:
			notify(s.hooks.AcquireFailed, failureOf(sinkFault(err)))
		}
		if err := sleep.For(ctx, followEvery); err != nil {
			return err
		}
	}
}

func (s *stream) readStatusWithPause(ctx context.Context) (Status, Record, error) {
	status, record, err := s.readStatus(ctx)
	if err != nil {
		return status, record, err
	}
	since, err := s.readPause(ctx, record)
	status.showPause(s.commands(), since)
	return status, record, err
}

func (s *stream) notifyWaiting(status Status) {
	notify(s.hooks.Waiting, status)
	notify(s.settings.Observer, status)
}

// headroomWatch limits how often a paused stream asks its source about its history, and how often it logs the answer.
type headroomWatch struct {
	warning         string
	checked, logged time.Time
}

func (w *headroomWatch) addWarning(ctx context.Context, s *stream, status Status) Status {
	if time.Since(w.checked) >= checkHeadroomEvery {
		w.warning, w.checked = s.headroomWarning(ctx, status), time.Now()
	}
	if w.warning != "" && ctx.Err() == nil && time.Since(w.logged) >= logHeadroomEvery {
		w.logged = time.Now()
		s.log.Warn(w.warning)
	}
	status.addWarning(w.warning)
	return status
}

// haltFollower follows the ledger of a stream that has halted in this process.
//
// It does not try again just because the lease is free, since two processes would then take turns at the same halt for ever.
type haltFollower struct {
	runner *streamRunner
	halt   error
	// atHalt is the first record that was read after the halt. readFailed says that a reading before it has failed.
	atHalt     *Record
	readFailed bool
	// halted is false while the stream is paused, or another process runs it. ranElsewhere says that one has.
	halted, ranElsewhere bool
	headroom             headroomWatch
}

// followHalt returns true when the stream should be tried again. If ctx ends first, it returns the halt if that still stands.
func (r *streamRunner) followHalt(ctx context.Context, halt error) (retry bool, standing error) {
	s, f := r.stream, &haltFollower{runner: r, halt: halt}
	if s.partitioned {
		s.log.Error("this partition is not running; the others continue", "runbook", halt.Error(), "more", explainCommand(halt))
	} else {
		s.log.Error("this stream is not running, and waits for an operator", "runbook", halt.Error(), "more", explainCommand(halt))
	}
	f.show(Status{Name: s.name})
	for !f.mayRetry(ctx) {
		if err := sleep.For(ctx, followEvery); err != nil {
			if f.halted {
				return false, halt
			}
			return false, nil
		}
	}
	s.log.Info("trying the stream again after its halt")
	f.setHalted(false)
	return true, nil
}

// mayRetry reads the ledger once, and shows what it says unless the stream should be tried again.
func (f *haltFollower) mayRetry(ctx context.Context) bool {
	r, s := f.runner, f.runner.stream
	status, record, err := s.readStatusWithPause(ctx)
	if err != nil {
		f.readFailed = f.readFailed || f.atHalt == nil
		return false
	}
	if f.atHalt == nil {
		f.atHalt = &record
	}
	report, _ := health.Decode(record.Report) // the status has been made from it
	changed := f.readFailed || f.ranElsewhere || !record.Ledger.Same(f.atHalt.Ledger) || !bytes.Equal(record.Report, f.atHalt.Report)
	switch held := record.Owner != ""; {
	case status.State == StatePaused:
		f.setHalted(false)
		s.notifyWaiting(f.headroom.addWarning(ctx, s, status))
	case held && (report.State == health.Halted || report.State == health.Stopped || report.Cause == recovery.Starting):
		// A command is changing the ledger, or a process is starting that may halt too.
	case held && record.Owner == s.settings.Owner && !changed:
		// This process could not release its lease, which will expire.
	case held && record.Owner == f.atHalt.Owner && isRefusal(f.halt):
		f.show(status) // That holder was running when this process was refused, so nothing has been cleared.
	case held:
		f.ranElsewhere = true
		f.setHalted(false)
		notify(s.hooks.Standby, record.Owner)
	case report.Resumed != "" && report.Resumed != r.resumed:
		r.resumed = report.Resumed
		return true
	case status.State != StateHalted && (r.haltStored || changed):
		return true
	default:
		f.show(status)
	}
	return false
}

// show reports the stream as halted. A halt that concerns only this process is not in the stored status.
func (f *haltFollower) show(status Status) {
	if status.State != StateHalted {
		fault := sinkFault(f.halt)
		status.State, status.Cause, status.Runbook, status.Brief = StateHalted, fault.Cause, fault.Error(), redact.Runbook(fault)
		status.Advice = fault.Advice()
	}
	f.runner.stream.notifyWaiting(status)
	f.setHalted(true)
}

func (f *haltFollower) setHalted(halted bool) {
	if halted == f.halted {
		return
	}
	f.halted = halted
	if halted {
		f.runner.onHalt(f.halt)
	} else {
		f.runner.onHalt(nil)
	}
}

// checkNotForgotten refuses a process that knew the stream before Forget removed its ledger. It would otherwise claim the
// tables or topics again, and copy everything.
func (s *stream) checkNotForgotten(record Record, report health.Report) error {
	if !report.Forgotten || len(record.Ledger) > 0 || s.history.firstPlan == nil {
		return nil
	}
	return refuseForgotten()
}

// forgottenAndNotResumed reports whether Forget has removed the ledger, and no Resume has followed.
func (r Record) forgottenAndNotResumed() bool {
	report, _ := health.Decode(r.Report) // an unreadable report tells nothing
	return report.Forgotten && report.Resumed == "" && !r.exists()
}

func refuseForgotten() *recovery.Fault {
	return refuse(&recovery.Fault{
		Cause: recovery.UnreadableLedger, Err: errors.New("an operator has removed the stream's ledger while this process was running"),
		Remedy: "Remove the stream from this process. Or restart the process, and the stream begins as a new one",
	})
}

// checkReplaced is for a process that has just taken the lease. If the report that it has replaced forbids it to run the
// stream, it puts that report back, releases the lease and returns the reason.
func (s *stream) checkReplaced(ctx context.Context, lease Lease) error {
	replaced, _ := health.Decode(s.history.replacedReport) // an unreadable report tells nothing
	var err error
	if replaced.Forgotten {
		record, _ := readRecord(ctx, s.name, s.sink) // without a ledger, the report alone decides
		err = s.checkNotForgotten(record, replaced)
	}
	if err == nil && !replaced.PausedAt.IsZero() {
		err = s.pausedError(replaced.PausedAt)
	}
	if err != nil {
		s.release(ctx, lease, replaced)
	}
	return err
}

// describeEnd returns Run's error for the error with which the stream has stopped running here.
func (r *streamRunner) describeEnd(ctx context.Context, err error) error {
	s := r.stream
	switch {
	case err == nil, errors.Is(err, errServed):
		return nil
	case errors.Is(err, ErrHalted):
		return fmt.Errorf("stream %s %w", s.name, err)
	case errors.Is(err, ErrPaused) && s.request != nil:
		return fmt.Errorf("stream %s is %w; %s", s.name, err, r.withdrawRequest(ctx))
	case errors.Is(err, ErrPaused) && s.settings.Once:
		return fmt.Errorf("stream %s is %w", s.name, err)
	case errors.Is(err, recovery.ErrCopyBlocked) && s.request != nil:
		return fmt.Errorf("stream %s: %s: %w", s.name, r.withdrawRequest(ctx), err)
	case errors.Is(err, recovery.ErrCopyBlocked):
		return fmt.Errorf("stream %s has not caught up: %w", s.name, err)
	case ctx.Err() == nil:
		return fmt.Errorf("stream %s cannot start: %w", s.name, err)
	case s.request != nil:
		return fmt.Errorf("stream %s: %s: %w", s.name, r.withdrawRequest(ctx), context.Cause(ctx))
	case s.settings.Once:
		return fmt.Errorf("stream %s was stopped before it had caught up: %w", s.name, context.Cause(ctx))
	}
	return nil
}
