package kafka

import "github.com/tidemark-cdc/tidemark/pipeline"

// ShrinkComparisons makes a lease's comparisons keep that many bytes in memory, and read one page in each step.
func ShrinkComparisons(l pipeline.Lease, memory int) {
	all := l.(*lease).writer.comparisons
	all.indexMemory, all.readingTime = memory, 0
}

// BreakIndexes makes the index of each of a lease's comparisons fail from now on, as a full disk would.
func BreakIndexes(l pipeline.Lease) {
	for _, c := range l.(*lease).writer.comparisons.byTarget {
		c.index.close()
	}
}

// HideFromProcess makes a sink's streams as unknown to the process's other sinks as those of another process are.
func HideFromProcess(s *Sink) { s.leave() }
