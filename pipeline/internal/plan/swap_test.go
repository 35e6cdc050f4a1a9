package plan

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/reconcile"
)

// A target that returns is rebuilt, and a rebuild may replace tables that the target has not made.
func TestTargetThatIsRemovedBeforeItsFirstSwapIsForgotten(t *testing.T) {
	p := &Plan{Walks: []Walk{
		{Target: "first", Mode: Copy, Staged: true},
		{Target: "restarted", Mode: Copy, Staged: true, Rebuild: true, StillFirst: true},
		{Target: "rebuilt", Mode: Copy, Staged: true, Rebuild: true},
		{Target: "plain", Mode: Copy},
	}}
	states := map[string]reconcile.TargetState{}
	for _, w := range p.Walks {
		states[w.Target] = reconcile.TargetState{Retired: true}
	}
	p.SetTargets("shop", states, nil)
	for name, want := range map[string]bool{"first": false, "restarted": false, "rebuilt": true, "plain": true} {
		if _, known := p.Targets[name]; known != want {
			t.Errorf("the plan knows %s: %t, want %t", name, known, want)
		}
	}
}
