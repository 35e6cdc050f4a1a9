package pipeline

import (
	"errors"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file decides which halt is stored when a term ends. Taking the lease replaces the stream's report, so a
// halt would be lost to a process that has not tried its cause, and an operator could not skip past it.

// earlierHalt is a halt that a process has found in the ledger, with the lanes as they stood then.
type earlierHalt struct {
	report report
	ledger checkpoint.Ledger
}

// haltIn returns nil unless the record's stream is halted.
func haltIn(record Record, last report) *earlierHalt {
	if last.State != StateHalted {
		return nil
	}
	return &earlierHalt{last, record.Ledger}
}

// lastReport returns the report that a term leaves behind when it ends with err. Stopped says that it was asked to end.
func (t *term) lastReport(err error, stopped bool) report {
	fault, faulted := errors.AsType[*recovery.Fault](err)
	halted := faulted && errors.Is(err, ErrHalted) && !isRefusal(err)
	unfit := errors.Is(err, errOutdated) || (faulted && !halted && !stopped)
	last := report{State: StateStopped}
	switch {
	case (unfit && t.storedNothingSinceHalt()) || (!halted && t.stoppedShortOfHalt()):
		last = t.foundHalt.report
	case halted:
		last = reportOf(StateHalted, fault)
	}
	last.Standing = t.health.report().Standing
	return last
}

func (t *term) storedNothingSinceHalt() bool {
	ledger := t.health.snapshot()
	return t.foundHalt != nil && (len(ledger) == 0 || ledger.Same(t.foundHalt.ledger))
}

// stoppedShortOfHalt reports whether a command has ended before the event or the document that the stream had
// halted at. A rebuild may have made up for it.
func (t *term) stoppedShortOfHalt() bool {
	if t.foundHalt == nil || t.request == nil || t.request.Kind == kindRebuild {
		return false
	}
	halt, ledger := t.foundHalt.report, t.health.snapshot()
	if halt.Document != nil {
		return t.request.Kind == kindDrop && planOf(ledger).walkOf(halt.Document.Target) != nil
	}
	return halt.Event.After(ledger.Mark().Position)
}
