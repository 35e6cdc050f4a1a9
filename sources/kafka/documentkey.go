package kafka

import (
	"cmp"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// checkSameKey refuses a need for document keys if another may want the same collection by _id. An event has one key.
func checkSameKey(need pipeline.Need, all []pipeline.Need) error {
	if !need.DocumentKey {
		return nil
	}
	i := slices.IndexFunc(all, func(other pipeline.Need) bool { return !other.DocumentKey && mayOverlap(need, other) })
	if i < 0 {
		return nil
	}
	return fmt.Errorf("the sink reads %s both with id: document_key and without it; give each way a sink of its own",
		cmp.Or(need.Collection, all[i].Collection, "its collections"))
}

func mayOverlap(a, b pipeline.Need) bool {
	switch {
	case a.Pattern == nil:
		return b.Selects(a.Collection)
	case b.Pattern == nil:
		return a.Selects(b.Collection)
	}
	return true
}

// checkKeyIsPublic refuses an event whose document key has a field that the sink masks or leaves out, since keys
// are stored and logged as they are. The fault is no bad event, because parking the event would store its key.
func (l *watchlist) checkKeyIsPublic(e *pipeline.Event) error {
	return bsonjson.Walk(e.ID.Value, func(name []byte, _ bson.RawValue) error {
		for _, need := range l.needs {
			if len(need.Exclusions) == 0 || string(name) == "_id" || !need.Selects(e.Match) {
				continue
			}
			if setting := need.Hides(e.Namespace, e.Match, string(name)); setting != "" {
				return &recovery.Fault{
					Cause:  recovery.Misconfigured,
					Err:    fmt.Errorf("%s is in the shard key of %s, so id: document_key would show what %s hides", name, e.Namespace, setting),
					Remedy: "Remove either that entry under " + setting + ", or id: document_key",
				}
			}
		}
		return nil
	})
}
