package ledger

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	ownerPrefix    = "topic/"
	usagePrefix    = "topic-id/"
	producerPrefix = "producer/"
	// inventoryMaxAge is how long after one scan the next may continue it. It is far shorter than the time for which
	// the checkpoint topic keeps a tombstone.
	inventoryMaxAge = 2 * time.Minute
)

// Inventory is what a checkpoint topic says about the other topics that its stream has published to.
type Inventory struct {
	Owners    []Owner
	Usages    []Usage
	Producers ProducerIDs
}

// ProjectorKind distinguishes the projectors of one collection, as far as that is possible without names.
type ProjectorKind string

// The kinds of projector.
const (
	KindBridge  ProjectorKind = "bridge"
	KindProject ProjectorKind = "project"
	KindChanges ProjectorKind = "changes" // a Project with NoCopy
	KindOutbox  ProjectorKind = "outbox"  // a bridge's route with an outbox
)

// Route says that a kind of projector publishes a collection to a topic.
type Route struct {
	Kind       ProjectorKind `json:"kind"`
	Database   string        `json:"database"`
	Collection string        `json:"collection"`
	// Topic is empty in the record of a collection's drop. The topics that a bridge had filled from the collection
	// until then may be deleted, since they hold nothing that the source still has.
	Topic string `json:"topic,omitempty"`
}

// BridgeRoute returns a bridge's route from a collection to a topic.
func BridgeRoute(ns pipeline.Namespace, topic string) Route {
	return Route{Kind: KindBridge, Database: ns.Database, Collection: ns.Collection, Topic: topic}
}

// Namespace returns the route's collection.
func (r Route) Namespace() pipeline.Namespace {
	return pipeline.Namespace{Database: r.Database, Collection: r.Collection}
}

// Drop returns the route under which the drop of the route's collection is stored.
func (r Route) Drop() Route {
	r.Topic = ""
	return r
}

// Owner says which collection a bridge has published to a topic.
type Owner struct {
	Topic      string `json:"topic"`
	Prefix     string `json:"prefix"`
	Database   string `json:"database"`
	Collection string `json:"collection"`
	// Shared says that the topic may have other owners in the same stream.
	Shared bool `json:"shared,omitempty"`
}

// Route returns the route from the owner's collection to its topic.
func (o Owner) Route() Route {
	return Route{Kind: KindBridge, Database: o.Database, Collection: o.Collection, Topic: o.Topic}
}

type ownerRecord struct {
	header
	Owner
	at time.Time // the record's timestamp
}

// PutOwner buffers a topic's owner. It replaces the owner of any topic with a colliding name. An owner of a shared topic
// gets a second record, which the next one does not replace.
func (w *Writer) PutOwner(o Owner) error {
	key, record := ownerPrefix+format.FoldTopic(o.Topic), ownerRecord{header: w.header, Owner: o}
	if o.Shared {
		sum := sha256.Sum256([]byte(o.Route().Namespace().String()))
		if err := put(w, fmt.Sprintf("%s/%x", key, sum[:8]), record); err != nil {
			return err
		}
	}
	return put(w, key, record)
}

// Usage says that a route has had records. Kafka gives each topic an id that no later topic of that name has, so the
// id shows whether those records have been deleted together with their topic.
type Usage struct {
	Route
	ID string `json:"id,omitempty"`
	// Match is the name by which the projector selected the collection at that time, if it is known.
	Match string `json:"match,omitempty"`
	// Offset is set when the usage is read.
	Offset int64 `json:"-"`
}

type usageRecord struct {
	header
	Usage
}

// key depends on the topic's id, so that the record of a new topic does not hide the loss of the old one.
func (u Usage) key() string {
	sum := sha256.Sum256([]byte(strings.Join([]string{string(u.Kind), u.Database, u.Collection, u.ID}, "\x00")))
	return fmt.Sprintf("%s%s/%x", usagePrefix, u.Topic, sum[:8])
}

// PutUsage buffers a usage.
func (w *Writer) PutUsage(u Usage) error {
	return put(w, u.key(), usageRecord{header: w.header, Usage: u})
}

// DeleteUsage buffers a usage's tombstone.
func (w *Writer) DeleteUsage(u Usage) error { return w.delete(u.key()) }

// UsageUpdates are changes to the stored usages that wait for the holder's next commit.
type UsageUpdates struct {
	// Delete has the usages of lost topics whose loss the ledger has recorded.
	Delete []Usage
	// Add has usages for the topics that have only an owner, because the first release stored no usages.
	Add []Usage
}

// ProducerIDs are the ids under which a stream is known to have published. Another pipeline can publish identical
// records to the same topic, and a walk must not delete their keys. Kafka keeps each record's producer id, even
// through compaction, so the ids show whose a record is.
type ProducerIDs struct {
	// Stored have a record of their own. Since the first of them, the stream has stored every id that it has used.
	Stored map[int64]bool
	// OfOwners have written owner records. That is the only trace of its ids that the first release left.
	OfOwners map[int64]bool
}

type producerRecord struct {
	header
	ID int64 `json:"id"`
}

// StoreProducerID stores an id that the stream is about to publish under. It writes outside the attempt, because
// without transactions an attempt that fails can still publish records.
func (l *Lease) StoreProducerID(ctx context.Context, id int64) error {
	return appendRecord(ctx, l.Topic, producerPrefix+strconv.FormatInt(id, 10), producerRecord{header: l.template.header, ID: id})
}

