package pipeline

import (
	"context"
	"errors"
)

// Refill says how a target is rebuilt from the source.
type Refill string

// These are the ways to rebuild a target.
const (
	// RefillReset empties the target in Walker.BeginWalk, and copies it again.
	RefillReset Refill = "reset"
	// RefillCompare repairs the target in place, in a WalkRepair. The sink must be a Verifier.
	RefillCompare Refill = "compare"
	// RefillRepeat delivers the documents again, in a WalkRepeat.
	RefillRepeat Refill = "repeat"
	// RefillPublish is for a log that can be read back, and whose readers want every change. A WalkRepair with
	// Rebuild set publishes every document again, and then a delete for each document that is gone. The sink must
	// be a Verifier. If the source is a Replayer, the target is rebuilt like one with RefillRepeat.
	RefillPublish Refill = "publish"
)

// Walk is one pass over the documents of a target's collections, while the stream goes on. The documents come in
// chunks of OpCopy events. Each chunk shows the source as it was at the chunk's own position in the stream.
type Walk struct {
	// ID and Target together identify the walk, and stay the same after a crash.
	ID     string   `json:"id"`
	Target string   `json:"target"`
	Mode   WalkMode `json:"mode"`
	// Rebuild says that the target must be correct when the walk ends, whatever it held before. It distinguishes
	// the WalkRepair of a rebuild from that of Repair.
	Rebuild bool `json:"rebuild,omitempty"`
	// Staged says that a WalkCopy fills new tables, which BeginWalk makes and a Swapper swaps in.
	Staged bool `json:"staged,omitempty"`
	// Partitions is set for BeginWalk if several streams fill the target together, and is their number.
	Partitions int `json:"partitions,omitempty"`
	// Origins, unless it is zero, limits a walk that compares to the documents with these origins. The walk must leave
	// the rest of its target alone. See Need.Origins.
	Origins OriginSet `json:"-"`
	// Row is set only for a RowVerifier.
	Row WalkRow `json:"-"`
}

// SerialSink is a Sink that may deliver one event at a time, and wait for each. If it does, its chunks begin with one
// document, and stay so small that a stop or a fault repeats little of a copy.
type SerialSink interface {
	DeliversSerially() bool
}

// WalkMode says what a sink does with a walk's documents. Later releases may add modes.
type WalkMode string

// These are the modes of a walk.
const (
	// WalkCopy fills an empty target. The target receives no change to a document before the document itself.
	WalkCopy WalkMode = "copy"
	// WalkRepeat delivers the documents to a target that may have them already. It receives all changes meanwhile.
	WalkRepeat WalkMode = "repeat"
	// WalkVerify compares the documents with the target, and changes nothing in it.
	WalkVerify WalkMode = "verify"
	// WalkRepair compares, writes what differs, and removes what the source does not have.
	WalkRepair WalkMode = "repair"
)

// Compares reports whether the mode is WalkVerify or WalkRepair.
func (m WalkMode) Compares() bool { return m == WalkVerify || m == WalkRepair }

// ErrWalkLost is wrapped by the error of an attempt that no longer has the state of a walk that compares, for
// example because another process began that walk. The stream rolls the attempt back and restarts the walk with
// the same ID.
var ErrWalkLost = errors.New("the sink has lost its record of a walk")

// Walker is an Attempt that can empty a target or compare it with the source. Its writes take effect only on Commit.
type Walker interface {
	// BeginWalk is called before a walk's first chunk. It ends any earlier walk of that target. Before a WalkCopy
	// it empties a target that has RefillReset.
	BeginWalk(ctx context.Context, walk Walk) error
	// Met is called after Project, with the changes that were applied to the target of a walk that compares. The
	// walk must discard whatever it has found or will find about those documents.
	Met(ctx context.Context, walk Walk, events []*Event) error
	// Sweep is called after the last chunk of a walk that compares, until it reports true. Each call does a bounded
	// part of two jobs: finding the rows that no chunk and no change has touched, and totalling the walk's Findings.
	// Sweep and Met may be called again after Sweep has reported true.
	Sweep(ctx context.Context, walk Walk) (done bool, err error)
}

// TargetReader is a Walker that must read its target back before it can compare documents with it.
type TargetReader interface {
	// ReadTarget is called after BeginWalk and before the first chunk of a walk that compares, for as long as it
	// returns ReadTargetUnfinished. Each call does a bounded part of the work, and changes are applied between calls.
	//
	// The Met method of a TargetReader also receives each document that an operator has skipped in the walk.
	ReadTarget(ctx context.Context, walk Walk, coverage Coverage) (ReadTargetResult, error)
}

// ReadTargetResult says how a walk continues after a call of ReadTarget.
type ReadTargetResult int

// These are the results of ReadTarget.
const (
	ReadTargetUnfinished ReadTargetResult = iota
	ReadTargetFinished
	// ReadTargetFailed says that the target cannot be read, and Verifier.Findings returns the reason. A rebuild
	// still delivers every document. Any other walk goes straight to Sweep.
	ReadTargetFailed
)

// Coverage says which collections a walk covers.
type Coverage struct {
	// Collections are those that the walk expects to read.
	Collections []Namespace
	// Covers accepts any collection, even a dropped one. It returns the name as a Need spells it, or "" if the
	// collection is outside the source's scope, and whether the walk would read the collection if it existed.
	Covers func(Namespace) (name string, covered bool)
}

// Verifier is a Sink with targets that can be compared with the source.
type Verifier interface {
	// Findings returns the result of a walk that compares. It reports false if that walk has not ended.
	Findings(ctx context.Context, stream string, walk Walk) (Findings, bool, error)
}

// Findings are the differences between a target and its source.
type Findings struct {
	Target string
	// Checked is the number of documents that were compared.
	Checked int64
	// Missing are the documents that have no row, Extra are the rows that have no document, and Different are the
	// rows that do not match their documents.
	Missing, Extra, Different Keys
	// Duplicate are the _ids that several shards hold, and Unfit are the documents that cannot be converted to a
	// row. A repair cannot fix either.
	Duplicate, Unfit Keys
	// Unrepaired are those of Missing, Extra and Different that are still wrong after a repair.
	Unrepaired Keys
	// Limits has a sentence for each thing that could not be compared, with the reason.
	Limits []string
}

// Keys counts documents or rows, and lists the first thousand of them.
type Keys struct {
	Count int64
	First []string
}
