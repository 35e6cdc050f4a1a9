package kafka

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.BatchScaler = (*lease)(nil)

// EncodeAhead implements pipeline.AheadEncoder.
func (l *lease) EncodeAhead(ctx context.Context, _ int, events []pipeline.Event) {
	l.publisher.EncodeAhead(ctx, events)
}
