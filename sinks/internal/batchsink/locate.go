package batchsink

import "github.com/tidemark-cdc/tidemark/pipeline"

// Locate implements pipeline.Locator. The ledger is all that the binary needs to reach.
func (s *sink[T]) Locate(stream string) pipeline.Location {
	if locator, ok := s.Ledger.(pipeline.Locator); ok {
		return locator.Locate(stream)
	}
	return pipeline.Location{}
}

func (misconfigured) Locate(string) pipeline.Location { return pipeline.Location{} }
