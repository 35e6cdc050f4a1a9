package postgres

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file lets one attempt serve the walks of many small tables.

var (
	_ pipeline.WalkGrouper = (*Sink)(nil)
	_ pipeline.GroupWalker = (*attempt)(nil)
)

// GroupsWalks implements pipeline.WalkGrouper. Only mirrors are grouped, because a Go projector may rely on the targets
// before it being complete.
func (s *Sink) GroupsWalks(target string) bool {
	_, isMirror := s.targets[target].(*mirrorTarget)
	return isMirror
}

// BeginWalks records all the walks in one round trip.
func (a *attempt) BeginWalks(ctx context.Context, walks []pipeline.Walk) error {
	return a.do(ctx, func(c *call) error {
		if err := c.ledger.BeginWalks(ctx, walks); err != nil {
			return err
		}
		for _, walk := range walks {
			if t, ok := a.sink.targets[walk.Target].(*mirrorTarget); ok {
				if err := t.prepareForWalk(ctx, c, walk); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// afterChunks calls afterChunk for each walk that has events in a chunk.
func (c *call) afterChunks(ctx context.Context, events []pipeline.Event) error {
	for chunk := range pipeline.SplitByWalk(events) {
		if t := c.sink.targets[chunk[0].Walk.Target]; t != nil {
			if err := t.afterChunk(ctx, c, chunk); err != nil {
				return err
			}
		}
	}
	return nil
}

// comparesSeveralWalks reports whether the events are a chunk of more than one walk that compares.
func comparesSeveralWalks(events []pipeline.Event) bool {
	return len(events) > 0 && events[0].Walk != events[len(events)-1].Walk && events[0].Walk.Mode.Compares()
}

// projectEachWalk projects each walk's part of a chunk in a call of its own, since a call has one comparison.
func (a *attempt) projectEachWalk(ctx context.Context, events []pipeline.Event) error {
	for chunk := range pipeline.SplitByWalk(events) {
		if err := a.Project(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}
