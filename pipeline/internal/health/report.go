package health

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/redact"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const reportFormat = 1

// State says how a stream is doing. pipeline.State documents the values.
type State string

// These are the states of a report. New is never stored: only Current returns it.
const (
	New        State = "new"
	Running    State = "running"
	Recovering State = "recovering"
	Blocked    State = "blocked"
	Halted     State = "halted"
	Stopped    State = "stopped"
)

// Report is what a holder stores about its stream's health, each time that it renews or releases the lease.
type Report struct {
	Format  int            `json:"format"`
	State   State          `json:"state"`
	Cause   recovery.Cause `json:"cause,omitempty"`
	Runbook string         `json:"runbook,omitempty"`
	// Redacted is the runbook without anything from a document. It is empty if that is the same as Runbook.
	Redacted string `json:"brief,omitempty"`
	// Advice is the part of the runbook that says what to do.
	Advice string `json:"advice,omitempty"`
	// Event or Document identifies what caused the fault, so that an operator can skip it.
	Event    checkpoint.Position `json:"event,omitzero"`
	Document *plan.Document      `json:"document,omitempty"`
	Lag      time.Duration       `json:"lag_ns,omitempty"`
	// Warning is the warning of the last span.
	Warning  string           `json:"warning,omitempty"`
	Busy     []BusyClaim      `json:"busy,omitempty"`
	Counters map[string]int64 `json:"counters,omitempty"`
	// Audit holds the warnings about the configuration, which stay valid after the holder has stopped.
	Audit []string `json:"standing,omitempty"`
	// CopyBlocked is the runbook of a recovery.ErrCopyBlocked, while that lasts.
	CopyBlocked string `json:"copy_blocked,omitempty"`
	// HadCheckpoint says that the holder has seen a checkpoint, so an empty ledger is a lost one and not a new one.
	HadCheckpoint bool `json:"had_checkpoint,omitempty"`
	// Failing says that the holder's tries fail, and asks a standby that could do better to offer to take over.
	Failing bool `json:"failing,omitempty"`
	// PausedAt is set if the stream was paused while it had no checkpoint, and so no plan to store that in.
	PausedAt time.Time `json:"paused_at,omitzero"`
	// Resumed identifies an operator's last request that the processes which have halted try the stream again.
	Resumed string `json:"resumed,omitempty"`
	// Forgotten says that an operator has removed the ledger on purpose, if it is empty.
	Forgotten bool `json:"forgotten,omitempty"`

	// Stuck is set if the fault is an attempt that makes no progress.
	Stuck *StuckError `json:"-"`
}

// BusyClaim says who holds a lane, and since when the stream has been waiting for it.
type BusyClaim struct {
	Lane   int       `json:"lane"`
	Holder string    `json:"holder"`
	Since  time.Time `json:"since"`
}

// WithFault returns the report with a new state and fault. It keeps the measurements and the warnings.
func (r Report) WithFault(state State, fault *recovery.Fault) Report {
	r.State, r.Cause, r.Runbook, r.Event = state, fault.Cause, fault.Error(), fault.Event
	r.Redacted, r.Advice, r.Document, r.Stuck = "", fault.Advice(), nil, nil
	if bad, ok := errors.AsType[*plan.DocumentError](fault); ok {
		r.Document = &bad.Document
	}
	if errors.Is(fault, recovery.ErrCopyBlocked) {
		r.CopyBlocked = r.Runbook
	}
	if redacted := redact.Runbook(fault); redacted != r.Runbook {
		r.Redacted = redacted
	}
	return r
}

// RedactedRunbook returns the runbook without anything from a document.
func (r Report) RedactedRunbook() string {
	if r.Redacted != "" || r.Runbook == "" {
		return r.Redacted
	}
	return redact.StoredRunbook(r.Cause, r.Runbook)
}

// CheckpointLost reports whether the ledger is empty although the report shows that the stream had a checkpoint.
// Such a stream must not start as a new one, because it would miss changes and keep documents deleted since.
func (r Report) CheckpointLost(ledger checkpoint.Ledger) bool {
	return len(ledger) == 0 && !r.Forgotten && (r.HadCheckpoint || (r.State == Halted && r.Cause == recovery.UnreadableLedger))
}

// Ended returns the report without what only a live holder can claim, such as that the stream is running.
func (r Report) Ended() Report {
	if r.State == Halted || r.State == Stopped {
		return r
	}
	return Report{State: Stopped, Audit: r.Audit, HadCheckpoint: r.HadCheckpoint, PausedAt: r.PausedAt, Forgotten: r.Forgotten}
}

// Current returns what is still true now of a stored report. held says that a live process has the lease.
func (r Report) Current(now time.Time, ledger checkpoint.Ledger, held bool) Report {
	switch {
	case r.State == Halted:
		r.Audit = nil // no audit runs after a halt, so its warnings would stay even after their cause was fixed
	case r.State == Stopped && !held: // it has a cause if its holder gave way
		r = Report{State: Stopped, Cause: r.Cause, Runbook: r.Runbook, Redacted: r.Redacted, Advice: r.Advice, Audit: r.Audit}
	case !held:
		r = Report{State: Stopped, Audit: r.Audit}
	}
	// A holder reports no lag until it has read its ledger, and a fault may keep it from doing that.
	if len(ledger) > 0 && (!held || (r.Lag == 0 && r.Cause != "")) {
		r.Lag = max(0, now.Sub(ledger.Mark().Time.Wall()))
	}
	if len(ledger) == 0 && (r.State == Stopped || r.Cause == recovery.Starting) {
		r = Report{State: New}
	}
	return r
}

// Encode returns the stored form.
func (r Report) Encode() json.RawMessage {
	r.Format = reportFormat
	data, _ := json.Marshal(r) // none of its types can fail to encode
	return data
}

// Decode reads the stored form, which may be empty. Its error is a fault that wraps checkpoint.ErrFormat.
func Decode(data json.RawMessage) (Report, error) {
	var r Report
	if len(data) == 0 {
		return r, nil
	}
	err := json.Unmarshal(data, &r)
	if r.Format > reportFormat {
		err = fmt.Errorf("a newer tidemark wrote it (format %d)", r.Format)
	}
	if err != nil {
		return r, recovery.Classify(fmt.Errorf("%w: the stream's report: %w", checkpoint.ErrFormat, err), recovery.SinkFailed)
	}
	return r, nil
}
