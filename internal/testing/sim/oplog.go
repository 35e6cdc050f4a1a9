package sim

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

var namespace = pipeline.Namespace{Database: "shop", Collection: "orders"}

// Change is a change to a document.
type Change struct {
	Name  string
	Key   string
	Bytes int
	// Collection is "orders" if empty.
	Collection string
	Delete     bool
	// Bad makes the sink refuse any span that holds the change.
	Bad bool
	// NoImage makes the source mark it with a Defect.
	NoImage bool

	// Aggregate and Sequence make the document an event of a log, which Append inserts. It lacks a Sequence that is 0.
	// Late says that its aggregate has had a higher one.
	Aggregate    string
	Sequence     int
	Append, Late bool
}

// entry is an event in the source's log.
type entry struct {
	Change
	index    int
	time     checkpoint.Time
	drop     bool
	harmless bool   // the drop needs no leave
	to       string // the drop is a rename to this collection
	// replaces is the document's last version, and leaves all documents once the entry has taken effect.
	// Only a World with documents keeps them.
	replaces *entry
	leaves   documents
	// wasSettled stays true when the sink loses the commit, which no process can know at once.
	wasSettled bool
}

// oplog is the source's state.
type oplog struct {
	entries []*entry
	origin  checkpoint.Time // where a new stream starts
	head    checkpoint.Time // the newest time, which is closed
	lost    checkpoint.Time // entries up to it cannot be read any more
	expired checkpoint.Time // no snapshot up to it can be read any more
	cluster int
	filter  int
	tokens  map[string]token
	grown   chan struct{} // closed and replaced when head moves
}

// token is what the source knows of a resume token that it has issued.
type token struct {
	time        checkpoint.Time
	fingerprint string
	kind        tokenKind
}

type tokenKind string

const (
	closedToken     tokenKind = "closed"
	dropToken       tokenKind = "drop" // the invalidate is still to come
	invalidateToken tokenKind = "invalidate"
)

func newOplog() oplog {
	now := checkpoint.NewTime(uint32(time.Now().Unix()), 0)
	return oplog{origin: now, head: now, tokens: map[string]token{}, grown: make(chan struct{})}
}

// Write commits one transaction that changes a document for each name.
func (w *World) Write(names ...string) {
	changes := make([]Change, len(names))
	for i, name := range names {
		changes[i] = Change{Name: name, Key: name}
	}
	w.Transact(changes...)
}

// Transact commits one transaction. Its changes share a time.
func (w *World) Transact(changes ...Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	at := w.log.tick()
	for _, c := range changes {
		w.append(&entry{Change: c, time: at})
	}
}

// Tick moves the source's time with no event, so that readers have only progress to give.
func (w *World) Tick() { w.Transact() }

// Drop drops the watched collection, which invalidates every cursor.
func (w *World) Drop(name string) { w.drop(&entry{Change: Change{Name: name}}) }

// DropHarmless is a Drop with no Defect, as of a collection that may come and go. It is the only
// barrier that reaches the lanes with no session's end before it.
func (w *World) DropHarmless(name string) { w.drop(&entry{Change: Change{Name: name}, harmless: true}) }

// Rename renames a collection that only a pattern selects, in place of any that has the new name.
func (w *World) Rename(from, to string) {
	w.drop(&entry{Change: Change{Name: from + ">" + to, Collection: from}, harmless: true, to: to})
}

func (w *World) drop(e *entry) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e.time, e.drop = w.log.tick(), true
	w.append(e)
}

func (w *World) append(e *entry) {
	e.index, e.Collection = len(w.log.entries), cmp.Or(e.Collection, namespace.Collection)
	if w.copies {
		before := w.log.documents(e.index)
		e.replaces, e.leaves = before[e.id()], before.after(e)
	}
	w.log.entries = append(w.log.entries, e)
}

// Refilter changes the fingerprint of the cursors to come, which then refuse earlier tokens.
func (w *World) Refilter() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log.filter++
}

