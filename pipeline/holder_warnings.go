package pipeline

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file tells the operator about problems that do not stop the stream: mistakes in the configuration, and
// parked events.

const (
	auditEvery = 10 * time.Second
	// auditInDirectoryEvery replaces auditEvery in a process that may run dozens of pipelines.
	auditInDirectoryEvery = 30 * time.Second
	pollParkedEvery       = 2 * time.Second
	// Each kind of reason for parking is logged at most once in logReasonEvery, and maxReasonKinds are told apart.
	logReasonEvery = time.Minute
	maxReasonKinds = 20
	// pagesPerPoll bounds how many parked events are read at a time. The reasons of the rest are logged a little later.
	pagesPerPoll = 4
)

// warningCollector gathers the warnings of the source's Auditor and the sink's Fitter for the health report.
type warningCollector struct {
	stream       *stream
	health       *health.Tracker
	destinations *destinationTracker

	audit   []string // the Auditor's last warnings
	audited time.Time
}

func (c *warningCollector) auditIfDue(ctx context.Context) error {
	interval := auditEvery
	if c.stream.settings.InDirectory {
		interval = auditInDirectoryEvery
	}
	if time.Since(c.audited) < interval {
		return nil
	}
	if auditor, ok := c.stream.feed.(Auditor); ok {
		return c.noteAudit(auditor.Audit(ctx))
	}
	return c.noteAudit(nil, nil)
}

// noteAudit takes the results of an Auditor.
func (c *warningCollector) noteAudit(warnings []string, err error) error {
	c.audit = warnings
	if err != nil {
		return auditFault(err, c.stream.history.opened)
	}
	c.audited = time.Now()
	c.publish()
	return nil
}

// auditFault returns the fault for an Auditor's error. A mistake that would fail a first start halts a running stream.
func auditFault(err error, running bool) error {
	if fault := faultWithCause(err, recovery.Misconfigured); fault != nil && running {
		return &recovery.Fault{Cause: recovery.Unwatchable, Err: fault.Err, Remedy: fault.Remedy}
	}
	return sourceFault(err)
}

// publish puts the latest warnings into the report, and logs the new ones.
func (c *warningCollector) publish() {
	s, warnings := c.stream, slices.Clone(c.audit)
	for _, t := range s.targets {
		if warning := c.destinations.shapes[t.Name].Warning; warning != "" {
			warnings = append(warnings, warning)
		}
	}
	var ofGroup []string // the partitionGroup logs these itself
	if s.groupWarnings != nil {
		ofGroup = s.groupWarnings()
	}
	added := c.health.Audited(slices.Concat(warnings, ofGroup))
	for _, warning := range added {
		if !slices.Contains(ofGroup, warning) {
			s.log.Warn(warning)
		}
	}
}

// parkedLogger counts the events that the sink has parked, and sums their reasons up in a few log lines.
type parkedLogger struct {
	stream *stream
	health *health.Tracker
	count  atomic.Int64

	// lock guards the fields below. It is a channel so that a goroutine can stop waiting for it.
	lock     chan struct{}
	lastRead int64 // the number of the last entry that was read
	kinds    map[reasonKind]*reasonCount
}

// reasonKind is a reason for parking without the parts that differ from one document to the next.
type reasonKind struct{ target, reason string }

var valuesInReason = regexp.MustCompile(`"[^"]*"|'[^']*'|=\([^)]*\)|\d+`)

type reasonCount struct {
	unlogged int
	example  string
	logged   time.Time
}

// watch logs newly parked events until ctx ends.
func (l *parkedLogger) watch(ctx context.Context) {
	// A stream that does not park may still have entries from a run that did.
	for first := true; sleep.For(ctx, pollParkedEvery) == nil; first = false {
		if first || l.stream.parks() || l.count.Load() > 0 {
			l.log(ctx, false)
		}
	}
}

// log logs the reasons of the new entries, and with withTotal also the number of all entries. It ignores errors,
// because renewLoop reports a failing sink.
func (l *parkedLogger) log(ctx context.Context, withTotal bool) {
	s := l.stream
	parker, ok := s.sink.(Parker)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	select {
	case l.lock <- struct{}{}:
		defer func() { <-l.lock }()
	case <-ctx.Done():
		return
	}
	record, err := s.sink.Read(ctx, s.name)
	if err != nil {
		return
	}
	before := l.count.Swap(record.Parked)
	if before != record.Parked {
		l.health.Notify()
	}
	if record.Parked == 0 {
		return
	}
	for range pagesPerPoll {
		page, err := parker.Parked(ctx, s.name, l.lastRead)
		if err != nil || len(page) == 0 {
			break
		}
		for _, p := range page {
			l.add(p)
		}
	}
	for kind, count := range l.kinds {
		if count.unlogged > 0 && time.Since(count.logged) >= logReasonEvery {
			s.log.Warn("events were parked", "target", kind.target, "events", count.unlogged, "reason", count.example)
			count.unlogged, count.logged = 0, time.Now()
		}
	}
	if withTotal {
		s.log.Warn(s.commands().inText("parked events have not taken effect; see `tidemark dlq list`"), "parked", record.Parked)
	}
}

func (l *parkedLogger) add(p Parked) {
	kind := reasonKind{p.Target, valuesInReason.ReplaceAllString(strings.Replace(p.Reason, "_id "+p.Event.Key, "", 1), "")}
	if l.kinds[kind] == nil && len(l.kinds) >= maxReasonKinds {
		kind = reasonKind{}
	}
	if l.kinds[kind] == nil {
		l.kinds[kind] = &reasonCount{}
	}
	count := l.kinds[kind]
	count.unlogged, count.example = count.unlogged+1, p.Reason
	l.lastRead = p.Number
}
