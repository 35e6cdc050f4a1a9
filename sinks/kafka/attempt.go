package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/internal/pulse"
	"github.com/tidemark-cdc/tidemark/internal/typed"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxBuffered bounds a span's records in memory, most of them compressed. A span can make any amount:
// its updates to one document share that document, and their records do not.
const maxBuffered = 32 << 20

// attempt buffers a span's records, so that the transaction is open only while they are sent.
type attempt struct {
	lease   *lease
	writer  *writer
	events  []pipeline.Event // a batch's tag is an index into them
	headers []kafkawire.Header
	ended   bool
}

func (l *lease) Begin(_ context.Context, lane int) (pipeline.Attempt, dedup.Row, error) {
	if l.deposed.Load() {
		return nil, dedup.Row{}, dedup.ErrDeposed
	}
	if !l.writing.TryLock() {
		return nil, dedup.Row{}, errOwnAttempt
	}
	w := l.writer
	if !w.sound() {
		l.writing.Unlock()
		return nil, dedup.Row{}, errUnfenced
	}
	if lane != 0 || w.state.Lane == nil {
		l.writing.Unlock()
		return nil, dedup.Row{}, dedup.ErrRewound
	}
	if time.Since(w.topicsSince) > topicsMaxAge {
		w.forgetTopics()
	}
	// No read is needed: if anybody else has written the ledger since, this producer cannot commit.
	return &attempt{lease: l, writer: w}, dedup.Row{Epoch: w.state.Epoch, Lane: *w.state.Lane}, nil
}

func (a *attempt) Project(ctx context.Context, events []pipeline.Event) error {
	at, alive := len(a.events), pulse.From(ctx)
	if at == 0 {
		a.events = slices.Clip(events)
	} else {
		a.events = append(a.events, events...)
	}
	emit := func(r format.Record) error { return a.add(ctx, r, at) }
	for ; at < len(a.events); at++ {
		for i := range a.writer.projectors {
			if err := a.writer.projectors[i].offer(ctx, &a.events[at], emit); err != nil {
				return err
			}
		}
		alive.Beat()
	}
	return nil
}

// add buffers one of the records of the event with that index.
func (a *attempt) add(ctx context.Context, r format.Record, at int) error {
	w, e := a.writer, &a.events[at]
	topic, err := a.topic(ctx, r.Topic, e)
	if err != nil {
		return err
	}
	if r.Key == nil && topic.Compacted() {
		return badRecord(e, fmt.Errorf("its record has no key, and the topic %s is compacted", topic.Name), "Give the record a key or change the topic's cleanup.policy")
	}
	a.headers = a.headers[:0]
	for _, h := range r.Headers {
		a.headers = append(a.headers, kafkawire.Header(h))
	}
	record := kafkawire.Record{Key: r.Key, Value: r.Value, Headers: a.headers}

	first, last := int32(0), int32(topic.Partitions-1)
	if !r.Everywhere {
		key := r.Key
		if key == nil {
			key = []byte(e.Key)
		}
		first = kafkawire.PartitionOf(key, topic.Partitions)
		last = first
	}
	for partition := first; partition <= last; partition++ {
		if err := w.buffer.Add(topic, partition, record, at); err != nil {
			if err = a.addAgain(ctx, topic, partition, record, at); err != nil {
				return err
			}
		}
	}
	if w.buffer.Bytes() < maxBuffered {
		return nil
	}
	if err = a.lease.stillHeld(ctx); err == nil {
		err = w.flush(ctx)
	}
	return a.explain(ctx, err)
}

// addAgain asks for the topic's limit anew, so that no stream halts on one that has been raised.
func (a *attempt) addAgain(ctx context.Context, topic *kafkawire.Topic, partition int32, r kafkawire.Record, at int) error {
	fresh, err := a.writer.describe(ctx, topic.Name)
	if err != nil {
		return fault(err)
	}
	topic.MaxBatchBytes = fresh.MaxBatchBytes
	err = a.writer.buffer.Add(topic, partition, r, at)
	if _, tooLarge := errors.AsType[*kafkawire.TooLargeError](err); tooLarge {
		return badRecord(&a.events[at], err, raiseLimit(topic.Name))
	}
	return err
}

func (a *attempt) topic(ctx context.Context, name string, e *pipeline.Event) (*kafkawire.Topic, error) {
	w := a.writer
	if topic := w.topics[name]; topic != nil {
		return topic, nil
	}
	err := validateTopic(name)
	if name == w.checkpoint.Name {
		err = fmt.Errorf("its record is for %s, which is the stream's checkpoint topic", name)
	}
	if err != nil {
		return nil, badRecord(e, err, "Choose another topic")
	}
	topic, err := w.describe(ctx, name)
	if err != nil {
		return nil, fault(err)
	}
	w.topics[topic.Name] = topic
	return topic, nil
}

func (a *attempt) Commit(ctx context.Context, lane checkpoint.Lane) error {
	next := a.writer.state
	next.Lane = &lane
	err := a.lease.stillHeld(ctx)
	if err == nil {
		err = a.writer.commit(ctx, next, nil)
	}
	if err != nil {
		return a.explain(ctx, err)
	}
	a.Rollback(ctx)
	return nil
}

func (a *attempt) Rollback(ctx context.Context) {
	if !a.ended {
		a.ended = true
		a.writer.rollback(ctx)
		a.lease.writing.Unlock()
	}
}

// explain names the event whose record a broker will never take. That is known only for a record
// alone in its batch; a larger batch is cut anew, to the topic's limit as it then is.
func (a *attempt) explain(ctx context.Context, err error) error {
	if refused, ok := errors.AsType[*kafkawire.Error](err); ok && refused.Batch != nil && refused.Batch.Count == 1 && refused.Batch.Tag != noEvent {
		switch e := &a.events[refused.Batch.Tag]; refused.Code {
		case kafkago.MessageSizeTooLarge:
			return badRecord(e, err, raiseLimit(refused.Name))
		case kafkago.RecordListTooLarge:
			return badRecord(e, err, "Raise segment.bytes of the topic "+refused.Name)
		}
	}
	return a.lease.explain(ctx, err)
}

func raiseLimit(topic string) string {
	return "Raise max.message.bytes of the topic " + topic + " (or leave large fields out with exclude_fields)"
}

func badRecord(e *pipeline.Event, err error, mend string) *recovery.Fault {
	bad := typed.BadEvent(e, err)
	bad.Remedy = mend + " and run again, or leave the event out with `tidemark checkpoint skip`"
	return bad
}
