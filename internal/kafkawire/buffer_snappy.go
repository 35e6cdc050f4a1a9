package kafkawire

import (
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go/compress"
)

// A request carries one batch for each partition, so a partition that needs several batches takes as many round trips.
// A topic's limit applies to a batch as it is compressed. Kafka's snappy format is a header and then independent blocks,
// so a batch that has reached the limit can compress what it has, and go on taking records.

const (
	snappyHeaderBytes = 16
	// maxInflation bounds a batch before compression, as a multiple of its limit. A consumer may decompress it whole.
	maxInflation = 6
	// minEarlyBytes is the least that is worth compressing early.
	minEarlyBytes = 64 << 10
)

// mayCompressEarly reports whether compressEarly would make room in a batch. It would not if the broker stores the batch
// with another codec, or with none.
func (b *Buffer) mayCompressEarly(topic *Topic, o *openBatch, limit int) bool {
	keepsSnappy := b.codec == compress.Snappy && (topic.Compression == "producer" || topic.Compression == "snappy")
	return keepsSnappy && len(o.records) >= minEarlyBytes && o.inflated+len(o.records)+limit <= maxInflation*limit
}

// compressEarly moves a batch's records to its compressed part. Records that do not compress grow by a few bytes in each
// block, which is far less than the margin that Add leaves.
func (b *Buffer) compressEarly(o *openBatch) error {
	if len(o.records) == 0 {
		return nil
	}
	b.scratch.Reset()
	w := fastSnappy.NewWriter(&b.scratch)
	_, writeErr := w.Write(o.records)
	if err := errors.Join(writeErr, w.Close()); err != nil {
		return fmt.Errorf("compress with snappy: %w", err)
	}
	blocks := b.scratch.Bytes()
	if len(o.compressed) > 0 {
		blocks = blocks[snappyHeaderBytes:]
	}
	b.bytes += len(blocks) - len(o.records)
	o.compressed, o.inflated, o.records = append(o.compressed, blocks...), o.inflated+len(o.records), o.records[:0]
	return nil
}

// packOpen is pack for an open batch, of which a part may be compressed already.
func (b *Buffer) packOpen(o *openBatch) ([]byte, error) {
	if len(o.compressed) == 0 {
		return pack(b.codec, &b.scratch, o.records)
	}
	if err := b.compressEarly(o); err != nil {
		return nil, err
	}
	data, err := pack(compress.None, nil, o.compressed)
	if err == nil {
		be.PutUint16(data[atAttributes:], uint16(compress.Snappy))
	}
	return data, err
}
