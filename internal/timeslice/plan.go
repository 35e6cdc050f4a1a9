package timeslice

import (
	"context"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

const (
	// headInterval is how often at most the source is asked for its newest change.
	headInterval = time.Second
	// maxStretch is how many times its planned size the current slice may turn out to have. If it has more, it is cut again.
	maxStretch = 4
)

// plan starts as many slices as the number of cursors and the length of the backlog allow. count is the size of the last reply.
func (r *Reader[C, R]) plan(ctx context.Context, count int) {
	now := time.Now()
	pace, known := r.meter.pace(r.config.SliceEvents / 8)
	if !known || (count < r.config.smallReply() && len(r.later) == 0 && r.joined == nil) || now.Before(r.notBefore) {
		r.tuner.restart()
		return
	}
	r.tuner.add(now, count, now.Sub(r.askedAt))
	// A slice is planned to fill two thirds of its share of the memory.
	share := r.config.MaxBytes / r.tuner.cursors
	events := float64(max(1, min(r.config.SliceEvents, share*2/3/pace.eventBytes)))
	if len(r.later) > 0 && pace.eventsBetween(r.lastTime, r.later[0].start) > maxStretch*events {
		r.discardLater()
	}
	most := r.tuner.cursors
	if most > 1 {
		most += r.config.OpenEarly
	}
	for len(r.later)+1 < most && int(r.reading.Load()) < most {
		start := r.nextStart(pace, events)
		if !r.hasBacklog(ctx, pace, start, events/2) {
			r.tuner.restart() // the end of a backlog says nothing about the number of cursors
			return
		}
		r.startSlice(start, pace.after(start, events), pace, share)
	}
}

// nextStart returns the time at which the last cursor is due to stop.
func (r *Reader[C, R]) nextStart(pace pace, events float64) checkpoint.Time {
	last := r.joined
	if len(r.later) > 0 {
		last = r.later[len(r.later)-1]
	}
	if last != nil && last.end > r.lastTime && (last != r.joined || pace.eventsBetween(r.lastTime, last.end) <= maxStretch*events) {
		return last.end
	}
	return pace.after(r.lastTime, events)
}

// hasBacklog reports whether the source has about so many events after a time.
func (r *Reader[C, R]) hasBacklog(ctx context.Context, pace pace, from checkpoint.Time, events float64) bool {
	if pace.eventsBetween(from, r.head) < events && time.Since(r.headAt) >= headInterval {
		head, err := r.config.Head(ctx)
		if err != nil { // the current cursor needs no answer, and reports a server that is down
			r.config.Log.Debug("the length of the backlog is not known", "error", err)
		}
		r.head, r.headAt = max(r.head, head), time.Now()
	}
	return pace.eventsBetween(from, r.head) >= events
}

func (r *Reader[C, R]) startSlice(start, end checkpoint.Time, pace pace, maxBytes int) {
	s := &slice[C, R]{start: start, end: end, replies: make(chan R, maxReplies), turn: make(chan struct{})}
	s.proceed = sync.OnceFunc(func() { close(s.turn) })
	r.later = append(r.later, s)
	r.reading.Add(1)
	r.background.Go(func() {
		s.err = s.read(r.lifetime, &r.config, pace, maxBytes)
		r.reading.Add(-1)
		close(s.replies)
	})
}

// Limit returns how many events to ask the current cursor for, if the caller would like size. It is fewer near the next slice.
func (r *Reader[C, R]) Limit(size int) int {
	switch pace, known := r.meter.pace(0); {
	case len(r.later) > 0 && known:
		return min(size, r.config.replyUntil(pace, r.lastTime, r.later[0].start))
	case r.tuner.cursors > 1:
		return min(size, r.config.largeReply())
	}
	return size
}
