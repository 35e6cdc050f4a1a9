package pipeline

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// ReadParked yields the entries of a stream's dead letter queue in order, and stops after an error. It needs no
// running process.
func ReadParked(ctx context.Context, name string, sink Sink) iter.Seq2[Parked, error] {
	return func(yield func(Parked, error) bool) {
		parker, more := sink.(Parker)
		for after := int64(0); more; {
			page, err := parker.Parked(ctx, name, after)
			if err != nil {
				yield(Parked{}, fmt.Errorf("stream %s: read the parked events: %w", name, err))
				return
			}
			for _, p := range page {
				after = p.Number
				if !yield(p, nil) {
					return
				}
			}
			more = len(page) > 0
		}
	}
}

// RetryParked applies the parked events with these numbers, or all of them, at the stream's present position.
// Events that are still bad stay parked.
func RetryParked(ctx context.Context, name string, source Source, sink Sink, numbers []int64, options ...Option) error {
	return unpark(ctx, plan.KindRetry, name, source, sink, numbers, options)
}

// DropParked discards the parked events with these numbers, or all that are parked now, and records the gap.
func DropParked(ctx context.Context, name string, source Source, sink Sink, numbers []int64, options ...Option) error {
	return unpark(ctx, plan.KindDrop, name, source, sink, numbers, options)
}

func unpark(ctx context.Context, kind plan.Kind, name string, source Source, sink Sink, numbers []int64, options []Option) error {
	s, err := newStream(name, source, sink, options)
	if err != nil {
		return err
	}
	request := plan.NewRequest(kind, nil)
	request.Entries.Numbers = numbers
	var count int
	var last Parked
	unknown := slices.Clone(numbers)
	for p, err := range ReadParked(ctx, name, sink) {
		if err != nil {
			return err
		}
		if request.Entries.Has(p.Number) {
			count, last = count+1, p
			unknown = slices.DeleteFunc(unknown, func(n int64) bool { return n == p.Number })
		}
	}
	switch {
	case len(unknown) > 0:
		return fmt.Errorf("stream %s has no parked event with the number %d", name, unknown[0])
	case count == 0:
		return nil
	case s.copier == nil:
		return fmt.Errorf("stream %s: its source cannot read a document again", name)
	case kind == plan.KindDrop:
		request.Entries.Through = last.Number
		request.Effect = fmt.Sprintf("Parked events were dropped: %d, the last being %s. Their changes never take effect.", count, &last.Event)
	}
	r := &streamRunner{stream: s}
	return r.runRequest(ctx, request)
}
