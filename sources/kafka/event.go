package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var errElsewhere = errors.New("it names a collection that has another topic")

// read makes a record's event, and reports whether the stream has a use for it.
func (s *scanner) read(ctx context.Context, record *kafkawire.Stored, e *format.Decoded) (wanted bool, err error) {
	unreadable := s.decoder.Decode(record.Key, record.Value, e)
	if unreadable == nil && (e.Op == "" || e.Op == pipeline.OpDropDatabase) { // each collection has had its own drop
		return false, nil
	}
	e.Namespace.Database, e.Namespace.Collection = cmp.Or(e.Namespace.Database, s.lastNS.Database), cmp.Or(e.Namespace.Collection, s.lastNS.Collection)
	w := s.watchOf(e.Namespace)
	if w == nil && e.Op.OnDocument() && s.watched.topic(e.Namespace) != s.partition.Topic {
		unreadable = cmp.Or(unreadable, errElsewhere)
	}
	if unreadable != nil {
		e.Event = s.badRecord(record.Offset, unreadable)
	}
	e.Position = before(s.base, record.Offset+1)
	stamp(&e.Event, record)
	switch {
	case e.Defect != nil:
		return true, nil //nolint:nilerr // the stream's policy deals with it
	case !e.Op.OnDocument():
		return s.fillBarrier(&e.Event, w), nil
	case w == nil: // a collection that shares the topic's name
		s.warnOfOther(e.Namespace)
		return false, nil
	}
	e.Match = w.match
	if w.documentKey {
		if err := s.watched.checkKeyIsPublic(&e.Event); err != nil {
			return false, err
		}
	}
	return true, s.checkImages(ctx, e, w, record)
}

// warnOfOther tells of the first record that is passed over because it is of another collection with the same topic.
// A table that is named as the topic spells its collection would otherwise stay empty without a word.
func (f *feed) warnOfOther(ns pipeline.Namespace) {
	if f.warnedOfOther || f.watched.named[f.partition.Topic] == "" {
		return
	}
	f.warnedOfOther = true
	f.log.Warn("the topic holds changes of a collection that the sink does not name, and they are passed over; if they are wanted, use that name",
		"topic", f.partition.Topic, "collection", ns.String())
}

func (s *scanner) watchOf(ns pipeline.Namespace) *watch {
	if ns == s.lastNS {
		return s.last
	}
	if s.watched.topic(ns) != s.partition.Topic {
		return nil
	}
	w := s.watched.find(ns)
	if w != nil {
		s.lastNS, s.last = ns, w
	}
	return w
}

// stamp gives an event the times that its record's value lacks.
func stamp(e *pipeline.Event, record *kafkawire.Stored) {
	switch {
	case !e.Time.IsZero():
	case e.ClusterTime != 0:
		e.Time = e.ClusterTime.Wall()
	default:
		e.Time = record.Time.UTC()
	}
	if e.ClusterTime == 0 {
		e.ClusterTime = timeOf(e.Time)
	}
}

// recordKeyStart begins the key that stands in for the _id of a record that cannot be read.
func (f *feed) recordKeyStart() string {
	return fmt.Sprintf("topic %s, partition %d, offset ", f.partition.Topic, f.partition.Index)
}

func (f *feed) badRecord(offset int64, why error) pipeline.Event {
	key := fmt.Sprint(f.recordKeyStart(), offset)
	return pipeline.Event{
		Op: pipeline.OpReplace, Match: f.request.Partition.Collection, Namespace: f.own,
		Key: key, ID: bson.RawValue{Type: bson.TypeString, Value: bsoncore.AppendString(nil, key)},
		Defect: &recovery.Fault{Cause: recovery.BadEvent, Err: fmt.Errorf("the record at %s cannot be read: %w", key, why), Remedy: cmp.Or(settingRemedy(why), badRecordRemedy)},
	}
}

// fillBarrier completes a drop or a rename, if it is of this topic's collection. One that only a pattern
// selects may be dropped or renamed, but not gain documents that no record shows.
func (s *scanner) fillBarrier(e *pipeline.Event, from *watch) bool {
	to := s.watchOf(e.To)
	if from == nil && to == nil {
		return false
	}
	e.Match = cmp.Or(from, to).match
	var what string
	switch {
	case from == nil:
		what = fmt.Sprintf("the collection %s was replaced by a rename of %s", e.To, e.Namespace)
	case !from.named:
		return true
	case e.Op == pipeline.OpDrop:
		what = fmt.Sprintf("the collection %s was dropped", e.Namespace)
	default:
		what = fmt.Sprintf("the collection %s was renamed to %s", e.Namespace, e.To)
	}
	e.Defect = &recovery.Fault{
		Cause: recovery.Invalidated, Remedy: invalidatedRemedy,
		Err: fmt.Errorf("%s at %s, which invalidates the stream", what, e.Time.Format(time.RFC3339)),
	}
	if s.decoder.Trail.Format == format.MongoKafka && s.at.Partitions > 1 {
		e.Defect.Remedy = invalidatedInOnePartitionRemedy
	}
	return true
}

func (s *scanner) checkImages(ctx context.Context, e *format.Decoded, w *watch, record *kafkawire.Stored) error {
	switch updated := e.Op == pipeline.OpUpdate; {
	case w.images && updated && e.Document == nil:
		e.Defect = s.lacks(&e.Event, "post-image", record)
	case w.images && e.Before == nil && e.Op != pipeline.OpInsert && e.Op != pipeline.OpCopy:
		e.Defect = s.lacks(&e.Event, "pre-image", record)
	case updated && e.Document != nil:
		s.at.Looked = e.ClusterTime
	case updated && w.documents:
		gone, err := s.wasGone(ctx, e, record)
		if err != nil {
			return err
		}
		if gone {
			s.gone.Add(1)
			return nil
		}
		e.Defect = s.lacks(&e.Event, "document", record)
		if s.at.Looked != 0 { // a producer that has never sent a document is set up wrongly, and parking would not help
			e.Defect.Cause, e.Defect.Remedy = recovery.BadEvent, stoppedLookupsRemedy
		}
	}
	return nil
}

func (f *feed) lacks(e *pipeline.Event, what string, record *kafkawire.Stored) *recovery.Fault {
	return &recovery.Fault{
		Cause: recovery.MissingImage, Remedy: missingImageRemedy,
		Err: fmt.Errorf("%s has no %s in its record, at %s%d", e, what, f.recordKeyStart(), record.Offset),
	}
}
