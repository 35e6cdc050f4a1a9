package changestream

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/dockey"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// buffer holds the events that have been read but are not in a span yet. It also tracks which cluster times are closed,
// which means that no more events can come at or before them. It does no I/O.
type buffer struct {
	settings    *Settings
	scope       watch.Scope // the cursor's
	sharded     bool
	dropThrough checkpoint.Position   // the stream already has the events up to here
	waived      []checkpoint.Position // events that an operator or a policy has skipped
	stopAfter   checkpoint.Time       // no later event is taken from this cursor
	maxEvents   int                   // if not 0, the most that a span should have

	uuids     map[string]string           // those in the reader's notes, which a drop or a resharding outdates
	shardKeys server.ShardKeys            // any event on a collection itself outdates its entry
	empty     map[pipeline.Namespace]bool // collections that were created since the cursor opened, and have had no change

	events  []pipeline.Event
	details []detail // one for each event
	bytes   int      // the size of the events' BSON

	closed  checkpoint.Time
	reached progress
	quiet   bool // the last reply was empty
	ended   bool // the cursor has reached an invalidate or stopAfter
	// midTransaction is true if the last span ended inside a transaction. At least one event of its time is still here.
	midTransaction bool

	// lastToken is the _data of the last token that came with an event or opened the cursor. The server repeats it as
	// the post-batch token, which does not show whether it belongs to an invalidate or to a fragment.
	lastToken string
	partial   rawEvent // the fragments so far of an event that was split
	order     []byte   // the decoded token of the event being read
}

// detail is what only the source needs to know about an event.
type detail struct {
	collection    *watch.Collection
	token         bson.Raw // nil if a cursor cannot reliably resume from it
	key           bson.Raw // the document key
	uuid          []byte
	size          int
	inTransaction bool
	needsLookup   bool // it is an update without its document, in a collection whose documents are looked up
	// The rest is set only on a sharded cluster, before the event's span is cut.
	mayShareID  bool // another shard may have a document with this _id, and the sink identifies documents by _id
	changesKeys bool // it is the barrier for a new shard key
	fields      dockey.Fields
}

// progress is the furthest point that the cursor has reached, whether or not it gave an event there.
type progress struct {
	time       checkpoint.Time
	token      bson.Raw
	invalidate bool
	// read is true if this cursor has read an oplog entry at that time. The time at which it was opened
	// may have no entry yet, or one that a new primary does not show yet.
	read bool
}

func newBuffer(settings *Settings, plan *Plan, from checkpoint.Checkpoint, uuids map[string]string, shardKeys server.ShardKeys) buffer {
	b := buffer{
		settings: settings, scope: plan.scope, sharded: plan.source.Server.Sharded,
		dropThrough: from.Position, waived: from.Waived, stopAfter: math.MaxUint64,
		uuids: uuids, shardKeys: shardKeys, empty: map[pipeline.Namespace]bool{},
		closed: from.Through, reached: progress{time: from.Time},
	}
	b.lastToken, _, _ = strings.Cut(from.Token, ".")
	if plan.ignoreRemovedShards {
		b.stopAfter = plan.source.Notes.IgnoreRemovedShardsUntil
	}
	return b
}

// add reads a reply into the buffer.
func (b *buffer) add(reply server.Batch) error {
	had, hadBytes := len(b.events), b.bytes
	if err := reply.Each(b.addEvent); err != nil {
		return err
	}
	if unused := reply.Bytes() - (b.bytes - hadBytes); len(b.events) > had && unused > 0 {
		b.details[len(b.details)-1].size += unused // the events keep the whole reply alive
		b.bytes += unused
	}
	if count := reply.Count(); count > 0 {
		b.lastToken, _ = reply.Events[count-1].Lookup("_id", "_data").StringValueOK()
	}
	b.quiet = false
	if data, _ := reply.Token.Lookup("_data").StringValueOK(); data != b.lastToken && b.partial.fragments == 0 {
		_, at, err := oplog.TokenOrder(nil, reply.Token)
		if err != nil {
			return err
		}
		if at > b.reached.time {
			b.advance(progress{time: at, token: reply.Token, read: true})
		}
	}
	return nil
}

// markExhausted records that the server has sent all that it has. On a replica set that closes the last
// time. Through mongos it proves nothing, because another shard may still have an event at the same time.
func (b *buffer) markExhausted() {
	b.quiet = true
	if !b.sharded && b.reached.read && b.partial.fragments == 0 {
		b.closed = max(b.closed, b.reached.time)
	}
}

// advance records the cursor's progress, which closes all earlier times. It reports whether to keep an event there.
func (b *buffer) advance(to progress) bool {
	switch {
	case b.ended:
		return false
	case to.time > b.stopAfter:
		b.reached, b.closed, b.ended = progress{time: b.stopAfter}, b.stopAfter, true
		return false
	case to.invalidate:
		b.closed, b.ended = max(b.closed, to.time), true
	}
	b.reached, b.closed = to, max(b.closed, to.time-1)
	return true
}