// inventoryCache holds the inventory and the findings' offsets before the offset next, so that each call reads only
// what is new.
type inventoryCache struct {
	mu       sync.Mutex
	next     int64
	scanned  time.Time
	finished bool // The last scan reached the end.

	owners    map[string]ownerRecord // by key
	usages    map[string]Usage       // by key
	findings  map[string][]int64     // by key
	producers ProducerIDs
}

// Inventory returns the committed inventory. It is empty if the checkpoint topic is missing.
func (t *Topic) Inventory(ctx context.Context) (Inventory, error) {
	c := &t.inventory
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := t.updateInventory(ctx); err != nil {
		return Inventory{}, err
	}
	inventory := Inventory{
		Usages:    slices.Collect(maps.Values(c.usages)),
		Producers: ProducerIDs{Stored: maps.Clone(c.producers.Stored), OfOwners: maps.Clone(c.producers.OfOwners)},
	}
	for _, record := range c.owners {
		inventory.Owners = append(inventory.Owners, record.Owner)
	}
	return inventory, nil
}

// ownerOf returns the owner of a topic, or of one with a colliding name. The answer may be a few seconds old, so that
// the reservations of many topics share one scan.
func (t *Topic) ownerOf(ctx context.Context, topic string) (owner ownerRecord, found bool, err error) {
	const maxAge = 5 * time.Second
	c := &t.inventory
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finished || time.Since(c.scanned) > maxAge {
		err = t.updateInventory(ctx)
	}
	owner, found = c.owners[ownerPrefix+format.FoldTopic(topic)]
	return owner, found, err
}

// invalidate makes the next scan begin at the start, since the checkpoint topic may have been created again.
func (c *inventoryCache) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scanned = time.Time{}
}

// updateInventory brings the cache up to the topic's end, if possible with one request. The caller holds the cache's lock.
func (t *Topic) updateInventory(ctx context.Context) error {
	c := &t.inventory
	lastScanned := c.scanned
	c.startScan(false)
	extent, started, err := t.scanAgain(ctx, c.next, c.next, c.applier(ctx))
	if !started {
		c.scanned = lastScanned // The cache goes on ageing while Kafka cannot be read.
		return t.scanInventory(ctx, t.client.End)
	}
	return c.endScan(extent, err)
}

// scanInventory brings the cache up to at least the offset that findEnd returns. The caller holds the cache's lock.
func (t *Topic) scanInventory(ctx context.Context, findEnd endFunc) error {
	c := &t.inventory
	exists, err := t.client.Exists(ctx, t.Name)
	var end int64
	if exists {
		end, err = findEnd(ctx, t.partition)
	}
	if err != nil {
		return err
	}
	c.startScan(end < c.next)
	if !exists {
		c.finished = true
		return nil
	}
	return c.endScan(t.scan(ctx, c.next, end, c.applier(ctx)))
}

// startScan empties the cache if the topic has become shorter, or if the last scan is too old to be continued.
func (c *inventoryCache) startScan(shorter bool) {
	if shorter || time.Since(c.scanned) > inventoryMaxAge {
		c.next, c.owners, c.usages, c.findings = 0, map[string]ownerRecord{}, map[string]Usage{}, map[string][]int64{}
		c.producers = ProducerIDs{Stored: map[int64]bool{}, OfOwners: map[int64]bool{}}
	}
	c.scanned, c.finished = time.Now(), false
}

// endScan takes a scan's result, and returns its error.
func (c *inventoryCache) endScan(extent kafkawire.Extent, err error) error {
	if errors.Is(err, checkpoint.ErrFormat) {
		c.scanned = time.Time{}
	}
	if err == nil {
		c.next, c.finished = extent.Stable, true
	}
	return err
}

// applier returns apply with a sign of progress for each record.
func (c *inventoryCache) applier(ctx context.Context) func(kafkawire.Stored) error {
	alive := heartbeat.From(ctx)
	return func(r kafkawire.Stored) error {
		alive.Beat()
		return c.apply(r)
	}
}

func (c *inventoryCache) apply(r kafkawire.Stored) error {
	switch key := string(r.Key); {
	case strings.HasPrefix(key, string(kindLedger)+"/"):
		// No transaction is open before a committed ledger, so a scan that runs out of time can continue from here.
		c.next = r.Offset + 1
	case r.Value == nil:
		delete(c.owners, key)
		delete(c.usages, key)
	case strings.HasPrefix(key, findingsPrefix):
		kept := slices.DeleteFunc(c.findings[key], func(offset int64) bool { return offset >= r.Offset }) // A scan can repeat records.
		c.findings[key] = append(kept[max(0, len(kept)+1-keptFindings):], r.Offset)
	case strings.HasPrefix(key, ownerPrefix):
		record, err := decode[ownerRecord](r, recordFormat)
		record.at = r.Time
		c.owners[key] = record
		if r.Producer >= 0 {
			c.producers.OfOwners[r.Producer] = true
		}
		return err
	case strings.HasPrefix(key, producerPrefix):
		record, err := decode[producerRecord](r, recordFormat)
		c.producers.Stored[record.ID] = true
		return err
	case strings.HasPrefix(key, usagePrefix):
		record, err := decode[usageRecord](r, recordFormat)
		record.Offset = r.Offset
		c.usages[key] = record.Usage
		return err
	}
	return nil
}
