package pipeline

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Indexer is a Sink whose targets can have indexes, which it builds beside the stream's attempts.
type Indexer interface {
	// IndexedTargets names the targets that should have indexes. It must do no I/O.
	IndexedTargets() []string
	// BuildIndexes returns when the target has its indexes. It may take hours, and logs its progress. It must not hold
	// up attempts, and several streams and processes may call it at once.
	//
	// A holder calls it whenever the target is not being filled, and then once a minute; an error is only a warning.
	// A Once run calls it at its end instead, and fails if the error is a *recovery.Fault with the cause SinkRefused.
	// Errors are shown on the status page, so they must hold nothing from a document.
	BuildIndexes(ctx context.Context, target string, log *slog.Logger) error
}

const (
	// pollIndexesEvery is how soon a holder notices that a target has been filled.
	pollIndexesEvery = time.Second
	// recheckIndexesEvery is how soon it notices an index that something else has dropped.
	recheckIndexesEvery = time.Minute
	// maxIndexRetryWait is long because a build that fails may read its whole table each time.
	maxIndexRetryWait = 10 * time.Minute
)

// indexedTargets returns the sink's Indexer, and the stream's targets that should have indexes.
func (s *stream) indexedTargets() (Indexer, []string) {
	indexer, ok := s.sink.(Indexer)
	if !ok {
		return nil, nil
	}
	return indexer, slices.DeleteFunc(indexer.IndexedTargets(), func(name string) bool { return s.targets.Find(name) == nil })
}

// buildIndexes builds the missing indexes of the named targets, or of all, at the end of a Once run or of a rebuild. That
// needs no lease, and is quicker than updating the indexes during a copy. It retries whatever may pass without an operator.
func (s *stream) buildIndexes(ctx context.Context, names []string) error {
	indexer, targets := s.indexedTargets()
	var refusals []error
	for _, target := range targets {
		if len(names) > 0 && !slices.Contains(names, target) {
			continue
		}
		err := backoff.RetryNotify(func() error {
			if err := s.checkStillNotPaused(ctx); err != nil {
				return backoff.Permanent(fmt.Errorf("it is %w", err))
			}
			err := indexer.BuildIndexes(ctx, target, s.log)
			if faultWithCause(err, recovery.SinkRefused) != nil {
				return backoff.Permanent(err)
			}
			return err
		}, backoff.WithContext(sleep.NewBackOff(), ctx), func(err error, wait time.Duration) {
			s.log.Warn("an index could not be built yet", "retry_in", wait.Round(time.Millisecond), "runbook", err.Error())
		})
		if err != nil && ctx.Err() != nil {
			return fmt.Errorf("stream %s has caught up, but was stopped before it had built its indexes: %w", s.name, context.Cause(ctx))
		}
		refusals = append(refusals, err)
	}
	if err := errors.Join(refusals...); err != nil {
		return fmt.Errorf("stream %s has caught up, but lacks an index: %w", s.name, err)
	}
	return nil
}

// indexKeeper builds the indexes of a stream that keeps running.
type indexKeeper struct {
	stream *stream
	health *health.Tracker // has the last committed ledger

	warning atomic.Pointer[string]
}

// indexSchedule says when a target's indexes are looked at next.
type indexSchedule struct {
	target  string
	due     time.Time
	retry   backoff.BackOff
	warning string
}

// keep builds the missing indexes of the targets that are not being filled, until ctx ends.
func (k *indexKeeper) keep(ctx context.Context) {
	s := k.stream
	indexer, targets := s.indexedTargets()
	if len(targets) == 0 || s.settings.Once || s.request != nil {
		return
	}
	schedules := make([]indexSchedule, len(targets))
	for i, target := range targets {
		schedules[i] = indexSchedule{target: target, retry: backoff.NewExponentialBackOff(
			backoff.WithInitialInterval(time.Second), backoff.WithMaxInterval(maxIndexRetryWait), backoff.WithMaxElapsedTime(0))}
	}
	// Decoding is costly for an idle stream. plan.Shared would not help, since it keeps one plan for the whole process.
	p, encoded := plan.Of(nil), json.RawMessage(nil)
	for sleep.UntilTick(ctx, pollIndexesEvery) == nil {
		if ledger := k.health.Ledger(); len(ledger) > 0 && !bytes.Equal(ledger[0].Plan, encoded) {
			p, encoded = plan.Of(ledger), ledger[0].Plan
		}
		var warnings []string
		for i := range schedules {
			next := &schedules[i]
			switch {
			case len(p.Targets) == 0: // the first session has not fitted the targets yet
			case isBeingFilled(p, next.target):
				next.due = time.Time{}
			case time.Now().After(next.due):
				k.build(ctx, indexer, next)
			}
			if next.warning != "" {
				warnings = append(warnings, next.warning)
			}
		}
		k.warning.Store(new(strings.Join(warnings, " ")))
	}
}

func isBeingFilled(p *plan.Plan, target string) bool {
	w := p.WalkOf(target)
	return w != nil && (w.Mode == plan.Copy || w.Rebuild)
}

func (k *indexKeeper) build(ctx context.Context, indexer Indexer, schedule *indexSchedule) {
	if k.stream.checkStillNotPaused(ctx) != nil { // this holder was frozen, and has yet to notice that it has lost the lease
		return
	}
	err := indexer.BuildIndexes(ctx, schedule.target, k.stream.log)
	if err == nil || ctx.Err() != nil {
		schedule.due, schedule.warning = time.Now().Add(recheckIndexesEvery), ""
		schedule.retry.Reset()
		return
	}
	warning := "An index is missing, and the stream goes on without it: " + strings.ReplaceAll(err.Error(), "\n", " ")
	if warning != schedule.warning {
		k.stream.log.Warn(warning)
	}
	schedule.due, schedule.warning = time.Now().Add(schedule.retry.NextBackOff()), warning
}

// addWarningTo adds to a report why indexes are missing, if a build has failed.
func (k *indexKeeper) addWarningTo(report *health.Report) {
	if warning := k.warning.Load(); warning != nil {
		report.Warning = strings.TrimSpace(report.Warning + " " + *warning)
	}
}
