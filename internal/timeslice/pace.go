package timeslice

import (
	"math"
	"sort"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// pace estimates how many events lie between two cluster times. A cluster time is a second and an increment, which
// starts again in each second. So the estimate needs to know how many increments a second has.
type pace struct {
	perSecond    float64 // increments
	perIncrement float64 // events
	eventBytes   int
}

// increments returns how many lie between two times.
func (p pace) increments(from, to checkpoint.Time) float64 {
	seconds := float64(to.Seconds()) - float64(from.Seconds())
	return seconds*p.perSecond + min(float64(to.Increment()), p.perSecond) - min(float64(from.Increment()), p.perSecond)
}

func (p pace) eventsBetween(from, to checkpoint.Time) float64 {
	return max(0, p.increments(from, to)) * p.perIncrement
}

// after returns the time that is so many events after another. It is always later.
func (p pace) after(from checkpoint.Time, events float64) checkpoint.Time {
	increments := min(float64(from.Increment()), p.perSecond) + math.Ceil(events/p.perIncrement)
	seconds := min(float64(from.Seconds())+math.Floor(increments/p.perSecond), math.MaxUint32)
	return max(from+1, checkpoint.NewTime(uint32(seconds), uint32(math.Mod(increments, p.perSecond))))
}

// meter measures the pace of the latest replies.
type meter struct {
	// samples has the first event of all, and then the last of each reply. The oldest are dropped.
	samples []sample
	// lastSecond is how many increments the last whole second had, or 0 if none has ended yet.
	lastSecond uint32
}

// sample is an event's time, with the totals up to that event.
type sample struct {
	at            checkpoint.Time
	events, bytes int
}

// add measures a reply, whose events' times timeOf returns. The samples keep covering at least window events.
func (m *meter) add(count, bytes, window int, timeOf func(int) checkpoint.Time) {
	if len(m.samples) == 0 {
		m.samples = []sample{{at: timeOf(0)}}
	}
	previous, last := m.samples[len(m.samples)-1], timeOf(count-1)
	if last.Seconds() > previous.at.Seconds() {
		endOfSecond := previous.at
		if i := sort.Search(count, func(i int) bool { return timeOf(i).Seconds() == last.Seconds() }); i > 0 {
			endOfSecond = timeOf(i - 1)
		}
		m.lastSecond = endOfSecond.Increment() + 1
	}
	m.samples = append(m.samples, sample{at: last, events: previous.events + count, bytes: previous.bytes + bytes})
	for len(m.samples) > 2 && previous.events+count-m.samples[1].events >= window {
		m.samples = m.samples[1:]
	}
}

// pace reports false until the samples cover minEvents, and while they all lie in one transaction.
func (m *meter) pace(minEvents int) (pace, bool) {
	if len(m.samples) < 2 {
		return pace{}, false
	}
	first, last := m.samples[0], m.samples[len(m.samples)-1]
	events := last.events - first.events
	p := pace{perSecond: float64(m.lastSecond), eventBytes: max(1, (last.bytes-first.bytes)/events)}
	if increment := float64(last.at.Increment()); increment > 1.25*p.perSecond || m.lastSecond == 0 {
		// Nothing shows where this second ends. A slice that begins after its end costs only one small reply, whereas
		// one cursor would have to read all that is left of a second that was taken to be over.
		p.perSecond = 64 * (increment + 1)
	}
	increments := p.increments(first.at, last.at)
	if first.at.Seconds() < last.at.Seconds() && p.perSecond != float64(m.lastSecond) { // the earlier seconds were shorter
		increments = pace{perSecond: float64(m.lastSecond)}.increments(first.at, checkpoint.NewTime(last.at.Seconds(), 0)) + float64(last.at.Increment())
	}
	if events < minEvents || increments <= 0 {
		return pace{}, false
	}
	p.perIncrement = float64(events) / increments
	return p, true
}
