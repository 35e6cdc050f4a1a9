package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// reachTimeout is short because somebody is waiting, and a sink's client may retry a server that is down.
	reachTimeout   = 5 * time.Second
	checkerTimeout = 30 * time.Second
)

// Check finds what would keep Run, with the same arguments, from running the stream. It writes nothing and
// takes no lease, so it can be called while the stream runs. It returns an error only for arguments that
// Run would refuse without asking a server, or if ctx ends.
func Check(ctx context.Context, name string, source Source, sink Sink, options ...Option) ([]Remark, error) {
	r, err := newRunner(name, source, sink, options)
	if err != nil {
		return nil, err
	}
	c := &Checkup{Stream: name, Collections: map[string]Namespace{}}
	answers, err := r.check(ctx, c)
	if err != nil {
		return nil, err
	}
	if checker, ok := sink.(Checker); ok && answers {
		c.ask(ctx, checker, subjectSink)
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("stream %s: the check was stopped: %w", name, context.Cause(ctx))
	}
	return c.remarks, nil
}

func (c *Checkup) ask(ctx context.Context, checker Checker, subject string) {
	ctx, cancel := context.WithTimeout(ctx, checkerTimeout)
	defer cancel()
	c.subject = subject
	checker.Check(ctx, c)
}

func (s *stream) check(ctx context.Context, c *Checkup) (answers bool, err error) {
	c.policy = s.Policy
	answers = s.checkLedger(ctx, c)
	if checker, ok := s.feed.(Checker); ok {
		c.ask(ctx, checker, subjectSource)
	}
	feed, err := s.newFeed() // a Checker is not used afterwards
	if auditor, ok := feed.(Auditor); ok {
		c.audit(ctx, auditor.Audit)
	}
	return answers, err
}

// audit adds an Auditor's findings, unless the source has been found not to answer.
func (c *Checkup) audit(ctx context.Context, audit func(context.Context) ([]string, error)) {
	silent := []recovery.Cause{recovery.SourceUnreachable, recovery.SourceRefused, recovery.SourceFailed}
	if slices.ContainsFunc(c.remarks, func(r Remark) bool { return r.Subject == subjectSource && slices.Contains(silent, r.Cause) }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkerTimeout)
	defer cancel()
	c.subject = subjectSource
	warnings, err := audit(ctx)
	c.Failed(err)
	for _, warning := range warnings {
		text, remedy, _ := strings.Cut(warning, ". ") // the first sentence says what is amiss
		c.Warn(text, remedy)
	}
}

// check looks at each partition. There may be hundreds, so it keeps only what is amiss.
func (f *family) check(ctx context.Context, c *Checkup) (answers bool, err error) {
	c.policy, c.subject, answers = f.Policy, subjectSource, true
	listing, cancel := context.WithTimeout(ctx, reachTimeout)
	partitions, err := f.list(listing)
	cancel()
	if c.Failed(err) {
		return answers, nil
	}
	c.OK(fmt.Sprintf("partitions: %d", len(partitions)))
	if len(partitions) == 0 {
		c.Warn("nothing holds the changes that the sink needs yet", "Check the source's names; a partition is followed once it appears")
	}
	if checker, ok := f.splitter.(Checker); ok {
		c.ask(ctx, checker, subjectSource)
	}
	c.audit(ctx, f.audit)
	streams, err := f.streams(partitions, 1)
	for i := 0; i < len(streams) && answers && err == nil; i++ {
		own := &Checkup{Stream: streams[i].name, Collections: c.Collections}
		answers, err = streams[i].check(ctx, own)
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
	return answers, err
}

// checkLedger reports whether the sink answers at all.
func (s *stream) checkLedger(ctx context.Context, c *Checkup) bool {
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
	if r, err := decodeReport(record.Report); !c.Failed(err) {
		c.addStatus(newStatus(s.name, record, r))
	}
	s.checkTargets(ctx, c, record)
	return true
}

// checkTargets says what the next run would decide about the targets.
func (s *stream) checkTargets(ctx context.Context, c *Checkup, record Record) {
	p := planOf(record.Ledger)
	for _, warning := range emptyWarnings(p) {
		text, remedy, _ := strings.Cut(warning, ". ") // the first sentence says what is amiss
		c.Warn(text, remedy)
	}
	// What cannot be inspected or reserved for another reason is for the sink's own Checker to report.
	destinations, _ := s.inspect(ctx, p)
	process := s.process(nil, false)
	process.Existing, _ = s.listIfNeeded(ctx, s.factsOf(record), process)
	for i := range process.Targets {
		t := &process.Targets[i]
		found := destinations[t.Name]
		t.Found = &reconcile.Found{Incarnation: p.Targets[t.Name].Incarnation, Damage: found.Damage}
	}
	decision := reconcile.Decide(s.factsOf(record), process)
	for _, t := range s.targets.where(p.remaps) {
		c.Remapped = append(c.Remapped, t.name)
	}
	if len(decision.Stops()) > 0 {
		c.Failed(s.stopFault(decision))
		return
	}
	for _, v := range decision.Verdicts {
		if len(p.Targets) > 0 {
			c.Warn(v.Why, strings.TrimSpace(nextRun[v.Action]+" "+v.Gap))
		}
	}
	reservation := s.reservation(record.Ledger, len(record.Ledger) == 0)
	reservation.DryRun = true
	if err := s.reserve(ctx, reservation); takenByAnother(err) {
		c.Failed(err)
	}
}

var nextRun = map[reconcile.Action]string{
	reconcile.GoOn:      "The next run goes on, with no copy.",
	reconcile.Copy:      "The next run copies what is new.",
	reconcile.Rebuild:   "The next run rebuilds it by itself.",
	reconcile.RecordGap: "The next run records a gap and goes on.",
}

func (c *Checkup) addStatus(s Status) {
	switch {
	case s.State == StateHalted:
		c.add(c.underPolicy(Remark{Severity: SeverityProblem, Cause: s.Cause, Remedy: s.Runbook,
			Text: "the stream has halted; if the cause is mended already, the next run goes on"}))
	case s.Runbook != "" && s.Cause != recovery.Starting:
		c.add(Remark{Severity: SeverityWarning, Cause: s.Cause, Text: "the stream is " + string(s.State), Remedy: s.Runbook})
	case s.Mark.Position.IsZero():
		c.OK("the stream is new")
	default:
		c.OK(fmt.Sprintf("the stream is %s, with its checkpoint at %s", s.State, s.Mark.Time.Wall().Format(time.RFC3339)))
	}
	if s.Parked > 0 {
		c.Warn(fmt.Sprintf("events are parked: %d", s.Parked), "See them with `tidemark dlq list`, and retry or drop them")
	}
}
