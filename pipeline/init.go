package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

var errStarted = errors.New("it has a checkpoint already; to move that, set it to a time")

// Init stores a new stream's first checkpoint, where the source's options say, and applies nothing.
// It refuses a stream that has one.
func Init(ctx context.Context, name string, source Source, sink Sink, options ...Option) (checkpoint.Checkpoint, error) {
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return checkpoint.Checkpoint{}, err
	}
	start, err := s.init(ctx)
	if err != nil {
		return checkpoint.Checkpoint{}, fmt.Errorf("stream %s: %w", name, err)
	}
	return start, nil
}

func (s *stream) init(ctx context.Context) (start checkpoint.Checkpoint, err error) {
	record, err := s.read(ctx)
	if err == nil && len(record.Ledger) > 0 {
		err = errStarted
	}
	if err != nil {
		return start, err
	}
	start, err = s.feed.Start(ctx)
	if err != nil {
		return start, sourceFault(err)
	}
	return start, s.overwrite(ctx, nil, checkpoint.NewLedger(start, s.Lanes), nil, report{State: StateStopped})
}