// addEvent reads an event, or one fragment of a split event.
func (b *buffer) addEvent(doc bson.Raw) (err error) {
	e, expected := rawEvent{received: b.partial.received}, b.partial.fragment+1
	b.partial = rawEvent{}
	if err := e.read(doc); err != nil {
		return err
	}
	if (e.fragments > 0 || expected > 1) && e.fragment != expected {
		return fmt.Errorf("the server sent fragment %d of an event in place of fragment %d", e.fragment, expected)
	}
	at := b.reached.time
	if expected == 1 {
		b.order, at, err = oplog.TokenOrder(b.order[:0], e.token)
		if err != nil {
			return err
		}
	}
	if e.fragments > 0 {
		// Whether an event is split can change between cursors, as its images expire. Its position must not change,
		// and a cursor that does not split it the same way rejects a fragment's token.
		e.token = nil
		if expected == 1 {
			b.order = oplog.UnsplitOrder(b.order)
		}
	}
	if !b.advance(progress{time: at, token: e.token, invalidate: string(e.op) == "invalidate", read: true}) {
		return nil
	}
	if e.fragments > 0 {
		e.received = append(e.received, doc)
		if e.fragment < e.fragments {
			b.partial = e
			return nil
		}
		if err := e.joinFragments(b.order); err != nil {
			return err
		}
	}
	return b.addWhole(&e, at)
}

// addWhole keeps a whole event, if it is a watched one that the stream has not passed.
func (b *buffer) addWhole(e *rawEvent, at checkpoint.Time) error {
	watched := b.settings.Watched
	op, w, target := opOf(e.op), watched.FindBytes(e.from.database, e.from.collection), watched.FindBytes(e.to.database, e.to.collection)
	if !op.OnDocument() || string(e.op) == "reshardCollection" {
		delete(b.uuids, e.from.namespace().String())
		delete(b.uuids, e.to.namespace().String())
	}
	if b.sharded && (op == "" || !op.OnDocument()) {
		delete(b.shardKeys, e.from.namespace())
		delete(b.shardKeys, e.to.namespace())
		delete(b.empty, e.to.namespace())
	}
	if b.sharded && w != nil && w.DocumentKey {
		b.trackShardKey(e, op, w, at)
	}
	wanted := w != nil || target != nil || (op == pipeline.OpDropDatabase && watched.CoversDatabase(e.from.database))
	if op == "" || !wanted {
		return b.checkNamespace(e, op)
	}
	position := b.dropThrough.At(b.order)
	if !position.After(b.dropThrough) {
		return nil
	}
	b.events = append(b.events, pipeline.Event{Position: position, ClusterTime: at, Op: op, Raw: e.raw, Time: cmp.Or(e.wallTime, at.Wall())})
	if event := &b.events[len(b.events)-1]; op.OnDocument() {
		e.fillChange(event, w, b.settings.NeedsPostImage(w))
	} else {
		e.fillBarrier(event, w, target, watched)
	}
	b.details = append(b.details, detail{
		collection: w, token: e.token, key: e.key, uuid: e.uuid, size: len(e.raw), inTransaction: e.inTransaction,
		needsLookup: op == pipeline.OpUpdate && e.document == nil && b.settings.Lookup && !w.Images,
	})
	b.bytes += len(e.raw)
	return nil
}

// checkNamespace rejects an unwatched event whose namespace the cursor cannot have read. Some hosts store a tenant's
// databases under a prefix, and have let that prefix show in events. Such an event may well be a watched one.
func (b *buffer) checkNamespace(e *rawEvent, op pipeline.Op) error {
	if op == "" || b.couldRead(e.from, op) || (op == pipeline.OpRename && b.couldRead(e.to, op)) {
		return nil
	}
	return &recovery.Fault{Cause: recovery.Unwatchable,
		Err: fmt.Errorf("the server sent a change (%s) to %q, which is not a name that the change stream was opened for", op, e.from.namespace()),
		Remedy: "Something between tidemark and MongoDB, such as a host's proxy, alters the names in change events. " +
			"Connect past it or have it corrected, and run again"}
}

func (b *buffer) couldRead(ns rawNamespace, op pipeline.Op) bool {
	on, watched := b.scope, b.settings.Watched
	switch {
	case len(ns.database) == 0, len(ns.collection) == 0 && op != pipeline.OpDropDatabase:
		return false
	case on.Database != "":
		return string(ns.database) == on.Database && (on.Collection == "" || string(ns.collection) == on.Collection || !op.OnDocument())
	case op == pipeline.OpRename: // a cursor on the cluster is sent every rename, and other events only as filtered
		return true
	case watched.Scope.Database != "":
		return string(ns.database) == watched.Scope.Database
	}
	return len(watched.Patterns) > 0 || watched.NamesDatabase(ns.database)
}

// take removes the first n events and returns them, with the size of their BSON. The two parts share
// no array afterwards, so that the remaining events keep no looked-up document alive.
func (b *buffer) take(n int) (taken []pipeline.Event, size int) {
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
