package lanes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/tidemark-cdc/tidemark/dedup"
)

// In these tests an event is a number. Its lane is that number modulo the number of lanes, and a negative one halts.
type batch = Batch[int, string]

func mayHalt(event int) bool { return event < 0 }

func TestWaitingBatchesAreJoined(t *testing.T) {
	one, two := batch{Events: []int{1}}, batch{Events: []int{2}}
	for name, c := range map[string]struct {
		pushed []batch
		want   string
	}{
		"ordinary batches":           {[]batch{one, {}, two, {}}, "[[1 2]]"},
		"too many bytes":             {[]batch{one, {Events: []int{2}, Bytes: maxJoinedBytes + 1}}, "[[1] [2]]"},
		"an event that may halt":     {[]batch{one, {Events: []int{-2}}, two}, "[[1] [-2 2]]"},
		"a limit on events":          {[]batch{one, {Events: []int{2}, MaxEvents: 2}, {Events: []int{3}, MaxEvents: 2}}, "[[1 2] [3]]"},
		"a step":                     {[]batch{one, {step: true}, two}, "[[1] [] [2]]"},
		"a large transaction begins": {[]batch{one, {Events: []int{2}, Partial: true}, {Events: []int{3}, Partial: true}}, "[[1] [2 3]]"},
	} {
		var q queue[int, string]
		for _, b := range c.pushed {
			q.push(b)
		}
		var taken [][]int
		for len(q.batches) > 0 {
			taken = append(taken, q.take(mayHalt, 1).Events)
		}
		if got := fmt.Sprint(taken); got != c.want {
			t.Errorf("%s: the lane takes %s, want %s", name, got, c.want)
		}
	}
}

// fakeSink records the events that it applies. Its lanes fail with the errors that are set for them.
type fakeSink struct {
	mu      sync.Mutex
	errs    map[int]error
	applied []int
}

func (s *fakeSink) handle(_ int, msg *message.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := DeliveryOf[int, string](msg)
	d.Err = s.errs[d.Lane]
	if d.Err == nil {
		s.applied = append(s.applied, d.Batch.Events...)
	}
	return d.Err
}

func (s *fakeSink) setError(lane int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.errs[lane] = err
}

func (s *fakeSink) wantApplied(t *testing.T, want ...int) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.applied, want) {
		t.Errorf("the sink has applied %v, want %v", s.applied, want)
	}
}

// withBusyLane runs a test in fake time with two lanes. Lane 1 is BUSY, and the events 1 and 2 are queued in one span.
func withBusyLane(t *testing.T, test func(*testing.T, *Lanes[int, string], *fakeSink)) {
	synctest.Test(t, func(t *testing.T) {
		sink := &fakeSink{errs: map[int]error{1: &dedup.BusyError{}}}
		l, err := Start(t.Context(), t.Context(), Config[int, string]{
			Lanes: 2, MaxBytes: 100, LaneOf: func(e *int) int { return *e % 2 }, MayHalt: mayHalt, Failed: func(batch, error) {},
			Logger: slog.New(slog.DiscardHandler), Handler: sink.handle,
		})
		if err == nil {
			err = l.Put(t.Context(), batch{Events: []int{1, 2}, Bytes: 60})
		}
		if err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		test(t, l, sink)
	})
}

func TestBusyBatchIsDeliveredAgainBeforeLaterOnes(t *testing.T) {
	withBusyLane(t, func(t *testing.T, l *Lanes[int, string], sink *fakeSink) {
		err := l.Put(t.Context(), batch{Events: []int{3}})
		time.Sleep(time.Minute)
		sink.wantApplied(t, 2)
		sink.setError(1, nil)
		if err := errors.Join(err, l.Finish(true)); err != nil {
			t.Error(err)
		}
		sink.wantApplied(t, 2, 1, 3)
	})
}

