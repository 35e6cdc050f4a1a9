package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxStaged bounds what a stage keeps between events, so that one huge record does not raise memory for good.
const maxStaged = 1 << 20

// stage holds copies of one event's records until it is known that all of them can be published.
type stage struct {
	records []staged
	headers []kafkawire.Header
	bytes   []byte
}

type staged struct {
	kafkawire.Record
	topic      *kafkawire.Topic
	everywhere bool
}

func (s *stage) add(topic *kafkawire.Topic, r format.Record) *staged {
	first := len(s.headers)
	for _, h := range r.Headers {
		s.headers = append(s.headers, kafkawire.Header{Key: h.Key, Value: s.keep(h.Value)})
	}
	record := kafkawire.Record{Key: s.keep(r.Key), Value: s.keep(r.Value), Headers: s.headers[first:]}
	s.records = append(s.records, staged{Record: record, topic: topic, everywhere: r.Everywhere})
	return &s.records[len(s.records)-1]
}

// keep tells nil from empty, as Kafka does.
func (s *stage) keep(data []byte) []byte {
	switch {
	case data == nil:
		return nil
	case len(data) == 0:
		return []byte{}
	}
	s.bytes = append(s.bytes, data...)
	return s.bytes[len(s.bytes)-len(data):]
}

func (s *stage) reset() {
	if cap(s.bytes) > maxStaged {
		*s = stage{}
	}
	s.records, s.headers, s.bytes = s.records[:0], s.headers[:0], s.bytes[:0]
}

// publish buffers all of an event's records, or none. If the event is bad and parkable, it returns why
// and no error.
func (a *attempt) publish(ctx context.Context, e *pipeline.Event, projectors []running, parkable bool) (*recovery.Fault, error) {
	if len(a.refused) > 0 && a.refused[subjectOf(e)] != nil && parkable {
		return a.refused[subjectOf(e)], nil
	}
	w := a.writer
	defer w.stage.reset()
	a.offered = append(a.offered, offered{event: e, parkable: parkable})
	emit := func(r format.Record) error { return a.admit(ctx, e, r) }
	for i := range projectors {
		if err := projectors[i].offer(ctx, e, emit); err != nil {
			if bad := decoding.AsBadEvent(err); bad != nil && parkable {
				return bad, nil
			}
			return nil, err
		}
	}
	for i := range w.stage.records {
		r := &w.stage.records[i]
		first, last := int32(0), int32(r.topic.Partitions-1)
		if !r.everywhere {
			key := r.Key
			if key == nil {
				key = []byte(e.Key)
			}
			first = kafkawire.PartitionOf(key, r.topic.Partitions)
			last = first
		}
		for partition := first; partition <= last; partition++ {
			if err := w.buffer.Add(r.topic, partition, r.Record, len(a.offered)-1); err != nil {
				return nil, err
			}
		}
		if err := a.relieve(ctx); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// admit stages a record of the event, if its topic can take it.
func (a *attempt) admit(ctx context.Context, e *pipeline.Event, r format.Record) error {
	w := a.writer
	topic, err := a.topic(ctx, r.Topic, e)
	if err != nil {
		return err
	}
	record := &w.stage.add(topic, r).Record
	if err = w.judge(e, topic, record); err == nil || a.described[topic.Name] {
		return err
	}
	// No event is bad for a setting that has been changed.
	fresh, err := w.describe(ctx, topic.Name)
	if err != nil {
		return fault(err)
	}
	fresh.Partitions = topic.Partitions
	*topic, a.described[topic.Name] = *fresh, true
	return w.judge(e, topic, record)
}

func (w *writer) judge(e *pipeline.Event, topic *kafkawire.Topic, r *kafkawire.Record) error {
	if r.Key == nil && topic.Compacted() {
		return badRecord(e, fmt.Errorf("its record has no key, and the topic %s is compacted", topic.Name), "Give the record a key or change the topic's cleanup.policy")
	}
	err := w.buffer.Check(topic, r)
	if _, tooLarge := errors.AsType[*kafkawire.TooLargeError](err); tooLarge {
		return badRecord(e, err, raiseLimit(topic.Name))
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

func raiseLimit(topic string) string {
	return "Raise max.message.bytes of the topic " + topic + " (or leave large fields out with exclude_fields)"
}

func badRecord(e *pipeline.Event, err error, mend string) *recovery.Fault {
	bad := decoding.BadEvent(e, err)
	bad.Remedy = mend + " and run again, set on_bad_event: park, or leave the event out with `tidemark checkpoint skip`"
	return bad
}
