package kafkawire

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"testing"

	"github.com/segmentio/kafka-go/compress"
)

func TestABatchIsLimitedByItsCompressedSize(t *testing.T) {
	const records, limit = 3000, 1 << 20
	for name, c := range map[string]struct {
		topicCodec     string
		random, wanted int // the bytes of each value that do not compress, and the number of batches
	}{
		"records that compress":          {"producer", 100, 1},
		"records that do not":            {"producer", 1000, 4},
		"a topic that stores them plain": {"uncompressed", 100, 4},
	} {
		buffer, topic := NewBuffer(compress.Snappy), &Topic{Name: "t", MaxBatchBytes: limit, Compression: c.topicCodec}
		var values [][]byte
		for i := range records {
			values = append(values, make([]byte, 1000))
			_, _ = rand.Read(values[i][:c.random]) // It never fails.
			if err := buffer.Add(topic, 0, Record{Key: fmt.Append(nil, i), Value: values[i]}, i); err != nil {
				t.Fatal(err)
			}
		}
		batches, err := buffer.Take()
		if err != nil || len(batches) != c.wanted {
			t.Fatalf("%s: got %d batches and %v, want %d", name, len(batches), err, c.wanted)
		}
		read := 0
		for _, batch := range batches {
			batch.finishHeader(noProducer, -1, false)
			reply := fetchReply{batches: batch.data}
			_, err := reply.visitRecords(0, false, func(r Stored) {
				if string(r.Key) == fmt.Sprint(read) && bytes.Equal(r.Value, values[read]) {
					read++
				}
			})
			if err != nil || len(batch.data) > limit {
				t.Fatalf("%s: a batch of %d bytes gave %v", name, len(batch.data), err)
			}
		}
		if read != records {
			t.Errorf("%s: %d records were read back, want %d", name, read, records)
		}
	}
}
