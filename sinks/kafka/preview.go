package kafka

import (
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/publisher"
)

// NewPreview implements pipeline.Previewer. The functions of Project are called, and their records are not published.
func (s *Sink) NewPreview(pipeline.Bid) (pipeline.PreviewFunc, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	return publisher.NewPreview(s.projectors)
}
