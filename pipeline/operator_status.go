package pipeline

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// State says how a stream is doing. Later releases may add states.
type State string

// These are the states of a stream.
const (
	StateNew        State = "new"        // it has no checkpoint yet
	StateRunning    State = "running"    // its checkpoint is stored, its cursor is open and nothing is wrong
	StateCopying    State = "copying"    // it is running, and a copy or a rebuild is under way
	StateRecovering State = "recovering" // it is retrying after a fault, or opening its source
	StateBlocked    State = "blocked"    // a process holds its lease but cannot advance
	StateHalted     State = "halted"     // an operator must decide what to do
	StatePaused     State = "paused"     // an operator has paused it, and no process holds its lease
	StateStopped    State = "stopped"    // no live process holds its lease
)

// Status describes a stream.
type Status struct {
	Name  string
	State State
	// Owner is the HOST/PID of the process that holds the lease, if there is one.
	Owner string
	// Mark is the high-water mark: every change up to it is applied.
	Mark checkpoint.Checkpoint
	// Lag is how far the mark is behind the source. It is zero for a holder that has caught up.
	Lag time.Duration
	// Applied counts each change to a document once, over the life of the stream. A change that was parked for any
	// target counts only once a retry has applied it.
	Applied int64
	// Copied counts the documents that copies and rebuilds have delivered, in the same way.
	Copied int64
	// Targets has the counts of each target, by name. An observer does not get their parked events.
	Targets []TargetStatus
	// Walks are the unfinished copies, rebuilds and verifies, in the order in which they run.
	Walks []Progress
	// Views describes the stream's views, by name. An observer does not get them.
	Views []ViewStatus
	// Parked is the number of parked events. The number that an observer gets is a few seconds old.
	Parked int64
	// Lanes is the number of lanes in the ledger.
	Lanes int
	// Cause and Runbook say what happened and what to do, if the stream is recovering, blocked or halted, or if
	// its last holder gave way.
	Cause   recovery.Cause
	Runbook string
	// Brief is the Runbook without anything that may come from a document, for people who may not see the data.
	Brief string
	// Advice is the part of both that says what to do about the Cause. It is empty if an earlier release has stored them.
	Advice string
	// PausedAt is when the stream was paused, or the zero time. A paused stream has a Runbook too, and keeps the Cause
	// of an earlier halt.
	PausedAt time.Time
	// Warning has a sentence or two for each problem that does not stop the stream: parked events, a name that
	// matches nothing, a table that stays empty, or a guarantee that is weakened for now.
	Warning string
	// Busy lists the lanes that are waiting for another attempt to end.
	Busy []BusyClaim
	// Gaps holds the most recent gaps, oldest first. An observer does not get them.
	Gaps []checkpoint.Gap
	// Skipped lists the events of event logs that an operator has skipped or dropped, oldest first. After a drop of many,
	// it has only the latest hundred. SkippedCount counts them all.
	Skipped      []SkippedEvent
	SkippedCount int64
	// Counters are the counts of the holder's source and sink since it started. deleted_events, which appears once an
	// event has been deleted from an event log, counts over the life of the stream.
	Counters map[string]int64
}

// Progress says how far a walk has come.
type Progress struct {
	Target string   `json:"target"`
	Mode   WalkMode `json:"mode"`
	// Done counts the documents that were read. Total is the source's estimate, and 0 until that is known.
	Done  int64 `json:"done"`
	Total int64 `json:"total"`
	// Origins is set if the walk covers only the documents with these origins.
	Origins OriginSet `json:"origins,omitzero"`
	// OldTables is set if the walk fills new tables, and says what readers see until those are swapped in.
	OldTables Visibility `json:"old_tables,omitempty"`
	// View says that the target is a view. Its walk reads no documents, so Done and Total stay 0.
	View bool `json:"view,omitempty"`
}

// BusyClaim says who holds a lane, and since when the stream has been waiting for it.
type BusyClaim struct {
	Lane   int       `json:"lane"`
	Holder string    `json:"holder"`
	Since  time.Time `json:"since"`
}

// ReadStatus reads a stream's status from its sink. It needs no running process and writes nothing.
func ReadStatus(ctx context.Context, name string, sink Sink, options ...Option) (Status, error) {
	settings, err := newSettings(options)
	if err != nil {
		return Status{}, invalidArgument(name, err)
	}
	record, err := readRecord(ctx, name, sink)
	if err != nil {
		return Status{}, err
	}
	status, err := statusWithViews(ctx, sink, newCommands(name, sink, settings.FromFile), record)
	if err != nil {
		return status, err
	}
	return new(parkedSummary).addTo(ctx, status, sink, record), nil
}

