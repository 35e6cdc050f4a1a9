package sim_test

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	lease         = time.Second
	faultPeriod   = 8 * time.Second // how long faults and writes go on
	settleTimeout = 2 * time.Minute // for everything to be applied afterwards
	maxLanes      = 4
)

// schedule is one seed's run: writers, lock holders and competing processes under faults, and then without.
type schedule struct {
	faultPicker
	t       *testing.T
	policy  recovery.Policy
	settled chan struct{}
}

func runSchedule(t *testing.T, seed uint64) {
	d := newRandom(seed, "schedule")
	s := &schedule{t: t, settled: make(chan struct{})}
	s.faultPicker = faultPicker{seed: seed, world: sim.New(t), rarity: 6 << d.IntN(4), faultsEnd: time.Now().Add(faultPeriod)}
	if !d.oneIn(4) {
		s.policy.OnInvalidate = recovery.Continue
	}
	s.drawPartial()
	s.world.Script(s.behavior)

	s.run(1+d.IntN(3), s.supervise, s.settle, s.write, s.holdLanes)
}

// run supervises that many processes at a time, beside the activities. Once the activities have ended it calls
// settle, and then waits for the processes to stop.
func (s *schedule) run(processes int, supervise func(slot int), settle func(), activities ...func()) {
	var active, slots sync.WaitGroup
	for _, activity := range activities {
		active.Go(activity)
	}
	for slot := range processes {
		slots.Go(func() { supervise(slot) })
	}
	active.Wait()
	settle()
	close(s.settled)
	slots.Wait()
}

func (s *schedule) faultsActive() bool { return time.Now().Before(s.faultsEnd) }

func (s *schedule) write() {
	d := newRandom(s.seed, "writes")
	heavy, flawed, keys := d.oneIn(4), d.oneIn(4), 1+d.IntN(8)
	for n := 0; s.faultsActive(); n++ {
		switch d.IntN(20) {
		case 0:
			s.world.Drop("drop" + strconv.Itoa(n))
		case 1:
			s.world.Refilter()
		case 2:
			s.world.DropHarmless("drop" + strconv.Itoa(n))
		case 3, 4, 5:
			s.world.Tick()
		default:
			changes := make([]sim.Change, 1+d.IntN(3))
			for i := range changes {
				c := sim.Change{Name: fmt.Sprintf("%d.%d", n, i), Key: strconv.Itoa(d.IntN(keys))}
				if heavy {
					c.Bytes = d.IntN(6 << 20)
				}
				c.Bad, c.NoImage = flawed && d.oneIn(30), flawed && d.oneIn(30)
				changes[i] = c
			}
			s.world.Transact(changes...)
		}
		if !d.oneIn(3) {
			time.Sleep(d.upTo(800 * time.Millisecond))
		}
	}
}

func (s *schedule) holdLanes() {
	d := newRandom(s.seed, "holders")
	for time.Sleep(d.upTo(faultPeriod / 2)); s.faultsActive(); time.Sleep(d.upTo(faultPeriod / 4)) {
		lane, length, commits := d.IntN(maxLanes)/(1+d.IntN(2)), d.upTo(2*lease), d.oneIn(2)
		if holder, ok := s.world.Hold(lane, "a stranger"); ok {
			time.Sleep(length)
			if commits {
				holder.Commit()
			} else {
				holder.Rollback()
			}
		}
	}
}

// supervise starts one process after another, each with its own number of lanes. Only slot 0 goes on
// doing so after the faults, since processes that halt in turn leave an operator no moment to skip.
func (s *schedule) supervise(slot int) {
	for n := 0; s.faultsActive() || slot == 0; n++ {
		name := fmt.Sprintf("%c%d", 'a'+slot, n)
		d := newRandom(s.seed, name)
		select {
		case <-s.settled:
			return
		case <-time.After(d.upTo(300 * time.Millisecond)):
		}
		options := []pipeline.Option{pipeline.WithLease(lease), pipeline.WithPolicy(s.policy), pipeline.WithLanes(1 + d.IntN(maxLanes))}
		once := s.faultsActive() && d.oneIn(5)
		if once {
			options = append(options, pipeline.Once())
		}
		p := s.world.Run(name, options...)
		s.awaitEnd(d, p, false)
		s.handleExit(p, once)
	}
}

// awaitEnd returns when a process has ended or has been told to. Unless it is doomed, it may outlast the faults.
func (s *schedule) awaitEnd(d random, p *sim.Process, doomed bool) {
	var lifetime <-chan time.Time
	if life := d.upTo(faultPeriod); doomed || time.Now().Add(life).Before(s.faultsEnd) {
		lifetime = time.After(life)
	}
	select {
	case <-p.Done():
	case <-s.settled:
		p.Stop()
	case <-lifetime:
		[]func(){p.Stop, p.Kill}[d.IntN(2)]()
	}
}

// handleExit waits for a process to end, and plays the operator if it has halted.
func (s *schedule) handleExit(p *sim.Process, once bool) {
	err := p.Wait()
	if err == nil || (once && p.Stopped()) {
		return
	}
	fault, _ := errors.AsType[*recovery.Fault](err)
	if !errors.Is(err, pipeline.ErrHalted) || fault.Event.IsZero() ||
		(fault.Cause == recovery.Invalidated && s.policy.OnInvalidate == recovery.Continue) {
		s.t.Errorf("Run of %s gave up: %v", p.Name(), err)
		return
	}
	operator := s.world.Process(p.Name() + "'s operator")
	agree := func(pipeline.Status, checkpoint.Gap) error { return nil }
	// It fails if another process has taken over or a fault hits it. The stream then halts again.
	_ = pipeline.Skip(s.t.Context(), sim.Stream, operator.Source(), operator.Sink(), agree, sim.Quiet, pipeline.WithLease(lease))
}

// settle waits for the stream to catch up and say so. The source's time goes on as a server's does:
// only a commit can find that the sink has lost earlier ones.
func (s *schedule) settle() {
	for deadline := time.Now().Add(settleTimeout); !s.t.Failed(); time.Sleep(500 * time.Millisecond) {
		status, pending := s.world.Status(), s.world.Pending()
		if len(pending) == 0 && status.State == pipeline.StateRunning && status.Lag == 0 && len(status.Busy) == 0 {
			s.wantExactCount()
			return
		}
		if time.Now().After(deadline) {
			s.t.Errorf("%s after the last fault, %v are not applied and the status is %+v", settleTimeout, pending, status)
		}
		s.world.Tick()
	}
}

func (s *schedule) wantExactCount() {
	var changes int64
	for _, name := range s.world.Applied() {
		if name[0] != 'd' {
			changes++
		}
	}
	if got := s.world.Status().Applied; got != changes {
		s.t.Errorf("Applied = %d, want %d", got, changes)
	}
}
