package sim_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/testing/sim"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// runBacklogSchedule is runSchedule with writes that come in bursts, which several cursors read. It returns how many of
// those took over.
func runBacklogSchedule(t *testing.T, seed uint64) int64 {
	d := newRandom(seed, "schedule")
	s := &schedule{t: t, settled: make(chan struct{}), policy: recovery.Policy{OnInvalidate: recovery.Continue}}
	s.faultPicker = faultPicker{seed: seed, world: sim.New(t), rarity: 40 << d.IntN(3), faultsEnd: time.Now().Add(faultPeriod)}
	s.world.ReadAhead([]int{0, 2, 3, 5}[d.IntN(4)])
	s.drawPartial()
	s.world.Script(s.behavior)

	s.run(1+d.IntN(2), s.supervise, s.settle, s.writeBursts, s.holdLanes)
	return s.world.JoinedSlices()
}

func (s *schedule) writeBursts() {
	d := newRandom(s.seed, "writes")
	for n := 0; s.faultsActive(); time.Sleep(d.upTo(faultPeriod / 2)) {
		for range d.IntN(50) {
			n++
			switch d.IntN(60) {
			case 0:
				s.world.Drop("drop" + strconv.Itoa(n))
			case 1, 2, 3:
				s.world.Tick()
			default:
				changes := make([]sim.Change, 1+d.IntN(2)*d.IntN(6))
				for i := range changes {
					changes[i] = sim.Change{Name: fmt.Sprintf("%d.%d", n, i), Key: strconv.Itoa(d.IntN(8))}
				}
				s.world.Transact(changes...)
			}
		}
	}
}
