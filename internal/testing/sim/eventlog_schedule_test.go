package sim_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// logSchedule is a walkSchedule whose collection is an event log. Its _ids are random, so their order is not that of
// the events.
type logSchedule struct {
	walkSchedule
	appended []sim.Change
	last     map[string]int // the highest sequence of each aggregate, which is even
	flawed   bool
}

func runLogSchedule(t *testing.T, seed uint64) {
	d := newRandom(seed, "schedule")
	s := &logSchedule{last: map[string]int{}, flawed: !d.oneIn(3)}
	s.walkSchedule = walkSchedule{schedule: schedule{t: t, settled: make(chan struct{})}, keys: 1 + d.IntN(6)}
	s.faultPicker = faultPicker{seed: seed, world: sim.NewWithDocuments(t), rarity: 12 << d.IntN(4), faultsEnd: time.Now().Add(faultPeriod), copies: true}
	s.policy = recovery.Policy{
		OnInvalidate: recovery.Rebuild, OnHistoryLost: recovery.Rebuild, OnMappingChange: recovery.Rebuild, OnBadEvent: recovery.Park,
	}
	targets := []sim.Target{sim.Fold("first"), sim.Fold("second"), sim.Sums("sums")}
	switch d.IntN(3) {
	case 0: // a skip would leave the sums wrong
		targets, s.policy.OnBadEvent, s.handlesHalt = targets[:2], recovery.Halt, s.skip
	case 1: // with the sums, there would be only one lane
		targets = targets[:2]
	}
	s.planReleases(d, targets)
	for n := range d.IntN(5 * s.keys) {
		s.world.Transact(s.nextChange(d, "old"+strconv.Itoa(n)))
	}
	s.drawPartial()
	s.world.Script(s.behavior)

	s.run(1+d.IntN(3), s.supervise, s.settle, s.append, s.holdLanes, s.operate)
}

// nextChange usually appends a good event.
func (s *logSchedule) nextChange(d random, name string) sim.Change {
	c := sim.Change{Name: name, Key: fmt.Sprintf("%03d-%s", d.IntN(1000), name), Append: true, Aggregate: "a" + strconv.Itoa(d.IntN(s.keys))}
	late := s.last[c.Aggregate] - 1
	lateIsFree := late > 0 && !slices.ContainsFunc(s.appended, func(e sim.Change) bool { return e.Aggregate == c.Aggregate && e.Sequence == late })
	switch roll := d.IntN(60); {
	case s.flawed && roll <= 2 && len(s.appended) > 0:
		i := d.IntN(len(s.appended))
		c = s.appended[i]
		c.Name, c.Append, c.Delete = name, false, roll > 0
		if c.Delete {
			s.appended[i].Delete = true
		} else if s.appended[i].Delete {
			return s.nextChange(d, name)
		}
		return c
	case s.flawed && roll == 3 && lateIsFree:
		c.Sequence, c.Late = late, true
	case s.flawed && roll == 4: // it has no sequence
	default:
		s.last[c.Aggregate] += 2
		c.Sequence, c.Bad = s.last[c.Aggregate], s.flawed && roll <= 6
	}
	s.appended = append(s.appended, c)
	return c
}

func (s *logSchedule) append() {
	d := newRandom(s.seed, "writes")
	lossy := d.oneIn(3)
	for n := 0; s.faultsActive(); n++ {
		switch roll := d.IntN(60); {
		case roll == 0 && lossy:
			s.world.WrapOplog()
		case roll == 1:
			s.world.AcceptBadChanges()
		case roll <= 4:
			s.world.Expire()
		case roll <= 12:
			s.world.Tick()
		default:
			changes := make([]sim.Change, 1+d.IntN(3))
			for i := range changes {
				changes[i] = s.nextChange(d, fmt.Sprintf("%d.%d", n, i))
			}
			s.world.Transact(changes...)
		}
		time.Sleep(d.upTo(600 * time.Millisecond >> d.IntN(2)))
	}
}

// skip plays the operator if a process has halted at a bad event, and reports whether it had.
func (s *logSchedule) skip(p *sim.Process, err error) bool {
	fault, isFault := errors.AsType[*recovery.Fault](err)
	if !isFault || fault.Cause != recovery.BadEvent || !s.flawed {
		return false
	}
	operator := s.world.Process(p.Name()+"'s operator", s.releases[s.newest()]...)
	agree := func(pipeline.Status, checkpoint.Gap) error { return nil }
	// It fails if another process has taken over or a fault hits it. The stream then halts again.
	_ = pipeline.Skip(s.t.Context(), sim.Stream, operator.Source(), operator.Sink(), agree, sim.Quiet, pipeline.WithLease(lease))
	return true
}
