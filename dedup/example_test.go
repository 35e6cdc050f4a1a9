package dedup_test

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/dedup"
)

// The outcome of a claim depends on whether the sink could lock the lane, and on where the lane stands.
func ExampleClaim_Decide() {
	start := checkpoint.Position{}.At([]byte{1})
	end := start.At([]byte{2})
	laneAt := func(p checkpoint.Position) dedup.Row {
		return dedup.Row{Epoch: 7, Lane: checkpoint.Lane{Of: 1, Checkpoint: checkpoint.Checkpoint{Position: p}}}
	}
	claim := dedup.Claim{Epoch: 7, Of: 1, After: start, End: end}

	fmt.Println(claim.Decide(laneAt(start), nil))
	fmt.Println(claim.Decide(laneAt(end), nil))
	fmt.Println(claim.Decide(dedup.Row{}, &dedup.BusyError{Holder: "another transaction"}))
	// Output:
	// CLAIMED <nil>
	// APPLIED <nil>
	// BUSY <nil>
}
