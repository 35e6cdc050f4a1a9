package sim_test

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/tidemark-cdc/tidemark/dedup"
	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var errInjected = errors.New("an injected fault")

type random struct{ *rand.Rand }

// newRandom returns a generator that depends only on the seed and on its purpose, so that the order in
// which goroutines draw from it changes nothing.
func newRandom(seed uint64, purpose string) random {
	return random{rand.New(rand.NewPCG(seed, xxhash.Sum64String(purpose)))}
}

func (d random) oneIn(n int) bool { return d.IntN(n) == 0 }

// upTo is exact to the nanosecond, so that two steps seldom fall on one instant, where their order
// would be the scheduler's choice.
func (d random) upTo(limit time.Duration) time.Duration {
	return 1 + time.Duration(d.Int64N(int64(limit)))
}

// faultPicker decides how calls behave.
type faultPicker struct {
	seed  uint64
	world *sim.World
	// One call in rarity has a fault, until the faults end.
	rarity    int
	faultsEnd time.Time
	// copies says that the World has documents.
	copies bool
	// pieces says that its sink takes a transaction in pieces.
	pieces bool
}

func (c faultPicker) behavior(call sim.Call) sim.Behavior {
	d := newRandom(c.seed, call.Process.Name()+string(call.Op)+strconv.Itoa(call.Lane)+"/"+strconv.Itoa(call.N))
	behavior := sim.Behavior{Delay: d.upTo(4 * time.Millisecond), Take: d.IntN(4)}
	if call.Op == sim.Project && d.oneIn(3) {
		behavior.Delay = d.upTo(400 * time.Millisecond)
	}
	if c.copies && time.Now().Before(c.faultsEnd) {
		behavior.Split = d.oneIn(4)
		if d.oneIn(8) {
			behavior.Age = time.Minute
		}
	}
	if c.pieces && time.Now().Before(c.faultsEnd) && d.oneIn(2) {
		behavior.Piece = 1 + d.IntN(2)
	}
	rarity := c.rarity
	if call.Op == sim.Renew || call.Op == sim.Acquire || call.Op == sim.Next || call.Op == sim.Posted {
		rarity *= 2 // they are polled, and would get most of the faults
	}
	switch {
	case !time.Now().Before(c.faultsEnd) || !d.oneIn(rarity):
	case d.oneIn(4):
		c.disturb(d, call.Process, &behavior)
	default:
		failCall(d, call, &behavior)
	}
	return behavior
}

// drawPartial lets every third World's sink take transactions in pieces.
func (c *faultPicker) drawPartial() {
	c.pieces = newRandom(c.seed, "pieces").oneIn(3)
	if c.pieces {
		c.world.AcceptPartialSpans()
	}
}

// disturb hits the process or the sink just before or just after a call.
func (c faultPicker) disturb(d random, p *sim.Process, behavior *sim.Behavior) {
	length, commits := d.upTo(3*lease), 1+d.IntN(6)
	freeze := func() { p.Freeze(length) }
	blows := []func(){
		freeze, freeze, freeze, p.Kill, p.Stop,
		func() { c.world.Outage(length / 2) },
		func() { c.world.Rewind(min(commits, c.world.CommitsSinceStart())) },
		func() { c.world.Rewind(min(commits, c.world.CommitsSinceStart())) },
	}
	if blow := blows[d.IntN(len(blows))]; d.oneIn(2) {
		blow()
	} else {
		behavior.Then = blow
	}
}

// failCall makes the call itself go wrong.
func failCall(d random, call sim.Call, behavior *sim.Behavior) {
	behavior.Err = errInjected
	switch call.Op {
	case sim.Build:
		mistakes := []func(*recovery.Opening){
			func(o *recovery.Opening) { o.Method = recovery.ResumeAfter },
			func(o *recovery.Opening) { o.Token, o.Time = "stale", o.Time+1 },
			func(o *recovery.Opening) { o.DropThrough = o.DropThrough.Next() },
		}
		behavior.Mistake = mistakes[d.IntN(len(mistakes))]
	case sim.Next:
		if d.oneIn(3) {
			behavior.Err = pipeline.ErrReopen
		}
	case sim.Chunk, sim.Find:
		if d.oneIn(2) {
			behavior.Err = pipeline.ErrNoSnapshot
		}
	case sim.Read:
		// If both readings were equally stale, nothing could notice it.
		if call.AfterFence && !d.oneIn(3) {
			behavior.Err, behavior.Stale = nil, 1+d.IntN(3)
		}
	case sim.Acquire, sim.Fence, sim.Renew, sim.Release, sim.Post:
		behavior.TakesEffect = d.oneIn(2)
	case sim.Commit, sim.Rewrite:
		behavior.TakesEffect = !d.oneIn(3)
		if behavior.TakesEffect && d.oneIn(2) {
			behavior.Late = d.upTo(2 * lease)
		}
		if call.Op == sim.Commit && !behavior.TakesEffect && d.oneIn(2) {
			behavior.Err = &dedup.BusyError{Holder: "a stranger"}
		}
	case sim.Project:
		switch d.IntN(5) {
		case 0:
			panic(errInjected)
		case 1:
			runtime.Goexit()
		case 2:
			behavior.Err, behavior.Delay = nil, d.upTo(7*time.Second) // at times beyond the grace of a stop
		}
	}
}
