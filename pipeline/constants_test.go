package pipeline

import (
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline/internal/health"
	"github.com/tidemark-cdc/tidemark/pipeline/internal/plan"
)

// The internal packages cannot import this one, so they declare these constants again. The two are converted as strings.
func TestPublicConstantsEqualTheInternalOnes(t *testing.T) {
	for _, pair := range [][2]string{
		{string(WalkCopy), string(plan.Copy)}, {string(WalkRepeat), string(plan.Repeat)},
		{string(WalkVerify), string(plan.Verify)}, {string(WalkRepair), string(plan.Repair)},
		{string(RefillReset), string(plan.RefillReset)}, {string(RefillCompare), string(plan.RefillCompare)},
		{string(RefillRepeat), string(plan.RefillRepeat)}, {string(RefillPublish), string(plan.RefillPublish)},
		{string(StateNew), string(health.New)}, {string(StateRunning), string(health.Running)},
		{string(StateRecovering), string(health.Recovering)}, {string(StateBlocked), string(health.Blocked)},
		{string(StateHalted), string(health.Halted)}, {string(StateStopped), string(health.Stopped)},
	} {
		if pair[0] != pair[1] {
			t.Errorf("the public constant is %q, and the internal one is %q", pair[0], pair[1])
		}
	}
}
