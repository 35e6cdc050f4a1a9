package avro

import (
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// maxSubjects bounds the memory of an encoder whose topics are named after documents.
const maxSubjects = 10_000

// Encoder turns records into Avro. It is not safe for concurrent use.
type Encoder struct {
	registry   *Registry
	key, value partEncoder
}

// partEncoder encodes either the keys or the values.
type partEncoder struct {
	isKey    bool
	subjects map[string]*subject // by topic
	writer   writer
	scratch  []byte
}

// NewEncoder returns an encoder that has yet to read its subjects.
func NewEncoder(registry *Registry) *Encoder {
	return &Encoder{registry: registry, key: partEncoder{isKey: true}}
}

// Encode returns the record with its key and value in Avro, except for one whose shape is format.ShapeFinal. Their
// bytes are valid until the next call. The topic's name must be valid. An error is a *recovery.Fault, whose cause is
// BadEvent only if the record itself is at fault.
func (enc *Encoder) Encode(ctx context.Context, r format.Record) (_ format.Record, err error) {
	r.Key, err = enc.key.encode(ctx, enc.registry, r.Topic, r.KeyShape, r.Key)
	if err == nil {
		r.Value, err = enc.value.encode(ctx, enc.registry, r.Topic, r.ValueShape, r.Value)
	}
	r.KeyShape, r.ValueShape = format.ShapeFinal, format.ShapeFinal
	return r, err
}

// EncodeFor is Encode for a record of an event. Its faults say which event that is, so that it can be parked or skipped.
func (enc *Encoder) EncodeFor(ctx context.Context, e *pipeline.Event, r format.Record) (format.Record, error) {
	if r.KeyShape == format.ShapeFinal && r.ValueShape == format.ShapeFinal {
		return r, nil
	}
	r, err := enc.Encode(ctx, r)
	switch fault, isFault := errors.AsType[*recovery.Fault](err); {
	case !isFault:
	case fault.Cause == recovery.BadEvent:
		fault.Err, fault.Event = fmt.Errorf("%s cannot be applied: %w", e, fault.Err), e.Position
	case fault.Cause == recovery.SchemaRefused:
		fault.Err = fmt.Errorf("%s cannot be published: %w", e, fault.Err)
		if e.Walk == nil && !e.Reread { // Only a change has the same position when it is read again.
			fault.Event = e.Position
		}
	}
	return r, err
}

func (p *partEncoder) encode(ctx context.Context, registry *Registry, topic string, shape format.Shape, data []byte) ([]byte, error) {
	if shape == format.ShapeFinal || data == nil {
		return data, nil
	}
	p.scratch, p.writer.out = reuse(p.scratch), reuse(p.writer.out)
	value, err := shape.Parse(&p.scratch, data)
	if err != nil {
		return nil, badValue(err)
	}
	err = p.subjectOf(registry, topic).write(ctx, &p.writer, shape, value)
	return p.writer.out, err
}

func (p *partEncoder) subjectOf(registry *Registry, topic string) *subject {
	if s := p.subjects[topic]; s != nil {
		return s
	}
	if p.subjects == nil || len(p.subjects) >= maxSubjects {
		p.subjects = map[string]*subject{}
	}
	s := &subject{registry: registry, topic: topic, name: topic + "-value", isKey: p.isKey}
	if p.isKey {
		s.name = topic + "-key"
	}
	p.subjects[topic] = s
	return s
}
