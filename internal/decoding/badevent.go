package decoding

import (
	"errors"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// AsBadEvent returns the fault in err's chain, if it says that the event itself is to blame.
func AsBadEvent(err error) *recovery.Fault {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok && fault.Cause == recovery.BadEvent {
		return fault
	}
	return nil
}
