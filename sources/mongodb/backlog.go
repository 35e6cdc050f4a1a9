package mongodb

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// backlog holds the events that have been read and are in no span yet, and knows which times are closed.
type backlog struct {
	watched     *watchlist
	uuids       map[string]string                // the evidence of identity, which a drop or a reshard outdates
	shardKeys   map[pipeline.Namespace]keyFields // the feed's, which any change to a collection outdates
	empty       map[pipeline.Namespace]bool      // those that were created since the cursor opened, and have had no change
	scope       scope                            // the cursor's
	sharded     bool
	waived      []checkpoint.Position
	dropThrough checkpoint.Position
	horizon     checkpoint.Time // nothing after it is taken from this cursor

	events  []pipeline.Event
	details []detail // of each event
	bytes   int      // of their BSON

	closed   checkpoint.Time // no more events can come at or before it
	frontier frontier
	quiet    bool // the last reply was empty
	ended    bool // by an invalidate, or at the horizon
	// midTransaction says that the last span ended inside a transaction. At least one event of its time is still here.
	midTransaction bool

	// given is the _data of the last token that came with an event or opened the cursor. The server
	// repeats it as the post-batch token, which does not say if it is an invalidate's or a fragment's.
	given   string
	partial rawEvent // the fragments so far of an event that was split
	order   []byte   // of the event being read
}

// detail is what only the source needs to know of an event.
type detail struct {
	watch         *watch
	token         bson.Raw // nil if a cursor cannot be relied on to resume from it
	key           bson.Raw // with the shard key
	uuid          []byte
	size          int
	inTransaction bool
	// Set on a sharded cluster, before the event's span is cut.
	mayShareID  bool // with a document on another shard, and the sink knows documents by their _ids
	changesKeys bool // it is a barrier for a new shard key
	fields      keyFields
}

// frontier is the furthest that the cursor has come, whether or not it gave an event there.
type frontier struct {
	time       checkpoint.Time
	token      bson.Raw
	invalidate bool
	// read says that this cursor has read an oplog entry at that time. The time at which it was opened
	// may have none yet, or one that a new primary does not show yet.
	read bool
}

func newBacklog(f *feed, from checkpoint.Checkpoint, uuids map[string]string) backlog {
	b := backlog{
		watched: f.watched, uuids: uuids, sharded: f.server.sharded, dropThrough: from.Position,
		shardKeys: f.shardKeys, scope: f.plan.scope, waived: from.Waived, empty: map[pipeline.Namespace]bool{},
		horizon: math.MaxUint64, closed: from.Through, frontier: frontier{time: from.Time},
	}
	b.given, _, _ = strings.Cut(from.Token, ".")
	if f.plan.lenient {
		b.horizon = f.notes.LenientUntil
	}
	return b
}

// add takes in a reply.
func (b *backlog) add(reply batch) error {
	had, hadBytes := len(b.events), b.bytes
	var last bson.Raw
	if err := reply.each(func(event bson.Raw) error {
		last = event
		return b.addEvent(event)
	}); err != nil {
		return err
	}
	if unused := len(reply.events) - (b.bytes - hadBytes); len(b.events) > had && unused > 0 {
		b.details[len(b.details)-1].size += unused // the events keep the whole reply alive
		b.bytes += unused
	}
	if last != nil {
		b.given, _ = last.Lookup("_id", "_data").StringValueOK()
	}
	b.quiet = false
	if data, _ := reply.token.Lookup("_data").StringValueOK(); data != b.given && b.partial.of == 0 {
		_, at, err := tokenOrder(nil, reply.token)
		if err != nil {
			return err
		}
		if at > b.frontier.time {
			b.reach(frontier{time: at, token: reply.token, read: true})
		}
	}
	return nil
}

// exhausted notes that the server has given all that it has. On a replica set that closes the last
// time. Through mongos it proves nothing: another shard may yet have an event at the same time.
func (b *backlog) exhausted() {
	b.quiet = true
	if !b.sharded && b.frontier.read && b.partial.of == 0 {
		b.closed = max(b.closed, b.frontier.time)
	}
}

