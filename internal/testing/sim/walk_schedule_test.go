package sim_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const collections = "abcd" // those that the topic takes

const groupShare = 10 // one schedule in so many has enough targets for their walks to be grouped

// walkSchedule is a schedule with documents: it begins with a copy, and has deploys that add and change
// targets, operators who verify and rebuild, and losses that the policy repairs.
type walkSchedule struct {
	schedule
	keys int
	// releases holds the targets of each release, and deploys when those after the first come out.
	releases [][]sim.Target
	deploys  []time.Time
	// handlesHalt, if set, reports whether a process was right to end with an error, and deals with that.
	handlesHalt func(*sim.Process, error) bool
}

func runWalkSchedule(t *testing.T, seed uint64) {
	d := newRandom(seed, "schedule")
	s := &walkSchedule{schedule: schedule{t: t, settled: make(chan struct{})}, keys: 2 + d.IntN(10)}
	s.faultPicker = faultPicker{seed: seed, world: sim.NewWithDocuments(t), rarity: 12 << d.IntN(4), faultsEnd: time.Now().Add(faultPeriod), copies: true}
	s.policy = recovery.Policy{
		OnInvalidate: recovery.Rebuild, OnHistoryLost: recovery.Rebuild, OnMappingChange: recovery.Rebuild, OnBadEvent: recovery.Park,
	}
	s.planReleases(d, []sim.Target{sim.Sums("sums"), sim.Mirror("mirror"), sim.Topic("topic")})
	if newRandom(seed, "group").oneIn(groupShare) {
		s.addGroup()
	}
	for n := range d.IntN(3 * s.keys) {
		s.world.Transact(s.change(d, "old"+strconv.Itoa(n), false))
	}
	s.drawPartial()
	s.world.Script(s.behavior)

	s.run(1+d.IntN(3), s.supervise, s.settle, s.write, s.holdLanes, s.operate)
}

// planReleases makes each release add a target, or raise one's version.
func (s *walkSchedule) planReleases(d random, all []sim.Target) {
	d.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	n := 1 + d.IntN(len(all))
	for at := time.Now(); at.Before(s.faultsEnd); at = at.Add(d.upTo(faultPeriod)) {
		s.releases, s.deploys = append(s.releases, append([]sim.Target(nil), all[:n]...)), append(s.deploys, at)
		if n < len(all) && !d.oneIn(3) {
			n++
		} else {
			all[d.IntN(n)].Version++
		}
	}
}

// addGroup adds the same further targets to each release.
func (s *walkSchedule) addGroup() {
	for i := range s.releases {
		s.releases[i] = append(s.releases[i], sim.Sums("more sums"))
		for n := range 8 {
			s.releases[i] = append(s.releases[i], sim.Mirror("mirror "+strconv.Itoa(n)))
		}
	}
}

func (s *walkSchedule) newest() (release int) {
	for release+1 < len(s.deploys) && !s.deploys[release+1].After(time.Now()) {
		release++
	}
	return release
}

func (s *walkSchedule) change(d random, name string, flawed bool) sim.Change {
	c := sim.Change{Name: name, Key: strconv.Itoa(d.IntN(s.keys)), Delete: d.oneIn(5), Bad: flawed && d.oneIn(6)}
	if d.oneIn(3) {
		c.Collection = string(collections[d.IntN(len(collections))])
	}
	return c
}

func (s *walkSchedule) write() {
	d := newRandom(s.seed, "writes")
	flawed, lossy := d.oneIn(3), d.oneIn(2)
	for n := 0; s.faultsActive(); n++ {
		switch roll := d.IntN(40); {
		case roll == 0 && lossy:
			s.world.Drop("drop" + strconv.Itoa(n))
		case roll <= 2 && lossy:
			s.world.WrapOplog()
		case roll == 3:
			s.world.Refilter()
		case roll == 4, roll == 5:
			s.world.Expire()
		case roll <= 9:
			from := d.IntN(len(collections))
			to := (from + 1 + d.IntN(len(collections)-1)) % len(collections)
			s.world.Rename(string(collections[from]), string(collections[to]))
		case roll <= 15:
			s.world.Tick()
		default:
			changes := make([]sim.Change, 1+d.IntN(3))
			for i := range changes {
				changes[i] = s.change(d, fmt.Sprintf("%d.%d", n, i), flawed)
			}
			s.world.Transact(changes...)
		}
		time.Sleep(d.upTo(400 * time.Millisecond >> (2 * d.IntN(2))))
	}
}

