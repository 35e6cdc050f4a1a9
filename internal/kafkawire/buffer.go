package kafkawire

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/segmentio/kafka-go/compress"
)

// fullBatch bounds a batch even if its topic would take a larger one. Consumers fetch about this much
// of a partition at a time.
const fullBatch = 1 << 20

// TooLargeError says that a record is larger than its topic allows, even in a batch of its own.
type TooLargeError struct {
	Topic        string
	Bytes, Limit int
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("its record takes %d bytes, and max.message.bytes of the topic %s is %d", e.Bytes, e.Topic, e.Limit)
}

// Buffer gathers records into batches, in order. It does no I/O, and allocates once for each batch.
type Buffer struct {
	codec   compress.Compression
	open    map[Partition]*openBatch
	sealed  []*Batch
	bytes   int
	scratch bytes.Buffer
}

type openBatch struct {
	records    []byte
	count, tag int
}

var openBatches = sync.Pool{New: func() any { return new(openBatch) }}

// NewBuffer returns an empty buffer.
func NewBuffer(codec compress.Compression) *Buffer {
	return &Buffer{codec: codec, open: map[Partition]*openBatch{}}
}

// Bytes returns the size of what the buffer holds.
func (b *Buffer) Bytes() int { return b.bytes }

// Add copies a record into the buffer. It returns a *TooLargeError for a record that the topic cannot take.
func (b *Buffer) Add(topic *Topic, partition int32, r Record, tag int) error {
	p := Partition{Topic: topic.Name, Index: partition}
	limit := topic.batchLimit()
	o := b.open[p]
	if o != nil && headerBytes+len(o.records)+fieldBytes(r.bodyBytes(o.count)) > limit {
		if err := b.seal(p, o); err != nil {
			return err
		}
		o = nil
	}
	if o == nil {
		if headerBytes+fieldBytes(r.bodyBytes(0)) > limit {
			return b.addSingle(topic, p, r, tag)
		}
		o = openBatches.Get().(*openBatch)
		o.records, o.count, o.tag = o.records[:0], 0, tag
		b.open[p] = o
	}
	b.bytes -= len(o.records)
	o.records = r.appendTo(o.records, o.count)
	b.bytes += len(o.records)
	o.count++
	return nil
}

// Check returns the *TooLargeError that Add would return for the record, if any.
func (b *Buffer) Check(topic *Topic, r *Record) error {
	if headerBytes+fieldBytes(r.bodyBytes(0)) <= topic.MaxBatchBytes {
		return nil
	}
	_, err := b.packSingle(topic, r)
	return err
}

func (t *Topic) batchLimit() int {
	limit := min(t.MaxBatchBytes, fullBatch)
	return limit - limit/16 // The batch can grow if the broker compresses it again with another codec.
}

// packSingle makes a batch of one record and checks its compressed size. The broker applies its limit both to what it
// receives and to what it stores. With the topic's own codec those are the same, unless the record does not compress.
func (b *Buffer) packSingle(topic *Topic, r *Record) ([]byte, error) {
	var codec compress.Compression
	if codec.UnmarshalText([]byte(topic.Compression)) != nil { // With compression.type=producer, the broker keeps ours.
		codec = b.codec
	}
	data, err := pack(r.appendTo(nil, 0), codec, new(bytes.Buffer))
	if err == nil && len(data) > topic.MaxBatchBytes {
		return nil, &TooLargeError{Topic: topic.Name, Bytes: len(data), Limit: topic.MaxBatchBytes}
	}
	return data, err
}

func (b *Buffer) addSingle(topic *Topic, p Partition, r Record, tag int) error {
	data, err := b.packSingle(topic, &r)
	if err != nil {
		return err
	}
	b.sealed = append(b.sealed, &Batch{Partition: p, Count: 1, Tag: tag, data: data})
	b.bytes += len(data)
	return nil
}

func (b *Buffer) seal(p Partition, o *openBatch) error {
	data, err := pack(o.records, b.codec, &b.scratch)
	if err != nil {
		return err
	}
	b.sealed = append(b.sealed, &Batch{Partition: p, Count: o.count, Tag: o.tag, data: data})
	b.bytes += len(data) - len(o.records)
	delete(b.open, p)
	openBatches.Put(o)
	return nil
}

// Take empties the buffer and returns its batches, each partition's in order.
func (b *Buffer) Take() ([]*Batch, error) {
	defer b.Reset()
	for p, o := range b.open {
		if err := b.seal(p, o); err != nil {
			return nil, err
		}
	}
	return b.sealed, nil
}

// Reset empties the buffer.
func (b *Buffer) Reset() {
	clear(b.open)
	b.sealed, b.bytes = nil, 0
}
