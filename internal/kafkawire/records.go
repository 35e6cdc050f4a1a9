package kafkawire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/segmentio/kafka-go/compress"
)

const (
	// MaxReadBytes bounds a reply, and a record once it is decompressed.
	MaxReadBytes = 64 << 20
	// inflatedBytes is how much of a compressed batch is held at a time, unless one record is larger.
	inflatedBytes = 8 << 20
	// recordHeadBytes is how much is read of a record that is too large. It covers the key of any usual record.
	recordHeadBytes = 64 << 10
)

// Stored is a record as it was read, without its headers.
type Stored struct {
	Offset int64
	// Epoch is the epoch of the leader that appended the record, or -1 if the service keeps none.
	Epoch int32
	// Producer is the id of the producer that wrote it, or -1 if that was not idempotent.
	Producer int64
	// Transactional says that it was written in a transaction.
	Transactional bool
	// TooLarge says that the record or its batch is larger than MaxReadBytes. Its Value is then empty, and its Key may be nil.
	TooLarge bool
	// Time is from the broker's clock if the topic's message.timestamp.type is LogAppendTime.
	Time       time.Time
	Key, Value []byte
	// headers are as the broker sent them, since few readers want any.
	headers []byte
}

// Header returns the value of the record's last header with that name, or nil.
func (r Stored) Header(name string) (value []byte) {
	c := cursor{rest: r.headers}
	for count := c.varint(); count > 0 && !c.bad; count-- {
		key := c.nullable(c.varint())
		if data := c.nullable(c.varint()); string(key) == name && !c.bad {
			value = data
		}
	}
	return value
}

// visitBatch calls visit for a batch's records at from or later. In a batch that inflates to more than inflatedBytes
// it may stop early once f has enough, and then returns the offset of the next record. Otherwise it returns 0.
func (f *fetchReply) visitBatch(batch []byte, from int64, visit func(Stored)) (stoppedAt int64, err error) {
	count, records := be.Uint32(batch[atCount:]), cursor{rest: batch[headerBytes:]}
	if codec := compress.Compression(be.Uint16(batch[atAttributes:]) & codecMask); codec != compress.None && count > 0 {
		if codec.Codec() == nil {
			return 0, errMalformed
		}
		inflating := codec.Codec().NewReader(bytes.NewReader(records.rest))
		defer func() { _ = inflating.Close() }() // Reading has reported any error.
		records.rest, err = io.ReadAll(io.LimitReader(inflating, inflatedBytes))
		if err != nil {
			return 0, fmt.Errorf("%w: %w", errMalformed, err)
		}
		if len(records.rest) == inflatedBytes {
			return f.visitStream(batch, io.MultiReader(bytes.NewReader(records.rest), inflating), from, visit)
		}
	}
	for range count {
		c := cursor{rest: records.take(records.varint())}
		r := parseRecordHead(batch, &c)
		r.Value = c.nullable(c.varint())
		r.headers = c.rest
		if c.bad {
			return 0, errMalformed
		}
		if r.Offset >= from {
			visit(r)
		}
	}
	return 0, nil
}

// visitStream is visitBatch for records that are decompressed one at a time.
func (f *fetchReply) visitStream(batch []byte, records io.Reader, from int64, visit func(Stored)) (stoppedAt int64, err error) {
	stream, visited := bufio.NewReaderSize(records, recordHeadBytes), int64(0)
	for range be.Uint32(batch[atCount:]) {
		size, err := binary.ReadVarint(stream)
		if err != nil || size <= 0 {
			return 0, errors.Join(errMalformed, err)
		}
		head, _ := stream.Peek(int(min(size, recordHeadBytes))) // The read below reports any error.
		r := parseRecordHead(batch, &cursor{rest: head})
		switch {
		case f.enough && visited >= inflatedBytes: // Each page decompresses the batch from its start, so these pages are large.
			return r.Offset, nil
		case r.Offset < from || size > MaxReadBytes:
			r.Key, r.Value, r.TooLarge = bytes.Clone(r.Key), []byte{}, true
			_, err = stream.Discard(int(size))
		default:
			r, err = readRecord(batch, stream, size)
		}
		if err != nil {
			return 0, errors.Join(errMalformed, err)
		}
		if r.Offset >= from {
			visit(r)
			visited += size
		}
	}
	return 0, nil
}

func readRecord(batch []byte, stream io.Reader, size int64) (Stored, error) {
	c := cursor{rest: make([]byte, size)}
	if _, err := io.ReadFull(stream, c.rest); err != nil {
		return Stored{}, err
	}
	r := parseRecordHead(batch, &c)
	r.Value = c.nullable(c.varint())
	r.headers = c.rest
	if c.bad {
		return r, io.ErrUnexpectedEOF
	}
	return r, nil
}

// parseRecordHead reads a record's fields up to and including its key.
func parseRecordHead(batch []byte, c *cursor) Stored {
	c.take(1) // the attributes
	millis := int64(be.Uint64(batch[atFirstTime:])) + c.varint()
	r := recordOf(batch, millis, c.varint())
	r.Key = c.nullable(c.varint())
	return r
}

// recordOf returns what a batch's header says about the record at an index.
func recordOf(batch []byte, millis, index int64) Stored {
	attributes := be.Uint16(batch[atAttributes:])
	if attributes&logAppendTimeBit != 0 {
		millis = int64(be.Uint64(batch[atMaxTime:]))
	}
	return Stored{
		Offset: int64(be.Uint64(batch)) + index, Epoch: epochOf(batch), Time: time.UnixMilli(millis),
		Producer: int64(be.Uint64(batch[atProducerID:])), Transactional: attributes&transactionalBit != 0,
	}
}

// visitUnread reports each offset of a batch that was too large to be received, given only its header.
func (f *fetchReply) visitUnread(batch []byte, header batchHeader, from int64, visit func(Stored)) (stoppedAt int64) {
	for offset := max(from, header.first); offset < header.next; offset++ {
		if f.enough {
			return offset
		}
		r := recordOf(batch, int64(be.Uint64(batch[atMaxTime:])), offset-header.first)
		r.Value, r.TooLarge = []byte{}, true
		visit(r)
	}
	return 0
}
