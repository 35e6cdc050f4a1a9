package pipeline

import (
	"context"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	parkingPoll = 2 * time.Second
	// A cause of parking is logged at most once in causeRepeat, and maxCauses of them are told apart.
	causeRepeat = time.Minute
	maxCauses   = 20
	// pagesPerPoll bounds the reading of a large park, whose causes then come to the log a little later.
	pagesPerPoll = 4
)

// parkingLog turns the entries that a sink parks into a few log lines.
type parkingLog struct {
	count atomic.Int64

	// turn guards the rest. It is a channel so that whoever waits for it can give up.
	turn   chan struct{}
	after  int64 // the number of the last entry that was read
	causes map[parkingCause]*parkingTally
}

func newParkingLog() *parkingLog {
	return &parkingLog{turn: make(chan struct{}, 1), causes: map[parkingCause]*parkingTally{}}
}

// parkingCause is a reason without what differs from one document to the next.
type parkingCause struct{ target, reason string }

type parkingTally struct {
	unlogged int
	example  string
	logged   time.Time
}

var particulars = regexp.MustCompile(`"[^"]*"|'[^']*'|=\([^)]*\)|\d+`)

func (l *parkingLog) add(p Parked) {
	cause := parkingCause{p.Target, particulars.ReplaceAllString(strings.Replace(p.Reason, "_id "+p.Event.Key, "", 1), "")}
	if l.causes[cause] == nil && len(l.causes) >= maxCauses {
		cause = parkingCause{}
	}
	if l.causes[cause] == nil {
		l.causes[cause] = &parkingTally{}
	}
	tally := l.causes[cause]
	tally.unlogged, tally.example = tally.unlogged+1, p.Reason
	l.after = p.Number
}

// watchParking logs what is parked while the term lasts.
func (t *term) watchParking() {
	if _, ok := t.sink.(Parker); !ok {
		return
	}
	// A stream that does not park may still have entries from a run that did.
	for first := true; sleep.For(t.alive, parkingPoll) == nil; first = false {
		if first || t.Policy.OnBadEvent == recovery.Park || t.parking.count.Load() > 0 {
			t.logParked(t.alive, false)
		}
	}
}

// logParked logs the causes of the entries that are new. With sumUp it also logs how many there are in all.
// A sink that fails is reported where the lease is renewed.
func (t *term) logParked(ctx context.Context, sumUp bool) {
	parker, ok := t.sink.(Parker)
	if !ok {
		return
	}
	l := t.parking
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return
	}
	record, err := t.sink.Read(ctx, t.name)
	if err != nil {
		return
	}
	if l.count.Swap(record.Parked) != record.Parked {
		signal(t.health.changed)
	}
	if record.Parked == 0 {
		return
	}
	for range pagesPerPoll {
		page, err := parker.Parked(ctx, t.name, l.after)
		if err != nil || len(page) == 0 {
			break
		}
		for _, p := range page {
			l.add(p)
		}
	}
	for cause, tally := range l.causes {
		if tally.unlogged > 0 && time.Since(tally.logged) >= causeRepeat {
			t.log.Warn("events were parked", "target", cause.target, "events", tally.unlogged, "reason", tally.example)
			tally.unlogged, tally.logged = 0, time.Now()
		}
	}
	if sumUp {
		t.log.Warn("parked events have not taken effect; see `tidemark dlq list`", "parked", record.Parked)
	}
}
