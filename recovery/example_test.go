package recovery_test

import (
	"errors"
	"fmt"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// A Policy, given to pipeline.WithPolicy, says which losses a stream may accept instead of halting.
func ExamplePolicy() {
	fault := &recovery.Fault{Cause: recovery.HistoryLost, Err: errors.New("the oplog no longer has the checkpoint")}

	fmt.Println(recovery.Decide(fault, recovery.Policy{}))
	fmt.Println(recovery.Decide(fault, recovery.Policy{OnHistoryLost: recovery.Rebuild}))
	// Output:
	// halt
	// rebuild
}
