package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// EventLog says that the projector's collection is an append-only log. key and sequence are dotted paths, and the events
// with the same key form an aggregate. If key is empty, the whole log is one. The collection needs a unique index on the
// two, and a sequence is a whole number.
//
// The projector gets each aggregate's events once and in rising sequence, as an OpCopy or an OpInsert, and a rebuild
// gives it all of them again. Give an aggregate's records one Key, so that they stay in one partition. A parked event
// holds back the later events of its own aggregate. An event is bad if it lacks its key or its sequence, or if its
// sequence does not rise, and so is a change to an event. A delete is passed and counted.
//
// All of the sink's projectors of that collection must have the same EventLog, so no bridge may select it.
func EventLog(key, sequence string) ProjectorOption {
	return func(p *Projector) {
		for i := range p.spec.Needs {
			p.spec.Needs[i].EventLog = &pipeline.EventLog{Key: key, Sequence: sequence}
		}
	}
}

// validateEventLogs checks that a log's collection fills one target, because the sink parks an event for all of its
// projectors together.
func (list projectorList) validateEventLogs() error {
	var needs []pipeline.Need
	for i, p := range list {
		needs = append(needs, p.Needs...)
		for _, r := range p.Format.Routes {
			for j, other := range list {
				if r.Sequence != "" && len(r.Patterns) > 0 && i != j && mayTake(other, r) {
					return errors.New("a route has a sequence and a pattern, and another projector may take one of its collections too; " +
						"give them sinks of their own")
				}
			}
		}
	}
	for _, log := range needs {
		for _, other := range needs {
			if log.EventLog == nil || log.Pattern != nil || !other.Selects(log.Collection) {
				continue
			}
			if other.EventLog == nil || *other.EventLog != *log.EventLog || other.NoCopy != log.NoCopy {
				return fmt.Errorf("a projector reads %s with %s, and another reads it in another way; give them the same EventLog and NoCopy, "+
					"or sinks of their own, or add the collection to the bridge's Exclude", log.Collection, log.EventLog)
			}
		}
	}
	return nil
}

var _ pipeline.LogKeeper = (*attempt)(nil)

func (a *attempt) LoadNumbers(ctx context.Context, group string, keys []pipeline.LogKey) (map[pipeline.LogKey]int64, error) {
	return a.tx.LoadNumbers(ctx, group, keys)
}

func (a *attempt) StoreNumbers(ctx context.Context, group string, numbers map[pipeline.LogKey]int64) error {
	return a.tx.StoreNumbers(ctx, group, numbers)
}

func (a *attempt) ResetLog(ctx context.Context, target string) error {
	return a.tx.ResetLog(ctx, target)
}
