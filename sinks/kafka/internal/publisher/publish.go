package publisher

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/decoding"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// publish buffers all of an event's records, or none of them. For a bad event that can be parked, it returns the
// reason and no error.
func (a *Attempt) publish(ctx context.Context, e *pipeline.Event, projectors []*activeProjector, canPark bool) (*recovery.Fault, error) {
	if len(a.rejected) > 0 && a.rejected[idOf(e)] != nil && canPark {
		return a.rejected[idOf(e)], nil
	}
	p := a.p
	defer p.staged.reset()
	a.projected = append(a.projected, projectedEvent{event: e, canPark: canPark})
	for _, projector := range projectors {
		if err := a.project(ctx, projector, e); err != nil {
			if bad := decoding.AsBadEvent(err); bad != nil && canPark {
				return bad, nil
			}
			return nil, err
		}
	}
	add := p.buffer.Add
	if len(a.suspected) > 0 && a.suspected[idOf(e)] {
		add = p.buffer.AddAlone
	}
	for i := range p.staged.records {
		r := &p.staged.records[i]
		first, last := int32(0), int32(r.topic.Partitions-1)
		if !r.everywhere {
			key := r.record.Key
			if key == nil {
				key = []byte(e.Key)
			}
			first = r.topic.PartitionOf(key)
			last = first
		}
		for partition := first; partition <= last; partition++ {
			if err := add(r.topic, partition, r.record, len(a.projected)-1); err != nil {
				return nil, err
			}
		}
		if err := a.FlushIfFull(ctx); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// project stages one projector's records of an event, and stores which topics they go to.
func (a *Attempt) project(ctx context.Context, projector *activeProjector, e *pipeline.Event) (err error) {
	e = projector.filter(e)
	if e == nil {
		return nil
	}
	first := len(a.p.staged.records)
	if projector.spec.Bridge {
		err = a.p.encode(ctx, projector, e, a.emit)
	} else {
		err = a.p.redactError(e, projector.spec.Project(ctx, e, a.emit))
	}
	if err != nil || e.Op == pipeline.OpDropDatabase {
		return err
	}
	return a.p.putUsages(ctx, projector.kind, e, a.p.staged.records[first:])
}

// stage copies a record of the event, and checks that its topic can take it.
func (a *Attempt) stage(ctx context.Context, e *pipeline.Event, r format.Record) error {
	p := a.p
	topic, err := p.topic(ctx, r.Topic, e)
	if err != nil {
		return err
	}
	record := p.staged.add(topic, r)
	err = p.validateRecord(e, topic, record)
	if err == nil || a.refreshed[topic.Name] {
		return err
	}
	// The topic's settings may have changed, and an event must not count as bad because of an outdated one.
	fresh, err := p.cluster.Client.Ensure(ctx, p.cluster.TopicSpec(topic.Name))
	if err != nil {
		return Fault(err)
	}
	fresh.Partitions = topic.Partitions
	*topic, a.refreshed[topic.Name] = *fresh, true
	return p.validateRecord(e, topic, record)
}

func (p *Publisher) validateRecord(e *pipeline.Event, topic *kafkawire.Topic, r *kafkawire.Record) error {
	if r.Key == nil && topic.Compacted() {
		return badRecord(e, fmt.Errorf("its record has no key, and the topic %s is compacted", topic.Name), "Give the record a key or change the topic's cleanup.policy")
	}
	err := p.buffer.Check(topic, r)
	switch tooLarge, ok := errors.AsType[*kafkawire.TooLargeError](err); {
	case !ok:
		return err
	case tooLarge.ByRequest:
		return badRecord(e, err, "Raise max_request_bytes (or exclude large fields with exclude_fields)")
	}
	return badRecord(e, err, raiseLimit(topic.Name))
}

// topic returns the settings of the topic for a record of the event. It creates the topic if that is missing.
func (p *Publisher) topic(ctx context.Context, name string, e *pipeline.Event) (*kafkawire.Topic, error) {
	if topic := p.topics[name]; topic != nil {
		return topic, nil
	}
	err := ValidateTopic(name)
	if name == p.lease.Topic.Name {
		err = fmt.Errorf("its record is for %s, which is the stream's checkpoint topic", name)
	}
	if err != nil {
		return nil, badRecord(e, err, "Choose another topic")
	}
	topic, err := p.cluster.Client.Ensure(ctx, p.cluster.TopicSpec(name))
	if err != nil {
		return nil, Fault(err)
	}
	p.topics[topic.Name] = topic
	return topic, nil
}

// ValidateTopic returns an error unless Kafka accepts the name for a topic.
func ValidateTopic(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > format.MaxTopicSize || strings.ContainsFunc(name, format.IllegalInTopic) {
		return fmt.Errorf("%q is not a valid topic name, which has 1 to %d of the characters a-z, A-Z, 0-9, '.', '_' and '-'", name, format.MaxTopicSize)
	}
	return nil
}

// Fits reports whether the topic can take a record of that size.
func (a *Attempt) Fits(topic *kafkawire.Topic, key, value []byte) bool {
	return a.p.buffer.Check(topic, &kafkawire.Record{Key: key, Value: value}) == nil
}

// Add buffers a record that belongs to no event, for a partition of the caller's choice.
func (a *Attempt) Add(topic *kafkawire.Topic, partition int32, r format.Record) error {
	return a.p.buffer.Add(topic, partition, kafkawire.Record{Key: r.Key, Value: r.Value, Headers: r.Headers}, kafkawire.NoTag)
}

// stagedRecords holds copies of one event's records until it is known that all of them can be published.
type stagedRecords struct {
	records []stagedRecord
	headers []format.Header
	bytes   []byte
}

type stagedRecord struct {
	record     kafkawire.Record
	topic      *kafkawire.Topic
	everywhere bool // The record goes to every partition.
}

func (s *stagedRecords) add(topic *kafkawire.Topic, r format.Record) *kafkawire.Record {
	first := len(s.headers)
	for _, h := range r.Headers {
		s.headers = append(s.headers, format.Header{Key: h.Key, Value: s.clone(h.Value)})
	}
	record := kafkawire.Record{Key: s.clone(r.Key), Value: s.clone(r.Value), Headers: s.headers[first:]}
	s.records = append(s.records, stagedRecord{record: record, topic: topic, everywhere: r.Everywhere})
	return &s.records[len(s.records)-1].record
}

// clone keeps the difference between nil and empty, which matters to Kafka.
func (s *stagedRecords) clone(data []byte) []byte {
	switch {
	case data == nil:
		return nil
	case len(data) == 0:
		return []byte{}
	}
	s.bytes = append(s.bytes, data...)
	return s.bytes[len(s.bytes)-len(data):]
}

// reset keeps the memory for the next event, unless one huge record has made it large.
func (s *stagedRecords) reset() {
	if cap(s.bytes) > 1<<20 {
		*s = stagedRecords{}
	}
	s.records, s.headers, s.bytes = s.records[:0], s.headers[:0], s.bytes[:0]
}
