package kafkawire

import (
	"bytes"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	kafka "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/internal/format"
)

func TestKeysGoToTheJavaClientsPartitions(t *testing.T) {
	for _, c := range []struct {
		key       string
		hash      int32 // as the Java client computes it
		partition int32
	}{{"21", -973932308, 0}, {"foobar", -790332482, 0}, {"abc", 479470107, 3}, {`{"id":"7"}`, 1919452811, 5}} {
		if got := (&Topic{Partitions: 6}).PartitionOf([]byte(c.key)); got != c.partition {
			t.Errorf("%s goes to partition %d, want %d", c.key, got, c.partition)
		}
		const many = 100_003
		if got, want := (&Topic{Partitions: many}).PartitionOf([]byte(c.key)), c.hash&math.MaxInt32%many; got != want {
			t.Errorf("of %d partitions, %s goes to %d, want %d", many, c.key, got, want)
		}
	}
}

// franz-go has an independent port of the Java client's partitioner.
func TestPartitionsMatchAnotherClient(t *testing.T) {
	random, other := rand.NewChaCha8([32]byte{}), kgo.StickyKeyPartitioner(nil).ForTopic("t")
	for i := range 100_000 {
		key, topic := make([]byte, i%67), Topic{Partitions: 1 + i%50}
		_, _ = random.Read(key) // It never fails.
		if got, want := topic.PartitionOf(key), other.Partition(&kgo.Record{Key: key}, topic.Partitions); int(got) != want {
			t.Fatalf("of %d partitions, %x goes to %d, want %d", topic.Partitions, key, got, want)
		}
	}
}

func TestErrorsNameTheACL(t *testing.T) {
	for want, err := range map[string]*Error{
		`Kafka rejected Write on the transactional id "x": `: {Code: kafka.TransactionalIDAuthorizationFailed, Op: OpTransaction, Name: "x"},
		`Kafka rejected Read on the group "x": `:             {Code: kafka.GroupAuthorizationFailed, Op: opGroup, Name: "x"},
		`Kafka rejected IdempotentWrite on the cluster: `:    {Code: kafka.ClusterAuthorizationFailed, Op: OpIdempotentWrite},
	} {
		if !strings.HasPrefix(err.Error(), want) {
			t.Errorf("the error is %q, want it to begin with %q", err, want)
		}
	}
}

func TestAddingARecordAllocatesNothing(t *testing.T) {
	buffer, topic := NewBuffer(compress.Snappy), &Topic{Name: "t", Partitions: 1, MaxBatchBytes: fullBatch}
	record := Record{Key: []byte("key"), Value: make([]byte, 500)}
	allocations := testing.AllocsPerRun(10_000, func() {
		if err := buffer.Add(topic, topic.PartitionOf(record.Key), record, 0); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 0 {
		t.Fatalf("%v allocations for each record", allocations)
	}
}

func batchOf(t testing.TB, codec compress.Compression, records ...Record) []byte {
	buffer := NewBuffer(codec)
	for _, r := range records {
		if err := buffer.Add(&Topic{MaxBatchBytes: fullBatch}, 0, r, 0); err != nil {
			t.Fatal(err)
		}
	}
	batches, err := buffer.Take()
	if err != nil {
		t.Fatal(err)
	}
	var data []byte
	for _, b := range batches {
		b.finishHeader(producerEpoch{id: 7}, 0, true)
		data = append(data, b.data...)
	}
	return data
}

func FuzzRecordsReadBackAsWritten(f *testing.F) {
	f.Add([]byte("key"), bytes.Repeat([]byte("value"), 40), uint8(2))
	f.Add([]byte{}, make([]byte, 64), uint8(0))
	f.Fuzz(func(t *testing.T, key, value []byte, codec uint8) {
		written := []Record{{Key: key, Value: value, Headers: []format.Header{{Key: string(key)}}}, {Key: value}}
		reply := fetchReply{batches: batchOf(t, compress.Compression(codec%5), written...)}
		var read []Stored
		_, err := reply.visitRecords(0, true, func(s Stored) { read = append(read, s) })
		if err != nil || !slices.EqualFunc(written, read, func(w Record, r Stored) bool {
			return bytes.Equal(w.Key, r.Key) && bytes.Equal(w.Value, r.Value) && (w.Value == nil) == (r.Value == nil)
		}) {
			t.Fatalf("wrote %v, read %v (%v)", written, read, err)
		}
	})
}

func FuzzParseFetch(f *testing.F) {
	for codec := compress.None; codec <= compress.Zstd; codec++ {
		batch := batchOf(f, codec, Record{Key: []byte("k"), Value: make([]byte, 200)}, Record{})
		head := be.AppendUint32(make([]byte, 10), 1)    // one topic
		head = append(head, make([]byte, 2+8+2+3*8)...) // its partition, with no error
		head = append(be.AppendUint32(head, 1), make([]byte, 16)...)
		f.Add(append(be.AppendUint32(head, uint32(len(batch))), batch...), int64(1))
	}
	f.Fuzz(func(t *testing.T, body []byte, from int64) {
		parseMetadata(body) // It must not panic or hang.
		reply, err := parseFetch(bytes.Clone(body), false)
		if err != nil {
			return
		}
		if b := reply.batches; len(b) >= headerBytes { // The checksum would reject every mutation otherwise.
			be.PutUint32(b[atLength:], uint32(len(b)-atLeaderEpoch))
			be.PutUint32(b[atCRC:], crc32.Checksum(b[atAttributes:], castagnoli))
		}
		next, _ := reply.visitRecords(from, true, func(s Stored) {
			if s.Offset < from {
				t.Errorf("offset %d is before %d", s.Offset, from)
			}
		})
		if next < from {
			t.Errorf("the scan went back from %d to %d", from, next)
		}
	})
}
