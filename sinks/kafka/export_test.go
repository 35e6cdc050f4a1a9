package kafka

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/renewal"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Scanned returns how many of the checkpoint topic's offsets a read goes through.
func Scanned(ctx context.Context, s *Sink, stream string) (int64, error) {
	j, err := s.journal(stream)
	if err != nil {
		return 0, err
	}
	v, err := j.read(ctx)
	if err != nil {
		return 0, err
	}
	return v.End - v.from, nil
}

// Delude makes a holder believe that its lease is fresh, as if it were frozen just after checking.
func Delude(l pipeline.Lease) {
	now := renewal.Now()
	l.(*lease).renewed.Confirm(renewal.Instant{Monotonic: now.Monotonic.Add(time.Hour), Wall: now.Wall.Add(time.Hour)})
}

// Suspend leaves a holder's clocks as an hour's suspension of its machine would, straight after a heartbeat.
func Suspend(l pipeline.Lease) {
	now := renewal.Now()
	l.(*lease).renewed.Confirm(renewal.Instant{Monotonic: now.Monotonic.Add(time.Hour), Wall: now.Wall.Add(-time.Hour)})
}

// SetTransactionTimeout takes effect at the lease's first Fence.
func SetTransactionTimeout(l pipeline.Lease, d time.Duration) { l.(*lease).writer.timeout = d }

// SetMaxParked lowers the number of events that may be parked.
func SetMaxParked(l pipeline.Lease, n int) { l.(*lease).writer.maxParked = n }

// Flush sends what an attempt has buffered, which leaves its transaction open.
func Flush(ctx context.Context, a pipeline.Attempt) error { return a.(*attempt).writer.flush(ctx) }
