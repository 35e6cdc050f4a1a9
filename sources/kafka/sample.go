package kafka

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.Sampler = (*feed)(nil)

// Sample implements pipeline.Sampler. It returns each document's last change among the partition's last records before the
// mark, if that is a delete or has the whole document.
func (f *feed) Sample(ctx context.Context, mark checkpoint.Checkpoint, _ string, limit int) (sample []pipeline.Event, whole bool, err error) {
	end, err := decodeState(mark.Notes)
	if err != nil {
		return nil, false, err
	}
	first, err := f.client.Start(ctx, f.partition)
	if err != nil {
		return nil, false, classify(err)
	}
	first = max(first, end.Floor)
	from := max(first, end.Next-int64(limit))
	places, size := map[string]int{}, 0
	scanner := f.newLenientScanner(end, from, mark.Position)
	for scanner.at.Next < end.Next && size < maxFoundBytes {
		events, bytes, err := scanner.replay(ctx, end.Next, maxSpanEvents)
		if err != nil {
			return nil, false, err
		}
		size += bytes
		for _, e := range events {
			if at, seen := places[e.Key]; seen {
				sample[at] = e
			} else {
				places[e.Key], sample = len(sample), append(sample, e)
			}
		}
	}
	documents := len(sample)
	sample = slices.DeleteFunc(sample, func(e pipeline.Event) bool { return e.Defect != nil || (e.After() == nil && e.Op != pipeline.OpDelete) })
	return sample, from == first && scanner.at.Next >= end.Next && len(sample) == documents, nil
}
