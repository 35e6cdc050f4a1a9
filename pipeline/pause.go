package pipeline

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file says how a pause is stored and shown. operator_pause.go has the commands, and run_waiting.go what a running
// process does meanwhile.
//
// A pause is written under the lease, after a fence, and every holder looks for it after its own fence. It is part of the
// plan, so a release that does not know pauses refuses the ledger. A stream without a checkpoint has no plan, and keeps
// its pause in its report. So does a Splitter as a whole, whose pause stops the partitions that have not started yet.

// ErrPaused is wrapped by the error of a function that needs a stream to run, and finds it paused.
var ErrPaused = errors.New("paused")

// errPauseRequested ends a holder that has found a request to pause in its mailbox.
var errPauseRequested = errors.New("an operator has asked for a pause")

// pauseWarningTimeout keeps a source that is down from delaying a status.
const pauseWarningTimeout = 3 * time.Second

// PauseWarner is a Feed that can tell whether its source will soon remove changes that a paused stream has not read.
type PauseWarner interface {
	// PauseWarning returns sentences for an operator if changes after the mark are lost or soon will be, and otherwise "".
	// It returns an error if it cannot tell. It is called concurrently with the Feed's other methods.
	PauseWarning(ctx context.Context, mark checkpoint.Checkpoint) (string, error)
}

// pausedSince returns when the stream was paused, or the zero time if it is not paused.
func pausedSince(p *plan.Plan, report health.Report) time.Time {
	if p.Pause != nil {
		return p.Pause.At
	}
	return report.PausedAt
}

func (r Record) pausedSince() time.Time {
	report, _ := health.Decode(r.Report) // an unreadable report tells nothing
	return pausedSince(plan.Shared(r.Ledger), report)
}

// readPause returns when the stream with this record was paused, or the zero time. For a partition that has not
// started, it reads the record of the whole source.
func (s *stream) readPause(ctx context.Context, record Record) (time.Time, error) {
	since := record.pausedSince()
	if !since.IsZero() || !s.partitioned || len(record.Ledger) > 0 {
		return since, nil
	}
	whole, err := readRecord(ctx, s.group, s.sink)
	return whole.pausedSince(), err
}

// checkNotPaused returns an error that wraps ErrPaused if the stream with this record is paused.
func (s *stream) checkNotPaused(ctx context.Context, record Record) error {
	since, err := s.readPause(ctx, record)
	if err != nil || since.IsZero() {
		return err
	}
	return s.pausedError(since)
}

// checkStillNotPaused is checkNotPaused for work that needs no lease. It leaves a failing sink for that work to report.
func (s *stream) checkStillNotPaused(ctx context.Context) error {
	record, _ := readRecord(ctx, s.name, s.sink)
	if since := record.pausedSince(); !since.IsZero() {
		return s.pausedError(since)
	}
	return nil
}

func (s *stream) pausedError(since time.Time) error {
	return fmt.Errorf("%w since %s; continue it with %s", ErrPaused, since.Format(time.RFC3339), s.commands().resume())
}

// storePause fences earlier holders and pauses the stream, unless it is paused already. report is the one that the
// caller will release the lease with.
func (s *stream) storePause(ctx context.Context, lease Lease, report *health.Report) error {
	record, err := s.fenceAndRead(ctx, lease)
	if err != nil {
		return err
	}
	p, now := plan.Of(record.Ledger), time.Now().UTC()
	switch {
	case !pausedSince(p, *report).IsZero():
		return nil
	case len(record.Ledger) == 0:
		report.PausedAt = now
		return s.storeReport(ctx, lease, *report)
	}
	p.Pause = &plan.Pause{At: now}
	return rewriteLedger(ctx, lease, record.Ledger, record.Ledger.Replan(p.Encode()), nil)
}

func (s *stream) storeReport(ctx context.Context, lease Lease, report health.Report) error {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	return lease.Renew(ctx, s.encodeReport(report))
}

// pauseAtEnd stores the pause that has ended a holder, once all of its work has stopped. If that fails, the holder
// leaves the lease to the operator's command, which then tries it.
func (h *leaseHolder) pauseAtEnd(ctx context.Context, report *health.Report) error {
	s := h.stream
	if err := s.storePause(context.WithoutCancel(ctx), h.lease, report); err != nil {
		s.log.Warn("could not store the pause", "error", err)
		return errYielded
	}
	return s.pausedError(time.Now().UTC())
}

// showPause turns the status into that of a stream that has been paused since then, unless that is the zero time. If the
// stream had halted before, it keeps that Cause.
func (status *Status) showPause(advised commands, since time.Time) {
	if since.IsZero() || status.State == StatePaused {
		return
	}
	text := fmt.Sprintf("An operator paused it at %s, and nothing is written. Continue it with %s.", since.Format(time.RFC3339), advised.resume())
	if status.State == StateHalted {
		const halted = " Before that it had halted: "
		status.Runbook, status.Brief = text+halted+status.Runbook, text+halted+status.Brief
	} else {
		status.Cause, status.Runbook, status.Brief = "", text, text
	}
	status.State, status.PausedAt = StatePaused, since
}

// headroomWarning asks the source how far back its history reaches, and returns a warning if a paused stream may soon lose
// its position or has lost it. It returns "" if all is well, or if the source is of a kind that cannot tell.
func (s *stream) headroomWarning(ctx context.Context, status Status) string {
	source, ok := s.feed.(PauseWarner)
	if !ok || status.Lanes == 0 {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, pauseWarningTimeout)
	defer cancel()
	warning, err := source.PauseWarning(ctx, status.Mark)
	if err != nil {
		warning = "The source does not say how long it keeps its changes. Resume the stream before the oplog's window or the topic's retention has passed."
	}
	if warning == "" {
		return ""
	}
	return warning + " To resume it, use " + s.commands().resume() + "."
}

func (status *Status) addWarning(warning string) {
	status.Warning = strings.TrimSpace(status.Warning + " " + warning)
}
