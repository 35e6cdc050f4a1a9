package pipeline

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// harmed returns the targets that are wrong once the stream has passed a fault.
func (t *term) harmed(fault *recovery.Fault) targets {
	if fault.Cause != recovery.Invalidated || t.invalidating.Position != fault.Event || t.invalidating.Op == OpDropDatabase {
		return t.targets
	}
	from, to := t.invalidating.Names()
	return t.targets.where(func(tg *target) bool { return tg.selects(from) || (to != "" && tg.selects(to)) })
}

// wantsEveryChange reports whether a copy cannot stand in for the changes that the target has missed.
func (t *target) wantsEveryChange() bool { return t.noCopy || t.publishes() }

// mends reports whether the rebuild that this process was run for makes up for a fault that would halt it.
// The operator has spoken only of what had happened by then.
func (t *term) mends(fault *recovery.Fault) bool {
	if t.request == nil || t.request.crew != nil || fault.Event.After(t.goal) || slices.ContainsFunc(t.harmed(fault), func(tg *target) bool { return !t.request.rebuilds(tg) }) {
		return false
	}
	switch fault.Cause {
	case recovery.Invalidated, recovery.HistoryLost, recovery.ShardRemoved:
		return true
	case recovery.BadEvent, recovery.MissingImage:
		return !fault.Event.IsZero() && !slices.ContainsFunc(t.targets, (*target).wantsEveryChange)
	default:
		return false
	}
}

// rebuildPast takes the stream past a fault, and starts the walks that make up for it, all or nothing.
func (t *term) rebuildPast(ctx context.Context, fault *recovery.Fault, by string) error {
	gap, err := t.pass(ctx, fault, by, func(ledger checkpoint.Ledger) (move, error) { return t.rebuilding(ctx, ledger, fault) })
	if gap != nil {
		t.log.Warn("rebuilding past a gap", "cause", fault.Cause, "by", by, "effect", gap.Effect)
	}
	return err
}

// rebuilding returns the move of rebuildPast.
func (t *term) rebuilding(ctx context.Context, ledger checkpoint.Ledger, fault *recovery.Fault) (m move, err error) {
	if len(ledger) == 0 {
		return move{}, dedup.ErrRewound // the fault was met from a checkpoint, so there was one
	}
	// The oldest change that is left may be gone too by the time that it is read. So that is tried once,
	// and only for a sink that has a use for it.
	p := planOf(ledger)
	again := slices.ContainsFunc(p.Walks, func(w walk) bool { return w.Rebuild && w.Stale && !w.Begun })
	if fault.Cause == recovery.Invalidated || (!again && slices.ContainsFunc(t.targets, (*target).wantsEveryChange)) {
		m, err = t.past(ctx, ledger, fault.Cause, fault.Event)
	} else {
		m, err = t.toNow(ctx, ledger, fault.Cause)
	}
	if err != nil {
		return move{}, err
	}
	harmed := t.harmed(fault)
	for _, tg := range harmed {
		p.rebuild(tg, true)
	}
	m.to = m.to.Replan(p.encode())
	m.gap.Effect = fmt.Sprintf("The stream goes on from %s, and rebuilds %s from the source.", m.gap.To.Wall().Format(time.RFC3339), harmed)
	return m, nil
}

func (s *stream) toNow(ctx context.Context, ledger checkpoint.Ledger, cause recovery.Cause) (move, error) {
	to, err := s.documents.Now(ctx)
	if err != nil {
		return move{}, sourceFault(err)
	}
	return move{to: ledger.Move(to), gap: checkpoint.Gap{Cause: string(cause), From: ledger.Mark().Time, To: to.Time}}, nil
}
