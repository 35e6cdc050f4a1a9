package kafka

import (
	"context"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// owners is what a writer knows of the collections that its stream's topics belong to.
type owners struct {
	// inherited are those that earlier holders stored. They are read when a bridge first needs them
	// and not in Fence, whose deadline a whole checkpoint topic might not be read within.
	inherited []owner
	known     map[owner]bool // stored or pending; nil until inherited has been read
	pending   []owner        // in the attempt that has not ended
	producers producerIDs    // read together with inherited
}

// inheritedOwners must be called after a Fence, which settles the transactions of earlier holders.
func (w *writer) inheritedOwners(ctx context.Context) ([]owner, error) {
	if w.owners.known != nil {
		return w.owners.inherited, nil
	}
	stored, _, err := w.journal.topicRecords(ctx)
	if err != nil {
		return nil, err
	}
	w.owners = owners{known: map[owner]bool{}, producers: w.journal.inventory.producerIDs()}
	for _, o := range stored {
		w.owners.inherited, w.owners.known[o.owner] = append(w.owners.inherited, o.owner), true
	}
	return w.owners.inherited, nil
}

// own stores an owner with the attempt's records, unless it is stored.
func (w *writer) own(o owner) error {
	if w.owners.known[o] {
		return nil
	}
	record, err := ownership{heading: w.heading(), owner: o}.encode()
	if err != nil {
		return err
	}
	w.owners.known[o], w.owners.pending = true, append(w.owners.pending, o)
	return w.buffer.Add(w.checkpoint, 0, record, noEvent)
}

// rollback may forget owners that did commit, which only stores them twice.
func (o *owners) rollback() {
	for _, pending := range o.pending {
		delete(o.known, pending)
	}
	o.pending = nil
}

// bridge is a Bridge in the hands of one lease. It makes its encoder's choice of a topic's owner last.
type bridge struct {
	writer  *writer
	encoder *format.Encoder
	prefix  string
	needs   []pipeline.Need
	primed  bool // the encoder knows the inherited owners
}

func (b *bridge) project(ctx context.Context, e *pipeline.Event, emit func(format.Record) error) error {
	if e.Op == pipeline.OpDropDatabase {
		// A database's topic has a dot fewer than any collection's, so it is never one of theirs.
		return b.encoder.Encode(e, emit)
	}
	ns := format.Published(e)
	if !b.primed {
		if err := b.prime(ctx, ns.Database, e.Match != ns.Collection); err != nil {
			return fault(err)
		}
	}
	return b.encoder.Encode(e, func(r format.Record) error {
		if route := bridgeRoute(ns, r.Topic); !b.writer.usages.has(route) {
			if err := b.takeTopic(ctx, route); err != nil {
				return err
			}
		}
		return emit(r)
	})
}

// takeTopic makes the route's collection the owner of its topic, unless another stream of the process has that.
func (b *bridge) takeTopic(ctx context.Context, r route) error {
	if err := b.writer.member.reserve(ctx, r); err != nil {
		return fault(err)
	}
	if err := b.writer.storeProducerID(ctx); err != nil {
		return fault(err)
	}
	return b.writer.own(owner{Topic: r.Topic, Prefix: b.prefix, Database: r.Database, Collection: r.Collection})
}

// prime gives their topics to the inherited owners that are still selected. Only an event tells whether
// the source watches a cluster or which database, and so how the needs would spell an owner's name.
func (b *bridge) prime(ctx context.Context, database string, cluster bool) error {
	inherited, err := b.writer.inheritedOwners(ctx)
	if err != nil {
		return err
	}
	for _, o := range inherited {
		ns, name := pipeline.Namespace{Database: o.Database, Collection: o.Collection}, o.Collection
		if cluster {
			name = ns.String()
		}
		if selects(b.needs, ns, name) && o.Prefix == b.prefix && (cluster || o.Database == database) {
			if _, err := b.encoder.Topic(ns); err != nil {
				return err
			}
		}
	}
	b.primed = true
	return nil
}
