package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/internal/runconfig"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	logTailLines = 20
	// maxProjectorFailures in a row take about three seconds, with the pipeline's backoff.
	maxProjectorFailures = 7
)

// reportKind is something that a runner's stream has done.
type reportKind int

const (
	reportRunning reportKind = iota
	reportStandby
	reportBlocked
	reportFault
	reportLeaseEnded
)

type report struct {
	from  *runner
	kind  reportKind
	cause recovery.Cause
}

// reports holds what all runners have reported and logged. Any goroutine may use it.
type reports struct {
	mu      sync.Mutex
	entries []report
	lines   []string
}

func (r *reports) add(from *runner, kind reportKind, cause recovery.Cause) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = append(r.entries, report{from, kind, cause})
}

// since returns the reports after the first n.
func (r *reports) since(n int) []report {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.entries[n:])
}

func (r *reports) len() int { return len(r.since(0)) }

// has reports whether a runner has made a report of one of the kinds after the first n reports.
func (r *reports) has(from *runner, n int, kinds ...reportKind) bool {
	return slices.ContainsFunc(r.since(n), func(e report) bool { return e.from == from && slices.Contains(kinds, e.kind) })
}

// causes returns the causes that a runner has reported after the first n reports, each once.
func (r *reports) causes(from *runner, n int) []string {
	var causes []string
	for _, e := range r.since(n) {
		if e.from == from && e.cause != "" && !slices.Contains(causes, string(e.cause)) {
			causes = append(causes, string(e.cause))
		}
	}
	return causes
}

// Write keeps one line of a runner's log, to show if the test fails.
func (r *reports) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines[max(0, len(r.lines)+1-logTailLines):], string(line))
	return len(line), nil
}

func (r *reports) logTail() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.lines, "")
}

// reportTo returns the option that makes a runner's stream report. It uses hooks because an observer hears nothing
// from a standby, and can miss a fault that is soon over.
func (run *failoverRun) reportTo(ctx context.Context, from *runner) pipeline.Option {
	projectorFailed := run.watchProjectors(ctx)
	failed := func(failure hooks.Failure) {
		if failure.Cause != "" {
			run.reports.add(from, reportFault, failure.Cause)
		}
		if failure.Cause == recovery.ProjectorFailed {
			projectorFailed()
		}
	}
	holding := func(status pipeline.Status) {
		switch {
		case status.Owner == "":
			run.reports.add(from, reportLeaseEnded, "")
		case status.State == pipeline.StateRunning, status.State == pipeline.StateCopying:
			run.reports.add(from, reportRunning, "")
		case status.State == pipeline.StateBlocked:
			run.reports.add(from, reportBlocked, status.Cause)
		}
	}
	return func(settings *runconfig.Settings[pipeline.Status]) {
		settings.Attach = func(context.Context, hooks.Probe[pipeline.Status]) hooks.Hooks[pipeline.Status] {
			return hooks.Hooks[pipeline.Status]{
				Holding: holding, Reopened: failed, AcquireFailed: failed,
				Standby: func(string) { run.reports.add(from, reportStandby, "") },
			}
		}
	}
}

// watchProjectors returns a function to call for each failure of a projector. It aborts the run after several
// failures at one position, because the pipeline itself would go on trying for ever.
func (run *failoverRun) watchProjectors(ctx context.Context) func() {
	var position checkpoint.Position
	var failures int
	return func() {
		status, err := run.status(ctx)
		if err != nil {
			return // while Postgres is down, a projector that reads it outside its transaction may well fail
		}
		if status.Mark.Position != position {
			position, failures = status.Mark.Position, 0
		}
		failures++
		if failures >= maxProjectorFailures && status.Cause == recovery.ProjectorFailed {
			run.abort(fmt.Errorf("a projector failed %d times in a row: %s", failures, status.Runbook))
		}
	}
}
