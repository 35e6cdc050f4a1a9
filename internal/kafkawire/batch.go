package kafkawire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"
	"time"

	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/compress/snappy"

	"github.com/tidemark-cdc/tidemark/internal/format"
)

// The byte offsets of the fields in the header of a record batch (magic 2).
const (
	atLength        = 8
	atLeaderEpoch   = 12
	atMagic         = 16
	atCRC           = 17
	atAttributes    = 21
	atLastDelta     = 23
	atFirstTime     = 27
	atMaxTime       = 35
	atProducerID    = 43
	atProducerEpoch = 51
	atSequence      = 53
	atCount         = 57
	headerBytes     = 61
)

// A batch's attributes.
const (
	codecMask        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// kafka-go's default level gives up much of snappy's speed for a slightly smaller batch.
	fastSnappy = &snappy.Codec{Compression: snappy.FasterCompression}
)

// Record is a record to write. A nil Key or Value is Kafka's null.
type Record struct {
	Key, Value []byte
	Headers    []format.Header
	// Time is the record's timestamp. If it is zero, that is the time at which the record is sent.
	Time time.Time
	// sinceFirst is how many milliseconds Time is after that of its batch's first record.
	sinceFirst int64
}

// NoTag is the Tag for records that the caller need not trace back.
const NoTag = -1

// Batch is a run of records for one partition, encoded and compressed.
type Batch struct {
	Partition Partition
	// Tags holds the number that the caller passed to Buffer.Add with each record.
	Tags  []int
	data  []byte
	times batchTimes
	// acknowledged says that the broker has stored the batch. unanswered says that a request with it got no answer.
	acknowledged, unanswered bool
	// dropped counts the requests with it that a live broker has left unanswered.
	dropped int
	receipt *Receipt // nil unless the caller wants one
}

// Receipt tells where a record has been stored, once its Send has returned.
type Receipt struct{ offset int64 }

// Offset returns the record's offset, if the broker has told it. A nil Receipt has none. The first offset of a partition
// counts as unknown, since it cannot be told from a reply that leaves the field empty.
func (r *Receipt) Offset() (offset int64, known bool) {
	if r == nil {
		return 0, false
	}
	return r.offset, r.offset > 0
}

// batchTimes holds the first and the latest timestamp of a batch whose records all have their own, and is otherwise zero.
type batchTimes struct{ first, latest time.Time }

// HasOwnTimes reports whether the batch's records were given their timestamps.
func (b *Batch) HasOwnTimes() bool { return !b.times.first.IsZero() }

func signedVarintBytes(n int64) int { return (bits.Len64(uint64(n<<1^n>>63)|1) + 6) / 7 }

func varintBytes(n int) int { return (bits.Len64(uint64(n)<<1|1) + 6) / 7 }

// fieldBytes returns the encoded size of a field of n bytes. A null field has the size of an empty one.
func fieldBytes(n int) int { return varintBytes(n) + n }

func (r *Record) bodyBytes(index int) int {
	n := 1 + signedVarintBytes(r.sinceFirst) + varintBytes(index) + fieldBytes(len(r.Key)) + fieldBytes(len(r.Value)) + varintBytes(len(r.Headers))
	for _, h := range r.Headers {
		n += fieldBytes(len(h.Key)) + fieldBytes(len(h.Value))
	}
	return n
}

func (r *Record) appendTo(b []byte, index int) []byte {
	return r.appendHeaders(append(r.appendHead(b, index), r.Value...))
}

// parts returns a batch's first record in parts, so that a large value is not copied.
func (r *Record) parts() [][]byte {
	return [][]byte{r.appendHead(nil, 0), r.Value, r.appendHeaders(nil)}
}

// appendHead appends all that comes before the bytes of the value.
func (r *Record) appendHead(b []byte, index int) []byte {
	b = binary.AppendVarint(b, int64(r.bodyBytes(index)))
	b = binary.AppendVarint(append(b, 0), r.sinceFirst) // The 0 is for no attributes.
	b = binary.AppendVarint(b, int64(index))
	return appendLength(appendField(b, r.Key), r.Value)
}

func (r *Record) appendHeaders(b []byte) []byte {
	b = binary.AppendVarint(b, int64(len(r.Headers)))
	for _, h := range r.Headers {
		b = append(binary.AppendVarint(b, int64(len(h.Key))), h.Key...)
		b = appendField(b, h.Value)
	}
	return b
}

func appendField(b, field []byte) []byte { return append(appendLength(b, field), field...) }

func appendLength(b, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(b, -1)
	}
	return binary.AppendVarint(b, int64(len(field)))
}

// pack compresses encoded records into a batch, whose header finishHeader must complete. The batch stays
// uncompressed if that is smaller.
func pack(codec compress.Compression, scratch *bytes.Buffer, records ...[]byte) ([]byte, error) {
	used, size := compress.None, 0
	for _, part := range records {
		size += len(part)
	}
	if codec != compress.None {
		encoder := codec.Codec()
		if codec == compress.Snappy {
			encoder = fastSnappy
		}
		scratch.Reset()
		w := encoder.NewWriter(scratch)
		var err error
		for i := 0; i < len(records) && err == nil; i++ {
			_, err = w.Write(records[i])
		}
		if err = errors.Join(err, w.Close()); err != nil {
			return nil, fmt.Errorf("compress with %s: %w", codec, err)
		}
		if scratch.Len() < size {
			records, size, used = [][]byte{scratch.Bytes()}, scratch.Len(), codec
		}
	}
	data := make([]byte, headerBytes, headerBytes+size)
	for _, part := range records {
		data = append(data, part...)
	}
	be.PutUint16(data[atAttributes:], uint16(used))
	return data, nil
}

// producerEpoch identifies the writer of a batch. With noProducer, the broker cannot recognise a retry.
type producerEpoch struct {
	id    int64
	epoch int16
}

var noProducer = producerEpoch{id: -1, epoch: -1}

// finishHeader completes the batch's header. It is called only once, because a retry must send the same bytes.
func (b *Batch) finishHeader(producer producerEpoch, sequence int32, transactional bool) {
	d, times := b.data, b.times
	if !b.HasOwnTimes() {
		now := time.Now()
		times = batchTimes{first: now, latest: now}
	}
	be.PutUint32(d[atLength:], uint32(len(d)-atLeaderEpoch))
	be.PutUint32(d[atLeaderEpoch:], ^uint32(0))
	d[atMagic] = 2
	if transactional {
		d[atAttributes+1] |= transactionalBit
	}
	be.PutUint32(d[atLastDelta:], uint32(len(b.Tags)-1))
	be.PutUint64(d[atFirstTime:], uint64(times.first.UnixMilli()))
	be.PutUint64(d[atMaxTime:], uint64(times.latest.UnixMilli()))
	be.PutUint64(d[atProducerID:], uint64(producer.id))
	be.PutUint16(d[atProducerEpoch:], uint16(producer.epoch))
	be.PutUint32(d[atSequence:], uint32(sequence))
	be.PutUint32(d[atCount:], uint32(len(b.Tags)))
	be.PutUint32(d[atCRC:], crc32.Checksum(d[atAttributes:], castagnoli))
}