// WrapOplog wraps the oplog: no new cursor can read what has been written so far.
func (w *World) WrapOplog() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log.lost = w.log.head
}

// Replace makes the source claim to be another cluster.
func (w *World) Replace() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log.cluster++
}

// KeyIn returns a key that falls to the given one of n lanes.
func KeyIn(lane, n int) string {
	for i := 0; ; i++ {
		if key := strconv.Itoa(i); laneOf(key, n) == lane {
			return key
		}
	}
}

func laneOf(key string, n int) int {
	return checkpoint.LaneOf(namespace.Database, namespace.Collection, key, n)
}

func (l *oplog) tick() checkpoint.Time {
	l.head = max(l.head+1, checkpoint.NewTime(uint32(time.Now().Unix()), 1))
	close(l.grown)
	l.grown = make(chan struct{})
	return l.head
}

func (l *oplog) identity() string    { return "cluster-" + strconv.Itoa(l.cluster) }
func (l *oplog) fingerprint() string { return "filter-" + strconv.Itoa(l.filter) }

// issue returns the checkpoint, in p's generation, that has the token and every event up to it behind it.
func (l *oplog) issue(p checkpoint.Position, t token) checkpoint.Checkpoint {
	text := fmt.Sprintf("%s/%s/%s", t.time, t.kind, t.fingerprint)
	l.tokens[text] = t
	return checkpoint.Checkpoint{
		Position: after(p, t.time), Time: t.time, Through: t.time, Token: text, Invalidated: t.kind == invalidateToken,
		Source: l.identity(), Fingerprint: t.fingerprint,
	}
}

// after returns the position, in p's generation, between the events at t and those that follow.
func after(p checkpoint.Position, t checkpoint.Time) checkpoint.Position {
	return p.At(binary.BigEndian.AppendUint64(nil, uint64(t+1)))
}

// position returns the entry's position in p's generation.
func (e *entry) position(p checkpoint.Position) checkpoint.Position {
	var order [12]byte
	binary.BigEndian.PutUint64(order[:], uint64(e.time))
	binary.BigEndian.PutUint32(order[8:], uint32(e.index))
	return p.At(order[:])
}

func (e *entry) within(p checkpoint.Position) bool { return !e.position(p).After(p) }

// plain reports whether the entry is an ordinary change.
func (e *entry) plain() bool { return !e.drop && !e.Bad && !e.NoImage }

func (e *entry) event(p checkpoint.Position) pipeline.Event {
	event := e.id().event(pipeline.OpUpdate, e.time)
	event.Position, event.Document = e.position(p), e.document()
	switch {
	case e.Delete:
		event.Op = pipeline.OpDelete
	case e.Append:
		event.Op = pipeline.OpInsert
	case e.Aggregate != "":
		event.Delta = &pipeline.Delta{}
	case e.to != "":
		event.Op, event.To = pipeline.OpRename, pipeline.Namespace{Database: namespace.Database, Collection: e.to}
	case e.harmless:
		event.Op = pipeline.OpDrop
	case e.drop:
		event.Op, event.Defect = pipeline.OpDrop, &recovery.Fault{Cause: recovery.Invalidated, Err: errors.New("the collection was dropped")}
	case e.NoImage:
		event.Defect = &recovery.Fault{Cause: recovery.MissingImage, Err: errors.New(e.Name + " has no image")}
	}
	return event
}

// document says which entry wrote it, and where it stands in an event log.
func (e *entry) document() bson.Raw {
	document := bsoncore.NewDocumentBuilder().AppendInt32("index", int32(e.index))
	if e.Aggregate != "" {
		document.AppendString("aggregate", e.Aggregate)
	}
	if e.Sequence != 0 {
		document.AppendInt32("sequence", int32(e.Sequence))
	}
	return bson.Raw(document.Build())
}

func (l *oplog) entryOf(event *pipeline.Event) *entry {
	return l.entries[event.Document.Lookup("index").Int32()]
}
