package format

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// The default names of the key's member that holds the collection. Debezium's is that of its topic router.
const (
	collectionKeyName         = "collection"
	debeziumCollectionKeyName = "__dbz__physicalTableIdentifier"
)

// Collection is a collection that a bridge may publish.
type Collection struct {
	pipeline.Namespace
	// Match is its name as a pipeline.Need spells it.
	Match string
}

// CollectionOf returns the collection whose topic gets an event. For the drop of a database it has only the database.
func CollectionOf(e *pipeline.Event) Collection {
	if e.Op == pipeline.OpDropDatabase {
		return Collection{Namespace: pipeline.Namespace{Database: e.Namespace.Database}}
	}
	return Collection{PublishedNamespace(e), e.Match}
}

// routing is what the options, with their routes and exclusions, mean for one collection.
type routing struct {
	*rule
	collection Collection
	layout     layout
	router     *Outbox // nil unless the route has an outbox
	// keyShape and valueShape are ShapeFinal unless the records are Avro.
	keyShape, valueShape Shape
	// skipped says that the whole collection is excluded.
	skipped bool
	// excluded and included are nil unless some fields are excluded, or only some are included.
	excluded, included *pathNode
	// keyExcluded says that the route's key is an excluded field.
	keyExcluded bool

	// topicName may be illegal, or collide with another. reserved says that Encoder.Topic has found neither.
	topicName string
	reserved  bool
	// sharesTopic says that other collections are welcome in the topic.
	sharesTopic bool
	// schemaName begins the names of the records' schemas.
	schemaName string
	// keyMember is the member that keys have for the collection. Its name is empty if they have none.
	keyMember   keyMember
	headersByOp map[pipeline.Op][]Header
}

type keyMember struct{ name, value string }

// addTo adds the member, if there is one, to the BSON document that fills the buffer.
func (m keyMember) addTo(document []byte) []byte {
	if m.name == "" {
		return document
	}
	return endDocument(bsoncore.AppendStringElement(document[:len(document)-1], m.name, m.value), 0)
}

// routingOf returns the routing of a collection, or of a database if c has no collection. It caches its answers, because
// patterns are slow.
func (enc *Encoder) routingOf(c Collection) *routing {
	if enc.lastRouting != nil && enc.lastRouting.collection == c {
		return enc.lastRouting
	}
	r := enc.routings[c]
	if r == nil {
		if len(enc.routings) == maxCachedCollections {
			clear(enc.routings)
		}
		r = enc.newRouting(c)
		enc.routings[c] = r
	}
	enc.lastRouting = r
	return r
}

func (enc *Encoder) newRouting(c Collection) *routing {
	defaultTopic := TopicOf(enc.options.TopicPrefix, c.Namespace)
	r := &routing{rule: defaultRule, collection: c, layout: enc.layout, topicName: defaultTopic, schemaName: defaultTopic}
	if c.Collection != "" {
		r.rule = enc.rules.of(c.Match)
	}
	r.keyShape, r.valueShape = enc.options.shapes(r.outbox != nil)
	if c.Collection == "" {
		return r
	}

	excluded := slices.Clone(r.ExcludeFields)
	for _, entry := range enc.exclusions {
		if entry.Matches(c.Namespace, c.Match) {
			r.skipped = r.skipped || len(entry.Paths) == 0
			excluded = append(excluded, entry.Paths...)
		}
	}
	r.excluded, r.keyExcluded = treeOf(excluded), r.keyOverlaps(excluded)
	if len(r.IncludeFields) > 0 {
		r.included = treeOf(r.includedFields())
	}
	if r.outbox != nil {
		r.layout, r.router = &enc.outboxLayout, enc.outboxFor(r.rule)
		return r
	}

	r.topicName, r.sharesTopic = r.topicOf(enc.options.TopicPrefix, c), r.sharesTopicOf(c)
	mayShare := r.mayShare(c)
	if r.keysHoldCollection(mayShare) {
		r.keyMember = keyMember{cmp.Or(r.CollectionKeyName, collectionKeyName), c.String()}
		if enc.options.Format == Debezium {
			r.keyMember = keyMember{cmp.Or(r.CollectionKeyName, debeziumCollectionKeyName), defaultTopic}
		}
	}
	// Debezium's topic router renames the schemas, so that a shared topic has one. Connect's RegexRouter changes neither
	// them nor the key.
	if r.keyMember.name != "" || (mayShare && r.Key != "") {
		r.schemaName = r.topicName
	}
	return r
}

// keysHoldCollection reports whether the route's keys name their collection, given whether its topic may be shared.
func (r *rule) keysHoldCollection(mayShare bool) bool {
	if r.CollectionInKey != nil {
		return *r.CollectionInKey
	}
	return r.CollectionKeyName != "" || (mayShare && r.Key == "")
}

// treeOf returns nil if there are no paths.
func treeOf(paths []string) (tree *pathNode) {
	for _, path := range paths {
		if tree == nil {
			tree = new(pathNode)
		}
		tree.add(strings.Split(path, "."))
	}
	return tree
}

// checkKeyVisible rejects a key that is an excluded field. The cause is not BadEvent, because every change would be one.
func (r *routing) checkKeyVisible() error {
	if !r.keyExcluded {
		return nil
	}
	return &recovery.Fault{
		Cause:  recovery.Misconfigured,
		Err:    fmt.Errorf("exclude_fields covers %s of %s, which its route puts into every record's key", r.Key, r.collection.Namespace),
		Remedy: "Remove that field from exclude_fields, or give the route another key",
	}
}

// headersOf returns the headers that the route adds to the records of an operation.
func (r *routing) headersOf(op pipeline.Op) []Header {
	headers, known := r.headersByOp[op]
	if known || len(r.headers) == 0 {
		return headers
	}
	for _, h := range r.headers {
		headers = append(headers, Header{h.name, []byte(r.expand(h.value, r.collection, op))})
	}
	if r.headersByOp == nil {
		r.headersByOp = map[pipeline.Op][]Header{}
	}
	r.headersByOp[op] = headers
	return headers
}
