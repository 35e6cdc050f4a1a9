// Package statusjson defines the JSON for a stream in `tidemark status --json` and in the monitor's /status. Scripts
// read it, so a field may be added but never renamed or removed.
package statusjson

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Stream is the JSON form of a pipeline.Status.
type Stream struct {
	Name     string               `json:"name"`
	State    pipeline.State       `json:"state"`
	Owner    string               `json:"owner"`
	Mark     Mark                 `json:"high_water_mark"`
	Lag      float64              `json:"lag_seconds"`
	Applied  int64                `json:"applied"`
	Copied   int64                `json:"copied"`
	Parked   int64                `json:"parked"`
	Runbook  string               `json:"runbook"`
	Cause    string               `json:"cause,omitempty"`
	Warning  string               `json:"warning,omitempty"`
	Lanes    int                  `json:"lanes"`
	Progress []pipeline.Progress  `json:"progress,omitempty"`
	Busy     []pipeline.BusyClaim `json:"busy,omitempty"`
	Gaps     []checkpoint.Gap     `json:"gaps,omitempty"`
	Counters map[string]int64     `json:"counters,omitempty"`

	Targets      []pipeline.TargetStatus `json:"targets"`
	Views        []pipeline.ViewStatus   `json:"views,omitempty"`
	Skipped      []pipeline.SkippedEvent `json:"skipped,omitempty"`
	SkippedCount int64                   `json:"skipped_count,omitempty"`
}

// Mark is the high-water mark. Its fields are empty for a stream that has none.
type Mark struct {
	Token       string `json:"token"`
	ClusterTime string `json:"cluster_time"`
	Time        string `json:"time"`
}

// Of converts a status to its JSON form.
func Of(s pipeline.Status) Stream {
	stream := Stream{
		Name: s.Name, State: s.State, Owner: s.Owner, Lag: s.Lag.Round(time.Millisecond).Seconds(), Applied: s.Applied,
		Copied: s.Copied, Parked: s.Parked, Progress: s.Walks, Views: s.Views, Skipped: s.Skipped, SkippedCount: s.SkippedCount,
		Runbook: s.Runbook, Cause: string(s.Cause), Warning: s.Warning, Lanes: s.Lanes, Busy: s.Busy, Gaps: s.Gaps, Counters: s.Counters,
		Targets: append([]pipeline.TargetStatus{}, s.Targets...),
	}
	if mark := s.Mark; !mark.Position.IsZero() {
		// A checkpoint that was set by time has no token. It gets the prefix that all tokens of that time share, so
		// that the values of this field always sort in stream order.
		token, _, _ := strings.Cut(cmp.Or(mark.Token, fmt.Sprintf("82%016X", uint64(mark.Time))), ".")
		stream.Mark = Mark{Token: token, ClusterTime: mark.Time.String(), Time: mark.Time.Wall().Format(time.RFC3339)}
	}
	return stream
}
