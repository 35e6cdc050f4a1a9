package pipeline

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file gathers the warnings about a stream that runs although something is amiss.

const auditEvery = 10 * time.Second

// warningsOf returns the sentences of Status.Warning.
func warningsOf(record Record, r report, p *plan) (all []string) {
	if r.Warning != "" {
		all = append(all, r.Warning)
	}
	if record.Parked > 0 {
		all = append(all, fmt.Sprintf("Events are parked: %d. Their changes have not taken effect; see `tidemark dlq list`.", record.Parked))
	}
	all = slices.Concat(all, r.Standing, emptyWarnings(p))
	for i := range len(all) - 1 {
		all[i] = strings.TrimSuffix(all[i], ".") + "."
	}
	return all
}

func emptyWarnings(p *plan) (all []string) {
	for _, name := range slices.Sorted(maps.Keys(p.Targets)) {
		if p.Targets[name].Empty {
			all = append(all, emptyWarning(name))
		}
	}
	return all
}

func emptyWarning(target string) string {
	return target + " is empty although its collection has documents: each of them is parked, or left out by the table's filter."
}

// auditIfDue asks the Auditor, at the start of a session and then every few seconds.
func (t *term) auditIfDue(ctx context.Context) (err error) {
	if time.Since(t.audited) < auditEvery {
		return nil
	}
	if auditor, ok := t.feed.(Auditor); ok {
		t.audit, err = auditor.Audit(ctx)
	}
	if err != nil {
		return auditFault(err, t.opened)
	}
	t.audited = time.Now()
	t.showWarnings()
	return nil
}

// showWarnings puts what the source and the sink have last warned of into the report, and logs what is new.
func (t *term) showWarnings() {
	warnings := slices.Clone(t.audit)
	for _, target := range t.targets {
		if warning := t.shapes[target.name].Warning; warning != "" {
			warnings = append(warnings, warning)
		}
	}
	var shared []string
	if t.sharedWarnings != nil {
		shared = t.sharedWarnings()
	}
	for _, warning := range t.health.audited(slices.Concat(warnings, shared)) {
		if !slices.Contains(shared, warning) {
			t.log.Warn(warning)
		}
	}
}

// auditFault makes a halt of what would refuse a first start, if the stream is running.
func auditFault(err error, running bool) error {
	fault, ok := errors.AsType[*recovery.Fault](err)
	if ok && fault.Cause == recovery.Misconfigured && running {
		return &recovery.Fault{Cause: recovery.Unwatchable, Err: fault.Err, Remedy: fault.Remedy}
	}
	return sourceFault(err)
}

func (f *family) audit(ctx context.Context) ([]string, error) {
	auditor, ok := f.splitter.(PartitionAuditor)
	if !ok {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	return auditor.AuditPartitions(ctx, f.wants())
}

// auditOnce logs the source's new warnings. It returns only a mistake in the configuration, since the partitions'
// own streams report an outage.
func (f *family) auditOnce(ctx context.Context) error {
	warnings, err := f.audit(ctx)
	if err != nil {
		if recovery.Classify(err, recovery.SourceFailed).Cause == recovery.Misconfigured {
			return err
		}
		return nil
	}
	for _, warning := range warnings {
		if !slices.Contains(f.lastWarnings(), warning) {
			f.log.Warn(warning)
		}
	}
	f.warnings.Store(&warnings)
	return nil
}

// keepAuditing returns when ctx ends, or with the fault that halts every partition.
func (f *family) keepAuditing(ctx context.Context) error {
	for sleep.For(ctx, auditEvery) == nil {
		if err := f.auditOnce(ctx); err != nil {
			return auditFault(err, true)
		}
	}
	return nil
}

func (f *family) lastWarnings() []string {
	if warnings := f.warnings.Load(); warnings != nil {
		return *warnings
	}
	return nil
}

// status has only the source's warnings, since the ledgers are the partitions'.
func (f *family) status(ctx context.Context) (Status, error) {
	status, err := ReadStatus(ctx, f.name, f.sink)
	if err != nil {
		return status, err
	}
	warnings, err := f.audit(ctx)
	if err != nil {
		warnings = []string{sourceFault(err).Error()}
	}
	status.Warning = strings.Join(warnings, " ")
	return status, nil
}
