package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

// RemoveExtra does one step of the last stage, and reports whether the walk is done.
func (all *Comparisons) RemoveExtra(ctx context.Context, a *publisher.Attempt, walk pipeline.Walk) (done bool, err error) {
	c, err := all.afterReading(walk)
	if err != nil || c.progress.stage == finished {
		return err == nil, err
	}
	err = a.Do(ctx, func(ctx context.Context) (err error) {
		pending := &pendingProgress{comparison: c, progress: c.progress}
		if !c.failed() {
			done, err = c.removeKeys(ctx, a, deletedDocumentKey, &pending.progress)
			if err != nil {
				return err
			}
		}
		all.pending, done = append(all.pending, pending), done || c.failed()
		if !done {
			return nil
		}
		pending.progress.stage, pending.gap = finished, c.missedDeletes()
		return c.storeFindings(pending.progress)
	})
	return done && err == nil, err
}

// removeKeys does one step of the search for the keys of one kind, and reports whether it has found them all. Unless
// the walk is a verify, it publishes their removal. The index has only digests, so it reads their records again.
func (c *comparison) removeKeys(ctx context.Context, a *publisher.Attempt, kind removal, next *progress) (done bool, err error) {
	next.extra.First = slices.Clone(next.extra.First) // The attempt may be rolled back.
	deadline := time.Now().Add(c.all.StepTime)
	for next.partition < len(c.partitions) {
		p := c.partitions[next.partition]
		from := max(next.offset, p.start)
		if from >= p.end || c.index.toRemove(next.partition, kind) == 0 || (kind == deletedDocumentKey && !c.anyGetsDeletes(p.topic)) {
			next.partition, next.offset = next.partition+1, 0
			continue
		}
		page, _, err := p.readPage(ctx, c.all.client, from)
		if err != nil {
			return false, c.readFailed(ctx, p.id.Topic, err)
		}
		records, err := p.topic.bridge.decodePage(ctx, page)
		if err != nil {
			return false, err
		}
		for _, r := range records {
			if err := c.removeKey(ctx, a, kind, r, next); err != nil || c.failed() {
				return false, err
			}
		}
		next.offset = page.Next
		heartbeat.From(ctx).Beat()
		if time.Now().After(deadline) {
			return false, nil
		}
	}
	return true, nil
}

// getsDeletes reports whether a collection's keys may be deleted if the walk has not found their documents. A rename
// brings in documents with no change of their own, and the walk may already have passed their new collection.
func (c *comparison) getsDeletes(t *topic, collection format.Collection) bool {
	return t.bridge.reader.Comparable(collection).Deletes && !c.renamedTo[collection.Namespace]
}

func (c *comparison) anyGetsDeletes(t *topic) bool {
	return slices.ContainsFunc(t.collections, func(collection format.Collection) bool { return c.getsDeletes(t, collection) })
}

// removeKey removes a record's key, if the record is that key's last and the key is of that kind.
func (c *comparison) removeKey(ctx context.Context, a *publisher.Attempt, kind removal, r storedRecord, next *progress) error {
	if r.Key == nil || r.Value == nil {
		return nil
	}
	p := c.partitions[next.partition]
	t := p.topic
	current, earlier := a.ProducerIDs()
	found := t.interpret(r, authorOf(r.Stored, current, earlier))
	if !found.covered || (kind == deletedDocumentKey && !c.getsDeletes(t, found.collection)) {
		return nil
	}
	known, err := c.index.get(c.idOf(t.bridge, found.collection, found.place))
	if err == nil {
		known.records, err = c.withoutCleared(t.bridge, found.collection, found.place, known.records)
	}
	if err != nil {
		c.failOnDisk(err)
		return nil
	}
	toRemove := slices.DeleteFunc(slices.Clone(known.records), func(last lastRecord) bool { return c.index.removalOf(&known, last) != kind })
	isThisRecord := func(last lastRecord) bool { return int(last.partition) == next.partition && last.offset == r.Offset }
	if !slices.ContainsFunc(toRemove, isThisRecord) {
		return nil
	}
	toRemove = slices.DeleteFunc(toRemove, func(last lastRecord) bool { return !t.ownsKey(last) })
	i := slices.IndexFunc(toRemove, isThisRecord)
	if i < 0 {
		next.othersKeys++
		return nil
	}

	use, err := c.useAfter(t, found.collection, found.place, toRemove[i])
	if err != nil {
		c.failOnDisk(err)
		return nil
	}
	if use == keyTaken && t.deleteRemovesKey() {
		return nil // For its consumers, the key's later record has replaced this one.
	}

	now := c.all.now
	deletion := pipeline.Event{
		Op: pipeline.OpDelete, Match: found.collection.Match, Namespace: found.collection.Namespace, Walk: &c.walk, ClusterTime: now, Time: now.Wall(),
	}
	records, name := t.bridge.reader.Removal(deletion, found.record)
	if r.oldKey || (r.unreadKey && found.State == format.OldKey) {
		records = []format.Record{{}} // A consumer could not read a delete whose key has one encoding and whose value another.
	}
	if use != keyUnused { // Nothing may remove the other document, which has the key now.
		records = slices.DeleteFunc(records, func(r format.Record) bool { return r.Value == nil || t.deleteRemovesKey() })
	}
	if i == len(toRemove)-1 { // A document with several keys counts once.
		next.extra.Count++
		if len(next.extra.First) < ledger.MaxNamed {
			next.extra.First = append(next.extra.First, t.nameOf(found.collection, name))
		}
	}
	if c.walk.Mode == pipeline.WalkVerify {
		return nil
	}
	for _, record := range records {
		record.Topic, record.Key, record.KeyShape = t.name, r.Key, format.ShapeFinal
		record, err := a.AsAvro(ctx, record)
		if err != nil {
			return err
		}
		// The delete goes to the live record's partition, even if added partitions have moved the key since.
		if err := a.Add(t.settings, p.id.Index, record); err != nil {
			c.fail(&recovery.Fault{
				Cause: recovery.SinkRefused, Err: fmt.Errorf("publish a delete: %w", err),
				Remedy: "Raise max.message.bytes of the topic " + t.name + ", and run the command again",
			})
			return nil
		}
	}
	return a.FlushIfFull(ctx)
}

// ownsKey reports whether the stream may delete a key of the topic, given the key's last record.
func (t *topic) ownsKey(last lastRecord) bool {
	return last.author == thisStream || (last.author == unknownAuthor && !t.hasOtherWriter)
}
