package kafka

import "github.com/tidemark-cdc/tidemark/pipeline"

// ShrinkComparisons makes a lease's comparisons keep that many bytes in memory, and read one page in each step.
func ShrinkComparisons(l pipeline.Lease, memory int) {
	all := l.(*lease).writer.comparisons
	all.indexMemory, all.readingTime = memory, 0
}
