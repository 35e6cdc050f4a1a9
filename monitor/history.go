package monitor

import (
	"math"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	chartSpan   = 15 * time.Minute
	pointEvery  = 5 * time.Second
	maxPoints   = int(chartSpan / pointEvery)
	maxEpisodes = 10
	// relapse is how soon a fault must return to count as the same episode.
	relapse = 10 * time.Second
)

// point is the time in seconds since 1970, the worst lag in seconds since the last point, and the changes and
// documents a second. Points are only appended, so a view can share them.
type point [3]float64

// episode is a time during which one cause stood.
type episode struct {
	Cause   recovery.Cause `json:"cause"`
	Runbook string         `json:"runbook"`
	Began   time.Time      `json:"began"`
	Ended   time.Time      `json:"ended,omitzero"`
	Reopens int            `json:"reopens"`
}

type history struct {
	points   []point
	episodes []episode // oldest first

	since time.Time // of the next point
	count int64
	worst time.Duration
}

func (h *history) note(status pipeline.Status) {
	switch status.Cause {
	case "":
		h.close()
	case recovery.Starting:
		return
	default:
		h.open(hooks.Failure{Cause: status.Cause, Message: status.Brief})
	}
	if status.Lanes == 0 {
		return
	}
	now, count := time.Now(), status.Applied+status.Copied
	h.worst = max(h.worst, status.Lag)
	if !h.since.IsZero() {
		elapsed := now.Sub(h.since)
		if elapsed < pointEvery {
			return
		}
		rate := float64(max(0, count-h.count)) / elapsed.Seconds()
		h.points = append(last(h.points, maxPoints-1), point{float64(now.Unix()), rounded(h.worst.Seconds()), rounded(rate)})
	}
	h.since, h.count, h.worst = now, count, 0
}

// open returns the episode that a trouble belongs to.
func (h *history) open(trouble hooks.Failure) *episode {
	runbook := withoutTokens(trouble.Message)
	if n := len(h.episodes); n > 0 {
		if e := &h.episodes[n-1]; e.Cause == trouble.Cause && (e.Ended.IsZero() || time.Since(e.Ended) < relapse) {
			e.Runbook, e.Ended = runbook, time.Time{}
			return e
		}
	}
	h.close()
	h.episodes = append(last(h.episodes, maxEpisodes-1), episode{Cause: trouble.Cause, Runbook: runbook, Began: time.Now().UTC()})
	return &h.episodes[len(h.episodes)-1]
}

func (h *history) close() {
	if n := len(h.episodes); n > 0 && h.episodes[n-1].Ended.IsZero() {
		h.episodes[n-1].Ended = time.Now().UTC()
	}
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

func rounded(x float64) float64 { return math.Round(x*100) / 100 }
