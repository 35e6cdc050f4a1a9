package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/redact"
)

// This file describes each target in a stream's status: what has taken effect in it, and what is parked and why.

const (
	// sampledParkedPages bounds how many pages of parked events are read for their reasons, if the sink counts them itself.
	sampledParkedPages = 5
	maxReasonsOfTarget = 5
	// parkedSummaryMaxAge is how long a summary is reused while the number of parked events stays the same.
	parkedSummaryMaxAge = 30 * time.Second
)

// TargetStatus describes one target of a stream. Views are not among these.
type TargetStatus struct {
	Name string `json:"name"`
	// Applied counts the changes from the stream, and Copied the documents from copies and rebuilds. An event that was
	// parked counts only once a retry has applied it.
	Applied int64 `json:"applied"`
	Copied  int64 `json:"copied"`
	// Parked is the number of events that are parked for the target now.
	Parked int64 `json:"parked"`
	// Reasons has the most frequent reasons for parking. Its numbers add up to less than Parked if there are many
	// reasons or many thousands of events.
	Reasons []ParkedReason `json:"parked_reasons,omitempty"`
}

// ParkedReason is a kind of fault for which events are parked. It contains nothing from a document.
type ParkedReason struct {
	Reason string `json:"reason"`
	Events int64  `json:"events"`
}

// withCounts returns the status with the counts of its targets, and with totals that leave out what was parked.
func withCounts(status Status, ledger checkpoint.Ledger, p *plan.Plan) Status {
	counts := p.Counts.Plus(ledger.Counts())
	// A retry of an event that an earlier release has parked makes counts.Parked negative, since that release counted it.
	parked := checkpoint.Count{Applied: max(0, counts.Parked.Applied), Copied: max(0, counts.Parked.Copied)}
	total := notNegative(checkpoint.Count{Applied: ledger.Applied(), Copied: p.Copied}.Minus(parked))
	status.Applied, status.Copied = total.Applied, total.Copied
	for _, name := range slices.Sorted(maps.Keys(p.Targets)) {
		if state := p.Targets[name]; !state.View && !state.Retired {
			count := notNegative(counts.Targets[name])
			status.Targets = append(status.Targets, TargetStatus{Name: name, Applied: count.Applied, Copied: count.Copied})
		}
	}
	return status
}

// notNegative takes a deficit in one number from the other. A view's fill can park a row that is in its table already,
// and cannot tell whether a copy or a change has written that row.
func notNegative(c checkpoint.Count) checkpoint.Count {
	return checkpoint.Count{Applied: max(0, c.Applied+min(0, c.Copied)), Copied: max(0, c.Copied+min(0, c.Applied))}
}

// parkedSummary reads how many events are parked for each target, and why. It remembers the answer, because a monitor
// asks every few seconds. The zero value is ready for use, by any goroutine.
type parkedSummary struct {
	mu sync.Mutex
	// The summary was read at readAt, when the stream had total parked events and its plan had this revision.
	readAt          time.Time
	total, revision int64
	reasons         map[string]map[string]int64 // the number of events by target and reason
}

// addTo returns the status with the parked events of its targets. A target that the stream no longer fills is added if
// it has some. If they cannot be read, the warning says so, since the rest of the status is still right.
func (s *parkedSummary) addTo(ctx context.Context, status Status, sink Sink, record Record) Status {
	parker, ok := sink.(Parker)
	if !ok || record.Parked == 0 || len(record.Ledger) == 0 {
		return status
	}
	reasons, err := s.read(ctx, parker, status.Name, record)
	if err != nil {
		status.Warning = strings.TrimSpace(status.Warning + " The parked events could not be read: " + redact.Runbook(sinkFault(err)))
	}
	parked := map[string]int64{}
	for name, events := range record.ParkedByTarget {
		parked[targetOfEntry(name)] += events
	}
	if record.ParkedByTarget == nil {
		for name, byReason := range reasons {
			for _, events := range byReason {
				parked[name] += events
			}
		}
	}
	for name, events := range parked {
		i, found := slices.BinarySearchFunc(status.Targets, name, func(t TargetStatus, name string) int { return cmp.Compare(t.Name, name) })
		if !found {
			status.Targets = slices.Insert(status.Targets, i, TargetStatus{Name: name})
		}
		status.Targets[i].Parked, status.Targets[i].Reasons = events, mostFrequent(reasons[name])
	}
	return status
}

// read returns the number of parked events by target and reason. The caller must not change the result.
func (s *parkedSummary) read(ctx context.Context, parker Parker, stream string, record Record) (map[string]map[string]int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	revision := record.Ledger[0].Revision // a retry raises it, and may change the reasons
	if s.total == record.Parked && s.revision == revision && time.Since(s.readAt) < parkedSummaryMaxAge {
		return s.reasons, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	reasons := map[string]map[string]int64{}
	var last, read int64
	for pages := 0; read < record.Parked && (record.ParkedByTarget == nil || pages < sampledParkedPages); pages++ {
		page, err := parker.Parked(ctx, stream, last)
		if err != nil {
			return nil, fmt.Errorf("read the parked events: %w", err)
		}
		if len(page) == 0 {
			break
		}
		for _, entry := range page {
			target := targetOfEntry(entry.Target)
			if reasons[target] == nil {
				reasons[target] = map[string]int64{}
			}
			reasons[target][cmp.Or(redact.BadEvent(entry.Reason), "the sink or a projector rejects it")]++
		}
		last, read = page[len(page)-1].Number, read+int64(len(page))
	}
	s.readAt, s.total, s.revision, s.reasons = time.Now(), record.Parked, revision, reasons
	return reasons, nil
}

func mostFrequent(byReason map[string]int64) (reasons []ParkedReason) {
	for reason, events := range byReason {
		reasons = append(reasons, ParkedReason{Reason: reason, Events: events})
	}
	slices.SortFunc(reasons, func(a, b ParkedReason) int {
		return cmp.Or(cmp.Compare(b.Events, a.Events), cmp.Compare(a.Reason, b.Reason))
	})
	return reasons[:min(len(reasons), maxReasonsOfTarget)]
}
