package ledger

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

const requestKey = "request"

// requestRecord is an operator's request to the holder. It has no epoch, because its writer has no lease.
type requestRecord struct {
	Format  int             `json:"format"`
	Stream  string          `json:"stream"`
	Request json.RawMessage `json:"request,omitempty"`
}

// requestCache holds the last request before the offset next, so that each poll fetches only what is new.
type requestCache struct {
	mu   sync.Mutex
	next int64
	last kafkawire.Stored
}

// Post stores a request in place of the last one.
func (t *Topic) Post(ctx context.Context, request json.RawMessage) error {
	return appendRecord(ctx, t, requestKey, requestRecord{Format: recordFormat, Stream: t.stream, Request: request})
}

// Posted returns the last request, or nil if there is none.
func (t *Topic) Posted(ctx context.Context) (json.RawMessage, error) {
	c := &t.requests
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == 0 {
		if exists, err := t.client.Exists(ctx, t.Name); err != nil || !exists {
			return nil, err
		}
	}
	extent, err := t.client.Scan(ctx, t.partition, c.next, 0, func(r kafkawire.Stored) {
		c.next = r.Offset + 1 // If this poll runs out of time, the next one continues from here.
		if string(r.Key) == requestKey {
			c.last = kafkawire.Stored{Offset: r.Offset, Key: []byte(requestKey), Value: slices.Clone(r.Value)}
		}
	})
	if errors.Is(err, kafkago.OffsetOutOfRange) || errors.Is(err, kafkago.UnknownTopicOrPartition) {
		c.next, c.last = 0, kafkawire.Stored{} // The topic was deleted.
	}
	if err != nil {
		return nil, err
	}
	c.next = max(c.next, extent.End)
	if len(c.last.Value) == 0 {
		return nil, nil
	}
	posted, err := decode[requestRecord](c.last, recordFormat)
	return posted.Request, err
}
