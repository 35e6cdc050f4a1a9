package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// reachTimeout is short because a person is waiting, and a sink's client may keep retrying a server that is down.
	reachTimeout   = 5 * time.Second
	checkerTimeout = 30 * time.Second
)

// These are the values of Remark.Subject.
const (
	subjectLedger = "ledger"
	subjectSource = "source"
	subjectSink   = "sink"
)

// Remark is one finding of Check.
type Remark struct {
	Severity Severity `json:"severity"`
	// Subject is "ledger", "source" or "sink".
	Subject string `json:"subject"`
	Text    string `json:"text"`
	// Remedy says what to do about a warning or a problem.
	Remedy string `json:"remedy,omitempty"`
	// Cause is the cause of the fault that a run would have, if any.
	Cause recovery.Cause `json:"cause,omitempty"`
}

// Severity says how much a Remark matters.
type Severity string

// These are the severities of a remark.
const (
	SeverityOK      Severity = "ok"
	SeverityWarning Severity = "warning" // the stream can run
	SeverityProblem Severity = "problem" // the stream cannot start, or will halt
)

// Check finds what would keep Run, with the same arguments, from running the stream. It writes nothing and takes no
// lease, so it can be called while the stream runs. It returns an error only if ctx ends, or for arguments that Run
// would reject without asking a server.
func Check(ctx context.Context, name string, source Source, sink Sink, options ...Option) ([]Remark, error) {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return nil, err
	}
	c := &Checkup{Stream: name, Collections: map[string]Namespace{}}
	sinkAnswers, err := r.check(ctx, c)
	if err != nil {
		return nil, err
	}
	if checker, ok := sink.(Checker); ok && sinkAnswers {
		c.runChecker(ctx, checker, subjectSink)
	}
	c.checkLanesOfViews(r.wholeStream())
	if ctx.Err() != nil {
		return nil, fmt.Errorf("stream %s: the check was stopped: %w", name, context.Cause(ctx))
	}
	return c.remarks, nil
}

// Checker is a Feed, a Splitter or a Sink that can find what would keep a stream from running.
type Checker interface {
	// Check adds its findings to c, and continues after a problem if it can learn more. It writes nothing to any
	// server, and works before Prepare. The Feed is checked before the Sink, and is not used afterwards.
	Check(ctx context.Context, c *Checkup)
}

// Checkup tells a Checker about the stream, and collects its remarks.
type Checkup struct {
	Stream string
	// Mark is the stream's checkpoint. Its Position is zero if there is none or it could not be read.
	Mark checkpoint.Checkpoint
	// Remapped names the targets that were filled with a different mapping or version.
	Remapped []string
	// Collections is filled by the Feed with the collections that the stream would read, by the sink's names for them.
	Collections map[string]Namespace

	policy   recovery.Policy
	commands commands
	subject  string // of the remarks that are being added
	remarks  []Remark
}

// OK records that something is in order.
func (c *Checkup) OK(text string) { c.add(Remark{Severity: SeverityOK, Text: text}) }

// Warn records a risk, or something that could not be checked.
func (c *Checkup) Warn(text, remedy string) {
	c.add(Remark{Severity: SeverityWarning, Text: text, Remedy: remedy})
}

// Failed reports whether err is not nil, and if so records it as an error that a run would have too. That is a
// problem, or only a warning if the stream's policy gets past it.
func (c *Checkup) Failed(err error) bool {
	if err == nil {
		return false
	}
	fault := sinkFault(err)
	if c.subject == subjectSource {
		fault = recovery.Classify(err, recovery.SourceFailed)
	}
	fault = c.commands.inFault(fault)
	text := fmt.Sprint(fault.Err)
	c.addProblem(fault.Cause, text, strings.TrimPrefix(fault.Error(), text+". "))
	return true
}

func (c *Checkup) addProblem(cause recovery.Cause, text, remedy string) {
	r := Remark{Severity: SeverityProblem, Cause: cause, Text: text, Remedy: remedy}
	if action := recovery.Decide(&recovery.Fault{Cause: cause}, c.policy); action == recovery.Continue || action == recovery.Rebuild {
		r.Severity, r.Remedy = SeverityWarning, fmt.Sprintf("The next run records a gap and continues, because its policy is to %s", action)
	}
	c.add(r)
}

