// The backoff library draws its jitter from math/rand, which a schedule must be able to seed.
//go:debug randseednop=0

package sim_test

import (
	"math/rand"
	"os"
	"strconv"
	"testing"
	"testing/synctest"
)

const (
	defaultSchedules = 2000
	walkShare        = 4 // one schedule in so many has walks, which makes it several times as long
	logShare         = 8 // one in so many has an event log
)

// TestSimulation runs the seeds from 1 to TIDEMARK_SIM_SCHEDULES, or only TIDEMARK_SIM_SEED. All stream
// changes, and the multiples of walkShare also copy, verify and rebuild. Those that follow a multiple edit the file.
// Those that are 2 more than a multiple of logShare read an event log, and those that are 6 more have several cursors.
//
// A seed fixes the writes, the processes, the jitter, and the delay and outcome of each call. It cannot
// fix which of two goroutines that wake at one instant runs first, so a failure may need a few tries.
func TestSimulation(t *testing.T) {
	first, last := uint64(1), setting(t, "TIDEMARK_SIM_SCHEDULES", defaultSchedules)
	if seed := setting(t, "TIDEMARK_SIM_SEED", 0); seed != 0 {
		first, last = seed, seed
	}
	seed := first
	defer func() { // also when a goroutine that is left behind makes synctest panic
		if seed <= last {
			t.Errorf("seed %d failed; run it again with\n\tTIDEMARK_SIM_SEED=%[1]d go test ./internal/testing/sim -run TestSimulation -count 20 -failfast", seed)
		}
	}()
	var joinedSlices int64
	for ; seed <= last; seed++ {
		rand.Seed(int64(seed)) //nolint:staticcheck // the library takes no generator
		synctest.Test(t, func(t *testing.T) {
			switch {
			case seed%logShare == 2:
				runLogSchedule(t, seed)
			case seed%logShare == 6:
				joinedSlices += runBacklogSchedule(t, seed)
			case seed%walkShare == 0:
				runWalkSchedule(t, seed)
			case seed%walkShare == 1:
				runEditSchedule(t, seed)
			default:
				runSchedule(t, seed)
			}
		})
	}
	t.Logf("%d cursors that read ahead took over", joinedSlices)
	if last-first >= 100 && joinedSlices == 0 {
		t.Error("no schedule had a cursor that read ahead")
	}
}

func setting(t *testing.T, name string, otherwise uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	n, err := strconv.ParseUint(text, 10, 63)
	if err != nil || n == 0 {
		t.Fatalf("%s is %q; it must be a positive number", name, text)
	}
	return n
}
