package main

import (
	"context"
	"fmt"
)

const hugeNote = 5_000_000 - orderBytes

var (
	memoryGoal     = atMost(150).sharedAs("peak MiB with small documents")
	sameMemoryGoal = atMost(1.25)
	hugeMemoryGoal = atMost(300).sharedAs("peak MiB with any documents")
)

// hugeCount gives 355 MB by default: more than the goal, so that holding all of it would show.
func hugeCount(events int) int { return max(1, events/700) }

var hugeDocumentsCase = benchCase{
	name: "memory-5mb", rounds: memoryRounds, measure: measureHugeDocuments,
	about: func(events int) string {
		return fmt.Sprintf("%d documents of 5 MB, copied and then each given a tiny update", hugeCount(events))
	},
}

// After the copy the backlog is a few kilobytes and only the lookups are large.
func measureHugeDocuments(ctx context.Context, r *round) ([]figure, error) {
	count := hugeCount(r.events)
	if err := r.beginCopy(ctx, count, hugeNote); err != nil {
		return nil, err
	}
	copied, err := r.copy(ctx, count)
	if err != nil {
		return nil, err
	}
	if err := r.updateOrders(ctx, count); err != nil {
		return nil, err
	}
	used, err := r.drain(ctx, count)
	if err != nil {
		return nil, err
	}
	return []figure{
		peakMemory("copy: peak MiB", copied, hugeMemoryGoal),
		seconds("copy: seconds", copied),
		peakMemory("updates: peak MiB", used, hugeMemoryGoal),
		seconds("updates: seconds", used),
		{name: "updates: CPU seconds", value: used.CPU.Seconds(), decimals: 1},
	}, nil
}
