package timeslice

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

const eventBytes = 100

// reply has the events of a source's log from first up to end.
type reply struct {
	source     *source
	first, end int
}

func (r reply) Count() int       { return r.end - r.first }
func (r reply) Bytes() int       { return r.Count() * eventBytes }
func (r reply) Closed() bool     { return false }
func (r reply) From(i int) reply { return reply{r.source, r.first + i, r.end} }
func (r reply) Event(i int) (checkpoint.Time, []byte) {
	return r.source.times[r.first+i], binary.BigEndian.AppendUint32(nil, uint32(r.first+i))
}

type cursor struct {
	next    int
	readyAt time.Time // until then, its replies are empty
}

// source is a server with some cores, on each of which an event takes ten microseconds to read.
type source struct {
	times []checkpoint.Time
	cores chan struct{}
	// slowOpening is how long a cursor that reads ahead takes to give its first event.
	slowOpening time.Duration
	// fault is asked before each read of a cursor that reads ahead.
	fault func() error
	// misplace changes where a cursor that reads ahead starts.
	misplace func(first int) int

	mu             sync.Mutex
	open, mostOpen int
	read           int
	joined         atomic.Int64
}

func newSource(times []checkpoint.Time, cores int) *source {
	return &source{times: times, cores: make(chan struct{}, cores), fault: func() error { return nil }, misplace: func(first int) int { return first }}
}

func (s *source) openAt(first int) *cursor {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open++
	s.mostOpen = max(s.mostOpen, s.open)
	return &cursor{next: first, readyAt: time.Now().Add(s.slowOpening)}
}

func (s *source) next(c *cursor, size int) reply {
	r := reply{s, c.next, min(c.next+size, len(s.times))}
	c.next = r.end
	s.cores <- struct{}{}
	time.Sleep(time.Duration(r.Count()) * 10 * time.Microsecond)
	<-s.cores
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read += r.Count()
	return r
}

func (s *source) config(cursors, sliceEvents int) Config[*cursor, reply] {
	return Config[*cursor, reply]{
		Cursors: cursors, SliceEvents: sliceEvents, MaxBytes: 16 * sliceEvents * eventBytes, Joined: &s.joined, Log: slog.New(slog.DiscardHandler),
		Open: func(_ context.Context, at checkpoint.Time) (*cursor, error) {
			return s.openAt(s.misplace(sort.Search(len(s.times), func(i int) bool { return s.times[i] >= at }))), nil
		},
		Read: func(_ context.Context, c *cursor, size int) (reply, error) {
			if wait := time.Until(c.readyAt); wait > 0 {
				time.Sleep(min(wait, 250*time.Millisecond))
				return reply{}, nil
			}
			if c.next == len(s.times) && s.slowOpening > 0 {
				time.Sleep(250 * time.Millisecond)
			}
			r := s.next(c, size)
			return r, s.fault()
		},
		Close: func(context.Context, *cursor) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.open--
		},
		Head: func(context.Context) (checkpoint.Time, error) { return s.times[len(s.times)-1], nil },
	}
}

// drain requires every event once and in order, and every cursor closed. After an error it starts again, as a stream does.
// It calls apply with the number of events delivered so far, and of those in the last reply.
func (s *source) drain(t *testing.T, config Config[*cursor, reply], apply func(r *Reader[*cursor, reply], delivered, count int)) time.Duration {
	t.Helper()
	began, delivered := time.Now(), 0
	for delivered < len(s.times) {
		r := New(t.Context(), config, s.openAt(delivered))
		for delivered < len(s.times) {
			next, readAhead, err := r.Take(t.Context())
			if err != nil {
				break
			}
			if !readAhead {
				next = s.next(r.Cursor(), r.Limit(config.SliceEvents/4))
			}
			if next.first != delivered || next.Count() == 0 {
				r.Close()
				t.Fatalf("after %d events came those from %d to %d", delivered, next.first, next.end)
			}
			delivered = next.end
			r.Delivered(t.Context(), next)
			if apply != nil {
				apply(r, delivered, next.Count())
			}
		}
		r.Close()
	}
	if s.open != 0 {
		t.Errorf("%d cursors are still open", s.open)
	}
	return time.Since(began)
}

// steady returns a log in which each second has about so many events, and so many share a time.
func steady(events, perSecond, perTime int) (times []checkpoint.Time) {
	dice := rand.New(rand.NewPCG(1, 1))
	for second := uint32(1); len(times) < events; second++ {
		for increment := range max(1, perSecond*(80+dice.IntN(40))/100/perTime) {
			times = append(times, slices.Repeat([]checkpoint.Time{checkpoint.NewTime(second, uint32(increment+1))}, perTime)...)
		}
	}
	return times[:events]
}

// uneven returns a log with bursts, pauses, and transactions of up to several slices.
func uneven(dice *rand.Rand, events int) (times []checkpoint.Time) {
	for second := uint32(1); len(times) < events; second += 1 + uint32(dice.IntN(2)*dice.IntN(2)*dice.IntN(1000)) {
		increment := uint32(0)
		for range 1 << dice.IntN(10) {
			increment += 1 + uint32(dice.IntN(2)*dice.IntN(5))
			count := 1
			if dice.IntN(20) == 0 {
				count = 1 << dice.IntN(9)
			}
			times = append(times, slices.Repeat([]checkpoint.Time{checkpoint.NewTime(second, increment)}, count)...)
		}
	}
	return times
}

