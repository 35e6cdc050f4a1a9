package pipeline

import (
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file finds each event's aggregate and sequence as the event is read.

var errChanged = errors.New("it changes an event, and the events of a log must stay as they were appended")

// appendsEvent reports whether an event brings a new document, as opposed to changing or deleting one.
func appendsEvent(e *Event) bool { return e.Op == OpInsert || e.Op == OpCopy }

// reaches reports whether a target's old or new tables get an event.
func reaches(e *Event, target string) bool { return e.For(target) || e.ForStaged(target) }

// enterInLogs gives the changes of a span their LogEntries. A delete gets none, and the logs' targets skip it.
func (s *stream) enterInLogs(events []Event, repeatsThrough checkpoint.Time) {
	for i := range events {
		e := &events[i]
		logs := s.logs.of(e.Match)
		for _, l := range logs {
			if e.Op == OpDelete {
				e.Except = append(e.Except, l.target)
				continue
			}
			entry := l.entryOf(e, "")
			entry.mayRepeat = e.ClusterTime <= repeatsThrough
			e.Logs = append(e.Logs, entry)
		}
		// No target of a log needs the image of a change, since it never applies one.
		if e.Defect != nil && e.Defect.Cause == recovery.MissingImage && len(logs) == len(s.targets.Selecting(e.Match)) {
			e.Defect = nil
		}
	}
}

// enterChunk gives the events of a chunk their LogEntries.
func (l *targetLog) enterChunk(events []Event) {
	entries, previous := make([]LogEntry, len(events)), ""
	for i := range events {
		entries[i] = l.entryOf(&events[i], previous)
		events[i].Logs, previous = entries[i:i+1:i+1], entries[i].Aggregate
	}
}

// entryOf returns an event's entry. likely is an aggregate whose text it reuses if the event has the same.
func (l *targetLog) entryOf(e *Event, likely string) LogEntry {
	entry, document := LogEntry{Target: l.target, Log: l.log, ByPattern: l.need.isPattern()}, e.After()
	if e.Before != nil {
		document = e.Before // a change concerns the aggregate that had the event
	}
	var buffer [64]byte
	aggregate, hasKey := l.key.AppendKey(buffer[:0], document)
	entry.Aggregate, entry.NoAggregate = likely, !hasKey
	if string(aggregate) != likely {
		entry.Aggregate = string(aggregate)
	}
	var isWhole bool
	entry.Sequence, isWhole = l.sequence.WholeNumber(document)
	switch {
	case !appendsEvent(e):
		entry.Defect = errChanged
	case e.Defect != nil:
		entry.Defect = e.Defect.Err
	case !hasKey:
		entry.Defect = fmt.Errorf("its key %s is missing, null or an array", l.log.Key)
	case !isWhole:
		entry.Defect = fmt.Errorf("its sequence %s is missing, or is not a whole number that fits in 64 bits", l.log.Sequence)
	}
	return entry
}