// ReadStatusFor is ReadStatus for a process that would call Run with these arguments. The Warning also says how that
// process's configuration differs from the one that the stream last ran with. It contacts the source only if that is
// a Splitter, whose status consists only of its warnings, or if the stream is paused, to warn before its history runs out.
func ReadStatusFor(ctx context.Context, name string, source Source, sink Sink, options ...Option) (Status, error) {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return Status{}, err
	}
	return r.status(ctx)
}

// status may be called from any goroutine.
func (r *streamRunner) status(ctx context.Context) (Status, error) {
	s := r.stream
	record, err := readRecord(ctx, s.name, s.sink)
	if err != nil {
		return Status{}, err
	}
	status, err := statusWithViews(ctx, s.sink, s.commands(), record)
	if err != nil {
		return status, err
	}
	status = s.history.parked.addTo(ctx, status, s.sink, record)
	status.addWarning(describeDifference(s.compare(record)))
	since, err := s.readPause(ctx, record)
	status.showPause(s.commands(), since)
	if status.State == StatePaused {
		status.addWarning(s.headroomWarning(ctx, status))
	}
	return status, err
}

// status has only the source's warnings, because the ledgers belong to the partitions.
func (g *partitionGroup) status(ctx context.Context) (Status, error) {
	status, err := ReadStatus(ctx, g.whole.name, g.whole.sink, g.options...)
	if err != nil {
		return status, err
	}
	warnings, err := g.audit(ctx)
	if err != nil {
		warnings = []string{sourceFault(err).Error()}
	}
	status.Warning = strings.Join(warnings, " ")
	return status, nil
}

func (s *stream) readStatus(ctx context.Context) (Status, Record, error) {
	record, err := s.read(ctx)
	if err != nil {
		return Status{}, Record{}, err
	}
	report, err := health.Decode(record.Report)
	return newStatus(s.commands(), record, report), record, err
}

// statusOf returns the status that a record's stored report gives.
func statusOf(advised commands, record Record) (Status, error) {
	report, err := health.Decode(record.Report)
	if err != nil {
		return Status{}, err
	}
	return newStatus(advised, record, report), nil
}

func newStatus(advised commands, record Record, report health.Report) Status {
	ledger, held, p := record.Ledger, record.Owner != "", plan.Of(record.Ledger)
	paused := pausedSince(p, report)
	if report.CheckpointLost(ledger) && report.State != health.Halted && !held {
		report = health.Report{}.WithFault(health.Halted, advised.inFault(checkpointLostFault(false)))
	}
	report = report.Current(time.Now(), ledger, held)
	status := Status{
		Name: advised.stream, State: State(report.State), Owner: record.Owner, Mark: ledger.Mark(), Lag: report.Lag,
		Parked: record.Parked, Lanes: len(ledger),
		Cause: report.Cause, Runbook: report.Runbook, Brief: report.RedactedRunbook(), Advice: report.Advice,
		Warning: advised.inText(joinWarnings(record, report, p)),
		Gaps:    record.Gaps, Counters: withDeletedEvents(report.Counters, ledger),
		Skipped: skippedEvents(p.Logs), SkippedCount: p.Logs.CountSkipped(),
	}
	if status.State == StateRunning && p.Copying() {
		status.State = StateCopying
	}
	status.showPause(advised, paused)
	for _, w := range p.AllWalks() {
		if !w.OnParked() && !w.Failed() {
			status.Walks = append(status.Walks, Progress{
				Target: w.Target, Mode: WalkMode(w.Mode), Done: w.Done, Total: w.Total, Origins: NewOriginSet(w.Origins...), OldTables: visibilityOf(&w),
				View: w.OnView(),
			})
		}
	}
	for _, claim := range report.Busy {
		status.Busy = append(status.Busy, BusyClaim(claim))
	}
	return withCounts(status, ledger, p)
}

func joinWarnings(record Record, report health.Report, p *plan.Plan) string {
	var all []string
	if report.Warning != "" {
		all = append(all, report.Warning)
	}
	if record.Parked > 0 {
		all = append(all, fmt.Sprintf("Events are parked: %d. Their changes have not taken effect; see `tidemark dlq list`. "+
			"Once the cause is fixed, run `tidemark dlq retry`.", record.Parked))
	}
	if record.Waiting && (p.Unsettled || record.Owner == "") { // between running partitions, some wait all the time
		all = append(all, "Some changes behind the checkpoint have not taken effect: they wait in tidemark.waiting for the rows that their keys need.")
	}
	all = append(append(all, report.Audit...), logWarnings(p)...)
	all = slices.Concat(all, swapWarnings(p), viewWarnings(p))
	for _, target := range p.EmptyTargets() {
		all = append(all, emptyTargetWarning(target))
	}
	for i := range len(all) - 1 {
		all[i] = strings.TrimSuffix(all[i], ".") + "."
	}
	return strings.Join(all, " ")
}

func emptyTargetWarning(target string) string {
	return target + " is empty although its collection has documents: each of them is parked, or excluded by the table's filter."
}
