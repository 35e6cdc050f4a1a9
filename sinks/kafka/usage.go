package kafka

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// usageKeys begins the key of a usage. It goes on with the topic's name and a digest of the rest.
const usageKeys = "topic-id/"

// projectorKind tells apart the projectors of one collection, as far as that is possible without names.
type projectorKind string

const (
	kindBridge  projectorKind = "bridge"
	kindProject projectorKind = "project"
	kindChanges projectorKind = "changes" // a Project with NoCopy
)

func (p *Projector) kind() projectorKind {
	switch {
	case p.bridge:
		return kindBridge
	case slices.ContainsFunc(p.needs, func(n pipeline.Need) bool { return n.NoCopy }):
		return kindChanges
	}
	return kindProject
}

// route leads from a collection to a topic.
type route struct {
	Kind       projectorKind `json:"kind"`
	Database   string        `json:"database"`
	Collection string        `json:"collection"`
	// Topic is empty in the record of a collection's drop. The topics that a bridge had filled from the
	// collection by then may be deleted, since they hold nothing that the source has.
	Topic string `json:"topic,omitempty"`
}

func (r route) namespace() pipeline.Namespace {
	return pipeline.Namespace{Database: r.Database, Collection: r.Collection}
}

// drop returns the route under which the drop of the route's collection is stored.
func (r route) drop() route {
	r.Topic = ""
	return r
}

// usage is the value of a record that says that a route has had records. Kafka gives each topic an id that no
// later topic of that name has, so the id shows whether those records have been deleted with their topic.
type usage struct {
	heading
	route
	ID string `json:"id,omitempty"`
	// Match is what the needs called the collection then, if that is known.
	Match string `json:"match,omitempty"`
}

// key differs with the id, so that a new topic's record does not hide the loss of the old topic.
func (u *usage) key() string {
	sum := sha256.Sum256([]byte(strings.Join([]string{string(u.Kind), u.Database, u.Collection, u.ID}, "\x00")))
	return fmt.Sprintf("%s%s/%x", usageKeys, u.Topic, sum[:8])
}

// usages is what a writer has stored of its routes since it last asked Kafka about their topics.
type usages struct {
	stored map[route]bool
	last   route // one of stored; events come in runs of one collection
	// uncommitted says that some of stored are in the attempt that has not ended.
	uncommitted bool
}

func (u *usages) has(r route) bool { return r == u.last || u.stored[r] }

// recordingUsage returns a projection that stores each of its routes together with the route's records.
func (w *writer) recordingUsage(kind projectorKind, project projection) projection {
	return func(ctx context.Context, e *pipeline.Event, emit func(format.Record) error) error {
		first := len(w.stage.records)
		if err := project(ctx, e, emit); err != nil || e.Op == pipeline.OpDropDatabase {
			return err
		}
		ns := format.Published(e)
		r := route{Kind: kind, Database: ns.Database, Collection: ns.Collection}
		if e.Op == pipeline.OpDrop && kind == kindBridge {
			return w.storeDrop(r)
		}
		for i := first; i < len(w.stage.records); i++ {
			r.Topic = w.stage.records[i].topic.Name
			if !w.usages.has(r) {
				if err := w.openRoute(ctx, r, e.Match); err != nil {
					return fault(err)
				}
			}
			w.usages.last = r
		}
		return nil
	}
}

// openRoute stores which topic of its name a route leads to.
func (w *writer) openRoute(ctx context.Context, r route, match string) error {
	identity, err := w.client.Identify(ctx, kafkawire.Partition{Topic: r.Topic})
	if err != nil {
		return err
	}
	return w.storeUsage(usage{route: r, ID: identity.ID, Match: match})
}

// storeDrop also forgets the collection's routes, so that they are stored again if it comes back.
func (w *writer) storeDrop(drop route) error {
	for r := range w.usages.stored {
		if r.drop() == drop {
			delete(w.usages.stored, r)
		}
	}
	w.usages.last = route{}
	return w.storeUsage(usage{route: drop})
}

func (w *writer) storeUsage(u usage) error {
	u.heading = w.heading()
	value, err := json.Marshal(u)
	if err != nil {
		return err
	}
	if w.usages.stored == nil {
		w.usages.stored = map[route]bool{}
	}
	w.usages.stored[u.route], w.usages.uncommitted = true, true
	return w.buffer.Add(w.checkpoint, 0, kafkawire.Record{Key: []byte(u.key()), Value: value}, noEvent)
}

// upkeep is what Inspect, which may not write, leaves to the holder's next commit.
type upkeep struct {
	// settled are the usages of lost topics whose loss the ledger has recorded.
	settled []usage
	// adopted are for the topics that have an owner and no usage, as those of an earlier release do.
	adopted []usage
}

// bufferUpkeep may lose its work to a rollback. The next Inspect then finds it again.
func (w *writer) bufferUpkeep() error {
	todo := w.journal.upkeep.Swap(nil)
	if todo == nil {
		return nil
	}
	for _, u := range todo.settled {
		if u.ID == "" && w.usages.stored[u.route] {
			continue // without ids, the new topic's record has the same key
		}
		delete(w.usages.stored, u.route)
		w.usages.last = route{}
		if err := w.buffer.Add(w.checkpoint, 0, kafkawire.Record{Key: []byte(u.key())}, noEvent); err != nil {
			return err
		}
	}
	for _, u := range todo.adopted {
		if w.usages.stored[u.route] || w.usages.stored[u.drop()] {
			continue // the writer knows better than Inspect did
		}
		if err := w.storeUsage(u); err != nil {
			return err
		}
		delete(w.usages.stored, u.route) // its first record must still reserve the topic
	}
	return nil
}
