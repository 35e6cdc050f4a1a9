package kafkawire

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"
)

var errMalformed = errors.New("the broker's reply to a fetch is malformed")

// cursor reads the fields of a reply. A read past the end returns zero and sets bad.
type cursor struct {
	rest []byte
	bad  bool
}

func (c *cursor) take(n int64) []byte {
	if n < 0 || n > int64(len(c.rest)) {
		c.rest, c.bad = nil, true
		return nil
	}
	taken := c.rest[:n:n]
	c.rest = c.rest[n:]
	return taken
}

// fixed reads a signed big-endian integer of that many bytes.
func (c *cursor) fixed(size int64) (n int64) {
	for _, b := range c.take(size) {
		n = n<<8 | int64(b)
	}
	return n << (64 - 8*size) >> (64 - 8*size)
}

func (c *cursor) varint() int64 {
	n, size := binary.Varint(c.rest)
	c.take(int64(cmp.Or(size, -1))) // A size of 0 or less is an error.
	return n
}

// nullable reads a field whose length was just read.
func (c *cursor) nullable(length int64) []byte {
	if length == -1 {
		return nil
	}
	return c.take(length)
}

// compactLength reads a length in the encoding of flexible message versions. It is -1 for null.
func (c *cursor) compactLength() int64 {
	n, size := binary.Uvarint(c.rest)
	c.take(int64(cmp.Or(size, -1)))
	return int64(n) - 1
}

func (c *cursor) compactString() string { return string(c.nullable(c.compactLength())) }

func (c *cursor) skipTags() {
	for n := c.compactLength() + 1; n > 0 && !c.bad; n-- {
		c.compactLength()
		c.take(c.compactLength() + 1)
	}
}

// fetchReply is the reply to a fetch of one partition.
type fetchReply struct {
	code        int16
	end, stable int64
	aborted     []abortedTransaction
	batches     []byte
	throttle    time.Duration
	// cutShort says that the reply was too large, so that batches has only the start of its first batch.
	cutShort bool
	// enough makes visitRecords stop soon. sawMarker says that it has passed a transaction marker.
	enough, sawMarker bool
	// onBatch, if set, is called for each batch before its records are visited.
	onBatch func(batchHeader)
}

// batchHeader describes a batch that holds the offsets from first up to next, except any that compaction has removed.
type batchHeader struct {
	first, next int64
	epoch       int32
	// hidden says that its records are not visited, because they are a transaction's marker or are not committed.
	hidden bool
}

type abortedTransaction struct{ producer, first int64 }

// parseFetch reads the body of a reply of fetchVersion. kafka-go's own decoder hides where a batch
// ends once compaction has taken its last records.
func parseFetch(body []byte, cutShort bool) (f fetchReply, err error) {
	c := cursor{rest: body}
	f.throttle, f.cutShort = milliseconds(int32(c.fixed(4))), cutShort
	f.code = int16(c.fixed(2))
	c.take(4) // the session
	topics := c.fixed(4)
	switch {
	case !c.bad && f.code != 0:
		return f, nil
	case !c.bad && topics == 0:
		return f, errIncomplete
	}
	c.take(c.fixed(2)) // the topic
	c.take(4 + 4)      // the number of partitions, and the index of the only one
	f.code, f.end, f.stable = int16(c.fixed(2)), c.fixed(8), c.fixed(8)
	c.take(8) // the log's start
	for n := c.fixed(4); n > 0 && !c.bad; n-- {
		f.aborted = append(f.aborted, abortedTransaction{producer: c.fixed(8), first: c.fixed(8)})
	}
	size := c.fixed(4)
	if cutShort {
		size = min(size, headerBytes)
	}
	f.batches = c.nullable(size)
	if c.bad {
		return f, errMalformed
	}
	return f, nil
}

// visitRecords calls visit for the records at from or later. It skips transactional records, unless the fetch was
// read_committed and their transaction committed. It returns the offset at which to go on.
func (f *fetchReply) visitRecords(from int64, readCommitted bool, visit func(Stored)) (next int64, err error) {
	next = from
	markers := map[int64]int64{} // by producer, the offset of its last marker so far
	for rest := f.batches; len(rest) >= headerBytes && !f.enough; {
		size := atLeaderEpoch + int64(be.Uint32(rest[atLength:]))
		if f.cutShort {
			size = headerBytes
		}
		if size > int64(len(rest)) {
			break // A broker cuts the last batch short at the fetch's limit.
		}
		batch := rest[:size]
		rest = rest[size:]
		if size < headerBytes || batch[atMagic] != 2 || (!f.cutShort && be.Uint32(batch[atCRC:]) != crc32.Checksum(batch[atAttributes:], castagnoli)) {
			return next, errMalformed
		}
		base, producer := int64(be.Uint64(batch)), int64(be.Uint64(batch[atProducerID:]))
		header := batchHeader{first: base, next: base + int64(be.Uint32(batch[atLastDelta:])) + 1, epoch: epochOf(batch), hidden: true}
		switch attributes := be.Uint16(batch[atAttributes:]); {
		case attributes&controlBit != 0:
			markers[producer], f.sawMarker = base, true
		case attributes&transactionalBit != 0 && (!readCommitted || f.isAborted(producer, base, markers)):
		default:
			header.hidden = false
		}
		if f.onBatch != nil {
			f.onBatch(header)
		}
		var stoppedAt int64
		switch {
		case header.hidden:
		case f.cutShort:
			stoppedAt = f.visitUnread(batch, header, from, visit)
		default:
			stoppedAt, err = f.visitBatch(batch, from, visit)
		}
		if err != nil || stoppedAt > 0 {
			return max(next, stoppedAt), err
		}
		next = max(next, header.next)
	}
	return next, nil
}

func epochOf(batch []byte) int32 { return int32(be.Uint32(batch[atLeaderEpoch:])) }

// isAborted reports whether one of the producer's aborted transactions has begun and not yet ended.
func (f *fetchReply) isAborted(producer, offset int64, markers map[int64]int64) bool {
	marker, sawMarker := markers[producer]
	for _, a := range f.aborted {
		if a.producer == producer && a.first <= offset && (!sawMarker || a.first > marker) {
			return true
		}
	}
	return false
}
