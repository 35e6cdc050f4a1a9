package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

// pageWait is how long a broker may delay a fetch, which it does only behind another producer's open transaction.
const pageWait = 100 * time.Millisecond

// partition is read from its start up to end. Any later records are changes, which noteChange adds to the index.
type partition struct {
	id               kafkawire.Partition
	topic            *topic
	opened           bool
	start, next, end int64
	// trimmedMillis is the time of the first record that retention has kept, or 0 until that is read.
	trimmedMillis int64
	// afterOwnRecord says that a record with one of the stream's stored producer ids has been read.
	afterOwnRecord bool
}

// author says who has written a record.
type author uint8

const (
	thisStream author = iota
	// unknownAuthor has used no transaction. It may be a connector that this stream has replaced, or the stream
	// itself in the first release. Its keys count as the stream's, unless it has written after the stream.
	unknownAuthor
	// otherPipeline has another transactional id.
	otherPipeline
)

func authorOf(r kafkawire.Stored, current int64, earlier ledger.ProducerIDs) author {
	switch {
	case r.Producer == current, earlier.Stored[r.Producer], earlier.OfOwners[r.Producer]:
		return thisStream
	case r.Transactional:
		return otherPipeline
	}
	return unknownAuthor
}

// ReadTopics does one step of the first two stages.
func (all *Comparisons) ReadTopics(ctx context.Context, a *publisher.Attempt, walk pipeline.Walk, coverage pipeline.Coverage) (result pipeline.ReadTargetResult, err error) {
	c, err := all.of(walk)
	if err != nil {
		return result, err
	}
	err = a.Do(ctx, func(ctx context.Context) error {
		next := c.progress
		if !c.failed() && next.stage == readingTopics {
			if err := c.readTopics(ctx, a, coverage, &next); err != nil {
				return err
			}
		}
		all.pending = append(all.pending, &pendingProgress{comparison: c, progress: next})
		switch {
		case c.failed():
			result = pipeline.ReadTargetFailed
		case next.stage == readingTopics:
			result = pipeline.ReadTargetUnfinished
		default:
			result = pipeline.ReadTargetFinished
		}
		return nil
	})
	return result, err
}

func (c *comparison) readTopics(ctx context.Context, a *publisher.Attempt, coverage pipeline.Coverage, next *progress) error {
	if !c.listed {
		if err := c.listTopics(ctx, a, coverage); err != nil {
			return c.readFailed(ctx, c.all.checkpoint.Name, err)
		}
	}
	for deadline := time.Now().Add(c.all.StepTime); c.indexed < len(c.partitions); {
		p := c.partitions[c.indexed]
		if err := c.indexPage(ctx, a, p); err != nil {
			return c.readFailed(ctx, p.id.Topic, err)
		}
		heartbeat.From(ctx).Beat()
		if c.failed() || time.Now().After(deadline) {
			return nil
		}
	}
	// A consumer that knows both formats must get an old key's tombstone before the document's new record.
	done, err := c.removeKeys(ctx, a, oldFormatKey, next)
	if done {
		next.stage, next.partition, next.offset = comparingDocuments, 0, 0
	}
	return err
}

// indexPage adds a page of a partition's records to the index. After the last page it moves on to the next partition.
func (c *comparison) indexPage(ctx context.Context, a *publisher.Attempt, p *partition) error {
	if !p.opened {
		if err := p.open(ctx, c.all.client); err != nil {
			return err
		}
	}
	if p.next < p.end {
		page, trimmed, err := p.readPage(ctx, c.all.client, p.next)
		if err != nil {
			return err
		}
		records, err := p.topic.bridge.decodePage(ctx, page)
		if err != nil {
			return err
		}
		if trimmed {
			p.start, p.trimmedMillis = page.Next, 0
		}
		current, earlier := a.ProducerIDs()
		for _, r := range records {
			p.trimmedMillis = cmp.Or(p.trimmedMillis, r.Time.UnixMilli())
			if err := c.indexRecord(p, r, authorOf(r.Stored, current, earlier)); err != nil {
				c.failOnDisk(err)
				return nil
			}
			p.afterOwnRecord = p.afterOwnRecord || earlier.Stored[r.Producer]
		}
		p.next = page.Next
	}
	if p.next < p.end {
		return nil
	}
	if t := p.topic; p.start > 0 {
		t.trimmed, t.trimmedMillis = true, max(t.trimmedMillis, cmp.Or(p.trimmedMillis, time.Now().UnixMilli()))
	}
	c.indexed++
	return nil
}

func (p *partition) open(ctx context.Context, client *kafkawire.Client) error {
	if t := p.topic; t.settings == nil {
		settings, err := client.Describe(ctx, t.name)
		if err != nil {
			return err
		}
		settings.Partitions = t.partitions
		t.settings = settings
	}
	end, err := client.Committed(ctx, p.id)
	if err != nil {
		return err
	}
	start, err := client.Start(ctx, p.id)
	if err != nil {
		return err
	}
	p.opened, p.start, p.next, p.end = true, start, start, end
	return nil
}

