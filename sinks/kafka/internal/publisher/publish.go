package publisher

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
	return nil, a.bufferStaged(ctx, e)
}

// publishOldKeys buffers the deletes that the bridges owe for an event which is about to be parked without its documents.
// If such a delete is bad too, then its key or its topic is, and so that key has never had a record.
func (a *Attempt) publishOldKeys(ctx context.Context, e *pipeline.Event) error {
	defer a.p.staged.reset()
	a.projected = append(a.projected, projectedEvent{event: e})
	for _, bridge := range a.p.projectors {
		if !bridge.spec.Bridge || !bridge.wants(e) {
			continue
		}
		first := len(a.p.staged.records)
		err := a.p.encode(ctx, bridge, e, bridge.encoder.EncodeOldKey, a.emit)
		if decoding.AsBadEvent(err) != nil {
			a.p.staged.records = a.p.staged.records[:first]
		} else if err != nil {
			return err
		}
	}
	return a.bufferStaged(ctx, e)
}

// bufferStaged moves the staged records, which are those of the event, to the buffer.
func (a *Attempt) bufferStaged(ctx context.Context, e *pipeline.Event) error {
	p := a.p
	add := p.buffer.Add
	if len(a.suspected) > 0 && a.suspected[idOf(e)] {
		add = p.buffer.AddAlone
	}
	for i := range p.staged.records {
		r := &p.staged.records[i]
		first, last := int32(0), int32(r.topic.Partitions-1)
		if r.partition != nil {
			first, last = *r.partition, *r.partition
		} else if !r.everywhere {
			key := r.record.Key
			if key == nil {
				key = []byte(e.Key)
			}
			first = r.topic.PartitionOf(key)
			last = first
		}
		for partition := first; partition <= last; partition++ {
			if err := add(r.topic, partition, r.record, len(a.projected)-1); err != nil {
				return err
			}
		}
		if err := a.FlushIfFull(ctx); err != nil {
			return err
		}
	}
	return nil
}

// project stages one projector's records of an event, and stores which topics they go to.
func (a *Attempt) project(ctx context.Context, projector *activeProjector, e *pipeline.Event) (err error) {
	e = projector.filter(e)
	if e == nil {
		return nil
	}
	if projector.outboxOf(e) != nil {
		return a.projectOutbox(ctx, projector, e)
	}
	first := len(a.p.staged.records)
	if projector.spec.Bridge {
		err = a.p.encode(ctx, projector, e, projector.encodeOrReuse, a.emit)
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
	if r.Partition != nil && int(*r.Partition) >= topic.Partitions {
		return badRecord(e, fmt.Errorf("it chooses a partition beyond the %d of its topic", topic.Partitions), "Add partitions to the topic "+topic.Name)
	}
	r, err = p.avro.EncodeFor(ctx, e, r)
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

// ValidateTopic returns an error unless Kafka accepts the name for a topic.
func ValidateTopic(name string) error {
	if err := format.CheckTopic(name); err != nil {
		return fmt.Errorf("%q %w", name, err)
	}
	return nil
}

// Fits reports whether the topic can take a record of that size.
func (a *Attempt) Fits(topic *kafkawire.Topic, key, value []byte) bool {
	return a.p.buffer.Check(topic, &kafkawire.Record{Key: key, Value: value}) == nil
}

// AsAvro encodes the parts of a record that have a shape, for Add. The result is valid until the next record.
func (a *Attempt) AsAvro(ctx context.Context, r format.Record) (format.Record, error) {
	return a.p.avro.Encode(ctx, r)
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
	everywhere bool   // The record goes to every partition.
	partition  *int32 // nil if the key chooses
}

func (s *stagedRecords) add(topic *kafkawire.Topic, r format.Record) *kafkawire.Record {
	record := kafkawire.Record{Key: s.clone(r.Key), Value: s.clone(r.Value), Headers: s.cloneHeaders(r.Headers), Time: r.Time}
	s.records = append(s.records, stagedRecord{record: record, topic: topic, everywhere: r.Everywhere, partition: r.Partition})
	return &s.records[len(s.records)-1].record
}

func (s *stagedRecords) cloneHeaders(headers []format.Header) []format.Header {
	first := len(s.headers)
	for _, h := range headers {
		s.headers = append(s.headers, format.Header{Key: h.Key, Value: s.clone(h.Value)})
	}
	return s.headers[first:]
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
