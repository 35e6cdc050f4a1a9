package integration

import (
	"slices"
	"testing"

	"github.com/tidemark-cdc/tidemark/internal/limits"
)

func TestSeedFixesTheSchedule(t *testing.T) {
	first := newSchedule(7, allFaults, 4)
	if again := newSchedule(7, allFaults, 4); !slices.Equal(first, again) {
		t.Errorf("one seed gave %+v and %+v", first, again)
	}
	if other := newSchedule(8, allFaults, 4); first.String() == other.String() {
		t.Errorf("two seeds gave %s", first)
	}
}

func TestRestartChangesTheLanesOnlyIfThereAreSeveral(t *testing.T) {
	for _, lanes := range []int{1, 2, limits.MaxLanes} {
		was := lanes
		for _, s := range newSchedule(7, slices.Repeat([]Fault{RestartStream}, 500), lanes) {
			if (s.lanes == was) != (lanes == 1) || s.lanes > limits.MaxLanes {
				t.Fatalf("a scenario with %d lanes went from %d to %d", lanes, was, s.lanes)
			}
			was = s.lanes
		}
	}
}

func TestEnvironmentOverridesTheScenariosSeed(t *testing.T) {
	for env, want := range map[string]uint64{"": 5, "9": 9} {
		t.Setenv(seedEnv, env)
		if got, err := chooseSeed(5); got != want || err != nil {
			t.Errorf("%s=%s gave the seed %d (%v), want %d", seedEnv, env, got, err, want)
		}
	}
	t.Setenv(seedEnv, "lucky")
	_, err := chooseSeed(0)
	wantErrorText(t, err, "TIDEMARK_SEED")
}

func TestIncompleteScenarioIsRefused(t *testing.T) {
	wantErrorText(t, failover(t, Scenario{}), "needs Projectors and a Workload")
	s := counting(countInTx)
	s.Lanes = -1
	wantErrorText(t, failover(t, s), "1 to 64 lanes")
	_, err := chooseFaults([]Fault{"meteor"}, new(ReplicaSet), new(Postgres))
	wantErrorText(t, err, `"meteor" is not a fault`)
}
