package kafka

import (
	"context"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/diskmap"
	"github.com/tidemark-cdc/tidemark/internal/leasetrust"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// TailLength returns how many of the checkpoint topic's offsets a read goes through.
func TailLength(ctx context.Context, s *Sink, stream string) (int64, error) {
	topic, err := s.ledgerOf(stream)
	if err != nil {
		return 0, err
	}
	tail, err := topic.Read(ctx)
	if err != nil {
		return 0, err
	}
	return tail.Extent.End - tail.From, nil
}

// PretendRenewed makes a holder believe that its lease is fresh, as if it had been frozen just after checking.
func PretendRenewed(l pipeline.Lease) {
	now := leasetrust.Now()
	l.(*lease).held.Trust.Record(leasetrust.Instant{Monotonic: now.Monotonic.Add(time.Hour), Wall: now.Wall.Add(time.Hour)}, nil)
}

// Suspend sets a holder's clocks as if its machine had been suspended for an hour, right after a heartbeat.
func Suspend(l pipeline.Lease) {
	now := leasetrust.Now()
	l.(*lease).held.Trust.Record(leasetrust.Instant{Monotonic: now.Monotonic.Add(time.Hour), Wall: now.Wall.Add(-time.Hour)}, nil)
}

// SetTransactionTimeout takes effect at the lease's first Fence.
func SetTransactionTimeout(l pipeline.Lease, d time.Duration) { l.(*lease).publisher.Timeout = d }

// SetReleaseTimeout sets how long Release tries to abort a transaction that the producer could not end.
func SetReleaseTimeout(l pipeline.Lease, d time.Duration) { l.(*lease).publisher.ReleaseTimeout = d }

// SetMaxParked lowers the number of events that may be parked.
func SetMaxParked(l pipeline.Lease, n int) { l.(*lease).publisher.MaxParked = n }

// Flush sends what the lease's attempt has buffered, and keeps its transaction open.
func Flush(ctx context.Context, l pipeline.Lease) error { return l.(*lease).publisher.Flush(ctx) }

// ShrinkComparisons makes a lease's comparisons keep that many bytes in memory, and read one page in each step. The
// function that it returns makes their indexes fail from then on, as a full disk would.
func ShrinkComparisons(l pipeline.Lease, memory int) (breakIndexes func()) {
	var made []*diskmap.Map
	all := l.(*lease).comparisons
	all.StepTime = 0
	all.NewMap = func() *diskmap.Map {
		made = append(made, diskmap.New(memory))
		return made[len(made)-1]
	}
	return func() {
		for _, m := range made {
			m.Close()
		}
	}
}

// HideFromProcess hides a sink's streams from the process's other sinks, as if they ran in another process.
func HideFromProcess(s *Sink) {
	for _, topic := range s.ledgers {
		topic.Close()
	}
}
