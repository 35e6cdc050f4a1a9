package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// readingTime is how long one step of a comparison reads topics, and so how long it delays the changes behind it.
	// A step reads at least one page.
	readingTime = 300 * time.Millisecond
	// pageWait is how long a broker may hold a fetch, which it does only behind another producer's open transaction.
	pageWait = 100 * time.Millisecond
)

// comparedTopic is the topic that a bridge gives a collection.
type comparedTopic struct {
	name       string
	bridge     *comparedBridge
	collection format.Collection
	partitions int              // 0 if the topic does not exist
	settings   *kafkawire.Topic // nil until it has been read
	// shared says that its records cannot be told from those of another collection or bridge, so it is left alone.
	shared bool
	// trimmed says that records have been removed from the start of a partition. Those that are gone are no
	// newer than trimmedMillis.
	trimmed       bool
	trimmedMillis int64
	// scattered says that a document's records may be in more than one partition.
	scattered bool
	// hasOtherWriter says that an unknown author has published a document of the collection after this stream began to.
	hasOtherWriter bool
}

// comparedPartition is read from its start up to end. Later records are of changes, which the index is told of.
type comparedPartition struct {
	kafkawire.Partition
	topic            *comparedTopic
	opened           bool
	start, next, end int64
	// trimmedMillis is the time of the first record after any that have been removed, or 0 before that is read.
	trimmedMillis int64
	// afterOwnRecord says that the survey has passed a record with one of the stream's stored producer ids.
	afterOwnRecord bool
}

// ReadTarget implements pipeline.TargetReader.
func (a *attempt) ReadTarget(ctx context.Context, walk pipeline.Walk, coverage pipeline.Coverage) (result pipeline.ReadTargetResult, err error) {
	c, err := a.writer.comparisons.of(walk)
	if err != nil {
		return result, err
	}
	err = a.do(ctx, func(ctx context.Context) error {
		next := c.progress
		if !c.failed() && next.stage == surveying {
			if err := a.survey(ctx, c, coverage, &next); err != nil {
				return err
			}
		}
		a.writer.comparisons.proposal = &proposal{comparison: c, progress: next}
		switch {
		case c.failed():
			result = pipeline.ReadTargetFailed
		case next.stage == surveying:
			result = pipeline.ReadTargetUnfinished
		default:
			result = pipeline.ReadTargetFinished
		}
		return nil
	})
	return result, err
}

func (a *attempt) survey(ctx context.Context, c *comparison, coverage pipeline.Coverage, next *progress) error {
	if !c.listed {
		if err := a.listTopics(ctx, c, coverage); err != nil {
			return a.readFailed(ctx, c, "", err)
		}
	}
	for deadline := time.Now().Add(a.writer.comparisons.readingTime); c.surveyed < len(c.partitions); {
		p := c.partitions[c.surveyed]
		if err := a.surveyPage(ctx, c, p); err != nil {
			return a.readFailed(ctx, c, p.Topic, err)
		}
		heartbeat.From(ctx).Beat()
		if c.failed() || time.Now().After(deadline) {
			return nil
		}
	}
	// A consumer that knows both formats must get an old key's tombstone before the document's new record.
	done, err := a.removeKeys(ctx, c, hasOldKey, next)
	if done {
		next.stage, next.partition, next.offset = judging, 0, 0
	}
	return err
}

// needSurvey has the walk begun again if the stream has gone on with it before the survey's end was committed.
func (a *attempt) needSurvey(c *comparison) error {
	if c.failed() || c.progress.stage != surveying {
		return nil
	}
	a.writer.comparisons.forget(c.walk.Target)
	return fmt.Errorf("the topics of %s have not been read to their end: %w", c.walk.Target, pipeline.ErrWalkLost)
}

