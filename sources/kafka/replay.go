package kafka

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const maxFoundBytes = 8 << 20

// Replay implements pipeline.Replayer. It starts after the last drop or rename, since no document
// outlives one.
func (f *feed) Replay(ctx context.Context, at checkpoint.Checkpoint, cursor []byte, limit int) (chunk pipeline.Chunk, err error) {
	end, err := decodeState(at.Notes)
	if err != nil {
		return chunk, err
	}
	from, err := f.replayStart(ctx, end, cursor)
	if err != nil {
		return chunk, err
	}
	s := f.replaying
	f.replaying, f.chunked = nil, true
	if s == nil || s.at != from {
		// A truncation halts the stream itself. Once an operator has moved the stream back, the replay follows it.
		cut, truncated, err := f.findTruncation(ctx, from)
		if err != nil {
			return chunk, err
		}
		if truncated {
			from = from.jump(cut)
		}
		s = f.newScanner(from, checkpoint.Position{}, true) // in no generation, so that a record keeps its position
	}
	chunk.Events, chunk.Bytes, err = s.replay(ctx, end.Next, limit)
	if err != nil {
		return chunk, err
	}
	chunk.Cursor, chunk.Last = s.at.encode(), s.at.Next >= end.Next
	if !chunk.Last {
		f.replaying = s
	}
	return chunk, nil
}

// replayStart returns where a replay up to end continues. If the cursor's topic has been replaced, it starts over.
func (f *feed) replayStart(ctx context.Context, end readState, cursor []byte) (from readState, err error) {
	if cursor != nil {
		from, err = decodeState(cursor)
		if err != nil {
			return from, err
		}
	}
	if from.Source != end.Source {
		from = readState{Version: stateVersion, Source: end.Source}
	}
	floor := end.Floor
	if f.source.earliest && cursor == nil {
		first, err := f.client.Start(ctx, f.partition)
		if err != nil {
			return from, classify(err)
		}
		floor = max(floor, first)
	}
	from.Partitions, from.Tombstones.Accepted = end.Partitions, end.Tombstones.Accepted
	if from.Next < floor {
		from = from.jump(floor)
	}
	return from, nil
}

func (s *scanner) replay(ctx context.Context, end int64, limit int) ([]pipeline.Event, int, error) {
	if s.at.Next >= end {
		return nil, 0, nil
	}
	err := s.fetch(ctx, hurriedWait) // a new leader's log may not be stable that far yet
	if kafkawire.Throttled(err) && ctx.Err() == nil {
		return nil, 0, nil
	}
	if err != nil {
		return nil, 0, err
	}
	return s.take(ctx, end, limit)
}

// newLenientScanner returns a scanner that reads the stream's earlier records again from an offset. It is for a caller that
// applies none of them, so it accepts that compaction has removed deletes.
func (f *feed) newLenientScanner(stream readState, offset int64, base checkpoint.Position) *scanner {
	from := readState{Source: stream.Source, Partitions: stream.Partitions, Next: offset}
	from.Tombstones.Accepted = acceptance{Before: noEnd, At: math.MaxInt64}
	return f.newScanner(from, base, true)
}

// Find implements pipeline.Replayer. A log has no index, so it reads all of the partition.
func (f *feed) Find(ctx context.Context, at checkpoint.Checkpoint, _ string, ids []bson.RawValue) (map[string]bson.Raw, int, error) {
	end, err := decodeState(at.Notes)
	if err != nil {
		return nil, 0, err
	}
	first, err := f.client.Start(ctx, f.partition)
	if err != nil {
		return nil, 0, classify(err)
	}
	// Each of the _ids had an event in the log. So one that is not found stays in the map as nil, which means that its
	// state is unknown. Only a delete removes it.
	found, keys, size := map[string]bson.Raw{}, make([]string, len(ids)), 0
	for i, id := range ids {
		key, err := bsonjson.AppendKey(nil, id)
		if err != nil {
			return nil, 0, fmt.Errorf("read a parked event's _id: %w", err)
		}
		keys[i], found[string(key)] = string(key), nil
	}
	deleted := map[string]bool{}
	for s := f.newLenientScanner(end, max(first, end.Floor), at.Position); s.at.Next < end.Next; {
		events, _, err := s.replay(ctx, end.Next, maxSpanEvents)
		if err != nil {
			return nil, 0, err
		}
		for i := range events {
			e := &events[i]
			state := e.After()
			if was, asked := found[e.Key]; asked && (state != nil || e.Op == pipeline.OpDelete || e.Defect != nil) {
				// After an update that lacks its document, the earlier states are out of date.
				found[e.Key], deleted[e.Key], size = bytes.Clone(state), e.Op == pipeline.OpDelete, size+len(state)-len(was)
			}
			for size > maxFoundBytes && len(keys) > 1 {
				last := keys[len(keys)-1]
				keys = keys[:len(keys)-1]
				if !slices.Contains(keys, last) {
					size -= len(found[last])
					delete(found, last)
				}
			}
		}
	}
	maps.DeleteFunc(found, func(key string, _ bson.Raw) bool { return deleted[key] })
	return found, len(keys), nil
}
