package monitor

import (
	"context"
	"time"
)

const (
	holderReads  = 5 * time.Second // a holder lacks only the parked events and the gaps
	standbyReads = 2 * time.Second
	oplogReads   = 30 * time.Second
	askTimeout   = 5 * time.Second
	// oplogMemory is how long the oldest entry is believed. The oplog moves on while its server cannot be asked.
	oplogMemory = 2 * time.Minute
)

// question is one thing that a server is asked now and then, never twice at once and never while a request
// to the monitor waits.
type question struct {
	open     bool
	due      time.Time
	answered time.Time
}

// refresh asks what is due. The stream's hooks and the monitor's requests call it, so nothing runs between them.
func (s *stream) refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.probe.Read != nil {
		every := holderReads
		if s.role == roleStandby {
			every = standbyReads
		}
		ask(s, &s.ledger, every, s.probe.Read, &s.stored)
	}
	if s.probe.Oldest != nil && (s.role == roleHolder || s.role == roleEnded) {
		ask(s, &s.oplog, oplogReads, s.probe.Oldest, &s.oldest)
	}
}

// ask is called with the stream locked. A failure keeps the last answer; the stream reports its own faults.
func ask[T any](s *stream, q *question, every time.Duration, get func(context.Context) (T, error), into *T) {
	if q.open || time.Now().Before(q.due) || s.ctx.Err() != nil {
		return
	}
	q.open, q.due = true, time.Now().Add(every)
	s.asking.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, askTimeout)
		defer cancel()
		answer, err := get(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		q.open = false
		if err == nil {
			*into, q.answered = answer, time.Now()
		}
	})
}

func (s *stream) stopAsking() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancel()
}