func TestSpanKeepsItsMemoryUntilEveryLaneIsDone(t *testing.T) {
	withBusyLane(t, func(t *testing.T, l *Lanes[int, string], sink *fakeSink) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := l.Put(ctx, batch{Events: []int{4}, Bytes: 60}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Put = %v, want it to wait for room", err)
		}
		if err := l.Finish(false); !errors.Is(err, ErrAbandoned) {
			t.Errorf("Finish = %v, want ErrAbandoned", err)
		}
		sink.wantApplied(t, 2)
	})
}

func TestBarrierWaitsForEveryLane(t *testing.T) {
	withBusyLane(t, func(t *testing.T, l *Lanes[int, string], sink *fakeSink) {
		time.AfterFunc(time.Minute, func() { sink.setError(1, nil) })
		if err := errors.Join(l.PutBarrier(t.Context(), batch{Events: []int{9}}), l.Finish(true)); err != nil {
			t.Error(err)
		}
		sink.wantApplied(t, 2, 1, 9)
	})
}

func TestFailedLaneStopsTheReader(t *testing.T) {
	withBusyLane(t, func(t *testing.T, l *Lanes[int, string], sink *fakeSink) {
		boom := errors.New("boom")
		sink.setError(1, boom)
		<-l.Reading().Done()
		if err := l.Finish(true); !errors.Is(err, boom) {
			t.Errorf("Finish = %v, want the lane's error", err)
		}
	})
}

func TestScaleEnlargesTheQueueAndTheJoinedBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, sizes := make(chan struct{}), make(chan int, 10)
		l, err := Start(t.Context(), t.Context(), Config[int, string]{
			Lanes: 1, MaxBytes: 2 * maxJoinedBytes, Scale: func() int { return 2 }, MayHalt: mayHalt, Logger: slog.New(slog.DiscardHandler),
			Handler: func(_ int, msg *message.Message) error {
				<-gate
				sizes <- len(DeliveryOf[int, string](msg).Batch.Events)
				return nil
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		queued := 0
		for l.Put(ctx, batch{Events: make([]int, MaxJoinedEvents), Bytes: maxJoinedBytes}) == nil {
			queued++
			synctest.Wait()
		}
		close(gate)
		if err := l.Finish(true); err != nil {
			t.Fatal(err)
		}
		if first, second := <-sizes, <-sizes; queued != 4 || first != MaxJoinedEvents || second != 2*MaxJoinedEvents {
			t.Errorf("%d spans were queued, and the first batches had %d and %d events", queued, first, second)
		}
	})
}

func TestOnlyABacklogWaitsForALargerBatch(t *testing.T) {
	old := batch{Events: []int{1}, Bytes: 40, Backlog: true}
	for name, c := range map[string]struct {
		scale int
		spans []batch
		waits bool
	}{
		"a backlog":                {2, []batch{old, old}, true},
		"cheap commits":            {1, []batch{old}, false},
		"half of the queue":        {2, []batch{old, old, old}, false},
		"a recent change":          {2, []batch{old, {Events: []int{2}}}, false},
		"the source has no more":   {2, []batch{old, {}}, false},
		"batches that must shrink": {2, []batch{{Events: []int{1}, Backlog: true, MaxEvents: 5}}, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			sink := &fakeSink{}
			l, err := Start(t.Context(), t.Context(), Config[int, string]{
				Lanes: 1, MaxBytes: 100, Scale: func() int { return c.scale }, MayHalt: mayHalt, Logger: slog.New(slog.DiscardHandler), Handler: sink.handle,
			})
			var events []int
			for i := 0; i < len(c.spans) && err == nil; i++ {
				events, err = append(events, c.spans[i].Events...), l.Put(t.Context(), c.spans[i])
			}
			if err != nil {
				t.Fatal(name, err)
			}
			t.Log(name)
			synctest.Wait()
			if c.waits {
				sink.wantApplied(t)
				time.Sleep(2 * progressInterval)
			}
			sink.wantApplied(t, events...)
			if err := l.Finish(true); err != nil {
				t.Error(err)
			}
		})
	}
}
