package avro

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var (
	// ErrNoRegistry is for a value in Avro that a Decoder without a registry is given.
	ErrNoRegistry = errors.New("it is in Avro, and no schema registry is set")
	// ErrUnknownSchema is for a record that names a schema which the registry does not have.
	ErrUnknownSchema = errors.New("its schema is unknown")
)

// IsFramed reports whether a key or a value begins as Confluent's framing does. JSON never begins so.
func IsFramed(data []byte) bool { return len(data) >= headerSize && data[0] == 0 }

// IsOutage reports whether an error comes from the registry. It then says nothing about a record, which must be tried again.
func IsOutage(err error) bool {
	fault, ok := errors.AsType[*recovery.Fault](err)
	return ok && (fault.Cause == recovery.RegistryUnreachable || fault.Cause == recovery.RegistryRefused)
}

// Decoder turns Avro keys and values into the text that package format reads. It is not safe for concurrent use.
type Decoder struct {
	// Registry may be nil.
	Registry *Registry

	reader     reader
	key, value []byte
}

// Decode returns the key and the value that a record would have had without Avro. They are valid until the next call.
// One that is not framed is returned as it is. The shapes are those that the writer gave them, or format.ShapeFinal if
// they are not known. No error quotes the record.
func (d *Decoder) Decode(ctx context.Context, key, value []byte, keyShape, valueShape format.Shape) (_, _ []byte, err error) {
	if IsFramed(value) {
		d.value, err = d.appendJSON(ctx, reuse(d.value), value, valueShape)
		value = d.value
	}
	// Without a registry, a key that begins with a zero byte may well be a number, beside a value that needs no key.
	if err == nil && IsFramed(key) && d.Registry != nil {
		d.key, err = d.appendJSON(ctx, reuse(d.key), key, keyShape)
		key = d.key
	}
	return key, value, err
}

func (d *Decoder) appendJSON(ctx context.Context, dst, data []byte, shape format.Shape) ([]byte, error) {
	if d.Registry == nil {
		return nil, ErrNoRegistry
	}
	s, err := d.Registry.schemaByID(ctx, int(binary.BigEndian.Uint32(data[1:])))
	if err != nil {
		return nil, err
	}
	switch {
	case shape == format.ShapeValue:
	case s.isTidemarkEnvelope():
		shape = format.ShapeTidemark
	default: // The record may be from before a change of the format.
		shape = format.ShapeFinal
	}
	d.reader.omitNulls = shape == format.ShapeValue || shape == format.ShapeTidemark
	value, err := d.reader.message(s, data[headerSize:])
	if err != nil {
		return nil, err
	}
	if dst == nil {
		dst = []byte{} // An empty string differs from no key and from a tombstone.
	}
	return shape.AppendJSON(dst, value)
}
