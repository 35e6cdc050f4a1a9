package pipeline

import "time"

const (
	// maxBatchScale keeps a stream of small documents within its bound on memory.
	maxBatchScale = 3
	// backlogAge is the age from which a change may wait a moment longer, so that a larger batch can form.
	backlogAge = time.Second
)

// BatchScaler is a Lease whose commits can be costly whatever they hold, as those into hundreds of Kafka partitions are.
// A stream that is behind then reads further ahead, and commits larger batches less often.
type BatchScaler interface {
	// BatchScale returns how many times the usual size the next batches should have. The stream allows from 1 to 3. It is
	// called concurrently with attempts, and must not block.
	BatchScale() int
}

// batchScale returns the factor for the size of the lanes' queue and batches. The streams of a source's partitions
// share one bound on memory, so theirs do not grow.
func (a *applier) batchScale() int {
	scaler, ok := a.lease.(BatchScaler)
	if !ok || a.stream.partitioned {
		return 1
	}
	return min(max(scaler.BatchScale(), 1), maxBatchScale)
}

// isBacklog reports whether the source has more changes ready after a span whose own are old.
func isBacklog(span Span) bool {
	n := len(span.Events)
	return n > 0 && !span.CaughtUp && time.Since(span.Events[n-1].Time) > backlogAge
}