func TestAnyLogComesInOrderWhateverTheCursorsDo(t *testing.T) {
	var joined int64
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			dice := rand.New(rand.NewPCG(seed, 0))
			s := newSource(uneven(dice, 5000), 1+dice.IntN(4))
			config := s.config(dice.IntN(6), 64<<dice.IntN(3))
			if seed%3 == 0 {
				config.OpenEarly, s.slowOpening = 4, time.Duration(1+dice.IntN(3000))*time.Microsecond
			}
			var diceLock sync.Mutex
			roll := func(sides int) int {
				diceLock.Lock()
				defer diceLock.Unlock()
				return dice.IntN(sides)
			}
			if seed%2 == 0 {
				s.fault = func() error {
					if roll(100) == 0 {
						return errors.New("the primary has stepped down")
					}
					return nil
				}
				s.misplace = func(first int) int {
					if roll(30) == 0 { // the oplog has overtaken the cursor, and the server does not say so
						return min(first+roll(100), len(s.times))
					}
					return first
				}
			}
			s.drain(t, config, nil)
			joined += s.joined.Load()
		})
	}
	if joined < 1000 {
		t.Errorf("only %d slices took over", joined)
	}
}

// The times here are those of the fake clock, and do not depend on the machine.
func TestSlicesAreReadAtOnceAndLittleIsReadTwice(t *testing.T) {
	for _, log := range []struct{ perSecond, perTime int }{{100, 1}, {5000, 1}, {20_000, 1}, {100_000, 1}, {100_000, 500}} {
		synctest.Test(t, func(t *testing.T) {
			const events = 600_000
			s := newSource(steady(events, log.perSecond, log.perTime), 4)
			gain := (events * 10 * time.Microsecond).Seconds() / s.drain(t, s.config(4, 8192), nil).Seconds()
			twice := float64(s.read-events) / events
			t.Logf("%+v: %.2f times as fast, with %.1f%% read twice", log, gain, 100*twice)
			if gain < 2.5 || twice > 0.12 {
				t.Error("four cursors should gain more, and waste less")
			}
		})
	}
}

func TestCursorsThatAreSlowToOpenAreWaitedForOnceAtMost(t *testing.T) {
	for _, c := range []struct {
		events, cursors int
		leastGain       float64
	}{{100_000, 4, 0.65}, {100_000, 0, 0.99}, {2_000_000, 4, 1.3}, {4_000_000, 0, 1.2}} {
		synctest.Test(t, func(t *testing.T) {
			s := newSource(steady(c.events, 5000, 1), 4)
			s.slowOpening = time.Second / 2
			config, last := s.config(c.cursors, 8192), time.Now()
			config.OpenEarly = 16
			began := last
			s.drain(t, config, func(*Reader[*cursor, reply], int, int) { last = time.Now() })
			gain := (time.Duration(c.events) * 10 * time.Microsecond).Seconds() / last.Sub(began).Seconds()
			t.Logf("%+v: %.2f times as fast", c, gain)
			if gain < c.leastGain {
				t.Error("that is too slow")
			}
		})
	}
}

func TestAutoKeepsOnlyTheCursorsThatHelp(t *testing.T) {
	for name, c := range map[string]struct {
		cores       int
		sink        time.Duration // for an event
		least, most float64       // cursors, on average
	}{
		"one core": {1, 0, 1, 1.3}, "two cores": {2, 0, 1.8, 3.3}, "many cores": {16, 0, 3.5, 8}, "a slow sink": {16, 100 * time.Microsecond, 1, 1.1},
	} {
		synctest.Test(t, func(t *testing.T) {
			const events = 2_000_000
			s, sum := newSource(steady(events, 5000, 1), c.cores), 0
			s.drain(t, s.config(0, 8192), func(r *Reader[*cursor, reply], _, count int) {
				time.Sleep(time.Duration(count) * c.sink)
				sum += count * r.tuner.cursors
			})
			average := float64(sum) / events
			t.Logf("%s: %.2f cursors on average", name, average)
			if average < c.least || average > c.most {
				t.Errorf("%s: want from %v to %v", name, c.least, c.most)
			}
		})
	}
}

func TestWhatWaitsIsBoundedInBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The first seconds are quiet, so the slices that are planned then turn out to be a thousand times too large.
		times := steady(3000, 100, 1)
		for _, at := range steady(500_000, 100_000, 1) {
			times = append(times, at+checkpoint.NewTime(40, 0))
		}
		s := newSource(times, 8)
		config := s.config(8, 1024)
		config.MaxBytes = 4000 * eventBytes
		s.drain(t, config, func(r *Reader[*cursor, reply], _, _ int) {
			time.Sleep(time.Second) // every slice reads as far as it may
			synctest.Wait()
			waiting := 0
			for _, slice := range r.later {
				if slice.opened {
					waiting += slice.cursor.next - sort.Search(len(times), func(i int) bool { return times[i] >= slice.start })
				}
			}
			if waiting*eventBytes > config.MaxBytes*5/4 {
				t.Fatalf("%d events are waiting", waiting)
			}
		})
		if s.joined.Load() < 100 {
			t.Errorf("only %d slices took over, so the reader has not adapted to the burst", s.joined.Load())
		}
	})
}

func TestNoCursorIsAddedWithoutABacklogOrAgainstTheSetting(t *testing.T) {
	for _, c := range []struct{ events, cursors int }{{5000, 4}, {100_000, 1}} {
		synctest.Test(t, func(t *testing.T) {
			s := newSource(steady(c.events, 1000, 1), 4)
			s.drain(t, s.config(c.cursors, 8192), nil)
			if s.mostOpen != 1 {
				t.Errorf("%+v: %d cursors were open at once", c, s.mostOpen)
			}
		})
	}
}