func (s *walkSchedule) options(d random) []pipeline.Option {
	return []pipeline.Option{
		sim.Quiet, pipeline.WithLease(lease), pipeline.WithPolicy(s.policy), pipeline.WithLanes(1 + d.IntN(maxLanes)),
		pipeline.WithCopyRate(8 * d.IntN(3)),
	}
}

// supervise starts one process after another, at times of an earlier release. Only the last release outlasts the faults.
func (s *walkSchedule) supervise(slot int) {
	for n := 0; s.faultsActive() || slot == 0; n++ {
		name := fmt.Sprintf("%c%d", 'a'+slot, n)
		d := newRandom(s.seed, name)
		select {
		case <-s.settled:
			return
		case <-time.After(d.upTo(300 * time.Millisecond)):
		}
		release, options := s.newest(), s.options(d)
		if s.faultsActive() && d.oneIn(5) {
			release = d.IntN(release + 1)
		}
		once := s.faultsActive() && d.oneIn(5)
		if once {
			options = append(options, pipeline.Once())
		}
		p := s.world.Process(name, s.releases[release]...).Run(options...)
		s.awaitEnd(d, p, release < len(s.releases)-1)
		err := p.Wait()
		if err != nil && (!once || !p.Stopped()) && !s.outdated(release, err) && (s.handlesHalt == nil || !s.handlesHalt(p, err)) {
			s.t.Errorf("Run of %s gave up: %v", name, err)
		}
	}
}

func (s *walkSchedule) outdated(release int, err error) bool {
	fault, ok := errors.AsType[*recovery.Fault](err)
	return ok && fault.Cause == recovery.MappingChanged && release < s.newest()
}

// operate damages the mirror and runs one command after another. What they find is checked by the World.
func (s *walkSchedule) operate() {
	d := newRandom(s.seed, "operator")
	damages := d.oneIn(2)
	for n := 0; ; n++ {
		time.Sleep(d.upTo(faultPeriod / 4))
		if !s.faultsActive() {
			return
		}
		targets, options, roll := s.releases[s.newest()], s.options(d), d.IntN(8)
		if damages && len(s.world.Holds("mirror")) > 0 {
			s.world.Damage("mirror", strconv.Itoa(d.IntN(s.keys)))
		}
		chosen := []string{targets[d.IntN(len(targets))].Target}[:d.IntN(2)]
		p := s.world.Process("operator "+strconv.Itoa(n), targets...).RunCommand(func(ctx context.Context, source pipeline.Source, sink pipeline.Sink) (err error) {
			switch roll {
			case 0, 1, 2:
				_, err = pipeline.Verify(ctx, sim.Stream, source, sink, options...)
			case 3:
				_, err = pipeline.Repair(ctx, sim.Stream, source, sink, options...)
			case 4, 5:
				_, err = pipeline.Rebuild(ctx, sim.Stream, source, sink, chosen, options...)
			case 6:
				err = pipeline.RetryParked(ctx, sim.Stream, source, sink, nil, options...)
			default:
				err = pipeline.DropParked(ctx, sim.Stream, source, sink, nil, options...)
			}
			return err
		})
		// A command may fail for a fault or a deploy. One of the last release must end by itself.
		if d.oneIn(2) || s.newest() < len(s.releases)-1 {
			s.awaitEnd(d, p, true)
		}
		select {
		case <-p.Done():
		case <-time.After(settleTimeout):
			s.t.Errorf("%s has not ended after %s, and the status is %+v", p.Name(), settleTimeout, s.world.Status())
		}
	}
}

// settle waits until the last release has filled its targets and says that it runs.
func (s *walkSchedule) settle() {
	last := s.releases[len(s.releases)-1]
	for deadline := time.Now().Add(settleTimeout); !s.t.Failed(); time.Sleep(500 * time.Millisecond) {
		var wrong []string
		for _, t := range last {
			wrong = append(wrong, s.world.Differences(t.Target)...)
		}
		status := s.world.Status()
		if len(wrong) == 0 && status.State == pipeline.StateRunning && len(status.Walks) == 0 && status.Lag == 0 && len(status.Busy) == 0 {
			return
		}
		if time.Now().After(deadline) {
			s.t.Errorf("%s after the last fault, the status is %+v\n%s", settleTimeout, status, strings.Join(wrong, "\n"))
		}
		s.world.Tick()
	}
}
