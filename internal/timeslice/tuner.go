package timeslice

import "time"

const (
	// maxAutoCursors is the most that the tuner tries.
	maxAutoCursors = 8
	// minGain is how much faster one more cursor must make the reading, to be kept.
	minGain = 1.1
	// minWaiting is the share of its time that the caller must spend waiting for replies, for one more cursor to be tried.
	minWaiting = 0.1
	// maxRest is the most periods between two trials.
	maxRest = 32
)

// tuner chooses the number of cursors. It measures the rate of events over a period, tries one cursor more or fewer for
// the next period, and keeps the smaller number unless the larger is clearly faster. So it backs off whether the limit
// is the sink, the server's cores or the network.
type tuner struct {
	cursors int
	fixed   bool
	// A period has minEvents, and eventsPerCursor more for each cursor after the first.
	minEvents, eventsPerCursor int

	// These describe the period so far. began is zero between periods.
	began  time.Time
	events int
	waited time.Duration

	// During a trial, previous is the number of cursors before it, and previousRate the events a second that they read.
	previous     int
	previousRate float64
	step         int // +1 or -1, the direction of the next trial
	// After a trial has failed, rest periods pass until the next. That grows with each failure in a row.
	rest, lastRest int
}

// newTuner makes a period long enough for each further cursor to read a few slices, and for the slices that
// were opened early to be used up several times over.
func newTuner(cursors, sliceEvents, openEarly int) tuner {
	return tuner{
		cursors: max(1, cursors), fixed: cursors > 0, step: +1,
		minEvents: sliceEvents/2 + 3*openEarly*sliceEvents, eventsPerCursor: 3 * sliceEvents,
	}
}

// restart discards the period so far.
func (t *tuner) restart() { t.began, t.events, t.waited = time.Time{}, 0, 0 }

// add counts a reply for which the caller has waited.
func (t *tuner) add(now time.Time, events int, waited time.Duration) {
	if t.fixed {
		return
	}
	if t.began.IsZero() {
		t.began = now
		return
	}
	t.events, t.waited = t.events+events, t.waited+waited
	if took := now.Sub(t.began); took > 0 && t.events >= t.minEvents+t.eventsPerCursor*(t.cursors-1) {
		t.endPeriod(float64(t.events)/took.Seconds(), t.waited.Seconds()/took.Seconds())
		t.began, t.events, t.waited = now, 0, 0
	}
}

func (t *tuner) endPeriod(rate, waiting float64) {
	previous := t.previous
	t.previous = 0
	if previous > 0 {
		succeeded := rate > minGain*t.previousRate
		if t.cursors < previous {
			succeeded = minGain*rate >= t.previousRate
		}
		if !succeeded {
			t.cursors, t.step = previous, previous-t.cursors
			t.lastRest = min(2*t.lastRest+2, maxRest)
			t.rest = t.lastRest
			return
		}
		t.lastRest = 0
	}
	if t.rest > 0 {
		t.rest--
		return
	}
	switch {
	case waiting < minWaiting, t.cursors == maxAutoCursors:
		t.step = -1
	case t.cursors == 1:
		t.step = +1
	}
	if next := t.cursors + t.step; next >= 1 {
		t.previous, t.previousRate, t.cursors = t.cursors, rate, next
	}
}
