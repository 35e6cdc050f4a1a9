package integration

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The pipeline's messages that a trial waits for. It reads the log because an observer hears nothing
// from a standby, and can miss a fault that is soon over.
const (
	logReady      = "ready"
	logStandingBy = "standing by"
	logRecovering = "recovering"
	logDeposed    = "lost the lease to another process"
)

const (
	tailEntries = 20
	// maxProjectorFailures in a row take about three seconds, with the pipeline's backoff.
	maxProjectorFailures = 7
)

// entry is one line of a contender's log.
type entry struct {
	from    *contender
	message string
	cause   recovery.Cause
	runbook string
	line    string
}

// journal holds the log of all a trial's contenders. It is for any goroutine.
type journal struct {
	mu      sync.Mutex
	entries []entry
}

func (j *journal) add(e entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, e)
}

// since returns the entries after the first n.
func (j *journal) since(n int) []entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clip(j.entries[n:])
}

func (j *journal) len() int { return len(j.since(0)) }

// says reports whether c has logged one of the messages after the first n entries.
func (j *journal) says(c *contender, n int, messages ...string) bool {
	return slices.ContainsFunc(j.since(n), func(e entry) bool { return e.from == c && slices.Contains(messages, e.message) })
}

// causes returns the faults that c has reported after the first n entries, each once.
func (j *journal) causes(c *contender, n int) []string {
	var causes []string
	for _, e := range j.since(n) {
		if e.from == c && e.cause != "" && !slices.Contains(causes, string(e.cause)) {
			causes = append(causes, string(e.cause))
		}
	}
	return causes
}

func (j *journal) tail() string {
	var lines []string
	for _, e := range j.since(max(0, j.len()-tailEntries)) {
		lines = append(lines, e.line)
	}
	return strings.Join(lines, "\n")
}

// listener is the slog.Handler of one contender. It drops the logger's own attributes, which only
// name the stream.
type listener struct {
	from    *contender
	journal *journal
	heard   func(entry)
}

func (l *listener) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (l *listener) WithAttrs([]slog.Attr) slog.Handler               { return l }
func (l *listener) WithGroup(string) slog.Handler                    { return l }

func (l *listener) Handle(_ context.Context, r slog.Record) error {
	e := entry{from: l.from, message: r.Message}
	e.line = fmt.Sprintf("%s %s: %s", r.Time.Format("15:04:05.000"), l.from.name, r.Message)
	for attr := range r.Attrs {
		switch attr.Key {
		case "cause":
			e.cause = recovery.Cause(attr.Value.String())
		case "runbook":
			e.runbook = attr.Value.String()
		}
		e.line += " " + attr.String()
	}
	l.journal.add(e)
	l.heard(e)
	return nil
}

// watchProjectors returns a function that aborts the trial once a projector has failed often enough
// at one place. The pipeline itself would go on trying for ever.
func (tr *trial) watchProjectors(ctx context.Context) func(entry) {
	var mu sync.Mutex
	var place checkpoint.Position
	var failures int
	return func(e entry) {
		if e.message != logRecovering || e.cause != recovery.ProjectorFailed {
			return
		}
		status, err := tr.status(ctx)
		if err != nil {
			return // while Postgres is down, a projector that reads it on the side may well fail
		}
		mu.Lock()
		defer mu.Unlock()
		if status.Mark.Position != place {
			place, failures = status.Mark.Position, 0
		}
		failures++
		if failures >= maxProjectorFailures {
			tr.abort(fmt.Errorf("a projector failed %d times in a row: %s", failures, e.runbook))
		}
	}
}
