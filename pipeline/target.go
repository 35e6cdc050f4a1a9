package pipeline

import (
	"context"
	"errors"
)

// Refill says how a target is made right again from the source.
type Refill string

// The ways to rebuild a target.
const (
	// RefillReset empties the target, in Walker.BeginWalk, and copies it anew.
	RefillReset Refill = "reset"
	// RefillCompare mends the live target, in a walk of WalkRepair. Its sink is a Verifier.
	RefillCompare Refill = "compare"
	// RefillRepeat gives the documents again, in a walk of WalkRepeat.
	RefillRepeat Refill = "repeat"
	// RefillPublish is for a log whose readers want every change, and that can be read back. In a walk of
	// WalkRepair with Rebuild set, it gives every document again and then a delete for each that is gone. Its
	// sink is a Verifier. From a Splitter it is rebuilt as RefillRepeat is.
	RefillPublish Refill = "publish"
)

// Walk is one pass over the documents of a target's collections, beside the stream. It comes in chunks
// of OpCopy events, each read as the source was at the chunk's own place in the stream.
type Walk struct {
	// ID and Target together are unique to the walk, and outlast a crash.
	ID     string   `json:"id"`
	Target string   `json:"target"`
	Mode   WalkMode `json:"mode"`
	// Rebuild says that the target is right when the walk ends, whatever it held. It tells a rebuild's
	// WalkRepair from that of Repair.
	Rebuild bool `json:"rebuild,omitempty"`
}

// ErrWalkLost is wrapped by the error of an attempt that lacks what it must remember of a walk that compares, as
// when another process began that walk. The stream rolls the attempt back and begins the walk again, under
// the same ID.
var ErrWalkLost = errors.New("the sink has lost its record of a walk")

// WalkMode says what a sink does with a walk's documents. Later releases may add modes.
type WalkMode string

// The modes.
const (
	// WalkCopy fills an empty target. It gets no change to a document before the document itself.
	WalkCopy WalkMode = "copy"
	// WalkRepeat gives the documents to a target that may have them. All changes go on arriving.
	WalkRepeat WalkMode = "repeat"
	// WalkVerify compares the documents with the target, and changes nothing in it.
	WalkVerify WalkMode = "verify"
	// WalkRepair compares, writes what differs, and removes what the source does not have.
	WalkRepair WalkMode = "repair"
)

// Compares reports whether the mode is WalkVerify or WalkRepair.
func (m WalkMode) Compares() bool { return m == WalkVerify || m == WalkRepair }

// Walker is an Attempt that takes part in walks beyond projecting their chunks. What its methods write
// takes effect only on Commit.
type Walker interface {
	// BeginWalk is called before a walk's first chunk. It ends any earlier walk of that target, and before
	// a WalkCopy it empties a target that has RefillReset.
	BeginWalk(ctx context.Context, walk Walk) error
	// Met is called after Project with a span's changes to the target of a walk that compares. Whatever
	// the walk finds or has found of their documents is void.
	Met(ctx context.Context, walk Walk, events []*Event) error
	// Sweep is called after the last chunk of a walk that compares, until it reports true. Each call does
	// a bounded part of finding what neither the chunks nor the changes met, and of summing up the walk's
	// Findings. It may be called again after it has reported true, and so may Met.
	Sweep(ctx context.Context, walk Walk) (done bool, err error)
}

// Verifier is a Sink with targets that can be compared with the source.
type Verifier interface {
	// Findings returns what a walk that compares has found. It reports false unless that walk has ended.
	Findings(ctx context.Context, stream string, walk Walk) (Findings, bool, error)
}

// Findings are the differences between a target and its source.
type Findings struct {
	Target string
	// Checked counts the documents that were compared.
	Checked int64
	// Missing are documents without a row, Extra rows without a document, and Different the rows that
	// are not what their documents give.
	Missing, Extra, Different Keys
	// Duplicate are _ids that several shards hold, and Unfit documents that cannot become a row. No repair
	// mends these.
	Duplicate, Unfit Keys
	// Unrepaired are those of Missing, Extra and Different that a repair has tried to mend, and that are still wrong.
	Unrepaired Keys
	// Limits has a sentence for each thing that could not be compared, with the reason.
	Limits []string
}

// Keys counts documents or rows, and names up to a thousand of them.
type Keys struct {
	Count int64
	First []string
}

// Fitter is a Sink whose targets have a shape that a mapping must fit, as tables do.
type Fitter interface {
	// Fit checks a target against its mapping, after Prepare and before anything is projected into it.
	// With alter it first adds what the mapping needs, where that takes nothing away.
	Fit(ctx context.Context, target string, alter bool) (Shape, error)
}

// Shape is what a Fitter found of a target.
type Shape struct {
	// Occupied says that it holds something.
	Occupied bool
	// Inherited says that what it holds came from the same source, through an earlier stream. Its
	// first copy is then a rebuild, which also removes the documents that have been deleted since.
	Inherited bool
	// Incarnation changes whenever the sink has had to create it, so that a lost target is filled again.
	Incarnation string
	// Advice says what an operator could remove, now that the mapping has changed.
	Advice string
	// Warning says how the target may go wrong although no write fails, with the remedy.
	Warning string
	// OneLane says that its documents compete for something, such as the values of a unique key, so their
	// changes must be applied in the source's order. The stream then has one lane, whatever was asked for.
	OneLane bool
}
