package pipeline

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// What a remark or a silence is of.
const (
	subjectLedger = "ledger"
	subjectSource = "source"
	subjectSink   = "sink"
)

// Checker is a Feed, a Splitter or a Sink that can tell what would keep a stream from running.
type Checker interface {
	// Check adds what it finds to the checkup, and goes on for as long as it can learn more. It writes
	// nothing to any server, and works before Prepare. The Feed is asked first, and is not used afterwards.
	Check(ctx context.Context, c *Checkup)
}

// Checkup is what a Checker is told of a stream, and where it puts its remarks.
type Checkup struct {
	Stream string
	// Mark is the stream's checkpoint. Its Position is zero if there is none, or it could not be read.
	Mark checkpoint.Checkpoint
	// Remapped names the targets that another mapping or version has filled.
	Remapped []string
	// Collections is for the Feed to fill: those that the stream would read, by the sink's name for them.
	Collections map[string]Namespace

	policy  recovery.Policy
	subject string
	remarks []Remark
}

// Remark is one thing that Check has found.
type Remark struct {
	Severity Severity `json:"severity"`
	// Subject is "ledger", "source" or "sink".
	Subject string `json:"subject"`
	Text    string `json:"text"`
	// Remedy says what to do about a warning or a problem.
	Remedy string `json:"remedy,omitempty"`
	// Cause is the fault that a run would meet, if any.
	Cause recovery.Cause `json:"cause,omitempty"`
}

// Severity says how much a Remark matters.
type Severity string

// The severities.
const (
	SeverityOK      Severity = "ok"
	SeverityWarning Severity = "warning" // the stream can run
	SeverityProblem Severity = "problem" // it cannot, or will halt
)

// OK records something that is as it should be.
func (c *Checkup) OK(text string) { c.add(Remark{Severity: SeverityOK, Text: text}) }

// Warn records a risk, or something that could not be checked.
func (c *Checkup) Warn(text, remedy string) {
	c.add(Remark{Severity: SeverityWarning, Text: text, Remedy: remedy})
}

// Failed records an error that a run would meet too, and reports whether there is one. It is a problem,
// unless the stream's policy gets past it.
func (c *Checkup) Failed(err error) bool {
	if err == nil {
		return false
	}
	fault := sinkFault(err)
	if c.subject == subjectSource {
		fault = recovery.Classify(err, recovery.SourceFailed)
	}
	fault = addressed(c.Stream, fault)
	text := fmt.Sprint(fault.Err)
	r := Remark{Severity: SeverityProblem, Text: text, Remedy: strings.TrimPrefix(fault.Error(), text+". "), Cause: fault.Cause}
	c.add(c.underPolicy(r))
	return true
}

func (c *Checkup) underPolicy(r Remark) Remark {
	if action := recovery.Decide(&recovery.Fault{Cause: r.Cause}, c.policy); action == recovery.Continue || action == recovery.Rebuild {
		r.Severity, r.Remedy = SeverityWarning, fmt.Sprintf("The next run records a gap and goes on, because its policy is to %s", action)
	}
	return r
}

// add drops a repeat, since two checks can meet one fault. The first may have said what it was doing.
func (c *Checkup) add(r Remark) {
	r.Subject = c.subject
	if !slices.ContainsFunc(c.remarks, func(have Remark) bool { return have.Text == r.Text || strings.HasSuffix(have.Text, " "+r.Text) }) {
		c.remarks = append(c.remarks, r)
	}
}
