package parking

import (
	"crypto/sha256"
	"errors"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// The events of a pipeline.EventLog and of an outbox are always parked whole, and wait in one queue for each aggregate.

// Queue returns the key of the queue in which an event waits for a target. That is its document's key, unless the
// event belongs to an aggregate.
func Queue(e *pipeline.Event, target string) string {
	if entry := e.InLog(target); entry != nil && !entry.NoAggregate {
		return AggregateQueue(entry.Aggregate)
	}
	if e.Aggregate != "" {
		return AggregateQueue(e.Aggregate)
	}
	return e.Key
}

// AggregateQueue returns the key of an aggregate's queue.
func AggregateQueue(aggregate string) string { return "aggregate " + aggregate }

// WhyWaiting returns the reason of an event that is parked only because its queue has an entry that is kept whole.
func WhyWaiting(e *pipeline.Event, target string) string {
	if e.InLog(target) != nil || e.Aggregate != "" {
		return "it waits behind an earlier event of its aggregate"
	}
	return WaitsBehind
}

// logEntry is the stored form of a pipeline.LogEntry.
type logEntry struct {
	Target       string `bson:"target"`
	KeyPath      string `bson:"key_path"`
	SequencePath string `bson:"sequence_path"`
	Aggregate    string `bson:"aggregate"`
	Sequence     int64  `bson:"sequence"`
	Defect       string `bson:"defect,omitempty"`
	NoAggregate  bool   `bson:"no_aggregate,omitempty"`
	ByPattern    bool   `bson:"by_pattern,omitempty"`
}

func encodeLogEntries(entries []pipeline.LogEntry) (stored []logEntry) {
	for _, e := range entries {
		s := logEntry{
			Target: e.Target, KeyPath: e.Log.Key, SequencePath: e.Log.Sequence,
			Aggregate: e.Aggregate, Sequence: e.Sequence, NoAggregate: e.NoAggregate, ByPattern: e.ByPattern,
		}
		if e.Defect != nil {
			s.Defect = e.Defect.Error()
		}
		stored = append(stored, s)
	}
	return stored
}

func decodeLogEntries(stored []logEntry) (entries []pipeline.LogEntry) {
	for _, s := range stored {
		e := pipeline.LogEntry{
			Target: s.Target, Log: &pipeline.EventLog{Key: s.KeyPath, Sequence: s.SequencePath},
			Aggregate: s.Aggregate, Sequence: s.Sequence, NoAggregate: s.NoAggregate, ByPattern: s.ByPattern,
		}
		if s.Defect != "" {
			e.Defect = errors.New(s.Defect)
		}
		entries = append(entries, e)
	}
	return entries
}

// SoleTarget returns the target of an event's log, or "" if it has none. It is for the sinks that give each collection
// to one target.
func SoleTarget(e *pipeline.Event) string {
	if len(e.Logs) == 0 {
		return ""
	}
	return e.Logs[0].Target
}

// GroupKey returns one key for a key of a pipeline.LogKeeper together with its group.
func GroupKey(group string, key pipeline.LogKey) pipeline.LogKey {
	sum := sha256.Sum256(append(key[:], group...))
	return pipeline.LogKey(sum[:len(key)])
}
