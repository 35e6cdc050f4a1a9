package kafka

import (
	"errors"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var role = kafkawire.Role{Failed: recovery.SourceFailed, Refused: recovery.SourceRefused, Unreachable: recovery.SourceUnreachable, Diagnose: diagnose}

// classify gives a cause and a remedy to an error from Kafka. It returns a Fault unchanged.
func classify(err error) error {
	if _, known := errors.AsType[*recovery.Fault](err); known || err == nil {
		return err
	}
	return role.Fault(err)
}

func diagnose(e *kafkawire.Error) (recovery.Cause, string) {
	switch e.Code {
	case kafkago.TopicAuthorizationFailed:
		return recovery.SourceRefused, "Grant the user Read and DescribeConfigs on the topic " + e.Name
	case kafkago.GroupAuthorizationFailed:
		return recovery.SourceRefused, fmt.Sprintf("Grant the user Read on the group %s, or set group_id to one that it may use", e.Name)
	case kafkago.InconsistentGroupProtocol, kafkago.InvalidGroupId:
		return recovery.Misconfigured, "Set group_id to a group that no other stream or consumer uses"
	case kafkago.InvalidSessionTimeout:
		return recovery.Misconfigured, "The broker's group.min.session.timeout.ms and group.max.session.timeout.ms must allow 3s, or a doubling of that"
	case kafkago.UnsupportedVersion:
		return recovery.SourceRefused, "The cluster must speak the protocol of Kafka 2.4 or later"
	}
	return recovery.SourceFailed, ""
}

const freshCopyRemedy = "To be exact, publish a fresh copy under another topic_prefix, and read that into new tables under a new pipeline name"

func (f *feed) recreated(was, now readState) error {
	return &recovery.Fault{
		Cause: recovery.SourceChanged,
		Err: fmt.Errorf("the topic %s was created again, or this is another cluster: the checkpoint is of %s, and the topic is %s",
			f.partition.Topic, was.Source, now.Source),
		Remedy: "The stored offsets do not apply to that topic. Point the stream at the cluster that it was reading. Or read the new topic from its start " +
			"with `tidemark checkpoint skip`, or from a time with `tidemark checkpoint set --time T`; `tidemark rebuild` then makes the sink match it",
	}
}

func (f *feed) repartitioned(was, now readState) error {
	return &recovery.Fault{
		Cause: recovery.SourceChanged,
		Err:   fmt.Errorf("the topic %s had %d partitions and now has %d", f.partition.Topic, was.Partitions, now.Partitions),
		Remedy: "Keys have moved, so a document's changes could be applied out of order. " + freshCopyRemedy +
			". To accept the risk and go on, run `tidemark checkpoint skip`",
	}
}

func (f *feed) truncated(next, cut int64) error {
	return &recovery.Fault{
		Cause: recovery.SourceChanged,
		Err:   fmt.Errorf("%s was cut back to offset %d, and the stream had read it up to %d", f.request.Partition.Name, cut, next),
		Remedy: "Kafka has lost records, by an unclean election or a restore, and reuses their offsets. Go back to where it was cut " +
			"with `tidemark checkpoint skip`. The changes in the lost records stay applied, so have the producer publish its copy again",
	}
}

func (f *feed) compactedAway(hole kafkawire.Hole, since time.Time, retention time.Duration) error {
	return &recovery.Fault{
		Cause: recovery.HistoryLost,
		Err: fmt.Errorf("compaction has removed the offsets %d to %d of %s, which may have held deletes: "+
			"the reading has been behind since %s, and the topic keeps a tombstone for %s",
			hole.First, hole.Next-1, f.request.Partition.Name, since.UTC().Format(time.RFC3339), retention),
		Remedy: "Raise the topic's delete.retention.ms above your longest outage and your longest replay. Go on with " +
			"`tidemark checkpoint skip`, and then run `tidemark rebuild`, which removes the rows of documents that the topic no longer has. " +
			"It removes none if retention has trimmed the topic too",
	}
}

func (f *feed) trimmed(next, first int64, replaying bool) error {
	lost := &recovery.Fault{
		Cause: recovery.HistoryLost,
		Err:   fmt.Errorf("%s starts at offset %d, and retention has removed the records from %d", f.request.Partition.Name, first, next),
		Remedy: "Those changes cannot be read any more. Raise the topic's retention, go on from the oldest record with `tidemark checkpoint skip`, " +
			"and have the producer publish its copy again; documents that were deleted in the gap keep their rows",
	}
	if next == 0 || replaying {
		lost.Remedy = "Documents that last changed before that would be missing. Accept it with `tidemark checkpoint skip` or with " +
			"start: earliest, and have the producer publish its copy again to make up for them"
	}
	return lost
}

// settingRemedy returns the remedy for a record that was rejected because of a setting of the producer or the sink,
// which will affect the later records too. It returns "" for any other error.
func settingRemedy(why error) string {
	switch {
	case errors.Is(why, format.ErrSchemaValues):
		return "Set output.format.value=json on the connector, have it publish its copy again, " +
			"and skip the records before that with `tidemark checkpoint set --time T`"
	case errors.Is(why, format.ErrNoDocumentKey):
		return "Leave id: document_key out, or read a topic that a tidemark sink has written with id: document_key from its first record"
	case errors.Is(why, format.ErrShardKeyed):
		return "Set id: document_key on each table or sink that reads this collection"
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
