package pipeline

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/fieldpath"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file finds each event's aggregate and sequence as the event is read.

var (
	errChanged      = errors.New("it changes an event, and the events of a log must stay as they were appended")
	errLogFromKafka = errors.New("an EventLog cannot be read from Kafka: a topic's records are spread over its partitions by _id, so the " +
		"events of one aggregate have no order, and a snapshot in it is not sorted by sequence. Read the log from MongoDB")
)

// targetLog is one target's declaration that a collection is an event log.
type targetLog struct {
	target         string
	log            *EventLog
	key, sequence  fieldpath.Path
	keepsSequences bool
}

// targetLogs holds a sink's declarations by collection, as a Need spells it.
type targetLogs map[string][]*targetLog

func logsOf(targets plan.Targets, needs map[string][]Need) (targetLogs, error) {
	logs := targetLogs{}
	for _, t := range targets {
		for _, need := range needs[t.Name] {
			if need.EventLog == nil || logs.find(t.Name, need.Collection) != nil {
				continue
			}
			if err := checkLogNeed(need, needs[t.Name]); err != nil {
				return nil, fmt.Errorf("the target %s: %w", t.Name, err)
			}
			logs[need.Collection] = append(logs[need.Collection], &targetLog{
				target: t.Name, log: need.EventLog, keepsSequences: need.KeepsSequences,
				key: fieldpath.New(need.EventLog.Key), sequence: fieldpath.New(need.EventLog.Sequence),
			})
		}
	}
	return logs, nil
}

// checkLogNeed checks a need that has an EventLog against all the needs of its target.
func checkLogNeed(need Need, all []Need) error {
	differs := func(other Need) bool {
		return other.Selects(need.Collection) && (other.EventLog == nil || *other.EventLog != *need.EventLog)
	}
	switch {
	case need.isPattern():
		return errors.New("an EventLog needs a collection that is named, and not a pattern")
	case slices.ContainsFunc(all, differs):
		return fmt.Errorf("it reads %s both with %s and in another way; give all of its projectors the same EventLog, "+
			"or put that one into a sink of its own", need.Collection, need.EventLog)
	}
	return need.EventLog.validate()
}

// logMapping returns what a target's logs add to its mapping, so that the target is rebuilt if they change.
func logMapping(needs []Need) string {
	var logs []string
	for _, need := range needs {
		if need.EventLog != nil {
			logs = append(logs, need.EventLog.String())
		}
	}
	return strings.Join(distinct(logs), "")
}

// checkSource returns an error if the source cannot deliver the logs in order.
func (logs targetLogs) checkSource(feed Feed) error {
	_, replays := feed.(Replayer)
	_, copies := feed.(Copier)
	_, copiesLogs := feed.(LogCopier)
	switch {
	case len(logs) == 0:
	case replays:
		return errLogFromKafka
	case copies && !copiesLogs:
		return errors.New("the source cannot copy an EventLog in the order of its sequences")
	}
	return nil
}

// find returns nil if the target does not read the collection as a log.
func (logs targetLogs) find(target, collection string) *targetLog {
	for _, l := range logs[collection] {
		if l.target == target {
			return l
		}
	}
	return nil
}

// appendsEvent reports whether an event brings a new document, as opposed to changing or deleting one.
func appendsEvent(e *Event) bool { return e.Op == OpInsert || e.Op == OpCopy }

// reaches reports whether a target's old or new tables get an event.
func reaches(e *Event, target string) bool { return e.For(target) || e.ForStaged(target) }

// enterInLogs gives the changes of a span their LogEntries. A delete gets none, and the logs' targets skip it.
func (s *stream) enterInLogs(events []Event, repeatsThrough checkpoint.Time) {
	for i := range events {
		e := &events[i]
		logs := s.logs[e.Match]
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
	entry, document := LogEntry{Target: l.target, Log: l.log}, e.After()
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