// interpretation is what a stored record means to a walk.
type interpretation struct {
	format.Reading
	record     format.Record
	collection format.Collection
	place      format.Place
	// covered is false if the record is of a collection that shares the topic and is not part of the walk.
	covered bool
}

func (t *topic) interpret(r storedRecord, by author) interpretation {
	reader := t.bridge.reader
	found := interpretation{record: r.text}
	found.collection, found.covered = t.collectionOf(found.record)
	found.State = format.Partial // Only a record with a document can be too large to read.
	if !r.TooLarge && (found.covered || r.Value == nil) {
		found.Reading = reader.Read(found.collection, found.record)
	}
	found.State = r.stateWithEncoding(found.State, by)
	switch {
	case r.TooLarge && reader.SharesKeys(found.collection):
		found.State = format.Foreign // Only its value or its headers could say which document it is about.
	case by == thisStream && found.OtherKey:
		found.State = format.OldKey
	case by == otherPipeline && found.State == format.OldKey:
		found.State = format.Foreign // The key gets no tombstone, so it says nothing about this stream's document.
	}
	found.place = reader.PlaceOf(found.collection, found.record, found.State)
	if r.oldKey { // Its text may equal that of the document's current key, which is another key to Kafka.
		found.place = format.Place{Key: append([]byte{1}, r.Key...)}
	}
	return found
}

func (c *comparison) indexRecord(p *partition, r storedRecord, by author) error {
	t := p.topic
	if r.Key == nil || r.Offset >= p.end {
		return nil
	}
	found := t.interpret(r, by)
	if found.State == format.NoDocument {
		return nil
	}
	last := lastRecord{
		key: c.index.digest(r.Key), content: c.index.digest(found.Content),
		offset: r.Offset, millis: r.Time.UnixMilli(), partition: uint32(c.indexed), state: found.State, author: by,
	}
	note := func(e *entry) { e.noteRecord(last) }
	if t.bridge.reader.SharesKeys(found.collection) && found.State != format.OldKey {
		if err := c.index.updateWholeKey(c.idOfWholeKey(t.bridge, found.collection, found.place), note); err != nil {
			return err
		}
	}
	if !found.covered {
		return nil
	}
	if by == unknownAuthor && p.afterOwnRecord && found.State.Live() {
		t.hasOtherWriter = true
	}
	if found.State.Live() && (found.place.Sharded || t.settings.PartitionOf(r.Key) != p.id.Index) {
		t.scattered = true
	}
	return c.index.update(c.idOf(t.bridge, found.collection, found.place), note)
}

// readPage returns the page at an offset. If retention has removed that offset, the page is empty, its Next is the
// partition's new start, and trimmed is true.
func (p *partition) readPage(ctx context.Context, client *kafkawire.Client, from int64) (page kafkawire.Page, trimmed bool, err error) {
	page, err = client.Read(ctx, p.id, from, pageWait)
	if kafkawire.Throttled(err) && ctx.Err() == nil {
		return kafkawire.Page{Next: from}, false, nil // The next step tries again, and the stream's warning names the quota.
	}
	if err == nil && page.End < p.end {
		// A log that has become shorter might never reach its old end. A new leader's reply to a fetch can also show
		// a high watermark that is only late, so End has to confirm it.
		end, err := client.End(ctx, p.id)
		if err == nil && end < p.end {
			err = kafkago.OffsetOutOfRange
		}
		return page, false, err
	}
	if !errors.Is(err, kafkago.OffsetOutOfRange) {
		return page, false, err
	}
	start, startErr := client.Start(ctx, p.id)
	if startErr != nil || start <= from {
		return page, false, cmp.Or(startErr, err)
	}
	return kafkawire.Page{Next: start}, true, nil
}

// readFailed returns an error if the stream should try again. Any other error ends only the comparison, because the
// stream must keep publishing even if it may not read.
func (c *comparison) readFailed(ctx context.Context, topic string, err error) error {
	rejection, answered := errors.AsType[*kafkawire.Error](err)
	_, unanswered := errors.AsType[*kafkawire.ConnError](err)
	switch {
	case errors.Is(err, kafkago.OffsetOutOfRange), errors.Is(err, kafkago.UnknownTopicOrPartition):
		c.all.discard(c.walk.Target)
		return fmt.Errorf("the topic %s was deleted or truncated while it was read: %w", topic, pipeline.ErrWalkLost)
	case ctx.Err() != nil, unanswered, avro.IsOutage(err), kafkawire.Throttled(err), answered && rejection.Code.Temporary():
		return publisher.Fault(err)
	case kafkawire.ReadDenied(err):
		c.fail(&recovery.Fault{Cause: recovery.SinkRefused, Err: err, Remedy: publisher.GrantRead(rejection.Name)})
	case answered:
		c.fail(recovery.Classify(publisher.Fault(err), recovery.SinkFailed))
	default:
		c.fail(&recovery.Fault{
			Cause: recovery.SinkFailed, Err: fmt.Errorf("read the topic %s: %w", topic, err),
			Remedy: "Check that a consumer can read the whole topic, and run the command again",
		})
	}
	return nil
}
