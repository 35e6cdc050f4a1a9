package kafka

import (
	"context"
	"encoding/json"
	"maps"
	"strconv"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// Another pipeline can publish records just like this stream's to the same topic, and a walk must not delete their
// keys. Kafka keeps each record's producer id, through compaction too. So the stream stores the ids that it has had.

// producerKeys begins the key of a record that says that the stream has published under a producer id, which follows.
const producerKeys = "producer/"

// producerUse is the value of such a record.
type producerUse struct {
	heading
	ID int64 `json:"id"`
}

// producerIDs are the ids under which a stream is known to have published.
type producerIDs struct {
	// stored have a record of their own. From the first of them on, the stream has used no id without storing it.
	stored map[int64]bool
	// ofOwners have written the records of the topics' owners, which is all that the first release left of its ids.
	ofOwners map[int64]bool
}

func newProducerIDs() producerIDs {
	return producerIDs{stored: map[int64]bool{}, ofOwners: map[int64]bool{}}
}

// producerIDs returns the ids that the last scan of the checkpoint topic has found.
func (v *inventory) producerIDs() producerIDs {
	v.mu.Lock()
	defer v.mu.Unlock()
	ids := newProducerIDs()
	maps.Copy(ids.stored, v.producers.stored)
	maps.Copy(ids.ofOwners, v.producers.ofOwners)
	return ids
}

// storeProducerID must be called after inheritedOwners, and before a bridge's first record under the present id. It
// writes outside the attempt, because without transactions an attempt that fails can still leave records.
func (w *writer) storeProducerID(ctx context.Context) error {
	id := w.producer.ID()
	if w.owners.producers.stored[id] {
		return nil
	}
	value, err := json.Marshal(producerUse{heading: w.heading(), ID: id})
	if err != nil {
		return err
	}
	record := kafkawire.Record{Key: []byte(producerKeys + strconv.FormatInt(id, 10)), Value: value}
	if _, err := w.client.Append(ctx, w.journal.partition, record); err != nil {
		return err
	}
	w.owners.producers.stored[id] = true
	return nil
}

// author says who has written a record.
type author uint8

const (
	thisStream author = iota
	// unknownAuthor has used no transaction. It may be a connector that this stream has taken over from, or the
	// stream itself in the first release. Its keys count as the stream's, unless it has written after the stream.
	unknownAuthor
	// otherPipeline has another transactional id.
	otherPipeline
)

func (w *writer) authorOf(r kafkawire.Stored) author {
	ids := w.owners.producers
	switch {
	case r.Producer == w.producer.ID(), ids.stored[r.Producer], ids.ofOwners[r.Producer]:
		return thisStream
	case r.Transactional:
		return otherPipeline
	}
	return unknownAuthor
}

// mayRemove reports whether a key of the topic is the stream's to delete, given its last record.
func (t *comparedTopic) mayRemove(last lastRecord) bool {
	return last.author == thisStream || (last.author == unknownAuthor && !t.hasOtherWriter)
}
