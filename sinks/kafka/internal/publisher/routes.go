package publisher

import (
	"context"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/kafka/internal/ledger"
)

// ownerCache is what a publisher knows about which collection each of its stream's topics belongs to.
type ownerCache struct {
	inherited   []ledger.Owner        // stored by earlier holders
	known       map[ledger.Owner]bool // stored or uncommitted; nil until loadOwners has succeeded
	uncommitted []ledger.Owner
	producers   ledger.ProducerIDs
	// outboxRoutes lead to the topics that earlier holders' outboxes have published to.
	outboxRoutes []ledger.Route
}

// rollback may forget owners that did commit. They are then only stored twice.
func (c *ownerCache) rollback() {
	for _, o := range c.uncommitted {
		delete(c.known, o)
	}
	c.uncommitted = nil
}

// loadOwners reads the owners when they are first needed. Fence has waited for the transactions of earlier holders by
// then. It does not read the owners itself, because its deadline may be too short for a whole checkpoint topic.
func (p *Publisher) loadOwners(ctx context.Context) error {
	if p.owners.known != nil {
		return nil
	}
	inventory, err := p.lease.Topic.Inventory(ctx)
	if err != nil {
		return err
	}
	p.owners = ownerCache{inherited: inventory.Owners, known: map[ledger.Owner]bool{}, producers: inventory.Producers}
	for _, o := range inventory.Owners {
		p.owners.known[o] = true
	}
	for _, u := range inventory.Usages {
		if u.Kind == ledger.KindOutbox {
			p.owners.outboxRoutes = append(p.owners.outboxRoutes, u.Route)
		}
	}
	return nil
}

// Owners returns the collections that the stream's bridges have published, with their topics.
func (a *Attempt) Owners(ctx context.Context) ([]ledger.Owner, error) {
	err := a.p.loadOwners(ctx)
	return slices.Collect(maps.Keys(a.p.owners.known)), err
}

// ProducerIDs returns the stream's current producer id, and its earlier ones. Owners must have been called first.
func (a *Attempt) ProducerIDs() (current int64, earlier ledger.ProducerIDs) {
	return a.p.producer.ID(), a.p.owners.producers
}

// encodeFunc is one of a format.Encoder's methods that emit records.
type encodeFunc func(e *pipeline.Event, emit func(format.Record) error) error

// encode emits a bridge's records of an event. It stores which collection the encoder has given each topic to, so
// that later holders make the same choice.
func (p *Publisher) encode(ctx context.Context, bridge *activeProjector, e *pipeline.Event, encode encodeFunc, emit func(format.Record) error) error {
	if e.Op == pipeline.OpDropDatabase {
		// A database's topic has one dot fewer than a collection's, so it needs no owner.
		return encode(e, emit)
	}
	c := format.CollectionOf(e)
	if !bridge.ownersLoaded {
		if err := p.restoreOwners(ctx, bridge, c.Database, e.Match != c.Collection); err != nil {
			return Fault(err)
		}
	}
	return encode(e, func(r format.Record) error {
		if route := ledger.BridgeRoute(c.Namespace, r.Topic); !p.usages.has(route) {
			err := p.checkTopic(r.Topic, e)
			if err == nil {
				err = p.takeTopic(ctx, route, bridge.spec.Format.TopicPrefix, bridge.spec.Destinations.SharesTopic(c))
			}
			if err != nil {
				return Fault(err)
			}
		}
		return emit(r)
	})
}

// restoreOwners tells a bridge's encoder about the inherited owners that the bridge still selects. That takes an
// event, because only an event shows whether the source watches a whole cluster or which database it watches.
func (p *Publisher) restoreOwners(ctx context.Context, bridge *activeProjector, database string, wholeCluster bool) error {
	if err := p.loadOwners(ctx); err != nil {
		return err
	}
	for _, o := range p.owners.inherited {
		ns, name := o.Route().Namespace(), o.Collection
		if wholeCluster {
			name = ns.String()
		}
		c := format.Collection{Namespace: ns, Match: name}
		if bridge.spec.Selects(ns, name) && o.Topic == bridge.spec.Destinations.Topic(c) && (wholeCluster || o.Database == database) {
			_, _ = bridge.encoder.Topic(c) // The collection's own changes report any error.
		}
	}
	bridge.ownersLoaded = true
	return nil
}

