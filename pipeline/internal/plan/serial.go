package plan

import (
	"sync/atomic"
	"time"
)

// SerialLimit limits the chunks of a sink that delivers one document at a time. A chunk commits only whole, and such a
// sink may take seconds for each document, so its chunks begin with one and grow only while they are quick. The zero
// value is ready, and is safe for concurrent use.
type SerialLimit struct{ size atomic.Int64 }

// Apply returns the size of the next chunk, which would be usual for another sink.
func (l *SerialLimit) Apply(usual int) int { return min(usual, max(1, int(l.size.Load()))) }

// Record notes that the sink took this long over a full chunk of a size.
func (l *SerialLimit) Record(size int, took time.Duration) {
	fitting := int64(chunkTime) * int64(size) / max(1, int64(took))
	l.size.Store(min(fitting, NextChunkSize(size, took)))
}
