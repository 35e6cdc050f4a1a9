package scenarios

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tidemark-cdc/tidemark/integration"
)

// topicImage is a topic of one partition. Its values are text, so that a fixture can be read.
type topicImage struct {
	Name    string
	Config  map[string]*string
	Records []recordImage
	// End is the offset after the last record or commit marker.
	End int64
}

type recordImage struct {
	Offset        int64
	Transactional bool `json:",omitempty"`
	Key           string
	Value         *string
	Headers       []kgo.RecordHeader `json:",omitempty"`
}

// restoreTopic gives each record its original offset, because a checkpoint topic's records refer to each other by
// offset, and a reader's checkpoint refers to its topic. An offset without a record belongs to a commit marker.
func (e *env) restoreTopic(image topicImage) {
	e.t.Helper()
	ctx, plain, transactional := e.t.Context(), e.newKafkaClient(), e.newKafkaClient(kgo.TransactionalID("restore-"+image.Name))
	admin := kadm.NewClient(plain)
	_, err := admin.CreateTopic(ctx, 1, 1, image.Config, image.Name)
	e.must(err)
	next, open := int64(0), false
	reach := func(offset int64) {
		if open && next < offset {
			e.must(transactional.EndTransaction(ctx, kgo.TryCommit))
			open = false
		}
		integration.Eventually(e.t, fmt.Sprintf("%s to reach the offset %d", image.Name, offset), func() error {
			ends, err := admin.ListEndOffsets(ctx, image.Name)
			if end, _ := ends.Lookup(image.Name, 0); err != nil || ends.Error() != nil || end.Offset != offset {
				return fmt.Errorf("it ends at %d: %w", end.Offset, err)
			}
			return nil
		})
	}
	for _, r := range image.Records {
		reach(r.Offset)
		record, client := &kgo.Record{Topic: image.Name, Key: []byte(r.Key), Headers: r.Headers}, plain
		if r.Value != nil {
			record.Value = []byte(*r.Value)
		}
		if r.Transactional {
			client = transactional
		}
		if r.Transactional && !open {
			e.must(transactional.BeginTransaction())
			open = true
		}
		e.must(client.ProduceSync(ctx, record).FirstErr())
		next = r.Offset + 1
	}
	reach(image.End)
}
