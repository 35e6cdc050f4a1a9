package monitor

import (
	"context"
	"time"
)

const (
	holderPollInterval  = 5 * time.Second // a holder needs the sink only for parked events and gaps
	standbyPollInterval = 2 * time.Second
	oplogPollInterval   = 30 * time.Second
	pollTimeout         = 5 * time.Second
	// oplogMaxAge is how long a reading of the oldest entry is used. The oplog moves on while its server cannot be reached.
	oplogMaxAge = 2 * time.Minute
)

// poll is the state of one periodic request to a server. It never runs twice at once, and no request
// to the monitor waits for it.
type poll struct {
	running  bool
	due      time.Time
	answered time.Time
}

// refresh starts the polls that are due. The stream's hooks and requests to the monitor call it, so it needs no timer.
func (s *stream) refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.probe.Read != nil {
		every := holderPollInterval
		if s.role == roleStandby {
			every = standbyPollInterval
		}
		startPoll(s, &s.ledger, every, s.probe.Read, &s.stored)
	}
	if s.probe.Oldest != nil && (s.role == roleHolder || s.role == roleEnded) {
		startPoll(s, &s.oplog, oplogPollInterval, s.probe.Oldest, &s.oldest)
	}
}

// startPoll is called with the stream locked. A failure keeps the last answer; the stream reports its own faults.
func startPoll[T any](s *stream, p *poll, every time.Duration, get func(context.Context) (T, error), into *T) {
	if p.running || time.Now().Before(p.due) || s.ctx.Err() != nil {
		return
	}
	p.running, p.due = true, time.Now().Add(every)
	s.polls.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, pollTimeout)
		defer cancel()
		answer, err := get(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		p.running = false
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
