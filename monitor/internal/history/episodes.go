package history

import (
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// MaxEpisodes is how many episodes are kept.
	MaxEpisodes = 10
	// sameEpisodeWithin is how soon a fault of the same server must return to count as the same episode.
	sameEpisodeWithin = 10 * time.Second
	// noticedLateAfter is longer than the time between two statuses of a stream that works.
	noticedLateAfter = 5 * time.Second
)

// Episode is a time during which the stream had faults. One outage often shows several causes in turn.
type Episode struct {
	// Causes lists them in the order in which they first came. Runbook is that of the latest fault.
	Causes  []recovery.Cause `json:"causes"`
	Runbook string           `json:"runbook"`
	Began   time.Time        `json:"began"`
	Ended   time.Time        `json:"ended,omitzero"`
	Reopens int              `json:"reopens"`
}

func (h *History) recordFault(status pipeline.Status) {
	switch {
	case status.Cause == recovery.Starting:
	case status.Cause != "" && status.State != pipeline.StatePaused:
		h.Open(status.Cause, status.Brief)
	default:
		h.close()
		if status.Lag == 0 || status.Mark.Position != h.mark || status.State == pipeline.StatePaused {
			h.workedAt = time.Now()
		}
		h.mark = status.Mark.Position
	}
}

// Open returns the episode that a fault belongs to, and starts a new one if necessary.
func (h *History) Open(cause recovery.Cause, runbook string) *Episode {
	if n := len(h.Episodes); n == 0 || !h.Episodes[n-1].continuesWith(cause) {
		h.close()
		began := time.Now()
		// A server that hangs causes a fault only when a request times out, long after the stream has stood still.
		if !h.workedAt.IsZero() && time.Since(h.workedAt) > noticedLateAfter {
			began = h.workedAt
		}
		h.Episodes = append(last(h.Episodes, MaxEpisodes-1), Episode{Began: began.UTC()})
	}
	e := &h.Episodes[len(h.Episodes)-1]
	if !slices.Contains(e.Causes, cause) {
		e.Causes = append(slices.Clip(e.Causes), cause) // views share the old list
	}
	e.Runbook, e.Ended, h.workedAt = runbook, time.Time{}, time.Time{}
	return e
}

func (e *Episode) continuesWith(cause recovery.Cause) bool {
	if e.Ended.IsZero() {
		return true
	}
	ofSameServer := func(earlier recovery.Cause) bool { return serverOf(earlier) == serverOf(cause) }
	return time.Since(e.Ended) < sameEpisodeWithin && slices.ContainsFunc(e.Causes, ofSameServer)
}

// serverOf returns the first word of a cause, such as source or sink.
func serverOf(cause recovery.Cause) string {
	server, _, _ := strings.Cut(string(cause), "-")
	return server
}

func (h *History) close() {
	if n := len(h.Episodes); n > 0 && h.Episodes[n-1].Ended.IsZero() {
		h.Episodes[n-1].Ended = time.Now().UTC()
	}
}
