package kafka

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// compareChunk takes a chunk of a walk that compares. A rebuild publishes every document, a repair those that
// differ, and a verify none.
func (a *attempt) compareChunk(ctx context.Context, walk pipeline.Walk, events []pipeline.Event) error {
	c, err := a.writer.comparisons.of(walk)
	if err != nil {
		return err
	}
	if err := a.needSurvey(c); err != nil {
		return err
	}
	alive := heartbeat.From(ctx)
	for i := range events {
		e := &events[i]
		if walk.Rebuild || (e.Defect != nil && walk.Mode == pipeline.WalkRepair) { // apply parks one with a defect
			if err := a.apply(ctx, e); err != nil {
				return err
			}
		}
		for _, b := range c.bridges {
			t := c.topics[bridgeCollection{b, e.Namespace}]
			if c.failed() || !selects(b.needs, e.Namespace, e.Match) || (t != nil && t.shared) {
				continue
			}
			if t == nil { // the collection is newer than the walk
				t = &comparedTopic{bridge: b, collection: format.Collection{Namespace: e.Namespace, Match: e.Match}}
			}
			if err := a.compareDocument(ctx, c, t, e); err != nil {
				return err
			}
			c.keepBareKey(b, e)
		}
		alive.Beat()
	}
	return nil
}

func (a *attempt) compareDocument(ctx context.Context, c *comparison, t *comparedTopic, e *pipeline.Event) error {
	id, found, err := a.judgeDocument(c, t, e)
	if err != nil {
		c.failOnDisk(err)
		return nil
	}
	if c.walk.Mode == pipeline.WalkRepair && (found == missing || found == different) {
		mended, err := a.mend(ctx, c, t.bridge, e)
		if err != nil {
			return err
		}
		if !mended {
			found = unfit
		}
	}
	if err := c.index.noteVerdict(id, e.Key, found); err != nil {
		c.failOnDisk(err)
	}
	return nil
}

// judgeDocument returns a document's verdict, and the entry to note it in. Its error is the index's.
func (a *attempt) judgeDocument(c *comparison, t *comparedTopic, e *pipeline.Event) (entryID, verdict, error) {
	// A document that has no key of its own gets an entry under bytes that no key starts with.
	keyless := func() entryID { return c.index.idOf(t.bridge.projector, e.Namespace, append([]byte{1}, e.Key...)) }
	if e.Defect != nil { // in a chunk, that is a second document with the same _id
		return keyless(), duplicate, nil //nolint:nilerr // the verdict reports it
	}
	reader := t.bridge.reader
	key, keyErr := reader.KeyOf(e)
	if keyErr != nil {
		return keyless(), unfit, nil //nolint:nilerr // the verdict reports it
	}
	id, _ := c.identify(t.bridge, e.Namespace, key)
	known, err := c.index.get(id)
	switch {
	case err != nil:
		return id, unseen, err
	case known.verdict != unseen && known.document != c.index.digest([]byte(e.Key)):
		return keyless(), duplicate, nil // Debezium's unwrapped keys spell an ObjectId and its digits alike
	case known.changed, c.walk.Rebuild:
		return id, right, nil
	}

	key, value, encodeErr := reader.RecordOf(e)
	if encodeErr != nil {
		return id, unfit, nil //nolint:nilerr // the verdict reports it
	}
	found := t.judge(&known, c.index.digest(reader.Read(t.collection, key, value).Content))
	if found != missing && found != different {
		return id, found, nil
	}
	w := a.writer
	// A record that is published now would be followed by the older events that a projector has parked.
	waits := slices.ContainsFunc(w.lot.of(e), w.lot.whole)
	if waits || (t.settings != nil && w.buffer.Check(t.settings, &kafkawire.Record{Key: key, Value: value}) != nil) {
		found = unfit
	}
	return id, found, nil
}

// judge compares a document's last records with the digest of what its record should hold.
func (t *comparedTopic) judge(known *entry, content uint64) verdict {
	newest := known.newest()
	has := func(state format.State) bool {
		return slices.ContainsFunc(newest, func(r lastRecord) bool { return r.state == state })
	}
	switch {
	case slices.ContainsFunc(known.records, func(r lastRecord) bool { return r.state == format.OldKey }):
		return different // a repair has given that key a tombstone, which must not be the document's last record
	case slices.ContainsFunc(newest, func(r lastRecord) bool { return r.state == format.Whole && r.content == content }):
		return right
	case has(format.Partial):
		return onlyExists
	case len(newest) == 0 && t.trimmed:
		// Any partition counts, since the key may have belonged to another before the topic was given more.
		return expired
	case t.trimmed && t.scattered && !slices.ContainsFunc(newest, func(r lastRecord) bool { return r.millis > t.trimmedMillis }):
		return expired // a later record may have been in another partition
	case len(newest) == 0 || has(format.Removed):
		return missing
	}
	return different
}

// mend publishes a document through one bridge, and reports whether its topic has taken the record.
func (a *attempt) mend(ctx context.Context, c *comparison, b *comparedBridge, e *pipeline.Event) (mended bool, err error) {
	w := a.writer
	// A document that cannot be published is a finding of the repair, and no reason to halt the stream.
	bad, err := a.publish(ctx, e, w.projectors[b.projector:b.projector+1], true)
	mended = bad == nil && err == nil
	if mended && len(c.bridges) == 1 { // with more, the parked entry may be another's
		w.lot.supersede(w.lot.of(e), e)
	}
	return mended, err
}
