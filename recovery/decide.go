package recovery

import (
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Action is what a stream does about a fault.
type Action string

// The actions.
const (
	// Halt stops the stream, with its mark before the fault, until an operator decides.
	Halt Action = "halt"
	// Continue records a gap and goes on past the fault.
	Continue Action = "continue"
	// Retry opens the source again from the ledger. It is not a choice for a Policy.
	Retry Action = "retry"
)

// Policy says which losses a stream may accept without an operator. The zero Policy accepts none.
type Policy struct {
	// OnInvalidate is for a watched collection that is dropped, renamed, or replaced by a rename.
	OnInvalidate Action
	// OnShardRemoved is for unread events that left with a shard.
	OnShardRemoved Action
}

// Decide returns what to do about a fault. Whatever is not known to be permanent is retried.
func Decide(fault *Fault, policy Policy) Action {
	var chosen Action
	switch fault.Cause {
	case Invalidated:
		chosen = policy.OnInvalidate
	case ShardRemoved:
		chosen = policy.OnShardRemoved
	case HistoryLost, SourceChanged, BadEvent, MissingImage, TransactionEnded, UnreadableLedger:
	default:
		return Retry
	}
	if chosen == Continue {
		return Continue
	}
	return Halt
}

// NewBackOff returns the waits between retries: from 50 ms up to about 5 s, with jitter, for ever.
func NewBackOff() backoff.BackOff {
	return backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond),
		backoff.WithMultiplier(2),
		backoff.WithMaxInterval(5*time.Second),
		backoff.WithMaxElapsedTime(0), // the default gives up after 15 minutes
	)
}
