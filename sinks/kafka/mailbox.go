package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.Mailbox = (*Sink)(nil)

// mailbox follows a checkpoint topic for its last request, so that each look costs one fetch of what is new.
type mailbox struct {
	mu   sync.Mutex
	next int64
	last *kafkawire.Stored
}

// Post implements pipeline.Mailbox. It creates the checkpoint topic if that is missing.
func (s *Sink) Post(ctx context.Context, stream string, request json.RawMessage) error {
	if err := s.Create(ctx, stream); err != nil {
		return err
	}
	j, err := s.journal(stream)
	if err != nil {
		return err
	}
	value, err := json.Marshal(letter{Format: storedFormat, Stream: stream, Request: request})
	if err != nil {
		return err
	}
	_, err = s.client.Append(ctx, j.partition, kafkawire.Record{Key: []byte(requestKey), Value: value})
	return fault(err)
}

// Posted implements pipeline.Mailbox.
func (s *Sink) Posted(ctx context.Context, stream string) (json.RawMessage, error) {
	j, err := s.journal(stream)
	if err != nil {
		return nil, err
	}
	request, err := j.posted(ctx)
	return request, fault(err)
}

func (j *journal) posted(ctx context.Context) (json.RawMessage, error) {
	m := &j.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.next == 0 {
		if exists, err := j.client.Exists(ctx, j.partition.Topic); err != nil || !exists {
			return nil, err
		}
	}
	extent, err := j.client.Scan(ctx, j.partition, m.next, 0, func(r kafkawire.Stored) {
		m.next = r.Offset + 1 // so that a first look which runs out of time is not begun again
		if string(r.Key) == requestKey {
			m.last = &kafkawire.Stored{Offset: r.Offset, Key: []byte(requestKey), Value: append([]byte(nil), r.Value...)}
		}
	})
	if errors.Is(err, kafkago.OffsetOutOfRange) || errors.Is(err, kafkago.UnknownTopicOrPartition) {
		m.next, m.last = 0, nil // the topic was deleted
	}
	if err != nil {
		return nil, err
	}
	m.next = max(m.next, extent.End)
	if m.last == nil || m.last.Value == nil {
		return nil, nil
	}
	posted, err := decode[letter](*m.last)
	return posted.Request, err
}
