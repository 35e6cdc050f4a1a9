package verify

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/diskmap"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

// CompareChunk compares a chunk of a walk's documents with the index. A rebuild publishes every document, a repair
// those that differ, and a verify none. It must be called from within the attempt's Do.
func (all *Comparisons) CompareChunk(ctx context.Context, a *publisher.Attempt, walk pipeline.Walk, events []pipeline.Event) error {
	c, err := all.afterReading(walk)
	if err != nil {
		return err
	}
	alive := heartbeat.From(ctx)
	for i := range events {
		e := &events[i]
		if walk.Rebuild || (e.Defect != nil && walk.Mode == pipeline.WalkRepair) { // Apply parks an event with a defect.
			if err := a.Apply(ctx, e); err != nil {
				return err
			}
		}
		for _, b := range c.bridges {
			t := c.topics[writer{b, format.CollectionOf(e)}]
			if c.failed() || !b.projector.Selects(e.Namespace, e.Match) || (t != nil && t.shared) {
				continue
			}
			if t == nil { // The collection is newer than the walk.
				t = &topic{bridge: b}
			}
			if err := c.compareAndRepair(ctx, a, t, e); err != nil {
				return err
			}
			c.keepBareKey(b, e)
		}
		alive.Beat()
	}
	return nil
}

// outcome is the result of comparing one document.
type outcome struct {
	result result
	// id is that of the entry to note the result in. place is nil if the document has no record to be compared with.
	id    diskmap.Key
	place *format.Place
}

func (c *comparison) compareAndRepair(ctx context.Context, a *publisher.Attempt, t *topic, e *pipeline.Event) error {
	found, err := c.compareDocument(a, t, e)
	if err != nil {
		c.failOnDisk(err)
		return nil
	}
	collection, published := format.CollectionOf(e), c.walk.Rebuild
	if c.walk.Mode == pipeline.WalkRepair && found.result.needsRecord() && !t.bridge.reader.Comparable(collection).InOrder {
		published, err = a.Repair(ctx, e, t.bridge.index)
		if err != nil {
			return err
		}
		if !published {
			found.result = unpublishable
		}
	}
	err = c.index.noteResult(found.id, t.nameOf(collection, e.Key), found.result)
	if err == nil && published && found.place != nil {
		err = c.noteKeyWritten(t.bridge, collection, *found.place)
	}
	if err != nil {
		c.failOnDisk(err)
	}
	return nil
}

// compareDocument compares a document with its records. Any error is from the index.
func (c *comparison) compareDocument(a *publisher.Attempt, t *topic, e *pipeline.Event) (outcome, error) {
	reader, collection := t.bridge.reader, format.CollectionOf(e)
	keyless := func(r result) outcome {
		return outcome{result: r, id: c.index.idOf(keylessEntry, t.bridge.index, collection.String(), []byte(e.Key), nil)}
	}
	if e.Defect != nil { // In a chunk, a defect means a second document with the same _id.
		return keyless(duplicate), nil //nolint:nilerr // The result reports it.
	}
	_, place, keyErr := reader.PlacesOf(e)
	switch {
	case keyErr != nil:
		return keyless(unpublishable), nil //nolint:nilerr // The result reports it.
	case place == nil: // The route's filter leaves it out, so any record of it is extra.
		return keyless(matches), nil
	}
	found := outcome{result: matches, id: c.idOf(t.bridge, collection, *place), place: place}
	known, err := c.index.get(found.id)
	switch {
	case err != nil:
		return found, err
	case known.result != notVisited && known.document != c.index.digest([]byte(t.nameOf(collection, e.Key))):
		// Two documents can share a key: Debezium's unwrapped keys spell an ObjectId and its hex string alike.
		return keyless(duplicate), nil
	case known.changed, c.walk.Rebuild:
		return found, nil
	}

	record, encodeErr := reader.RecordOf(e)
	if encodeErr != nil {
		found.result = unpublishable
		return found, nil //nolint:nilerr // The result reports it.
	}
	found.result, err = c.compareWithTopic(t, collection, *place, known, c.index.digest(reader.Read(collection, record).Content))
	// The size of an Avro record is known only once it is published.
	tooLarge := t.settings != nil && record.ValueShape == format.ShapeFinal && found.result.needsRecord() && !a.Fits(t.settings, record.Key, record.Value)
	// If the document has parked events, their retry would publish older changes after its current state.
	if found.result.needsRecord() && (a.Blocked(e) || tooLarge) {
		found.result = unpublishable
	}
	return found, err
}

// compareWithTopic is compareRecords, but excuses the differences that a route causes.
func (c *comparison) compareWithTopic(t *topic, collection format.Collection, place format.Place, known entry, content uint64) (_ result, err error) {
	known.records, err = c.withoutCleared(t.bridge, collection, place, known.records)
	if err != nil {
		return notVisited, err
	}
	found, compared := t.compareRecords(&known, content), t.bridge.reader.Comparable(collection)
	switch {
	case found == missing && !compared.Existence, found == different && !compared.Content:
		return skipped, nil
	case found == missing && len(known.records) == 0:
		away, err := c.compactedAway(t, collection, place)
		if away {
			found = replaced
		}
		return found, err
	}
	return found, nil
}

// compareRecords compares a document's last records with the digest of what its record should hold.
func (t *topic) compareRecords(known *entry, content uint64) result {
	newest := known.newest()
	switch {
	case hasState(known.records, format.OldKey):
		return different // A repair gives that key a tombstone, which must not be the document's last record.
	case slices.ContainsFunc(newest, func(r lastRecord) bool { return r.state == format.Whole && r.content == content }):
		return matches
	case hasState(newest, format.Partial):
		return onlyExists
	case len(newest) == 0 && t.trimmed:
		// Any trimmed partition counts, since the key may have belonged to another before partitions were added.
		return expired
	case t.trimmed && t.scattered && !slices.ContainsFunc(newest, func(r lastRecord) bool { return r.millis > t.trimmedMillis }):
		return expired // Retention may have removed a later record from another partition.
	case len(newest) == 0 || hasState(newest, format.Removed):
		return missing
	}
	return different
}
