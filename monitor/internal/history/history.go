// Package history keeps a stream's recent lag, throughput and faults, for the status page's charts.
package history

import (
	"math"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// These constants limit what is kept.
const (
	Span        = 15 * time.Minute
	pointEvery  = 5 * time.Second
	MaxPoints   = int(Span / pointEvery)
	MaxEpisodes = 10
	// sameEpisodeWithin is how soon a fault must return to count as the same episode.
	sameEpisodeWithin = 10 * time.Second
)

// Point is the time in seconds since 1970, the highest lag in seconds since the last point, and the changes and
// documents per second. Points are only appended, so a view can share them.
type Point [3]float64

// Episode is a time during which one fault lasted.
type Episode struct {
	Cause   recovery.Cause `json:"cause"`
	Runbook string         `json:"runbook"`
	Began   time.Time      `json:"began"`
	Ended   time.Time      `json:"ended,omitzero"`
	Reopens int            `json:"reopens"`
}

// History holds the points and episodes of one stream. It is not safe for concurrent use.
type History struct {
	Points   []Point
	Episodes []Episode // oldest first

	since  time.Time // when the interval of the next point began
	count  int64
	maxLag time.Duration
}

// Record adds a status to the history. Its Brief must already be redacted.
func (h *History) Record(status pipeline.Status) {
	switch status.Cause {
	case "":
		h.close()
	case recovery.Starting:
		return
	default:
		h.Open(status.Cause, status.Brief)
	}
	if status.Lanes == 0 {
		return
	}
	now, count := time.Now(), status.Applied+status.Copied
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

// Open returns the episode that a fault belongs to, and starts a new one if necessary.
func (h *History) Open(cause recovery.Cause, runbook string) *Episode {
	if n := len(h.Episodes); n > 0 {
		if e := &h.Episodes[n-1]; e.Cause == cause && (e.Ended.IsZero() || time.Since(e.Ended) < sameEpisodeWithin) {
			e.Runbook, e.Ended = runbook, time.Time{}
			return e
		}
	}
	h.close()
	h.Episodes = append(last(h.Episodes, MaxEpisodes-1), Episode{Cause: cause, Runbook: runbook, Began: time.Now().UTC()})
	return &h.Episodes[len(h.Episodes)-1]
}

func (h *History) close() {
	if n := len(h.Episodes); n > 0 && h.Episodes[n-1].Ended.IsZero() {
		h.Episodes[n-1].Ended = time.Now().UTC()
	}
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

func rounded(x float64) float64 { return math.Round(x*100) / 100 }
