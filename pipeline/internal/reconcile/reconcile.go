// Package reconcile compares what a ledger records about a stream's targets with a process's configuration, and
// decides for each target: continue, copy, rebuild, record a gap, halt or refuse. It does no I/O.
//
// A position is only meaningful for the collections that were read, the mapping that was applied and the
// destination that was written. So no process moves the mark before Decide has compared all three.
package reconcile

import "github.com/tidemark-cdc/tidemark/checkpoint"

// PatternTarget is the name of the PerCollection target for the collections that only patterns select.
const PatternTarget = "*"

// MappingVersion identifies the way in which a target is filled.
type MappingVersion struct {
	Mapping string `json:"mapping,omitempty"`
	Version int    `json:"version,omitempty"`
}

// TargetState is what the ledger stores about one target.
type TargetState struct {
	MappingVersion
	// Former identifies the mappings that have been replaced. A process that still has one of them is outdated.
	Former []string `json:"former,omitempty"`
	// Incarnation changes whenever the sink has had to create the target.
	Incarnation string `json:"incarnation,omitempty"`
	// Retired says that the stream has continued without the target, since RetiredAt if that time is known.
	Retired   bool            `json:"retired,omitempty"`
	RetiredAt checkpoint.Time `json:"retired_at,omitzero"`

	Source Source `json:"source,omitzero"`
	// Earlier holds the sources that a PerCollection target had before, or the last such source of a target with origins.
	Earlier  []Source    `json:"earlier,omitempty"`
	Excluded []Exclusion `json:"excluded,omitempty"`
	// Destination is the sink's description of where the target is written.
	Destination   string `json:"destination,omitempty"`
	PerCollection bool   `json:"per_collection,omitempty"`
	NoCopy        bool   `json:"no_copy,omitempty"`
	// Origins says that the target keeps its collections apart by their origin.
	Origins bool `json:"origins,omitempty"`
	// Empty says that the target stayed empty although its last copy read documents.
	Empty bool `json:"empty,omitempty"`
	// View and Full are those of Target.
	View bool `json:"view,omitempty"`
	Full bool `json:"full,omitempty"`
}

// Ledger is what is stored about a stream.
type Ledger struct {
	// Targets is empty until a holder has looked at the ledger.
	Targets map[string]TargetState
	// Resolved is false for plan format 1, which records only the name and the mapping of each target.
	Resolved bool
	// Database is where the stream's collections were looked up, or empty if their names included their databases. If
	// the ledger is not Resolved, it is a database that the stream is known to have read.
	Database string
	// Unfinished holds the targets that a copy or a rebuild has yet to fill.
	Unfinished map[string]bool
	// Failed holds the views that could not be filled, because a query fails on the data.
	Failed map[string]bool
	// Parked says that there are parked events.
	Parked bool
	// Time is the cluster time of the mark.
	Time checkpoint.Time
}

// Process describes a process's configuration and abilities.
type Process struct {
	Database string
	// Targets is sorted by name.
	Targets []Target
	// Command says that the process was started for an operator's command, and not to run the stream.
	Command bool
	// RebuildsOnChange says that the policy is to rebuild a target whose mapping has changed.
	RebuildsOnChange bool
	// Copies says that the source can read the documents that exist. CopiesAtStart says that the ledger is
	// new and begins with a copy.
	Copies, CopiesAtStart bool
	// FirstSeen holds the ledger's targets as the process first read them.
	FirstSeen map[string]TargetState
	// Existing lists the collections that the patterns select now. It is needed only if NeedsListing says so.
	Existing []string
}

// Target is a target as a process would fill it.
type Target struct {
	Name     string
	Mapping  string
	Version  int
	Source   Source
	Excluded []Exclusion
	// PerCollection says that each collection has its own destination, such as a topic. The target is then only a way
	// to select collections, and a collection may move from one such target to another.
	PerCollection bool
	NoCopy        bool
	// FirstCopy says that the target is copied when it is new, although it has NoCopy.
	FirstCopy bool
	// Origins says that the target keeps its collections apart by their origin, so that its Source may change without a rebuild.
	Origins bool
	// View says that the sink derives the target from its other targets, so it has no Source and needs no copy. Full says
	// that it is refreshed whole.
	View, Full bool
	// Publishes says that the target is a log, which keeps everything that it has received.
	Publishes bool
	// Rebuilder says who can rebuild the target. KeepsDeleted says that a rebuild does not remove deleted documents.
	Rebuilder    Rebuilder
	KeepsDeleted bool
	// KeepsPast says that the target keeps what the source no longer has, which no rebuild can restore.
	KeepsPast bool
	// RebuildRequested says that an operator has started this process in order to rebuild the target.
	RebuildRequested bool
	// Found is what the sink reports about the destination. It is nil if the sink has not been asked.
	Found *DestinationState
}

func (t Target) mappingVersion() MappingVersion { return MappingVersion{t.Mapping, t.Version} }

// Rebuilder says who can rebuild a target.
type Rebuilder int

// A target can be rebuilt by nobody, only by an operator's command, or also by the stream itself.
const (
	Nobody Rebuilder = iota
	Operator
	Stream
)

// DestinationState is the state of a target's destination.
type DestinationState struct {
	Occupied    bool
	Incarnation string
	// Destination is the sink's new description, or empty if the stored one still holds. Damage says what the
	// destination has lost since the stored description was made.
	Destination, Damage string
}

// Action says what to do about a target.
type Action string

// These are the actions.
const (
	GoOn      Action = "go on"
	Copy      Action = "copy"
	Rebuild   Action = "rebuild"
	RecordGap Action = "record a gap"
	// RepairOrigins repairs only the origins that the verdict's Reselection affects.
	RepairOrigins Action = "repair some origins"
	// Halt and Refuse both keep the process from writing. A halt concerns the stream, and is stored. A refusal concerns
	// only this process, so processes with the right configuration can still run the stream.
	Halt   Action = "halt"
	Refuse Action = "refuse"
)

// Reason says what differs.
type Reason int

// These are the reasons, most important first.
const (
	OtherDatabase Reason = iota + 1
	MissingTarget        // a command does not have all of the stream's targets
	Outdated             // a newer process has replaced this one's mapping
	Superseded           // a newer process has added or widened a target
	Remapped
	Damaged
	Returned
	Reselected // a target with origins has other collections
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
	// Except selects the collections that a Copy or a Rebuild need not read, because they are complete.
	Except []Source
	// Reselection is set for RepairOrigins.
	Reselection Reselection
	// Widens says that the Reselection may add collections, and does not just return to the source that was last replaced.
	Widens bool
	// Occupied says that a Copy goes into a destination which may hold its documents already.
	Occupied bool
	// Requested says that the action is Rebuild only because an operator has asked for it. It would be Halt otherwise.
	Requested bool
}

// Decision is the outcome of Decide.
type Decision struct {
	// Verdicts has an entry for each target that differs, with the most important reasons first.
	Verdicts []Verdict
	// Targets holds the new states. Unless a verdict stops the process, they must be stored together with the copies,
	// rebuilds and gaps of the verdicts.
	Targets map[string]TargetState
}

// Stops returns the verdicts that halt or refuse for the most important reason. There are none if the process may
// write.
func (d Decision) Stops() (stops []Verdict) {
	for _, v := range d.Verdicts {
		if (v.Action == Halt || v.Action == Refuse) && (len(stops) == 0 || v.Reason == stops[0].Reason) {
			stops = append(stops, v)
		}
	}
	return stops
}
