package kafkawire

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/segmentio/kafka-go/compress"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// oneBatch returns a batch with a record of each size, whatever their sum.
func oneBatch(t testing.TB, codec compress.Compression, sizes ...int) []byte {
	var records []byte
	for i, size := range sizes {
		records = (&Record{Key: fmt.Append(nil, i), Value: make([]byte, size)}).appendTo(records, i)
	}
	data, err := pack(codec, new(bytes.Buffer), records)
	if err != nil {
		t.Fatal(err)
	}
	batch := Batch{Tags: make([]int, len(sizes)), data: data}
	batch.finishHeader(noProducer, -1, false)
	return data
}

func describeRecords(records []Stored) (text string) {
	for _, r := range records {
		text += fmt.Sprintf("(%d %s %d %t)", r.Offset, r.Key, len(r.Value), r.TooLarge)
	}
	return text
}

func TestABatchThatInflatesPastTheLimitIsReadInPages(t *testing.T) {
	batch := oneBatch(t, compress.Snappy, 1, MaxReadBytes, 2, inflatedBytes, 3)
	for _, want := range []struct {
		from, next int64
		records    string
	}{
		{0, 4, "(0 0 1 false)(1 1 0 true)(2 2 2 false)(3 3 8388608 false)"},
		{4, 5, "(4 4 3 false)"},
	} {
		page, err := (&fetchReply{batches: batch}).page(want.from)
		if got := describeRecords(page.Records); err != nil || got != want.records || page.Next != want.next || len(page.Holes) > 0 {
			t.Fatalf("from %d it read %s up to %d, with the holes %v (%v)", want.from, got, page.Next, page.Holes, err)
		}
	}
}

func TestABatchThatIsStoredPastTheLimitIsReported(t *testing.T) {
	batch := oneBatch(t, compress.None, MaxReadBytes)
	runScripted(t, func(s *scripted) {
		s.script(func(e exchange) outcome {
			if reply, ok := e.reply.(*kmsg.FetchResponse); ok {
				reply.Topics[0].Partitions[0].RecordBatches = batch
			}
			return replies
		})
		page, err := s.client.Read(s.Context(), firstPartition, 0, 0)
		if got := describeRecords(page.Records); err != nil || got != "(0  0 true)" || page.Next != 1 {
			s.Fatalf("it read %s up to %d (%v)", got, page.Next, err)
		}
	})
}
