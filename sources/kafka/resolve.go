package kafka

import (
	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.Resolver = (*feed)(nil)

// Scope implements pipeline.Resolver.
func (f *feed) Scope() pipeline.Namespace { return pipeline.Namespace{Database: f.config.Database} }

// Origin implements pipeline.Resolver. A topic does not say which MongoDB deployment its records came from.
func (*feed) Origin(checkpoint.Checkpoint) (cluster, database string) { return "", "" }