// addWarning records a warning whose first sentence states the problem, and whose other sentences give the remedy.
func (c *Checkup) addWarning(warning string) {
	text, remedy, _ := strings.Cut(warning, ". ")
	c.Warn(text, remedy)
}

// add ignores a duplicate, because two checks can find the same fault. The first may have prefixed what it was doing.
func (c *Checkup) add(r Remark) {
	r.Subject = c.subject
	if !slices.ContainsFunc(c.remarks, func(have Remark) bool { return have.Text == r.Text || strings.HasSuffix(have.Text, " "+r.Text) }) {
		c.remarks = append(c.remarks, r)
	}
}

func (c *Checkup) runChecker(ctx context.Context, checker Checker, subject string) {
	timeout := checkerTimeout
	if viewer, ok := checker.(Viewer); ok && len(viewer.Views()) > 0 {
		timeout = fitViewTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c.subject = subject
	checker.Check(ctx, c)
}

// runAudit adds an Auditor's findings, unless the source is already known not to answer.
func (c *Checkup) runAudit(ctx context.Context, audit func(context.Context) ([]string, error)) {
	outages := []recovery.Cause{recovery.SourceUnreachable, recovery.SourceRefused, recovery.SourceFailed}
	if slices.ContainsFunc(c.remarks, func(r Remark) bool { return r.Subject == subjectSource && slices.Contains(outages, r.Cause) }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkerTimeout)
	defer cancel()
	c.subject = subjectSource
	warnings, err := audit(ctx)
	c.Failed(err)
	for _, warning := range warnings {
		c.addWarning(warning)
	}
}

func (s *stream) checkRequest() Request {
	request := s.sourceRequest()
	request.Checking = true
	return request
}

func (r *streamRunner) check(ctx context.Context, c *Checkup) (sinkAnswers bool, err error) {
	s := r.stream
	c.policy, c.commands = s.settings.Policy, s.commands()
	sinkAnswers = c.checkLedger(ctx, s)
	c.checkOrigins(ctx, s)
	if checker, ok := s.feed.(Checker); ok {
		c.runChecker(ctx, checker, subjectSource)
	}
	feed, err := s.source.Feed(s.checkRequest()) // a Feed must not be used after its Check
	if auditor, ok := feed.(Auditor); ok {
		c.runAudit(ctx, auditor.Audit)
	}
	return sinkAnswers, err
}

// check checks each partition. There may be hundreds, so it keeps only their warnings and problems.
func (g *partitionGroup) check(ctx context.Context, c *Checkup) (sinkAnswers bool, err error) {
	c.policy, c.commands = g.whole.settings.Policy, g.whole.commands()
	c.subject, sinkAnswers = subjectSource, true
	listing, cancel := context.WithTimeout(ctx, reachTimeout)
	partitions, err := g.list(listing)
	cancel()
	if c.Failed(err) {
		return sinkAnswers, nil
	}
	c.OK(fmt.Sprintf("partitions: %d", len(partitions)))
	c.Failed(g.checkOrigins(partitions))
	if len(partitions) == 0 {
		c.Warn("no partition holds the changes that the sink needs yet", "Check the source's names; a partition is read once it appears")
	}
	if checker, ok := g.splitter.(Checker); ok {
		c.runChecker(ctx, checker, subjectSource)
	}
	c.runAudit(ctx, func(ctx context.Context) ([]string, error) { return g.auditRequest(ctx, g.whole.checkRequest()) })
	runners, err := g.runners(partitions, 1)
	for i := 0; i < len(runners) && sinkAnswers && err == nil; i++ {
		own := &Checkup{Stream: runners[i].stream.name, Collections: c.Collections}
		sinkAnswers, err = runners[i].check(ctx, own)
		c.Remapped = distinct(append(c.Remapped, own.Remapped...))
		for _, r := range own.remarks {
			c.subject = r.Subject
			if r.Subject != subjectSink {
				r.Text = partitions[i].Name + ": " + r.Text
			}
			if r.Severity != SeverityOK {
				c.add(r)
			}
		}
	}
	return sinkAnswers, err
}

func (c *Checkup) checkLedger(ctx context.Context, s *stream) (sinkAnswers bool) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	c.subject = subjectLedger
	record, err := s.read(ctx)
	if err != nil {
		cause := sinkFault(err).Cause
		if cause != recovery.UnreadableLedger {
			c.subject = subjectSink
		}
		c.Failed(err)
		return cause != recovery.SinkUnreachable && !errors.Is(err, context.DeadlineExceeded)
	}
	c.Mark = record.Ledger.Mark()
	if status, err := statusOf(c.commands, record); err != nil {
		c.Failed(err)
	} else {
		c.addStatus(status)
	}
	c.checkTargets(ctx, s, record)
	return true
}

