package kafkawire

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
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
	// ByRequest says that the limit comes from the client's MaxRequestBytes, and not from the topic.
	ByRequest bool
}

func (e *TooLargeError) Error() string {
	if e.ByRequest {
		return fmt.Sprintf("its record for the topic %s takes %d bytes, and max_request_bytes leaves room for %d", e.Topic, e.Bytes, e.Limit)
	}
	return fmt.Sprintf("its record takes %d bytes, and max.message.bytes of the topic %s is %d", e.Bytes, e.Topic, e.Limit)
}

// TooLarge returns the error for a record of that size, which must be over the topic's limit.
func (t *Topic) TooLarge(bytes int) error {
	return &TooLargeError{Topic: t.Name, Bytes: bytes, Limit: t.MaxBatchBytes, ByRequest: t.limitedByRequest}
}

// Buffer gathers records into batches, in order. It does no I/O, and allocates once for each batch.
type Buffer struct {
	codec   compress.Compression
	open    map[Partition]*openBatch
	sealed  []*Batch
	bytes   int
	full    int // the size at which a batch takes no more records, whatever its topic allows
	scratch bytes.Buffer
}

type openBatch struct {
	// compressed holds the first records, which took inflated bytes, if compressEarly has made room. records has the rest.
	compressed, records []byte
	inflated            int
	tags                []int
	times               batchTimes
}

func (o *openBatch) bytes() int { return len(o.compressed) + len(o.records) }

// takes reports whether the batch can take a record and stay within the limit. It sets the record's place in time.
func (o *openBatch) takes(r *Record, limit int) bool {
	if r.Time.IsZero() != o.times.first.IsZero() {
		return false
	}
	if !r.Time.IsZero() {
		r.sinceFirst = r.Time.UnixMilli() - o.times.first.UnixMilli()
	}
	return headerBytes+o.bytes()+fieldBytes(r.bodyBytes(len(o.tags))) <= limit
}

var openBatches = sync.Pool{New: func() any { return new(openBatch) }}

// NewBuffer returns an empty buffer.
func NewBuffer(codec compress.Compression) *Buffer {
	return &Buffer{codec: codec, full: fullBatch, open: map[Partition]*openBatch{}}
}

// FitRequests makes each later batch of several records fit into a request of that size.
func (b *Buffer) FitRequests(bytes int) { b.full = min(fullBatch, bytes-requestOverhead) }

// Bytes returns the size of what the buffer holds.
func (b *Buffer) Bytes() int { return b.bytes }

// Add copies a record into the buffer. It returns a *TooLargeError for a record that the topic cannot take.
func (b *Buffer) Add(topic *Topic, partition int32, r Record, tag int) error {
	p := Partition{Topic: topic.Name, Index: partition}
	limit := min(topic.MaxBatchBytes, b.full)
	limit -= limit / 16 // The batch can grow if the broker compresses it again with another codec.
	o := b.open[p]
	if o != nil && !o.takes(&r, limit) && b.mayCompressEarly(topic, o, limit) {
		if err := b.compressEarly(o); err != nil {
			return err
		}
	}
	if o != nil && !o.takes(&r, limit) {
		if err := b.seal(p, o); err != nil {
			return err
		}
		o, r.sinceFirst = nil, 0
	}
	if o == nil {
		if headerBytes+fieldBytes(r.bodyBytes(0)) > limit {
			return b.AddAlone(topic, partition, r, tag)
		}
		o = openBatches.Get().(*openBatch)
		*o = openBatch{records: o.records[:0], tags: o.tags[:0], times: batchTimes{first: r.Time, latest: r.Time}}
		b.open[p] = o
	}
	b.bytes -= len(o.records)
	o.records = r.appendTo(o.records, len(o.tags))
	b.bytes += len(o.records)
	o.tags = append(o.tags, tag)
	if r.Time.After(o.times.latest) {
		o.times.latest = r.Time
	}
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

// packSingle makes a batch of one record and checks its compressed size. The broker applies its limit both to what it
// receives and to what it stores. With the topic's own codec those are the same, unless the record does not compress.
func (b *Buffer) packSingle(topic *Topic, r *Record) ([]byte, error) {
	var codec compress.Compression
	if codec.UnmarshalText([]byte(topic.Compression)) != nil { // With compression.type=producer, the broker keeps ours.
		codec = b.codec
	}
	if size := headerBytes + fieldBytes(r.bodyBytes(0)); codec == compress.None && size > topic.MaxBatchBytes {
		return nil, topic.TooLarge(size) // without a copy of the record
	}
	data, err := pack(codec, new(bytes.Buffer), r.parts()...)
	if err == nil && len(data) > topic.MaxBatchBytes {
		return nil, topic.TooLarge(len(data))
	}
	return data, err
}

// AddAlone is Add for a record that gets a batch of its own.
func (b *Buffer) AddAlone(topic *Topic, partition int32, r Record, tag int) error {
	p := Partition{Topic: topic.Name, Index: partition}
	if o := b.open[p]; o != nil {
		if err := b.seal(p, o); err != nil {
			return err
		}
	}
	data, err := b.packSingle(topic, &r)
	if err != nil {
		return err
	}
	b.sealed = append(b.sealed, &Batch{Partition: p, Tags: []int{tag}, data: data, times: batchTimes{first: r.Time, latest: r.Time}})
	b.bytes += len(data)
	return nil
}

// AddWithReceipt is AddAlone for a record whose offset the caller wants to know.
func (b *Buffer) AddWithReceipt(topic *Topic, partition int32, r Record) (*Receipt, error) {
	if err := b.AddAlone(topic, partition, r, NoTag); err != nil {
		return nil, err
	}
	batch := b.sealed[len(b.sealed)-1]
	batch.receipt = new(Receipt)
	return batch.receipt, nil
}

func (b *Buffer) seal(p Partition, o *openBatch) error {
	data, err := b.packOpen(o)
	if err != nil {
		return err
	}
	b.sealed = append(b.sealed, &Batch{Partition: p, Tags: slices.Clone(o.tags), data: data, times: o.times})
	b.bytes += len(data) - o.bytes()
	delete(b.open, p)
	openBatches.Put(o)
	return nil
}

// partitions returns the partitions that the buffer has records for. It may list one several times.
func (b *Buffer) partitions() []Partition {
	all := slices.Collect(maps.Keys(b.open))
	for _, batch := range b.sealed {
		all = append(all, batch.Partition)
	}
	return all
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
