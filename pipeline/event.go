package pipeline

import (
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Event is a change as it passes from a source to a sink: still raw, and with its position.
// The fields that Change has too mean the same.
type Event struct {
	Position checkpoint.Position
	// Match is the collection's name as a Need spells it. For OpRename it is the old name, unless no
	// Need selects that.
	Match string

	Op        Op
	Namespace Namespace
	// To is the new name, for OpRename.
	To          Namespace
	Key         string
	ID          bson.RawValue
	ClusterTime checkpoint.Time
	Time        time.Time
	Document    bson.Raw
	Before      bson.Raw
	Survivor    bson.Raw
	Delta       *Delta

	// Raw is the change event as MongoDB sent it, in one piece and without what was looked up.
	Raw bson.Raw

	// Defect is set by a source on an event that the stream may not pass without leave: a watched
	// collection's drop, or a change that lacks an image.
	Defect *recovery.Fault
}

// String names the event by its op, collection and key, and shows nothing else of its document.
func (e *Event) String() string {
	if e.Op.barrier() {
		return fmt.Sprintf("the %s of %s at %s", e.Op, e.Namespace, e.ClusterTime)
	}
	return fmt.Sprintf("the %s of _id %s in %s at %s", e.Op, e.Key, e.Namespace, e.ClusterTime)
}

// fault returns the event's Defect, with the event named.
func (e *Event) fault() *recovery.Fault {
	fault := *e.Defect
	fault.Event = e.Position
	return &fault
}

// Span is a run of consecutive events with the checkpoint that follows them. It may hold no events.
// An event whose op is not OnDocument is alone in its span.
type Span struct {
	Events     []Event
	Checkpoint checkpoint.Checkpoint
	// Bytes is the memory that the events keep alive.
	Bytes int
	// CaughtUp says that the source had nothing more to give.
	CaughtUp bool
	// Warning says which guarantee is weakened at this point of the stream, if any.
	Warning string
}