// takeTopic makes the route's collection the owner of its topic, unless another stream of the process has the topic.
// It first stores the producer id that the topic's records will have.
func (p *Publisher) takeTopic(ctx context.Context, route ledger.Route, prefix string, shared bool) error {
	if err := p.lease.Topic.Reservations.Reserve(ctx, route); err != nil {
		return err
	}
	if id := p.producer.ID(); !p.owners.producers.Stored[id] {
		if err := p.lease.StoreProducerID(ctx, id); err != nil {
			return err
		}
		p.owners.producers.Stored[id] = true
	}
	owner := ledger.Owner{Topic: route.Topic, Prefix: prefix, Database: route.Database, Collection: route.Collection, Shared: shared}
	if p.owners.known[owner] {
		return nil
	}
	p.owners.known[owner], p.owners.uncommitted = true, append(p.owners.uncommitted, owner)
	return p.Ledger.PutOwner(owner)
}

// usageCache holds the routes whose usage the publisher has stored since it last asked Kafka about their topics.
type usageCache struct {
	stored map[ledger.Route]bool
	// last is one of stored. It saves a lookup, since events come in runs of one collection.
	last ledger.Route
	// uncommitted says that the open attempt has added to stored.
	uncommitted bool
	// prepared holds the collections whose topics PrepareTopics has asked for, by Event.Match. identities holds what
	// its last call has found, by topic.
	prepared   map[string]bool
	identities map[string]*kafkawire.Identity
}

func (c *usageCache) has(r ledger.Route) bool { return r == c.last || c.stored[r] }

// putUsages stores the id of each topic that gets a record of the event, unless that is stored already.
func (p *Publisher) putUsages(ctx context.Context, kind ledger.ProjectorKind, e *pipeline.Event, records []stagedRecord) error {
	ns := format.PublishedNamespace(e)
	route := ledger.Route{Kind: kind, Database: ns.Database, Collection: ns.Collection}
	if e.Op == pipeline.OpDrop && kind == ledger.KindBridge {
		return p.putDrop(route)
	}
	for i := range records {
		route.Topic = records[i].topic.Name
		if !p.usages.has(route) {
			identity, err := p.identify(ctx, route.Topic)
			if err == nil {
				err = p.putUsage(ledger.Usage{Route: route, ID: identity.ID, Match: e.Match})
			}
			if err != nil {
				return Fault(err)
			}
		}
		p.usages.last = route
	}
	return nil
}

// putDrop stores a collection's drop. It forgets the collection's routes, so that they are stored again if it returns.
func (p *Publisher) putDrop(drop ledger.Route) error {
	maps.DeleteFunc(p.usages.stored, func(r ledger.Route, _ bool) bool { return r.Drop() == drop })
	p.usages.last, p.usages.prepared = ledger.Route{}, nil
	return p.putUsage(ledger.Usage{Route: drop})
}

func (p *Publisher) putUsage(u ledger.Usage) error {
	if p.usages.stored == nil {
		p.usages.stored = map[ledger.Route]bool{}
	}
	p.usages.stored[u.Route], p.usages.uncommitted = true, true
	return p.Ledger.PutUsage(u)
}

// putUsageUpdates buffers the updates that the sink's Inspect has found. If they are rolled back, it finds them again.
func (p *Publisher) putUsageUpdates() error {
	updates := p.lease.Topic.UsageUpdates.Swap(nil)
	if updates == nil {
		return nil
	}
	for _, u := range updates.Delete {
		if u.ID == "" && p.usages.stored[u.Route] {
			continue // Without topic ids, the new topic's usage has the same key.
		}
		delete(p.usages.stored, u.Route)
		p.usages.last = ledger.Route{}
		if err := p.Ledger.DeleteUsage(u); err != nil {
			return err
		}
	}
	for _, u := range updates.Add {
		if p.usages.stored[u.Route] || p.usages.stored[u.Drop()] {
			continue // The publisher has stored something newer than what Inspect saw.
		}
		if err := p.putUsage(u); err != nil {
			return err
		}
		delete(p.usages.stored, u.Route) // The route's first record must still reserve the topic.
	}
	return nil
}
