package pipeline

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file has what differs when a target is compared with a replay of its event log.

// LogCollator is a LogCopier that may read a log under a collation. Keys that differ can then be equal, so the events
// of several aggregates can come mixed, and a sink cannot tell where one ends.
type LogCollator interface {
	// CollatesLog reports whether LogChunk would read the log under a collation.
	CollatesLog(ctx context.Context, collection string, log EventLog) (bool, error)
}

// canReplay reports whether a target can be compared with a replay of its logs.
func (s *stream) canReplay(ctx context.Context, t *plan.Target) (bool, error) {
	collator, mayCollate := s.feed.(LogCollator)
	for _, need := range s.needs[t.Name] {
		if !need.Verifiable {
			return false, nil
		}
		if !mayCollate || need.EventLog == nil || need.EventLog.Key == "" {
			continue
		}
		collates, err := collator.CollatesLog(ctx, need.Collection, *need.EventLog)
		if err != nil {
			return false, sourceFault(err)
		}
		if collates {
			s.log.Warn("the target cannot be verified, because the index of its log has a collation", "target", t.Name)
			return false, nil
		}
	}
	return true, nil
}

// deletedFrom returns how many events the stream has seen deleted from a target's logs.
func (s *stream) deletedFrom(ledger checkpoint.Ledger, target string) (events int64) {
	for qualified, deleted := range ledger.Deleted() {
		collection, inScope := strings.CutPrefix(qualified, s.qualify(""))
		if inScope && s.logs.find(target, collection) != nil {
			events += deleted
		}
	}
	return events
}

// limitRepairOfLog turns a repair into a verify once its log has lost events. The target has their effect, and a replay
// does not, so the repair would destroy the only record of them.
func (w *walker) limitRepairOfLog(ctx context.Context, current *plan.Walk) error {
	if current.Mode != plan.Repair || current.Read || !w.stream.targets.Find(current.Target).ReadsLog {
		return nil
	}
	if err := w.queue.lanes.Drain(ctx); err != nil {
		return err
	}
	if w.stream.deletedFrom(w.health.Ledger(), current.Target) > 0 {
		current.Mode = plan.Verify
	}
	return nil
}

// noteDeletedEvents adds to the findings about a target what follows if its logs have lost events.
func (s *stream) noteDeletedEvents(ctx context.Context, kind plan.Kind, found *Findings) error {
	if !s.targets.Find(found.Target).ReadsLog {
		return nil
	}
	record, err := readRecord(ctx, s.name, s.sink)
	deleted := s.deletedFrom(record.Ledger, found.Target)
	if deleted == 0 {
		return err
	}
	found.Limits = append(found.Limits, fmt.Sprintf("Events have been deleted from the log: %d. The replay lacks them, so a row that "+
		"differs may be right, and a repair leaves it as it is. A rebuild makes the rows match what remains of the log.", deleted))
	if kind == plan.KindRepair {
		const maxListed = 1000
		keys := slices.Concat(found.Missing.First, found.Extra.First, found.Different.First)
		found.Unrepaired = Keys{Count: found.Missing.Count + found.Extra.Count + found.Different.Count, First: keys[:min(len(keys), maxListed)]}
	}
	return nil
}
