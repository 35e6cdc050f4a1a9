package checkpoint_test

import (
	"fmt"

	"github.com/tidemark-cdc/tidemark/checkpoint"
)

// The mark is the checkpoint of the lane that is furthest behind, so it never passes unfinished work.
func ExampleLedger_Mark() {
	at := func(order byte) checkpoint.Checkpoint {
		return checkpoint.Checkpoint{Position: checkpoint.Position{}.At([]byte{order})}
	}
	ledger := checkpoint.NewLedger(at(1), 2)

	ledger[0].Checkpoint = at(5)
	fmt.Println(ledger.Mark().Position)

	ledger[1].Checkpoint = at(3)
	fmt.Println(ledger.Mark().Position)
	// Output:
	// 0:01:0
	// 0:03:0
}
