//go:build soak

package scenarios

import "testing"

func TestSoakLargeCopyOfMixedIDsSurvivesKillsAndAStepDown(t *testing.T) {
	copyMixedIDsThroughFaults(t, 200_000)
}