// listTopics finds the topics of the walk's collections, and of those that the stream has published and are gone.
func (a *attempt) listTopics(ctx context.Context, c *comparison, coverage pipeline.Coverage) error {
	w := a.writer
	if _, err := w.inheritedOwners(ctx); err != nil {
		return err
	}
	namespaces := slices.Clone(coverage.Collections)
	for o := range w.owners.known {
		namespaces = append(namespaces, pipeline.Namespace{Database: o.Database, Collection: o.Collection})
	}
	slices.SortFunc(namespaces, func(a, b pipeline.Namespace) int {
		return cmp.Or(cmp.Compare(a.Database, b.Database), cmp.Compare(a.Collection, b.Collection))
	})

	var topics []*comparedTopic
	var projected []string
	publishers := map[string][]bridgeCollection{} // by topic, whatever their targets
	for _, ns := range slices.Compact(namespaces) {
		name, covered := coverage.Covers(ns)
		if name == "" || ns.Collection == "" {
			continue
		}
		for _, b := range c.bridges {
			if !selects(b.needs, ns, name) {
				continue
			}
			topic := b.reader.Topic(ns)
			publishers[topic] = append(publishers[topic], bridgeCollection{b, ns})
			if covered {
				topics = append(topics, &comparedTopic{name: topic, bridge: b, collection: format.Collection{Namespace: ns, Match: name}})
			}
		}
		if covered && slices.ContainsFunc(w.projectors, func(p running) bool { return !p.bridge && !p.noCopy && selects(p.needs, ns, name) }) {
			projected = append(projected, name)
		}
	}

	wanted := map[string]bool{}
	for _, t := range topics {
		t.shared = slices.ContainsFunc(publishers[t.name], func(other bridgeCollection) bool {
			return other.bridge != t.bridge || (other.namespace != t.collection.Namespace && !t.bridge.reader.NamesCollections())
		})
		if !t.shared && !t.bridge.reader.NamesCollections() {
			shared, err := w.member.sharesTopic(ctx, t.name, t.collection.Namespace)
			if err != nil {
				return err
			}
			t.shared = shared
		}
		wanted[t.name] = true
	}
	var counts map[string]int
	if len(wanted) > 0 { // or every topic would be listed
		var err error
		counts, err = w.client.List(ctx, slices.Collect(maps.Keys(wanted)))
		if err != nil {
			return err
		}
	}
	for _, t := range topics {
		c.topics[bridgeCollection{t.bridge, t.collection.Namespace}] = t
		if t.shared {
			continue
		}
		t.partitions = counts[t.name]
		for index := range t.partitions {
			c.partitions = append(c.partitions, &comparedPartition{Partition: kafkawire.Partition{Topic: t.name, Index: int32(index)}, topic: t})
		}
	}
	c.listed, c.projected = true, projected
	return nil
}

// sharesTopic reports whether another stream of the process has published another collection to the topic, and still
// selects that. Reserve keeps it from going on, but its records are there.
func (m *member) sharesTopic(ctx context.Context, topic string, ns pipeline.Namespace) (bool, error) {
	process.Lock()
	rivals := slices.DeleteFunc(m.others(), func(other *member) bool { return !other.sink.mayPublishTo(topic) })
	reserved := slices.ContainsFunc(rivals, func(other *member) bool {
		theirs, ok := other.reserved[foldTopic(topic)]
		return ok && theirs != ns
	})
	process.Unlock()
	if reserved { // its owner may be too new to have been read
		return true, nil
	}
	for _, rival := range rivals {
		o, found, err := rival.journal.ownerOf(ctx, topic, ownersMaxAge)
		if _, refused := errors.AsType[*kafkawire.Error](err); refused || errors.Is(err, checkpoint.ErrFormat) {
			continue // that stream cannot run, and must not hold this one back
		}
		if err != nil {
			return false, err
		}
		if theirs := o.route(); found && theirs.namespace() != ns && rival.sink.takes(theirs) {
			return true, nil
		}
	}
	return false, nil
}

// surveyPage notes a page of a partition's records in the index, and moves on to the next partition after the last.
func (a *attempt) surveyPage(ctx context.Context, c *comparison, p *comparedPartition) error {
	client, t := a.writer.client, p.topic
	if !p.opened {
		if err := p.open(ctx, client); err != nil {
			return err
		}
	}
	if p.next < p.end {
		page, trimmed, err := p.readPage(ctx, client, p.next)
		if err != nil {
			return err
		}
		if trimmed {
			p.start, p.trimmedMillis = page.Next, 0
		}
		for _, r := range page.Records {
			p.trimmedMillis = cmp.Or(p.trimmedMillis, r.Time.UnixMilli())
			if err := c.noteRecord(p, r, a.writer.authorOf(r)); err != nil {
				c.failOnDisk(err)
				return nil
			}
			p.afterOwnRecord = p.afterOwnRecord || a.writer.owners.producers.stored[r.Producer]
		}
		p.next = page.Next
	}
	if p.next < p.end {
		return nil
	}
	if p.start > 0 {
		t.trimmed, t.trimmedMillis = true, max(t.trimmedMillis, cmp.Or(p.trimmedMillis, time.Now().UnixMilli()))
	}
	c.surveyed++
	return nil
}

