package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

var (
	errWrongTopic = errors.New("it names a collection that belongs to another topic")
	errNotMapped  = errors.New("which is not the collection that topics gives this topic")
	errTooLarge   = fmt.Errorf("it is larger than %d MiB once decompressed, or lies in a batch that is stored at that size", kafkawire.MaxReadBytes>>20)
)

// read decodes a record into e, and reports whether the stream needs the event.
func (s *scanner) read(ctx context.Context, record *kafkawire.Stored, e *format.Decoded) (wanted bool, err error) {
	unreadable, err := s.decoder.decode(ctx, record, e)
	if err != nil {
		return false, err
	}
	if unreadable == nil && (e.Op == "" || e.Op == pipeline.OpDropDatabase) { // each collection gets a drop event of its own
		return false, nil
	}
	e.Namespace.Database, e.Namespace.Collection = cmp.Or(e.Namespace.Database, s.lastNS.Database), cmp.Or(e.Namespace.Collection, s.lastNS.Collection)
	w := s.watchOf(e.Namespace)
	if w == nil && e.Op.OnDocument() && s.feed.watched.topic(e.Namespace) != s.feed.partition.Topic {
		unreadable = cmp.Or(unreadable, s.wrongCollection(e.Namespace))
	}
	if unreadable != nil {
		e.Event = s.feed.badRecord(record.Offset, unreadable)
	}
	e.Position = positionBefore(s.base, record.Offset+1)
	fillTimes(&e.Event, record)
	switch {
	case e.Defect != nil:
		return true, nil //nolint:nilerr // the stream's policy decides what to do with a bad event
	case !e.Op.OnDocument():
		return s.fillBarrier(&e.Event, w), nil
	case w == nil: // another collection maps to the same topic
		s.feed.warnOfOtherCollection(e.Namespace)
		return false, nil
	}
	e.Match = w.Name
	if w.DocumentKey && len(w.Excluding) > 0 {
		if err := bsonjson.Walk(e.ID.Value, func(name []byte, _ bson.RawValue) error { return w.CheckKeyVisible(string(name)) }); err != nil {
			return false, err
		}
	}
	return true, s.checkImages(ctx, e, w, record)
}

// wrongCollection returns the error for a record whose collection does not belong in its topic.
func (s *scanner) wrongCollection(ns pipeline.Namespace) error {
	if s.decoder.Collection == (pipeline.Namespace{}) {
		return errWrongTopic
	}
	return fmt.Errorf("it names %q, %w", ns, errNotMapped)
}

// warnOfOtherCollection logs the first record that is skipped because it belongs to another collection with the same topic.
// Otherwise a table that is named after the topic's spelling of the collection would silently stay empty.
func (f *feed) warnOfOtherCollection(ns pipeline.Namespace) {
	if f.warnedOfOtherCollection || f.watched.named[f.partition.Topic] == "" {
		return
	}
	f.warnedOfOtherCollection = true
	f.log.Warn("the topic holds changes of a collection that the sink does not name, and they are skipped; if they are wanted, use that name",
		"topic", f.partition.Topic, "collection", ns.String())
}

// watchOf returns nil unless the collection is watched and belongs to this topic.
func (s *scanner) watchOf(ns pipeline.Namespace) *watch.Collection {
	if ns == s.lastNS {
		return s.last
	}
	if s.feed.watched.topic(ns) != s.feed.partition.Topic {
		return nil
	}
	w := s.feed.watched.find(ns)
	if w != nil {
		s.lastNS, s.last = ns, w
	}
	return w
}

