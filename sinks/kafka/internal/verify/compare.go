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
			t := c.topics[bridgeCollection{b, e.Namespace}]
			if c.failed() || !b.projector.Selects(e.Namespace, e.Match) || (t != nil && t.shared) {
				continue
			}
			if t == nil { // The collection is newer than the walk.
				t = &topic{bridge: b, collection: format.Collection{Namespace: e.Namespace, Match: e.Match}}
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

func (c *comparison) compareAndRepair(ctx context.Context, a *publisher.Attempt, t *topic, e *pipeline.Event) error {
	id, found, err := c.compareDocument(a, t, e)
	if err != nil {
		c.failOnDisk(err)
		return nil
	}
	if c.walk.Mode == pipeline.WalkRepair && (found == missing || found == different) {
		repaired, err := a.Repair(ctx, e, t.bridge.index)
		if err != nil {
			return err
		}
		if !repaired {
			found = unpublishable
		}
	}
	if err := c.index.noteResult(id, e.Key, found); err != nil {
		c.failOnDisk(err)
	}
	return nil
}

// compareDocument returns a document's result, and the id of the entry to note it in. Any error is from the index.
func (c *comparison) compareDocument(a *publisher.Attempt, t *topic, e *pipeline.Event) (diskmap.Key, result, error) {
	// A document that has no key of its own gets an entry under a prefix that no key starts with.
	keyless := func() diskmap.Key { return c.index.idOf(t.bridge.index, e.Namespace, append([]byte{1}, e.Key...)) }
	if e.Defect != nil { // In a chunk, a defect means a second document with the same _id.
		return keyless(), duplicate, nil //nolint:nilerr // The result reports it.
	}
	reader := t.bridge.reader
	key, keyErr := reader.KeyOf(e)
	if keyErr != nil {
		return keyless(), unpublishable, nil //nolint:nilerr // The result reports it.
	}
	id, _ := c.identify(t.bridge, e.Namespace, key)
	known, err := c.index.get(id)
	switch {
	case err != nil:
		return id, notVisited, err
	case known.result != notVisited && known.document != c.index.digest([]byte(e.Key)):
		// Two documents can share a key: Debezium's unwrapped keys spell an ObjectId and its hex string alike.
		return keyless(), duplicate, nil
	case known.changed, c.walk.Rebuild:
		return id, matches, nil
	}

	key, value, encodeErr := reader.RecordOf(e)
	if encodeErr != nil {
		return id, unpublishable, nil //nolint:nilerr // The result reports it.
	}
	found := t.compareRecords(&known, c.index.digest(reader.Read(t.collection, key, value).Content))
	if found != missing && found != different {
		return id, found, nil
	}
	// If the document has parked events, their retry would publish older changes after its current state.
	if a.Blocked(e) || (t.settings != nil && !a.Fits(t.settings, key, value)) {
		found = unpublishable
	}
	return id, found, nil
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