// checkOrigins reports two collections with one origin. The source's Checker reports any error in listing them.
func (c *Checkup) checkOrigins(ctx context.Context, s *stream) {
	ctx, cancel := context.WithTimeout(ctx, checkerTimeout)
	defer cancel()
	c.subject = subjectSource
	_, err := s.trackOrigins(ctx, nil)
	if faultWithCause(err, recovery.Misconfigured) != nil {
		c.Failed(err)
	}
}

func (c *Checkup) addStatus(s Status) {
	switch {
	case s.State == StateHalted:
		c.addProblem(s.Cause, "the stream has halted; if the cause is fixed already, the next run continues", s.Runbook)
	case s.Runbook != "" && s.Cause != recovery.Starting:
		c.add(Remark{Severity: SeverityWarning, Cause: s.Cause, Text: "the stream is " + string(s.State), Remedy: s.Runbook})
	case s.Mark.Position.IsZero():
		c.OK("the stream is new")
	default:
		c.OK(fmt.Sprintf("the stream is %s, with its checkpoint at %s", s.State, formatTime(s.Mark.Time)))
	}
	if s.Parked > 0 {
		c.Warn(fmt.Sprintf("events are parked: %d", s.Parked), c.commands.inText("See them with `tidemark dlq list`, and retry or drop them"))
	}
}

var nextRun = map[reconcile.Action]string{
	reconcile.GoOn:          "The next run continues, with no copy.",
	reconcile.Copy:          "The next run copies what is new.",
	reconcile.Rebuild:       "The next run rebuilds it by itself.",
	reconcile.RepairOrigins: "The next run copies the collections that are new, and removes the rows of those that are no longer selected.",
	reconcile.RecordGap:     "The next run records a gap and continues.",
}

func (s *stream) describeNextRun(v reconcile.Verdict) string {
	if _, isView := s.views[v.Target]; isView {
		return "The next run fills the view from its tables."
	}
	return nextRun[v.Action]
}

// checkTargets reports what the next run would decide about the targets.
func (c *Checkup) checkTargets(ctx context.Context, s *stream, record Record) {
	p := plan.Of(record.Ledger)
	for _, target := range p.EmptyTargets() {
		c.addWarning(emptyTargetWarning(target))
	}
	// Errors in inspecting, listing and reserving are ignored here, because the Checkers report those.
	destinations, _ := s.inspectDestinations(ctx, p)
	facts, process := s.describeLedger(record), s.describeProcess(nil, false)
	process.Existing, _ = s.listIfNeeded(ctx, facts, process)
	for i := range process.Targets {
		t := &process.Targets[i]
		t.Found = &reconcile.DestinationState{Incarnation: p.Targets[t.Name].Incarnation, Damage: destinations[t.Name].Damage}
	}
	decision := reconcile.Decide(facts, process)
	c.Remapped = s.targets.Where(p.Remaps).Names()
	if len(decision.Stops()) > 0 {
		c.Failed(s.stopFault(decision))
		return
	}
	for _, v := range decision.Verdicts {
		if len(p.Targets) > 0 {
			c.Warn(v.Why, strings.TrimSpace(s.describeNextRun(v)+" "+v.Gap))
		}
	}
	if err := s.reserve(ctx, record.Ledger, Reservation{New: len(record.Ledger) == 0, DryRun: true}); reservedByAnother(err) {
		c.Failed(err)
	}
}
