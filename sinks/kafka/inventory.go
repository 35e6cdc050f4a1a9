package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidemark-cdc/tidemark/internal/heartbeat"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// inventoryMaxAge is how long after one scan the next may build on it. It is far under the time for which the
// checkpoint topic keeps a tombstone.
const inventoryMaxAge = 2 * time.Minute

// inventory follows a checkpoint topic for its records about other topics, so that each look reads only what is new.
type inventory struct {
	mu       sync.Mutex
	next     int64
	scanned  time.Time
	finished bool // the last scan reached the end
	// Both are by the record's key.
	owners map[string]storedOwner
	usages map[string]storedUsage

	producers producerIDs
}

type storedOwner struct {
	owner
	at time.Time
}

type storedUsage struct {
	usage
	offset int64
}

// topicRecords returns the committed owners and usages. There are none if the checkpoint topic is missing.
func (j *journal) topicRecords(ctx context.Context) ([]storedOwner, []storedUsage, error) {
	v := &j.inventory
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := v.scan(ctx, j); err != nil {
		return nil, nil, err
	}
	return slices.Collect(maps.Values(v.owners)), slices.Collect(maps.Values(v.usages)), nil
}

// ownerOf returns the owner of a topic, or of one whose name Kafka cannot tell from it, as it was at most maxAge ago.
func (j *journal) ownerOf(ctx context.Context, topic string, maxAge time.Duration) (o storedOwner, found bool, err error) {
	v := &j.inventory
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.finished || time.Since(v.scanned) > maxAge {
		err = v.scan(ctx, j)
	}
	o, found = v.owners[ownerKeys+foldTopic(topic)]
	return o, found, err
}

// forget makes the next look begin at the start, for a checkpoint topic that may have been made again.
func (v *inventory) forget() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.scanned = time.Time{}
}

func (v *inventory) scan(ctx context.Context, j *journal) error {
	exists, err := j.client.Exists(ctx, j.partition.Topic)
	var end int64
	if exists {
		end, err = j.client.End(ctx, j.partition)
	}
	if err != nil {
		return err
	}
	if end < v.next || time.Since(v.scanned) > inventoryMaxAge {
		v.next, v.owners, v.usages = 0, map[string]storedOwner{}, map[string]storedUsage{}
		v.producers = newProducerIDs()
	}
	v.scanned, v.finished = time.Now(), !exists
	if !exists {
		return nil
	}
	alive := heartbeat.From(ctx)
	var unreadable error
	extent, err := j.client.Scan(ctx, j.partition, v.next, end, func(r kafkawire.Stored) {
		alive.Beat()
		unreadable = cmp.Or(unreadable, v.apply(r))
	})
	if unreadable != nil {
		v.scanned = time.Time{}
		return unreadable
	}
	if err == nil {
		v.next, v.finished = extent.Stable, true
	}
	return err
}

func (v *inventory) apply(r kafkawire.Stored) error {
	switch key := string(r.Key); {
	case strings.HasPrefix(key, string(kindLedger)+"/"):
		// No transaction is open before a committed ledger, so a scan that runs out of time can go on from here.
		v.next = r.Offset + 1
	case r.Value == nil:
		delete(v.owners, key)
		delete(v.usages, key)
	case strings.HasPrefix(key, ownerKeys):
		stored, err := decode[ownership](r)
		v.owners[key] = storedOwner{owner: stored.owner, at: r.Time}
		if r.Producer >= 0 {
			v.producers.ofOwners[r.Producer] = true
		}
		return err
	case strings.HasPrefix(key, producerKeys):
		stored, err := decode[producerUse](r)
		v.producers.stored[stored.ID] = true
		return err
	case strings.HasPrefix(key, usageKeys):
		stored, err := decode[usage](r)
		v.usages[key] = storedUsage{usage: stored, offset: r.Offset}
		return err
	}
	return nil
}
