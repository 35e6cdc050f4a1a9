package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// A table with origins loses the rows of a collection that is dropped or renamed. The partitions of a topic pass the drop
// at different times, and one may already have written the documents of a new collection with the same name. So none may
// remove all the rows of that origin. Each reads its earlier records again instead, and delivers a delete for each of them
// before the drop itself. Floor says how far that has come.

const (
	renamedRemedy = "The topics do not have the documents under their new name. Have the producer publish that collection again, " +
		"and go on with `tidemark checkpoint skip`"
	rowsRemainRemedy = "Go on with `tidemark checkpoint skip`. If the collection is gone for good, delete its topic, and remove the remaining " +
		"rows as docs/tenants.md#from-kafka describes"
)

// deletesDocuments reports whether a drop or a rename must be preceded by the deletes of its collection's documents.
func (s *scanner) deletesDocuments(barrier *pipeline.Event) bool {
	w := s.watchOf(barrier.Namespace)
	return w != nil && w.Origins && !w.Named
}

// takeDeletes returns the next deletes that precede the drop or rename in the record at an offset.
func (s *scanner) takeDeletes(ctx context.Context, barrier *pipeline.Event, offset int64, limit int) (deletes []pipeline.Event, size int, err error) {
	if s.earlier == nil {
		first, err := s.feed.client.Start(ctx, s.feed.partition)
		if err != nil {
			return nil, 0, classify(err)
		}
		s.earlier = s.feed.newLenientScanner(s.at, min(max(first, s.at.Floor), offset), s.base)
	}
	events, size, err := s.earlier.replay(ctx, offset, limit)
	if err != nil {
		return nil, 0, err
	}
	for i := range events {
		e := &events[i]
		unreadable := e.Key == s.feed.recordName(offsetBefore(e.Position)) // such a record has made no row
		if unreadable || e.Namespace != barrier.Namespace {                // two collections can have one topic
			continue
		}
		deletes = append(deletes, pipeline.Event{
			Position: positionInDrop(s.base, offset, offsetBefore(e.Position)+1), Op: pipeline.OpDelete, OfDrop: true,
			Match: e.Match, Namespace: e.Namespace, Key: e.Key, ID: e.ID, ClusterTime: barrier.ClusterTime, Time: barrier.Time,
		})
	}
	s.at.Floor, s.at.Drop = s.earlier.at.Next, offset
	if s.at.Floor >= offset {
		s.earlier = nil
	}
	return deletes, size, nil
}

// checkDeletes gives a drop or a rename a Defect if its deletes have not made the table equal to the source.
func (s *scanner) checkDeletes(ctx context.Context, barrier *pipeline.Event) error {
	first, err := s.feed.client.Start(ctx, s.feed.partition)
	if err != nil {
		return classify(err)
	}
	var why, remedy string
	switch {
	case s.decoder.State.Format == format.MongoKafka && s.at.Partitions > 1:
		why, remedy = "the format mongo-kafka tells only one partition of that, so the rows from the others remain", rowsRemainRemedy
	case first > 0:
		why, remedy = "retention has removed the first records of its topic, so the rows that last changed there remain", rowsRemainRemedy
	case barrier.Op == pipeline.OpRename && s.feed.watched.find(barrier.To) != nil:
		why, remedy = fmt.Sprintf("the sink also selects its new name, %s", barrier.To), renamedRemedy
	default:
		return nil
	}
	barrier.Defect = &recovery.Fault{Cause: recovery.Invalidated, Remedy: remedy,
		Err: fmt.Errorf("the collection %s was dropped or renamed at %s, and %s", barrier.Namespace, barrier.Time.Format(time.RFC3339), why)}
	return nil
}
