package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Sweep implements pipeline.Walker.
func (a *attempt) Sweep(ctx context.Context, walk pipeline.Walk) (done bool, err error) {
	c, err := a.writer.comparisons.of(walk)
	if err != nil {
		return false, err
	}
	if c.progress.stage == summedUp {
		return true, nil
	}
	if err := a.needSurvey(c); err != nil {
		return false, err
	}
	err = a.do(ctx, func(ctx context.Context) (err error) {
		next := c.progress
		if !c.failed() {
			done, err = a.removeKeys(ctx, c, isGone, &next)
			if err != nil {
				return err
			}
		}
		done = done || c.failed()
		var gap *checkpoint.Gap
		if done {
			next.stage, gap = summedUp, c.missedDeletes(a.writer.state.Lane.Checkpoint.Time)
			err = a.storeFindings(c, next)
		}
		a.writer.comparisons.proposal = &proposal{comparison: c, progress: next, gap: gap}
		return err
	})
	return done && err == nil, err
}

// missedDeletes returns the gap for a rebuild that ends without deletes which it should have published, or nil. A
// rebuild that the stream has begun by itself has no command to read its findings.
func (c *comparison) missedDeletes(now checkpoint.Time) *checkpoint.Gap {
	if !c.walk.Rebuild || c.progress.stage == surveying { // the pipeline has recorded a survey that failed
		return nil
	}
	var renamed []string
	for i, p := range c.partitions {
		if t := p.topic; t.bridge.reader.HasDeletes() && c.renamedTo[t.collection.Namespace] && c.index.toRemove(i, isGone) > 0 {
			renamed = append(renamed, t.collection.Match)
		}
	}
	gap := &checkpoint.Gap{By: "policy", From: now, To: now, At: time.Now().UTC()}
	switch {
	case c.failed():
		gap.Cause = string(c.failure.Cause)
		gap.Effect = fmt.Sprintf("The rebuild of %s has not published a delete for each document that is gone: %s. Mend that, and rebuild it again.",
			c.walk.Target, shorten(c.failure.Err.Error()))
	case len(renamed) > 0:
		gap.Cause = string(recovery.Invalidated)
		gap.Effect = fmt.Sprintf("The rebuild of %s has published no deletes for %s, because a collection took that name meanwhile. Rebuild it again.",
			c.walk.Target, listOf(renamed))
	default:
		return nil
	}
	return gap
}

// removeKeys does a step of finding the keys of one kind, and reports whether it has found them all. Unless the walk
// is a verify, it publishes their removal. The index has only digests, so it reads their records again.
func (a *attempt) removeKeys(ctx context.Context, c *comparison, kind removal, next *progress) (done bool, err error) {
	next.extra.First = slices.Clone(next.extra.First) // the attempt may be rolled back
	deadline := time.Now().Add(a.writer.comparisons.readingTime)
	for next.partition < len(c.partitions) {
		p := c.partitions[next.partition]
		from := max(next.offset, p.start)
		if from >= p.end || c.index.toRemove(next.partition, kind) == 0 || (kind == isGone && !c.sweeps(p.topic)) {
			next.partition, next.offset = next.partition+1, 0
			continue
		}
		page, _, err := p.readPage(ctx, a.writer.client, from)
		if err != nil {
			return false, a.readFailed(ctx, c, p.Topic, err)
		}
		for _, r := range page.Records {
			if err := a.removeKey(ctx, c, kind, r, next); err != nil || c.failed() {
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

// sweeps reports whether a topic's keys can be taken for gone when the walk has not met their documents. A rename
// brings documents with no change of their own, and the walk may have been past their new name.
func (c *comparison) sweeps(t *comparedTopic) bool {
	return t.bridge.reader.HasDeletes() && !c.renamedTo[t.collection.Namespace]
}

// removeKey removes a record's key, if the record is that key's last and the key is of that kind.
func (a *attempt) removeKey(ctx context.Context, c *comparison, kind removal, r kafkawire.Stored, next *progress) error {
	if r.Key == nil || r.Value == nil {
		return nil
	}
	w, p := a.writer, c.partitions[next.partition]
	t := p.topic
	id, _ := c.identify(t.bridge, t.collection.Namespace, r.Key)
	known, err := c.index.get(id)
	if err != nil {
		c.failOnDisk(err)
		return nil
	}
	due := slices.DeleteFunc(slices.Clone(known.records), func(last lastRecord) bool { return c.index.removalOf(&known, last) != kind })
	isThisRecord := func(last lastRecord) bool { return int(last.partition) == next.partition && last.offset == r.Offset }
	if !slices.ContainsFunc(due, isThisRecord) {
		return nil
	}
	due = slices.DeleteFunc(due, func(last lastRecord) bool { return !t.mayRemove(last) })
	i := slices.IndexFunc(due, isThisRecord)
	if i < 0 {
		next.othersKeys++
		return nil
	}

	now := w.state.Lane.Checkpoint.Time
	occasion := pipeline.Event{
		Op: pipeline.OpDelete, Match: t.collection.Match, Namespace: t.collection.Namespace, Walk: &c.walk, ClusterTime: now, Time: now.Wall(),
	}
	records, name := t.bridge.reader.Removal(occasion, r.Key, r.Value)
	if i == len(due)-1 { // a document with several keys counts once
		next.extra.Count++
		if len(next.extra.First) < maxNamed {
			next.extra.First = append(next.extra.First, name)
		}
	}
	if c.walk.Mode == pipeline.WalkVerify {
		return nil
	}
	defer w.stage.reset()
	for _, record := range records {
		// It goes where the live record is, even if the key has belonged to another partition since more were added.
		if err := w.buffer.Add(t.settings, p.Index, w.stage.add(t.settings, record).Record, noEvent); err != nil {
			c.fail(badRemoval(t.name, err))
			return nil
		}
	}
	return a.relieve(ctx)
}

func badRemoval(topic string, err error) *recovery.Fault {
	return &recovery.Fault{
		Cause: recovery.SinkRefused, Err: fmt.Errorf("publish a delete: %w", err),
		Remedy: "Raise max.message.bytes of the topic " + topic + ", and run the command again",
	}
}
