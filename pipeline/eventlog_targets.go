package pipeline

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidemark-cdc/tidemark/internal/fieldpath"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file says which targets read which collections as event logs.

var errLogFromKafka = errors.New("an EventLog cannot be read from Kafka: a topic's records are spread over its partitions by _id, so the " +
	"events of one aggregate have no order, and a snapshot in it is not sorted by sequence. Read the log from MongoDB")

// targetLog is one target's declaration that a collection is an event log, or that each collection of a pattern is one.
type targetLog struct {
	target        string
	need          Need
	log           *EventLog
	key, sequence fieldpath.Path
}

// targetLogs holds a sink's declarations. It spells collections as a Need does, and is safe for concurrent use.
type targetLogs struct {
	named     map[string][]*targetLog
	byPattern []*targetLog
	// matched caches the results of the method of, so that the patterns are not tried for every event.
	matched *sync.Map
}

func logsOf(targets plan.Targets, needs map[string][]Need) (targetLogs, error) {
	logs := targetLogs{named: map[string][]*targetLog{}, matched: new(sync.Map)}
	for _, t := range targets {
		for _, need := range needs[t.Name] {
			if need.EventLog == nil {
				continue
			}
			if err := checkLogNeed(need, needs[t.Name]); err != nil {
				return targetLogs{}, fmt.Errorf("the target %s: %w", t.Name, err)
			}
			l := &targetLog{
				target: t.Name, need: need, log: need.EventLog,
				key: fieldpath.New(need.EventLog.Key), sequence: fieldpath.New(need.EventLog.Sequence),
			}
			if need.isPattern() {
				logs.byPattern = append(logs.byPattern, l)
			} else if logOfTarget(logs.named[need.Collection], t.Name) == nil {
				logs.named[need.Collection] = append(logs.named[need.Collection], l)
			}
		}
	}
	return logs, nil
}

// checkLogNeed checks a need that has an EventLog against all the needs of its target.
func checkLogNeed(need Need, all []Need) error {
	if need.isPattern() && (need.Target == "" || need.Origins || need.Verifiable) {
		return errors.New("an EventLog with a pattern needs a Target, and can have neither Origins nor Verifiable")
	}
	for _, other := range all {
		named, selecting := need, other
		if need.isPattern() {
			named, selecting = other, need
		}
		if !named.isPattern() && selecting.Selects(named.Collection) && (other.EventLog == nil || *other.EventLog != *need.EventLog) {
			return fmt.Errorf("it reads %s both with %s and in another way; give all of its projectors the same EventLog, "+
				"or put that one into a sink of its own", named.Collection, need.EventLog)
		}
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

func (logs targetLogs) isEmpty() bool { return len(logs.named)+len(logs.byPattern) == 0 }

// checkSource returns an error if the source cannot deliver the logs in order.
func (logs targetLogs) checkSource(feed Feed) error {
	_, replays := feed.(Replayer)
	_, copies := feed.(Copier)
	_, copiesLogs := feed.(LogCopier)
	switch {
	case logs.isEmpty():
	case replays:
		return errLogFromKafka
	case copies && !copiesLogs:
		return errors.New("the source cannot copy an EventLog in the order of its sequences")
	}
	return nil
}

// of returns a declaration for each target that reads the collection as a log.
func (logs targetLogs) of(collection string) []*targetLog {
	if len(logs.byPattern) == 0 {
		return logs.named[collection]
	}
	cached, _ := logs.matched.Load(collection)
	if found, isCached := cached.([]*targetLog); isCached {
		return found
	}
	found := slices.Clone(logs.named[collection])
	for _, l := range logs.byPattern {
		if l.need.Selects(collection) && logOfTarget(found, l.target) == nil {
			found = append(found, l)
		}
	}
	logs.matched.Store(collection, found)
	return found
}

// find returns nil if the target does not read the collection as a log.
func (logs targetLogs) find(target, collection string) *targetLog {
	return logOfTarget(logs.of(collection), target)
}

func logOfTarget(logs []*targetLog, target string) *targetLog {
	for _, l := range logs {
		if l.target == target {
			return l
		}
	}
	return nil
}