// reach moves the frontier, and reports whether what is there is to be taken.
func (b *backlog) reach(to frontier) bool {
	switch {
	case b.ended:
		return false
	case to.time > b.horizon:
		b.frontier, b.closed, b.ended = frontier{time: b.horizon}, b.horizon, true
		return false
	case to.invalidate:
		b.closed, b.ended = max(b.closed, to.time), true
	}
	b.frontier, b.closed = to, max(b.closed, to.time-1)
	return true
}

func (b *backlog) addEvent(doc bson.Raw) error {
	e, expected := rawEvent{pieces: b.partial.pieces}, b.partial.fragment+1
	b.partial = rawEvent{}
	if err := e.read(doc); err != nil {
		return err
	}
	if (e.of > 0 || expected > 1) && e.fragment != expected {
		return fmt.Errorf("the server sent fragment %d of an event in place of fragment %d", e.fragment, expected)
	}
	at := b.frontier.time
	if expected == 1 {
		var err error
		b.order, at, err = tokenOrder(b.order[:0], e.token)
		if err != nil {
			return err
		}
	}
	if e.of > 0 {
		// Whether an event is split can change between cursors, as its images expire. Its position must
		// not, and a fragment's token is refused by a cursor that does not split it the same way.
		e.token = nil
		if expected == 1 {
			b.order = unsplit(b.order)
		}
	}
	if !b.reach(frontier{time: at, token: e.token, invalidate: string(e.op) == "invalidate", read: true}) {
		return nil
	}
	if e.of > 0 {
		e.pieces = append(e.pieces, doc)
		if e.fragment < e.of {
			b.partial = e
			return nil
		}
		whole, err := join(e.pieces, b.order)
		e = (rawEvent{})
		if err == nil {
			err = e.read(whole)
		}
		e.token = nil
		if err != nil {
			return err
		}
	}
	return b.keep(&e, at)
}

// keep adds a whole event, if it is a watched one that the stream has not passed.
func (b *backlog) keep(e *rawEvent, at checkpoint.Time) error {
	op, w := opOf(e.op), b.watched.find(e.from)
	target := b.watched.find(e.to)
	if !op.OnDocument() || string(e.op) == "reshardCollection" {
		delete(b.uuids, e.from.namespace().String())
		delete(b.uuids, e.to.namespace().String())
	}
	if b.sharded && (op == "" || !op.OnDocument()) {
		delete(b.shardKeys, e.from.namespace())
		delete(b.shardKeys, e.to.namespace())
		delete(b.empty, e.to.namespace())
	}
	if b.sharded && w != nil && w.byDocumentKey {
		b.followKeys(e, op, w, at)
	}
	wanted := w != nil || target != nil || (op == pipeline.OpDropDatabase && b.watched.coversDatabase(e.from.database))
	if op == "" || !wanted {
		return b.checkOrigin(e, op)
	}
	position := b.dropThrough.At(b.order)
	if !position.After(b.dropThrough) {
		return nil
	}
	b.events = append(b.events, pipeline.Event{Position: position, ClusterTime: at, Op: op, Raw: e.raw, Time: cmp.Or(e.wallTime, at.Wall())})
	if event := &b.events[len(b.events)-1]; op.OnDocument() {
		e.fillChange(event, w)
	} else {
		e.fillBarrier(event, w, target, b.watched.source.scope)
	}
	b.details = append(b.details, detail{watch: w, token: e.token, key: e.key, uuid: e.uuid, size: len(e.raw), inTransaction: e.inTransaction})
	b.bytes += len(e.raw)
	return nil
}

// take removes the first n events and returns them, with the size of their BSON. The two sides share
// no array afterwards, so that what stays keeps no looked-up document alive.
func (b *backlog) take(n int) (taken []pipeline.Event, size int) {
	for _, d := range b.details[:n] {
		size += d.size
	}
	b.bytes -= size
	if rest := b.events[n:]; n < len(rest) {
		taken = slices.Clone(b.events[:n])
		clear(b.events[:n])
		clear(b.details[:n])
		b.events, b.details = rest, b.details[n:]
	} else {
		taken, b.events = b.events[:n:n], slices.Clone(rest)
		b.details = slices.Delete(b.details, 0, n)
	}
	return taken, size
}
