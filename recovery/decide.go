package recovery

// Action is what a stream does about a fault.
type Action string

// The actions.
const (
	// Halt stops the stream, with its mark before the fault, until an operator decides.
	Halt Action = "halt"
	// Continue records a gap and goes on past the fault.
	Continue Action = "continue"
	// Rebuild records a gap, goes on past the fault, and rebuilds the sink from the source.
	Rebuild Action = "rebuild"
	// Park sets a bad event aside for an operator, and applies the others.
	Park Action = "park"
	// Retry opens the source again from the ledger. It is not a choice for a Policy.
	Retry Action = "retry"
)

// Policy says which losses a stream may accept without an operator. The zero Policy accepts none.
type Policy struct {
	// OnInvalidate is for a watched collection that is dropped, renamed, or replaced by a rename:
	// Halt, Continue or Rebuild.
	OnInvalidate Action
	// OnShardRemoved is for unread events that were lost when a shard was removed: Halt, Continue or Rebuild.
	OnShardRemoved Action
	// OnHistoryLost is for an oplog that no longer reaches the checkpoint: Halt or Rebuild.
	OnHistoryLost Action
	// OnMappingChange is for a target that another mapping or version has filled: Halt or Rebuild.
	OnMappingChange Action
	// OnBadEvent is for an event that the sink can never take: Halt or Park.
	OnBadEvent Action
}

// Decide returns what to do about a fault. Whatever is not known to be permanent is retried.
// OnBadEvent and OnMappingChange are applied before there is a fault, so a fault with their causes always halts.
func Decide(fault *Fault, policy Policy) Action {
	var chosen Action
	switch fault.Cause {
	case Invalidated:
		chosen = policy.OnInvalidate
	case ShardRemoved:
		chosen = policy.OnShardRemoved
	case HistoryLost:
		if policy.OnHistoryLost == Rebuild {
			chosen = Rebuild
		}
	case SourceChanged, BadEvent, MissingImage, TransactionEnded, UnreadableLedger, MappingChanged, RebuildInterrupted,
		DestinationChanged, DestinationTaken, Unwatchable, SchemaRefused, UnknownSchema:
	default:
		return Retry
	}
	if chosen == Continue || chosen == Rebuild {
		return chosen
	}
	return Halt
}
