package kafka

import (
	"context"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

// This file has what pipeline.Pause and pipeline.Forget need of the sink.

var (
	_ pipeline.Lister    = (*Sink)(nil)
	_ pipeline.Forgetter = (*lease)(nil)
)

// StreamsUnder implements pipeline.Lister. A sink with a CheckpointTopic has only one stream.
func (s *Sink) StreamsUnder(ctx context.Context, name string) (names []string, err error) {
	if s.invalid != nil || s.config.CheckpointTopic != "" {
		return nil, s.invalid
	}
	topics, err := s.cluster.Client.List(ctx, nil)
	if err != nil {
		return nil, publisher.Fault(err)
	}
	for topic := range topics {
		rest, fits := strings.CutPrefix(topic, defaultName(name+"/"))
		if !fits || !strings.HasSuffix(rest, ledger.CheckpointSuffix) {
			continue
		}
		stream, err := s.cluster.StreamOf(ctx, topic) // several streams' names can give one topic's name
		if err != nil {
			return nil, publisher.Fault(err)
		}
		if strings.HasPrefix(stream, name+"/") {
			names = append(names, stream)
		}
	}
	return names, nil
}

// Forget implements pipeline.Forgetter. The checkpoint topic stays, because it has the stream's epoch.
func (l *lease) Forget(ctx context.Context) error { return l.publisher.Forget(ctx) }
