package pipeline

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// State says how a stream is doing. Later releases may add states.
type State string

// The states.
const (
	StateNew        State = "new"        // it has no checkpoint yet
	StateRunning    State = "running"    // its checkpoint is stored, its cursor is open and nothing is wrong
	StateCopying    State = "copying"    // it is running, and a copy or a rebuild is under way beside it
	StateRecovering State = "recovering" // it is retrying a fault, or opening its source
	StateBlocked    State = "blocked"    // it is held, and unable to advance
	StateHalted     State = "halted"     // an operator must decide
	StateStopped    State = "stopped"    // no live process holds it
)

// Status describes a stream.
type Status struct {
	Name  string
	State State
	// Owner is the HOST/PID of the live holder, if there is one.
	Owner string
	// Mark is the high-water mark: every change up to it is applied.
	Mark checkpoint.Checkpoint
	// Lag is how far the mark is behind. A holder that has caught up has none.
	Lag time.Duration
	// Applied counts each change to a document once, for the life of the stream.
	Applied int64
	// Copied counts the documents that copies and rebuilds have given the sink, for the life of the stream.
	Copied int64
	// Walks are the copies, rebuilds and verifies that have not ended, in the order in which they go on.
	Walks []Progress
	// Parked counts the events that are parked. An observer's count is a few seconds old.
	Parked int64
	// Lanes is the number of lanes in the ledger.
	Lanes int
	// Cause and Runbook say what happened and what to do, when recovering, blocked or halted.
	Cause   recovery.Cause
	Runbook string
	// Brief is the Runbook without anything that may come from a document, for those who may not see the data.
	Brief string
	// Warning has a sentence or two for each thing that is amiss although the stream can run: parked events, a name
	// that matches nothing, a table that stays empty, or a guarantee that is weakened for now.
	Warning string
	// Busy lists the claims that are waiting for another attempt.
	Busy []BusyClaim
	// Gaps holds the most recent gaps, oldest first. An observer does not get them.
	Gaps []checkpoint.Gap
	// Counters are the counts of the holder's source and sink since it started.
	Counters map[string]int64
}

// Progress says how far a walk has come.
type Progress struct {
	Target string   `json:"target"`
	Mode   WalkMode `json:"mode"`
	// Done counts the documents that were read. Total is the source's estimate, and 0 until it is known.
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
}

// BusyClaim says who holds a lane, and since when the stream has been waiting for it.
type BusyClaim struct {
	Lane   int       `json:"lane"`
	Holder string    `json:"holder"`
	Since  time.Time `json:"since"`
}

// ReadStatus returns a stream's status from its sink. It needs no running process and writes nothing.
func ReadStatus(ctx context.Context, name string, sink Sink) (Status, error) {
	record, err := readRecord(ctx, name, sink)
	if err != nil {
		return Status{}, err
	}
	r, err := decodeReport(record.Report)
	if err != nil {
		return Status{}, err
	}
	return newStatus(name, record, r), nil
}

// ReadStatusFor is ReadStatus for a process with these arguments, as Run takes them. Its Warning also says how
// the process would fill the sink differently. The source is asked only if it is a Splitter, which has no status
// of its own but for its warnings.
func ReadStatusFor(ctx context.Context, name string, source Source, sink Sink, options ...Option) (Status, error) {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return Status{}, err
	}
	return r.status(ctx)
}

func (s *stream) status(ctx context.Context) (Status, error) {
	record, err := readRecord(ctx, s.name, s.sink)
	if err != nil {
		return Status{}, err
	}
	r, err := decodeReport(record.Report)
	if err != nil {
		return Status{}, err
	}
	status := newStatus(s.name, record, r)
	status.Warning = strings.TrimSpace(status.Warning + " " + describeDifference(s.compareWith(record, nil, false)))
	return status, nil
}

func readRecord(ctx context.Context, name string, sink Sink) (Record, error) {
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	record, err := sink.Read(ctx, name)
	if err == nil {
		err = record.Ledger.Validate()
	}
	if err == nil {
		_, err = decodePlan(record.Ledger)
	}
	if err != nil {
		return Record{}, sinkFault(fmt.Errorf("read the ledger: %w", err))
	}
	return record, nil
}

func newStatus(name string, record Record, r report) Status {
	mark, started := record.Ledger.Mark(), len(record.Ledger) > 0
	if r.lostLedger(record) && r.State != StateHalted && record.Owner == "" {
		r = reportOf(StateHalted, addressed(name, ledgerGoneFault()))
	}
	if record.Owner == "" && r.State != StateHalted {
		r = report{State: StateStopped, Standing: r.Standing} // what a dead holder last said of itself no longer holds, except for a halt
	}
	if r.State == StateHalted {
		r.Standing = nil // no audit follows a halt, so the last one's warnings would stay after their cause has gone
	}
	// A holder reports no lag until it has read its ledger, which a fault may keep it from.
	if started && (record.Owner == "" || (r.Lag == 0 && r.Cause != "")) {
		r.Lag = max(0, time.Since(mark.Time.Wall()))
	}
	if !started && (r.State == StateStopped || r.Cause == recovery.Starting) {
		r = report{State: StateNew}
	}
	p := planOf(record.Ledger)
	if r.State == StateRunning && p.fills() {
		r.State = StateCopying
	}
	return Status{
		Copied: p.Copied, Walks: p.progress(), Parked: record.Parked,
		Name: name, State: r.State, Owner: record.Owner, Mark: mark, Lag: r.Lag,
		Applied: record.Ledger.Applied(), Lanes: len(record.Ledger),
		Cause: r.Cause, Runbook: r.Runbook, Brief: r.brief(), Warning: strings.Join(warningsOf(record, r, p), " "),
		Busy: r.Busy, Gaps: record.Gaps, Counters: r.Counters,
	}
}