func (p *comparedPartition) open(ctx context.Context, client *kafkawire.Client) error {
	if p.topic.settings == nil {
		settings, err := client.Describe(ctx, p.Topic)
		if err != nil {
			return err
		}
		p.topic.settings = settings
	}
	end, err := client.Committed(ctx, p.Partition)
	if err != nil {
		return err
	}
	start, err := client.Start(ctx, p.Partition)
	if err != nil {
		return err
	}
	p.opened, p.start, p.next, p.end = true, start, start, end
	return nil
}

func (c *comparison) noteRecord(p *comparedPartition, r kafkawire.Stored, by author) error {
	t := p.topic
	if r.Key == nil || r.Offset >= p.end {
		return nil
	}
	reading := t.bridge.reader.Read(t.collection, r.Key, r.Value)
	if reading.State == format.NoDocument {
		return nil
	}
	if by == unknownAuthor && p.afterOwnRecord && reading.State.Live() {
		t.hasOtherWriter = true
	}
	if by == otherPipeline && reading.State == format.OldKey {
		reading.State = format.Foreign // it gets no tombstone, so it says nothing about this stream's document
	}
	last := lastRecord{
		key: c.index.digest(r.Key), content: c.index.digest(reading.Content),
		offset: r.Offset, millis: r.Time.UnixMilli(), partition: uint32(c.surveyed), state: reading.State, author: by,
	}
	id, sharded := c.identify(t.bridge, t.collection.Namespace, r.Key)
	if reading.State.Live() && (sharded || kafkawire.PartitionOf(r.Key, t.partitions) != p.Index) {
		t.scattered = true
	}
	return c.index.noteRecord(id, last)
}

// readPage reports whether retention has removed the offset. The page is then empty, and its Next is the new start.
func (p *comparedPartition) readPage(ctx context.Context, client *kafkawire.Client, from int64) (page kafkawire.Page, trimmed bool, err error) {
	page, err = client.Read(ctx, p.Partition, from, pageWait)
	if err == nil && page.End < p.end {
		return page, false, p.checkEnd(ctx, client)
	}
	if !errors.Is(err, kafkago.OffsetOutOfRange) {
		return page, false, err
	}
	start, startErr := client.Start(ctx, p.Partition)
	if startErr != nil || start <= from {
		return page, false, cmp.Or(startErr, err)
	}
	return kafkawire.Page{Next: start}, true, nil
}

// checkEnd returns OffsetOutOfRange if the log has become shorter, so that it might never be read up to its old end.
// It asks again because a new leader's reply to a fetch can show an end that is only late.
func (p *comparedPartition) checkEnd(ctx context.Context, client *kafkawire.Client) error {
	end, err := client.End(ctx, p.Partition)
	if err == nil && end < p.end {
		return kafkago.OffsetOutOfRange
	}
	return err
}

// readFailed returns an error if the stream should try again. Any other ends the comparison and not the stream,
// which must go on publishing even if it may not read. The topic is "" if it is not known.
func (a *attempt) readFailed(ctx context.Context, c *comparison, topic string, err error) error {
	refused, answered := errors.AsType[*kafkawire.Error](err)
	_, unanswered := errors.AsType[*kafkawire.ConnError](err)
	switch {
	case errors.Is(err, kafkago.OffsetOutOfRange), errors.Is(err, kafkago.UnknownTopicOrPartition):
		a.writer.comparisons.forget(c.walk.Target)
		return fmt.Errorf("the topic %s was deleted or truncated while it was read: %w", topic, pipeline.ErrWalkLost)
	case ctx.Err() != nil, unanswered, answered && refused.Code.Temporary():
		return fault(err)
	case answered && refused.Code == kafkago.TopicAuthorizationFailed && refused.Op == kafkawire.OpRead:
		c.fail(&recovery.Fault{Cause: recovery.SinkRefused, Err: err, Remedy: grantRead(refused.Name)})
	case answered:
		c.fail(role.Fault(err))
	default:
		c.fail(&recovery.Fault{
			Cause: recovery.SinkFailed, Err: fmt.Errorf("read the topic %s: %w", cmp.Or(topic, a.writer.checkpoint.Name), err),
			Remedy: "Check that a consumer can read the whole topic, and run the command again",
		})
	}
	return nil
}
