package pipeline

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file checks that each aggregate's sequence rises. The sink stores the last sequence that each target has taken,
// whether it applied that event or parked it, and each batch reads and writes those of its aggregates together.

// aggregate identifies an aggregate of one target's log.
type aggregate struct {
	log        *targetLog
	staged     bool   // it is that of the target's new tables
	collection string // see LogEntry.logName
	key        string
}

func (a aggregate) storedKey() LogKey {
	return newLogKey(a.collection, a.log.log.Key, a.log.log.Sequence, a.key)
}

func newLogKey(parts ...string) LogKey {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return LogKey(sum[:len(LogKey{})])
}

func logKeeper(attempt Attempt) (LogKeeper, error) {
	keeper, ok := attempt.(LogKeeper)
	if !ok {
		return nil, &recovery.Fault{Cause: recovery.Misconfigured, Err: errors.New("the sink declares an EventLog, but its attempts are not LogKeepers")}
	}
	return keeper, nil
}

// sequenced visits the entries whose sequences the pipeline checks and stores.
func (logs targetLogs) sequenced(events []Event, visit func(*Event, *LogEntry, aggregate)) {
	if len(events) > 0 && events[0].Walk != nil && events[0].Walk.Mode.Compares() {
		return
	}
	for i := range events {
		e := &events[i]
		for j := range e.Logs {
			entry := &e.Logs[j]
			of := aggregate{log: logs.find(entry.Target, e.Match), collection: entry.logName(e.Namespace), key: entry.Aggregate}
			if of.log.need.KeepsSequences {
				continue
			}
			if entry.Defect == nil && e.For(entry.Target) {
				visit(e, entry, of)
			}
			if entry.Defect == nil && e.ForStaged(entry.Target) {
				of.staged = true
				visit(e, entry, of)
			}
		}
	}
}

// checkLogs prepares w.todo for the sink. It removes the skipped events from a chunk, and gives a Defect to each entry
// whose sequence does not rise. Unless the stream parks bad events, it returns the fault for the first Defect.
func (a *applier) checkLogs(ctx context.Context, w *work) (err error) {
	if !slices.ContainsFunc(w.todo, func(e Event) bool { return len(e.Logs) > 0 }) {
		return nil
	}
	keeper, err := logKeeper(w.attempt)
	if err != nil {
		return err
	}
	last, walk, stored := map[aggregate]int64{}, w.todo[0].Walk, w.delivery.Batch.Tag.revision.Logs
	if walk != nil { // a chunk is sorted, and begins after the chunk before it
		w.todo, err = withoutSkipped(ctx, keeper, stored, w.todo)
	} else {
		last, err = a.stream.logs.loadSequences(ctx, keeper, stored, w.todo)
	}
	if err != nil {
		return err
	}
	a.stream.logs.sequenced(w.todo, func(e *Event, entry *LogEntry, of aggregate) {
		rises, defect := true, error(nil)
		if before, known := last[of]; known {
			rises, defect = entry.Follows(before)
		}
		switch {
		case rises:
			last[of] = entry.Sequence
		case defect != nil:
			entry.Defect = recovery.Classify(defect, recovery.BadEvent).Err
		case of.staged:
			e.Staged = slices.DeleteFunc(e.Staged, func(target string) bool { return target == entry.Target })
		default:
			e.Except = append(e.Except, entry.Target)
		}
	})
	if a.stream.parks() || (walk != nil && walk.Mode == WalkVerify) {
		return nil
	}
	return a.stream.firstLogDefect(w.todo)
}

// loadSequences returns the stored sequences of the events' aggregates.
func (logs targetLogs) loadSequences(ctx context.Context, keeper LogKeeper, stored plan.Logs, events []Event) (map[aggregate]int64, error) {
	last := map[aggregate]int64{}
	for group, aggregates := range byGroup(stored, logs.lastSequences(events)) {
		numbers, err := keeper.LoadNumbers(ctx, group, slices.Collect(maps.Keys(aggregates)))
		if err != nil {
			return nil, fmt.Errorf("read the last sequences of %s: %w", group, err)
		}
		for key, sequence := range numbers {
			last[aggregates[key]] = sequence
		}
	}
	return last, nil
}

