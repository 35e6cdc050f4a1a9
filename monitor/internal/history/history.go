// Package history keeps a stream's recent lag, throughput and faults for the status page, and estimates when its walks end.
package history

import (
	"math"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// These constants limit what is kept.
const (
	Span       = 15 * time.Minute
	pointEvery = 5 * time.Second
	MaxPoints  = int(Span / pointEvery)
)

// Point is the time in seconds since 1970, the highest lag in seconds since the last point, and the changes and
// documents per second. Points are only appended, so a view can share them.
type Point [3]float64

// History holds the points and episodes of one stream. It is not safe for concurrent use.
type History struct {
	Points   []Point
	Episodes []Episode // oldest first

	since  time.Time // when the interval of the next point began
	count  int64
	maxLag time.Duration

	// workedAt is when the stream was last seen to be caught up or to move its mark. It is zero during a fault.
	workedAt time.Time
	mark     checkpoint.Position
	walks    walkSpeed
}

// Record adds a status to the history. Its Brief must already be redacted.
func (h *History) Record(status pipeline.Status) {
	h.recordFault(status)
	if status.Lanes == 0 || status.Cause == recovery.Starting {
		return
	}
	now, count := time.Now(), status.Applied+status.Copied
	h.walks.record(now, status.Walks)
	h.maxLag = max(h.maxLag, status.Lag)
	if !h.since.IsZero() {
		elapsed := now.Sub(h.since)
		if elapsed < pointEvery {
			return
		}
		rate := float64(max(0, count-h.count)) / elapsed.Seconds()
		h.Points = append(last(h.Points, MaxPoints-1), Point{float64(now.Unix()), rounded(h.maxLag.Seconds()), rounded(rate)})
	}
	h.since, h.count, h.maxLag = now, count, 0
}

// Interrupt says that the stream's status is not known for now, so that nothing is derived from this time later.
func (h *History) Interrupt() {
	h.close()
	*h = History{Points: h.Points, Episodes: h.Episodes}
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

func rounded(x float64) float64 { return math.Round(x*100) / 100 }