// fillTimes gives an event the times that its record's value lacks.
func fillTimes(e *pipeline.Event, record *kafkawire.Stored) {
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

// recordName identifies a record in messages. It also stands in for the _id of a record that cannot be read.
func (f *feed) recordName(offset int64) string {
	return fmt.Sprintf("topic %s, partition %d, offset %d", f.partition.Topic, f.partition.Index, offset)
}

func (f *feed) badRecord(offset int64, why error) pipeline.Event {
	key := f.recordName(offset)
	idType, id, _ := bson.MarshalValue(key) // a string cannot fail
	cause, remedy := causeOf(why)
	return pipeline.Event{
		Op: pipeline.OpReplace, Match: f.request.Partition.Collection, Namespace: f.namespace,
		Key: key, ID: bson.RawValue{Type: idType, Value: id},
		Defect: &recovery.Fault{Cause: cause, Err: fmt.Errorf("the record at %s cannot be read: %w", key, why), Remedy: remedy},
	}
}

// fillBarrier completes the event of a drop or a rename, and reports whether it concerns this topic's collection.
func (s *scanner) fillBarrier(e *pipeline.Event, from *watch.Collection) bool {
	w := cmp.Or(from, s.watchOf(e.To))
	if w == nil {
		return false
	}
	e.Match, e.Defect = w.Name, watch.Invalidation(e, from, from == nil, e.Time.Format(time.RFC3339))
	if e.Defect != nil {
		e.Defect.Remedy = invalidatedRemedy
		if s.decoder.State.Format == format.MongoKafka && s.at.Partitions > 1 {
			e.Defect.Remedy = invalidatedInOnePartitionRemedy
		}
	}
	return true
}

func (s *scanner) checkImages(ctx context.Context, e *format.Decoded, w *watch.Collection, record *kafkawire.Stored) error {
	switch updated := e.Op == pipeline.OpUpdate; {
	case w.Images && updated && e.Document == nil:
		e.Defect = s.feed.missingImage(&e.Event, "post-image", record)
	case w.Images && e.Before == nil && e.Op != pipeline.OpInsert && e.Op != pipeline.OpCopy:
		e.Defect = s.feed.missingImage(&e.Event, "pre-image", record)
	case updated && e.Document != nil:
		s.at.LastLookup = e.ClusterTime
	case updated && w.Documents:
		deleted, err := s.wasDeleted(ctx, e, record)
		if err != nil {
			return err
		}
		if deleted {
			s.feed.updatesWithoutDocument.Add(1)
			return nil
		}
		e.Defect = s.feed.missingImage(&e.Event, "document", record)
		if s.at.LastLookup != 0 { // a producer that has never sent a document is set up wrongly, and parking would not help
			e.Defect.Cause, e.Defect.Remedy = recovery.BadEvent, stoppedLookupsRemedy
		}
	}
	return nil
}

func (f *feed) missingImage(e *pipeline.Event, what string, record *kafkawire.Stored) *recovery.Fault {
	return &recovery.Fault{
		Cause: recovery.MissingImage, Remedy: missingImageRemedy,
		Err: fmt.Errorf("%s has no %s in its record, at %s", e, what, f.recordName(record.Offset)),
	}
}

// settingRemedy returns the remedy for a record that was rejected because of a setting of the producer or the sink,
// which will affect the later records too. It returns "" for any other error.
func settingRemedy(why error) string {
	switch {
	case errors.Is(why, avro.ErrNoRegistry):
		return "Set schema_registry under source.kafka, and run again. If the record is not Avro, skip it with `tidemark checkpoint skip`"
	case errors.Is(why, format.ErrSchemaValues):
		return "Set output.format.value=json on the connector, have it publish its copy again, " +
			"and skip the records before that with `tidemark checkpoint set --time T`"
	case errors.Is(why, format.ErrNoDocumentKey):
		return "Leave id: document_key out, or read a topic that a tidemark sink has written with id: document_key from its first record"
	case errors.Is(why, format.ErrShardKeyed):
		return "Set id: document_key on each table or sink that reads this collection"
	case errors.Is(why, format.ErrOtherKey):
		return "Read a topic that is keyed by the _id, from a route without key. If the topic's keys hold the collection too, list it in topics"
	case errors.Is(why, errNotMapped):
		return "Correct the topic's collection in topics, or the source's database. If collections share the topic, have its producer " +
			"put the collection into each key (collection_in_key; Debezium's key.enforce.uniqueness)"
	}
	return ""
}

const (
	badRecordRemedy = "Nothing of its span was applied. Fix its producer, and skip the record with `tidemark checkpoint skip`, " +
		"or set on_bad_event to park"
	missingImageRemedy = "Have the producer publish whole documents (documents: lookup or images; Debezium's capture.mode; " +
		"mongo-kafka's change.stream.full.document), and then its copy again. A record cannot be repaired afterwards: " +
		"skip it with `tidemark checkpoint skip`, or skip all such records with `tidemark checkpoint set --time T`"
	stoppedLookupsRemedy = "The producer sent documents with earlier updates, and no delete explains why this one has none. " +
		"If the producer is down or far behind, run again once it has caught up. Otherwise it has stopped looking documents up. " +
		missingImageRemedy + ", or set on_bad_event to park"
	invalidatedRemedy = "The sink still has the collection's documents. Go on with `tidemark checkpoint skip`, which keeps them; `tidemark rebuild` " +
		"then makes the sink match the topic's later records. Or set recovery.on_invalidate to continue"
	invalidatedInOnePartitionRemedy = "The format mongo-kafka writes a drop or a rename to only one partition, " +
		"so a rebuild would keep the older rows of the others. " + freshCopyRemedy +
		". To keep the rows and go on, run `tidemark checkpoint skip`, or set recovery.on_invalidate to continue"
)
