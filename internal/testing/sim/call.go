package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/sleep"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Op names a method of the source or the sink.
type Op string

// The source's calls.
const (
	Start   Op = "Start"
	Inspect Op = "Inspect"
	Build   Op = "Reader" // makes the request; only Behavior.Mistake counts, as it does no I/O
	Open    Op = "Open"   // a reader's first Next
	Next    Op = "Next"
	Ahead   Op = "Ahead" // any request of a reader that has several cursors
	Place   Op = "Place" // a Seeker's At or Past
	List    Op = "Collections"
	Head    Op = "Head" // or Now
	Chunk   Op = "Chunk"
	Beyond  Op = "Beyond"
	Find    Op = "Find"
)

// The sink's calls.
const (
	Prepare  Op = "Prepare"
	Read     Op = "Read"
	Acquire  Op = "Acquire"
	Fence    Op = "Fence"
	Renew    Op = "Renew"
	Release  Op = "Release"
	Rewrite  Op = "Rewrite"
	Begin    Op = "Begin"
	Project  Op = "Project"
	Commit   Op = "Commit"
	Rollback Op = "Rollback"
	Fit      Op = "Fit"
	Walk     Op = "Walk" // a Walker's or an Unparker's methods
	Look     Op = "Look" // Findings or Parked
	Post     Op = "Post"
	Posted   Op = "Posted"
)

func (op Op) ofSource() bool {
	return slices.Contains([]Op{Start, Inspect, Open, Next, Ahead, Place, List, Head, Chunk, Beyond, Find}, op)
}

// Call is a call that is about to be made.
type Call struct {
	Process *Process
	Op      Op
	Lane    int
	// N counts the process's calls with this Op and Lane, from 1.
	N int
	// Events names what a Project or a Commit applies.
	Events []string
	// Copy says that those are a chunk's documents.
	Copy bool
	// AfterFence says that a Read is the first since a Fence.
	AfterFence bool
}

// Behavior is what becomes of a call. The zero Behavior lets it succeed at once.
type Behavior struct {
	// Delay passes before the call takes effect, unless its context ends.
	Delay time.Duration
	// Alive gives a sign of life each second of the Delay.
	Alive bool
	// Looping sends a request each second of the Delay, and gets nothing done.
	Looping bool
	// Err fails the call.
	Err error
	// TakesEffect lets the call take effect in spite of Err, as when only its reply is lost.
	TakesEffect bool
	// Late keeps a Commit or a Rewrite with TakesEffect in flight, with its locks, for this long after it returns.
	Late time.Duration
	// Then runs after the effect and before the reply.
	Then func()

	// Take limits the span of a Next to this many transactions, and a Chunk or a Find to this many documents.
	Take int
	// Split ends the span of a Next inside its last transaction, at a checkpoint that has no snapshot.
	Split bool
	// Piece limits the span of a Next to this many events, and makes it Partial if it has that many.
	Piece int
	// Age makes the events of a Next older, as when the stream has fallen behind.
	Age time.Duration
	// Unreadable makes ReadTarget fail.
	Unreadable bool
	// Stale makes a Read return what was stored this many changes of the ledger ago.
	Stale int
	// Mistake corrupts the request of a Build.
	Mistake func(*recovery.Opening)
}

var (
	errBroken = errors.New("an invariant is broken")
	errKilled = errors.New("the process is dead")
	errDown   = errors.New("the sink is down")
	errEnded  = errors.New("the transaction's connection was closed")
)

type callKind struct {
	op   Op
	lane int
}

func (p *Process) behaviorOf(c Call) Behavior {
	p.w.mu.Lock()
	kind := callKind{c.Op, c.Lane}
	p.calls[kind]++
	c.Process, c.N = p, p.calls[kind]
	script, dead := p.w.script, p.dead
	p.w.mu.Unlock()
	if script == nil || dead {
		return Behavior{}
	}
	return script(c)
}

// call runs effect, with the World locked, as the call's behavior allows.
func (p *Process) call(ctx context.Context, c Call, effect func(Behavior) error) error {
	p.thaw()
	defer p.thaw()
	behavior := p.behaviorOf(c)
	if err := delay(ctx, behavior); err != nil {
		return err
	}
	p.thaw()
	err := p.serve(c, behavior, effect)
	if behavior.Then != nil {
		behavior.Then()
	}
	return err
}

func (p *Process) serve(c Call, behavior Behavior, effect func(Behavior) error) error {
	w := p.w
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.broken:
		return errBroken // a broken pipeline could otherwise spin, and fake time would stand still
	case p.dead:
		return errKilled
	case !c.Op.ofSource() && time.Now().Before(w.db.downUntil):
		return errDown
	case behavior.Err == nil:
		return effect(behavior)
	}
	w.note("%s: %s (lane %d) fails: %v", p.name, c.Op, c.Lane, behavior.Err)
	if behavior.TakesEffect {
		_ = effect(behavior) // whatever the reply was, it is lost
	}
	return behavior.Err
}

func delay(ctx context.Context, behavior Behavior) error {
	for left := behavior.Delay; left > 0 && ctx.Err() == nil; left -= time.Second {
		_ = sleep.For(ctx, min(left, time.Second)) // the loop notices
		if behavior.Alive {
			heartbeat.From(ctx).Beat()
		}
		if behavior.Looping {
			heartbeat.From(ctx).RequestSent().RequestAnswered()
		}
	}
	return ctx.Err()
}
