// Package reconcile compares what a ledger says of a stream's targets with what a process wants of them, and
// decides for each: go on, copy, rebuild, record a gap, halt or refuse. It does no I/O.
//
// A position is only meaningful for the collections that were read, the mapping that was applied and the
// destination that was written. So no process moves the mark before Decide has compared all three.
package reconcile

import "github.com/tidemark-cdc/tidemark/checkpoint"

// Design is how a target is filled.
type Design struct {
	Mapping string `json:"mapping,omitempty"`
	Version int    `json:"version,omitempty"`
}

// Filled is what the ledger stores of one target.
type Filled struct {
	Design
	// Former identifies the mappings that were replaced. A process that has one is outdated.
	Former []string `json:"former,omitempty"`
	// Incarnation changes whenever the sink has had to create the target.
	Incarnation string `json:"incarnation,omitempty"`
	// Retired says that the stream has gone on without the target, from the time RetiredAt if that is known.
	Retired   bool            `json:"retired,omitempty"`
	RetiredAt checkpoint.Time `json:"retired_at,omitzero"`

	Source Source `json:"source,omitzero"`
	// Earlier holds the sources that a PerCollection target had before.
	Earlier  []Source    `json:"earlier,omitempty"`
	Excluded []Exclusion `json:"excluded,omitempty"`
	// Destination is the sink's description of where the target is written.
	Destination   string `json:"destination,omitempty"`
	PerCollection bool   `json:"per_collection,omitempty"`
	NoCopy        bool   `json:"no_copy,omitempty"`
	// Empty says that its last copy read documents and left it with nothing.
	Empty bool `json:"empty,omitempty"`
}

// Ledger is what is stored of a stream.
type Ledger struct {
	// Targets is empty until a holder has looked at the ledger.
	Targets map[string]Filled
	// Resolved is false for a ledger of plan format 1, which knows targets only by their names and designs.
	Resolved bool
	// Database is the one in which the stream's names were looked up, or empty if they named their own. If the
	// ledger is not Resolved, it is a database that the stream is known to have read.
	Database string
	// Unfinished holds the targets that a copy or a rebuild has yet to fill.
	Unfinished map[string]bool
	// Parked says that events are parked.
	Parked bool
	// Time is that of the mark.
	Time checkpoint.Time
}

// Process is what a process wants of a stream, and what it can do.
type Process struct {
	Database string
	// Targets is sorted by name.
	Targets []Target
	// Command says that the process was started for an operator's command, and not to run the stream.
	Command bool
	// RebuildsOnChange is the policy for a changed mapping.
	RebuildsOnChange bool
	// Copies says that the source can read the documents that exist. CopiesAtStart says that the ledger is
	// new and begins with a copy.
	Copies, CopiesAtStart bool
	// FirstSeen holds the ledger's targets as the process first read them.
	FirstSeen map[string]Filled
	// Existing lists the collections that the patterns select now. It is needed only if NeedsListing says so.
	Existing []string
}

// Target is a target as a process would fill it.
type Target struct {
	Name string
	Design
	Source   Source
	Excluded []Exclusion
	// PerCollection says that each collection has a destination of its own, such as a topic. The target is then
	// only a way to select collections, and one of them may pass from one such target to another.
	PerCollection bool
	NoCopy        bool
	// Publishes says that the target is a log, which keeps what it was given.
	Publishes bool
	// Rebuilder says who can rebuild the target, and KeepsDeleted that a rebuild does not remove what is gone.
	Rebuilder    Rebuilder
	KeepsDeleted bool
	// Overruled says that an operator has started this process in order to rebuild the target.
	Overruled bool
	// Found is what the sink says of the destination. It is nil if the sink has not been asked.
	Found *Found
}

// Rebuilder says who can rebuild a target.
type Rebuilder int

// The rebuilders.
const (
	Nobody Rebuilder = iota
	Operator
	Stream
)

// Found is the state of a target's destination.
type Found struct {
	Occupied    bool
	Incarnation string
	// Destination is empty if the sink has nothing new to say. Damage says what was lost since the stored one.
	Destination, Damage string
}

// Action is what is to be done about a target.
type Action string

// The actions.
const (
	GoOn      Action = "go on"
	Copy      Action = "copy"
	Rebuild   Action = "rebuild"
	RecordGap Action = "record a gap"
	// Halt and Refuse both keep the process from writing. A halt is the stream's and is stored. A refusal is
	// only this process's, and leaves the stream as it is for the processes that it is right for.
	Halt   Action = "halt"
	Refuse Action = "refuse"
)

// Reason says what differs.
type Reason int

// The reasons, from the most to the least pressing.
const (
	OtherDatabase Reason = iota + 1
	Lacking              // a command does not have all of the stream's targets
	Outdated             // a newer process has replaced this one's mapping
	Superseded           // a newer process has added or widened a target
	Remapped
	Damaged
	Returned
	Added
	Dropped
)

// Verdict is the decision about one target.
type Verdict struct {
	Target string
	Action Action
	Reason Reason
	// Why says what differs, as a clause.
	Why string
	// Gap, if set, says what the target will lack whatever the Action does. It must be recorded.
	Gap string
	// Except selects the collections that a Copy or a Rebuild leaves out, because they are complete.
	Except []Source
	// Occupied says that a Copy goes into a destination which may hold its documents already.
	Occupied bool
	// Overruled says that a Rebuild would be a Halt but for the operator who has asked for it.
	Overruled bool
}

// Decision is the outcome of Decide.
type Decision struct {
	// Verdicts has an entry for each target that differs, with the most pressing reasons first.
	Verdicts []Verdict
	// Targets is what to store, together with the verdicts' copies, rebuilds and gaps, unless one stops the process.
	Targets map[string]Filled
}

// Stops returns the verdicts that halt or refuse for the most pressing reason. There are none if the process
// may write.
func (d Decision) Stops() (stops []Verdict) {
	for _, v := range d.Verdicts {
		if (v.Action == Halt || v.Action == Refuse) && (len(stops) == 0 || v.Reason == stops[0].Reason) {
			stops = append(stops, v)
		}
	}
	return stops
}
