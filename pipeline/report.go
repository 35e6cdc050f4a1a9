package pipeline

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const reportFormat = 1

// report is what a holder stores of its stream's health.
type report struct {
	Format   int                 `json:"format"`
	State    State               `json:"state"`
	Cause    recovery.Cause      `json:"cause,omitempty"`
	Runbook  string              `json:"runbook,omitempty"`
	Brief    string              `json:"brief,omitempty"` // if it differs
	Event    checkpoint.Position `json:"event,omitzero"`
	Document *document           `json:"document,omitempty"`
	Lag      time.Duration       `json:"lag_ns,omitempty"`
	Warning  string              `json:"warning,omitempty"`
	Busy     []BusyClaim         `json:"busy,omitempty"`
	Counters map[string]int64    `json:"counters,omitempty"`
	// Standing holds an Auditor's warnings, which outlast the holder.
	Standing []string `json:"standing,omitempty"`
	// HadCheckpoint says that the holder has seen a checkpoint, so that a ledger without one has lost it.
	HadCheckpoint bool `json:"had_checkpoint,omitempty"`

	stuck *stuckError
}

func reportOf(state State, fault *recovery.Fault) report {
	r := report{State: state, Cause: fault.Cause, Runbook: fault.Error(), Event: fault.Event}
	if blamed, ok := errors.AsType[*documentError](fault); ok {
		r.Document = &blamed.document
	}
	if short := brief(fault); short != r.Runbook {
		r.Brief = short
	}
	return r
}

// with returns the report with another state and fault.
func (r report) with(state State, fault *recovery.Fault) report {
	next := reportOf(state, fault)
	next.Lag, next.Warning, next.Standing, next.Busy, next.Counters = r.Lag, r.Warning, r.Standing, r.Busy, r.Counters
	return next
}

func (r report) brief() string {
	switch {
	case r.Brief != "" || r.Runbook == "":
		return r.Brief
	case slices.Contains(plainCauses, r.Cause):
		return r.Runbook
	}
	return brief(&recovery.Fault{Cause: r.Cause}) // the release that stored it has a plain cause that this one lacks
}

// encode returns a report as this process stores it.
func (s *stream) encode(r report) json.RawMessage {
	r.HadCheckpoint = r.HadCheckpoint || s.hadCheckpoint.Load()
	return r.encode()
}

func (r report) encode() json.RawMessage {
	r.Format = reportFormat
	data, _ := json.Marshal(r) // none of its types can fail
	return data
}

func decodeReport(data json.RawMessage) (report, error) {
	var r report
	if len(data) == 0 {
		return r, nil
	}
	err := json.Unmarshal(data, &r)
	if r.Format > reportFormat {
		err = fmt.Errorf("a newer tidemark wrote it (format %d)", r.Format)
	}
	if err != nil {
		return r, sinkFault(fmt.Errorf("%w: the stream's report: %w", checkpoint.ErrFormat, err))
	}
	return r, nil
}
