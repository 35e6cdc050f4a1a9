package monitor

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// This file has what a program tells the monitor about itself: reloads, streams that go away, and its exit.

const (
	// pagePollInterval is how often an open page asks for /history. page.js has the same number.
	pagePollInterval = 2 * time.Second
	// pageOpenFor is how long after its last request a page counts as open.
	pageOpenFor = 3 * pagePollInterval
)

// reloadState describes the last time that the program read its configuration.
type reloadState struct {
	// at and succeededAt are zero until Reloaded is called, and until it is called with no error.
	at, succeededAt time.Time
	failure         string
}

// Reloaded records that the program has read its configuration, and err says why that could not be applied. The page,
// /status and the metrics show the error until the next call with nil. Its text is served, so it must hold no secret.
func (m *Monitor) Reloaded(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reload.at = time.Now()
	if err != nil {
		m.reload.failure = err.Error()
		return
	}
	m.reload.failure, m.reload.succeededAt = "", m.reload.at
}

func (m *Monitor) lastReload() reloadState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.reload
}

// ReportFailure shows a stream for which the program cannot call Run, such as one whose source has no client yet. It is
// shown as stopped until it is run or removed. The error's text is served, so it must hold no secret.
func (m *Monitor) ReportFailure(name string, err error) {
	fault := recovery.Classify(err, recovery.Misconfigured)
	s := m.add(context.Background(), hooks.Probe[pipeline.Status]{Stream: name})
	s.ended(hooks.Failure{Cause: fault.Cause, Message: fault.Error(), Advice: fault.Advice()}, false)
}

// Remove stops showing the stream that Run was given this name for, and the streams of its partitions. Call it after Run
// has returned, for a stream that will not run again. Without it, one that has halted or failed is still shown.
func (m *Monitor) Remove(name string) {
	for _, s := range m.sorted() {
		if s.probe.Stream == name || (s.probe.Partition && strings.HasPrefix(s.probe.Stream, name+"/")) {
			m.remove(s)
		}
	}
}

// AwaitPages gives the open pages time to fetch a halt. Call it before the program stops serving. It waits for about three
// seconds if a page is open and a stream has halted or failed, and otherwise returns at once.
func (m *Monitor) AwaitPages(ctx context.Context) {
	m.mu.Lock()
	pageIsOpen := time.Since(m.pageAskedAt) < pageOpenFor
	m.mu.Unlock()
	hasEnded := func(v view) bool { return v.role == roleEnded || v.State == pipeline.StateHalted }
	if pageIsOpen && slices.ContainsFunc(m.views(), hasEnded) {
		_ = sleep.For(ctx, pagePollInterval+time.Second) // if ctx ends, the program is in a hurry
	}
}