// lastSequences returns the sequence of each aggregate's last event.
func (logs targetLogs) lastSequences(events []Event) map[aggregate]int64 {
	last := map[aggregate]int64{}
	logs.sequenced(events, func(_ *Event, entry *LogEntry, of aggregate) { last[of] = entry.Sequence })
	return last
}

// byGroup returns the aggregates by the group and the key under which the sink stores their sequences.
func byGroup(stored plan.Logs, aggregates map[aggregate]int64) map[string]map[LogKey]aggregate {
	groups := map[string]map[LogKey]aggregate{}
	for of := range aggregates {
		group := stored.Group(of.log.target, of.staged)
		if groups[group] == nil {
			groups[group] = map[LogKey]aggregate{}
		}
		groups[group][of.storedKey()] = of
	}
	return groups
}

// firstLogDefect returns the fault for the first entry with a Defect that its target would receive, or nil.
func (s *stream) firstLogDefect(events []Event) error {
	for i := range events {
		e := &events[i]
		for _, entry := range e.Logs {
			if entry.Defect == nil || !reaches(e, entry.Target) {
				continue
			}
			remedy := skipLogEvent
			if !appendsEvent(e) {
				remedy = "Skip the change with `tidemark checkpoint skip`, and the target keeps the event as it first received it"
			}
			if t := s.targets.Find(entry.Target); e.Walk == nil && t.Refill != "" && !t.NoCopy {
				remedy += "; or read the log as it is now with `tidemark rebuild`"
			}
			return badEventFault(e, &recovery.Fault{Err: entry.Defect, Remedy: remedy})
		}
	}
	return nil
}

// recordLogs stores the last sequences of w.todo once the sink has taken it, and counts its deletes in the lane.
func (a *applier) recordLogs(ctx context.Context, w *work) error {
	s := a.stream
	if s.logs.isEmpty() {
		return nil
	}
	s.countDeletes(w.todo, &w.lane)
	last := s.logs.lastSequences(w.todo)
	for group, aggregates := range byGroup(w.delivery.Batch.Tag.revision.Logs, last) {
		numbers := make(map[LogKey]int64, len(aggregates))
		for key, of := range aggregates {
			numbers[key] = last[of]
		}
		keeper, err := logKeeper(w.attempt)
		if err == nil {
			err = keeper.StoreNumbers(ctx, group, numbers)
		}
		if err != nil {
			return fmt.Errorf("store the last sequences of %s: %w", group, err)
		}
	}
	return nil
}

func (s *stream) countDeletes(events []Event, lane *checkpoint.Lane) {
	deleted := map[string]int64{}
	for i := range events {
		if e := &events[i]; e.Op == OpDelete && len(s.logs.of(e.Match)) > 0 {
			deleted[s.qualify(e.Match)]++
		}
	}
	if len(deleted) == 0 {
		return
	}
	if !s.history.warnedOfDeletes.Swap(true) {
		s.log.Warn("an event was deleted from a log; its targets keep its effect, and a rebuild would lack it. Further deletes are only counted",
			"collections", slices.Sorted(maps.Keys(deleted)))
	}
	for collection, n := range lane.Deleted { // the sink may still hold the lane's own map
		deleted[collection] += n
	}
	lane.Deleted = deleted
}

// withDeletedEvents returns a report's counters together with the ledger's count of deleted events, if it has any.
func withDeletedEvents(counters map[string]int64, ledger checkpoint.Ledger) map[string]int64 {
	deleted := ledger.Deleted()
	if len(deleted) == 0 {
		return counters
	}
	all := map[string]int64{}
	maps.Copy(all, counters)
	for _, n := range deleted {
		all["deleted_events"] += n
	}
	return all
}
