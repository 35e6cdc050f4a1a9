package write

import (
	"context"
	"runtime/debug"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tidemark-cdc/tidemark/internal/mapper"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// The memory of what is read is bounded, but a document's rows can be far larger than the document. Such rows are held
// once, and all the lanes and sinks of a process share one budget for them.

const (
	// maxReusedBytes is the largest capacity that a buffer keeps for its next rows.
	maxReusedBytes = 2 * wire.MaxParamBytes
	// collectFrom is the size of rows for which garbage is collected before they are allocated and after they are used.
	// The collector would otherwise let the heap grow to twice their size.
	collectFrom = 32 << 20
	// maxBudgetWait bounds the wait for the budget. Whoever has it may be waiting in Postgres for one of our locks, and
	// Postgres cannot see that deadlock. It is better to use more memory than to hang.
	maxBudgetWait = 30 * time.Second
)

var largeRows = semaphore.NewWeighted(mapper.MaxRowsBytes)

// reserve waits until the buffer may grow by the size of a large document's rows.
func (buf *Buffer) reserve(bytes int) {
	for began := time.Now(); !buf.large && buf.reserved == 0 && time.Since(began) < maxBudgetWait; {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		if largeRows.Acquire(ctx, int64(bytes)) == nil {
			buf.reserved = int64(bytes)
		}
		cancel()
		if buf.waiting != nil {
			buf.waiting.Beat()
		}
	}
	buf.large = true
	if bytes >= collectFrom {
		debug.FreeOSMemory()
	}
}

// release gives back what reserve has taken. The buffer must no longer refer to the rows.
func (buf *Buffer) release() {
	if buf.reserved >= collectFrom {
		debug.FreeOSMemory()
	}
	if buf.reserved > 0 {
		largeRows.Release(buf.reserved)
	}
	buf.reserved, buf.large = 0, false
}
