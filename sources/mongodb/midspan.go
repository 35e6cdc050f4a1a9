package mongodb

import (
	"maps"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/history"
)

var _ pipeline.MidSpanResumer = (*feed)(nil)

// CanResumeAfter implements pipeline.MidSpanResumer. A cursor resumes from the older token, and drops the events up to
// the position. No copy reads at such a checkpoint, because its position is not at its closed time.
func (f *feed) CanResumeAfter(from, to checkpoint.Checkpoint, e *pipeline.Event) bool {
	// A change of a document key becomes a delete and a second event, and a cursor would drop both.
	if f.watched.DocumentKey && e.Op == pipeline.OpDelete {
		return false
	}
	// The events that a cursor drops do not update the owners of _ids that several shards have.
	return maps.EqualFunc(history.OwnersAt(from), history.OwnersAt(to), maps.Equal)
}
