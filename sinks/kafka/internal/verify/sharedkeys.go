package verify

import (
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/diskmap"
	"github.com/tidemark-cdc/tidemark/internal/format"
)

// This file has what differs when documents share keys, as they can if a route keys them by a field. A document is then
// compared with its own last record under its key. Each key has a further entry with its last record of any document,
// which is all that compaction keeps.

// These begin what the index hashes, so that entries of different kinds never have the same id.
const (
	placeEntry byte = iota
	keylessEntry
	wholeKeyEntry
)

// idOf returns the id of the entry for a place in a collection's topic.
func (c *comparison) idOf(b *bridge, collection format.Collection, place format.Place) diskmap.Key {
	return c.index.idOf(placeEntry, b.index, b.scopeOf(collection), place.Key, place.Document)
}

func (c *comparison) idOfWholeKey(b *bridge, collection format.Collection, place format.Place) diskmap.Key {
	return c.index.idOf(wholeKeyEntry, b.index, b.scopeOf(collection), place.Key, nil)
}

// scopeOf returns a name for the set of keys that a collection's are in.
func (b *bridge) scopeOf(collection format.Collection) string {
	if b.reader.SharesTopic(collection) {
		return "topic " + b.reader.Topic(collection)
	}
	return "collection " + collection.String()
}

// noteKeyWritten notes that a document has been published under a shared key since the walk began.
func (c *comparison) noteKeyWritten(b *bridge, collection format.Collection, place format.Place) error {
	if place.Document == nil {
		return nil
	}
	return c.index.updateWholeKey(c.idOfWholeKey(b, collection, place), func(e *entry) { e.changed = true })
}

// withoutCleared removes those of a document's records that are followed by a tombstone which names no document.
func (c *comparison) withoutCleared(b *bridge, collection format.Collection, place format.Place, records []lastRecord) ([]lastRecord, error) {
	if place.Document == nil || len(records) == 0 {
		return records, nil
	}
	ofKey, err := c.index.get(c.idOf(b, collection, format.Place{Key: place.Key}))
	return slices.DeleteFunc(slices.Clone(records), func(r lastRecord) bool {
		return slices.ContainsFunc(ofKey.records, func(later lastRecord) bool { return later.state == format.Removed && later.follows(r) })
	}), err
}

// compactedAway reports whether compaction may have removed a document's record in favour of another document's.
func (c *comparison) compactedAway(t *topic, collection format.Collection, place format.Place) (bool, error) {
	if place.Document == nil || t.settings == nil || !t.settings.Compacted() {
		return false, nil
	}
	key, err := c.index.get(c.idOfWholeKey(t.bridge, collection, place))
	return key.changed || slices.ContainsFunc(key.records, func(r lastRecord) bool { return r.state.Live() }), err
}

// keyUse says what has followed a document's record under a shared key.
type keyUse int

const (
	keyUnused keyUse = iota
	// keyTaken says that the topic has a later record of another document, and keyTakenInWalk that one has been
	// published since the topic was read.
	keyTaken
	keyTakenInWalk
)

func (c *comparison) useAfter(t *topic, collection format.Collection, place format.Place, record lastRecord) (keyUse, error) {
	if place.Document == nil {
		return keyUnused, nil
	}
	key, err := c.index.get(c.idOfWholeKey(t.bridge, collection, place))
	switch {
	case slices.ContainsFunc(key.records, func(later lastRecord) bool { return later.state.Live() && later.follows(record) }):
		return keyTaken, err
	case key.changed:
		return keyTakenInWalk, err
	}
	return keyUnused, err
}

// deleteRemovesKey reports whether consumers lose all of a key's documents by the delete of one.
func (t *topic) deleteRemovesKey() bool {
	return t.settings.Compacted() || t.bridge.reader.DeletesAreTombstones()
}
