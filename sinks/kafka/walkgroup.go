package kafka

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.WalkGrouper = (*Sink)(nil)

// GroupsWalks implements pipeline.WalkGrouper.
func (*Sink) GroupsWalks(string) bool { return true }

// compareChunk compares each walk's part of a chunk with that walk's topics.
func (a *attempt) compareChunk(ctx context.Context, events []pipeline.Event) error {
	for chunk := range pipeline.SplitByWalk(events) {
		if err := a.comparisons.CompareChunk(ctx, a.tx, *chunk[0].Walk, chunk); err != nil {
			return err
		}
	}
	return nil
}
