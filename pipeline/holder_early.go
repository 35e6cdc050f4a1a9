package pipeline

import (
	"context"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A holder's first session asks both the sink and the source several questions before it opens its cursor. This file asks the
// source while the sink is being asked, so that their round trips overlap.

// maxEarlyAge is how old the source's answers may be when a session uses them. After a slow load it asks again.
const maxEarlyAge = time.Second

// earlyAnswers is what the source has said during a load.
type earlyAnswers struct {
	answered time.Time
	mark     checkpoint.Position
	audit    []string
	auditErr error
	// These two are set only if the audit has succeeded.
	facts      recovery.Facts
	inspectErr error
}

// askSourceEarly audits and inspects the source in the background. Until it calls wait, the caller may use the feed only as
// a Resolver. wait is told whether the answers are still wanted.
func (l *ledgerLoader) askSourceEarly(ctx context.Context, mark checkpoint.Checkpoint) (wait func(wanted bool)) {
	ctx, cancel := context.WithCancel(ctx)
	answers := &earlyAnswers{mark: mark.Position}
	var asking sync.WaitGroup
	asking.Go(func() {
		if auditor, ok := l.stream.feed.(Auditor); ok {
			answers.audit, answers.auditErr = auditor.Audit(ctx)
		}
		if answers.auditErr == nil {
			answers.facts, answers.inspectErr = l.stream.feed.Inspect(ctx, mark)
		}
		answers.answered = time.Now()
	})
	return func(wanted bool) {
		defer cancel()
		if wanted {
			l.early = answers
		} else {
			cancel()
		}
		asking.Wait()
	}
}

// auditAndInspect audits the source unless the load has done so, and returns its facts for the mark.
func (h *leaseHolder) auditAndInspect(ctx context.Context, mark checkpoint.Checkpoint) (recovery.Facts, error) {
	early := h.loader.early
	h.loader.early = nil
	var err error
	if early != nil {
		err = h.warnings.noteAudit(early.audit, early.auditErr)
	} else {
		err = h.warnings.auditIfDue(ctx)
	}
	if err != nil {
		return recovery.Facts{}, err
	}
	h.warnings.publish()
	var facts recovery.Facts
	if early != nil && early.mark == mark.Position && time.Since(early.answered) < maxEarlyAge {
		facts, err = early.facts, early.inspectErr
	} else {
		facts, err = h.stream.feed.Inspect(ctx, mark)
	}
	if err != nil {
		return facts, sourceFault(err)
	}
	return facts, nil
}
