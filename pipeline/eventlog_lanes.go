package pipeline

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/fieldpath"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// This file keeps each aggregate's events in order when there are several lanes.

// laneKeys returns the value that plan.Logs.LaneKeys should have.
func (s *stream) laneKeys() map[string]string {
	keys := map[string]string{}
	for collection, logs := range s.logs.named {
		keys[s.qualify(collection)] = logs[0].log.Key
	}
	if len(s.logs.byPattern) > 0 {
		keys[plan.PatternLogs] = ""
	}
	return keys
}

// logsNeedOneLane reports whether the logs allow only one lane under a plan. An event has one lane for all its targets,
// so they must agree on what stays in order. And a change of the keys that choose lanes waits until there is one lane.
// The plan cannot list the keys of the logs that a pattern selects, since those come and go.
func (s *stream) logsNeedOneLane(p *plan.Plan) bool {
	if len(s.logs.byPattern) > 0 {
		return true
	}
	for collection, logs := range s.logs.named {
		hasOtherKey := func(l *targetLog) bool { return l.log.Key != logs[0].log.Key }
		if len(s.targets.Selecting(collection)) > len(logs) || slices.ContainsFunc(logs, hasOtherKey) {
			return true
		}
	}
	return !maps.Equal(p.Logs.LaneKeys, s.laneKeys())
}

// laneChooser returns the function that gives an event one of n lanes. Its answer must be the same whenever the event
// is read, so it uses the plan and not the process's own logs, and never a document that was looked up.
func (s *stream) laneChooser(laneKeys map[string]string, n int) func(*Event) int {
	paths := map[string]fieldpath.Path{} // by collection, as a Need spells it
	for qualified, key := range laneKeys {
		paths[strings.TrimPrefix(qualified, s.qualify(""))] = fieldpath.New(key)
	}
	return func(e *Event) int {
		key := e.Key
		if path, isLog := paths[e.Match]; isLog && e.Op == OpInsert {
			aggregate, _ := path.AppendKey(nil, e.Document)
			key = string(aggregate)
		}
		return checkpoint.LaneOf(e.Namespace.Database, e.Namespace.Collection, key, n)
	}
}

// putInLogOrder queues a span that follows the checkpoint from. Lanes that were uneven when a target got its EventLog
// keep their old keys until they are level, so one aggregate's events may be in several lanes. The span is then queued in
// parts that have no aggregate twice, and each part waits for the one before it.
func (s *session) putInLogOrder(ctx context.Context, from checkpoint.Checkpoint, span Span) error {
	resumer, canResume := s.stream.feed.(MidSpanResumer)
	if len(s.ledger) == 1 || !canResume || !s.stream.logsNeedOneLane(s.queue.plan) {
		return s.queue.put(ctx, from.Position, span)
	}
	for {
		if err := s.queue.lanes.Drain(ctx); err != nil {
			return err
		}
		n := s.countBeforeRepeat(span.Events)
		for n < len(span.Events) && !resumer.CanResumeAfter(from, span.Checkpoint, &span.Events[n-1]) {
			n++
		}
		if n == len(span.Events) {
			return s.queue.put(ctx, from.Position, span)
		}
		part := Span{Events: span.Events[:n:n], Checkpoint: from, Bytes: span.Bytes}
		part.Checkpoint.Position = span.Events[n-1].Position
		if err := s.queue.put(ctx, from.Position, part); err != nil {
			return err
		}
		from, span.Events = part.Checkpoint, span.Events[n:]
	}
}

// countBeforeRepeat returns how many events come before the second one of any aggregate whose key does not choose its lane.
func (s *session) countBeforeRepeat(events []Event) int {
	seen := map[[3]string]bool{}
	for i := range events {
		e := &events[i]
		for _, entry := range e.Logs {
			laneKey, hasLaneKey := s.queue.plan.Logs.LaneKeys[s.stream.qualify(e.Match)]
			if (hasLaneKey && laneKey == entry.Log.Key) || !reaches(e, entry.Target) {
				continue
			}
			name := [...]string{entry.Target, e.Match, entry.Aggregate}
			if seen[name] {
				return i
			}
			seen[name] = true
		}
	}
	return len(events)
}
