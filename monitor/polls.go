package monitor

import (
	"context"
	"time"
)

// This file asks a stream's servers for what its hooks do not report. It does so only while somebody reads the monitor,
// so that idle streams cost nothing.

const (
	holderPollInterval  = 5 * time.Second // a holder needs the sink only for parked events, gaps and views
	standbyPollInterval = 2 * time.Second
	oplogPollInterval   = 30 * time.Second
	pollTimeout         = 5 * time.Second
	// oplogMaxAge is how long the time of the oldest entry is trusted, because the oplog also advances during an outage.
	oplogMaxAge = 2 * time.Minute
	// watchedFor is how long the polls go on after a request. It is longer than a usual scrape interval.
	watchedFor = 90 * time.Second
	// firstAnswerWait is how long the first request after a longer time waits for the polls that it has started.
	firstAnswerWait = time.Second
)

// poll is the state of one periodic request to a server. It never runs twice at once.
type poll struct {
	// done is nil unless the request is running, and is closed when it ends.
	done     chan struct{}
	due      time.Time
	answered time.Time
}

func (s *stream) isWatched() bool { return time.Since(s.askedAt) < watchedFor }

// noteRequest records that somebody reads the stream, and starts the polls that are due. If nobody had for a while, so
// that the last answers are old, it returns the channels of the running polls.
func (s *stream) noteRequest() (awaited []chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasWatched := s.isWatched()
	s.askedAt = time.Now()
	s.startDuePolls()
	for _, p := range []*poll{&s.ledger, &s.oplog} {
		if !wasWatched && p.done != nil {
			awaited = append(awaited, p.done)
		}
	}
	return awaited
}

// refresh starts the streams' polls for a request. It waits for them, briefly, only after a time without requests.
func refresh(streams []*stream) {
	var awaited []chan struct{}
	for _, s := range streams {
		awaited = append(awaited, s.noteRequest()...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), firstAnswerWait)
	defer cancel()
	for _, done := range awaited {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// startDuePolls must be called with the stream locked. The stream's hooks and requests call it, so it needs no timer.
func (s *stream) startDuePolls() {
	if s.probe.Read != nil {
		every := holderPollInterval
		if s.role == roleStandby {
			every = standbyPollInterval
		}
		startPoll(s, &s.ledger, every, s.probe.Read, &s.stored)
	}
	if s.probe.Oldest != nil && s.role.reportsProgress() {
		startPoll(s, &s.oplog, oplogPollInterval, s.probe.Oldest, &s.oldest)
	}
}

// startPoll keeps the last answer after an error, because the stream reports its own faults.
func startPoll[T any](s *stream, p *poll, every time.Duration, get func(context.Context) (T, error), into *T) {
	if p.done != nil || time.Now().Before(p.due) || s.ctx.Err() != nil {
		return
	}
	p.done, p.due = make(chan struct{}), time.Now().Add(every)
	s.polls.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, pollTimeout)
		defer cancel()
		answer, err := get(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		close(p.done)
		p.done = nil
		if err == nil {
			*into, p.answered = answer, time.Now()
		}
	})
}

func (s *stream) stopPolling() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancel()
}
