package copier

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// logOrder is the order in which an index gives a log's events, when it is read so that the sequences rise.
type logOrder struct {
	KeysDescend bool `bson:"keys_descend,omitempty"`
	// Collation is nil for the simple one.
	Collation bson.Raw `bson:"collation,omitempty"`
}

func (o logOrder) equal(other logOrder) bool {
	return o.KeysDescend == other.KeysDescend && bytes.Equal(o.Collation, other.Collation)
}

// sort returns the order as a sort document. It is also the key of an index that gives this order.
func (o logOrder) sort(log pipeline.EventLog) (sort bson.D) {
	for _, path := range log.Paths() {
		direction := 1
		if o.KeysDescend && path == log.Key {
			direction = -1
		}
		sort = append(sort, bson.E{Key: path, Value: direction})
	}
	return sort
}

// collationOption returns the option that makes a command compare as the index does, whatever the collection's default.
func (o logOrder) collationOption() bson.E {
	if o.Collation == nil {
		return bson.E{Key: "collation", Value: bson.M{"locale": "simple"}}
	}
	return bson.E{Key: "collation", Value: o.Collation}
}

// logIndex is a unique index on a log's key and sequence.
type logIndex struct {
	name  string
	order logOrder
	// backwards says that the index has its sequences in falling order.
	backwards bool
}

// asLogIndex reports whether an index has every event of the log, is unique, and is on the key and then the sequence.
func asLogIndex(index server.Index, log pipeline.EventLog) (logIndex, bool) {
	fields, _ := index.Key.Elements() // the driver has decoded it
	paths := log.Paths()
	if (!index.Unique && index.Name != "_id_") || index.Sparse || index.Partial != nil || len(fields) != len(paths) {
		return logIndex{}, false
	}
	descends := make([]bool, len(paths))
	for i, field := range fields {
		direction, isNumber := field.Value().AsFloat64OK()
		if field.Key() != paths[i] || !isNumber {
			return logIndex{}, false
		}
		descends[i] = direction < 0
	}
	backwards := descends[len(descends)-1]
	return logIndex{name: index.Name, backwards: backwards, order: logOrder{KeysDescend: descends[0] != backwards, Collation: index.Collation}}, true
}

// findLogIndex returns an index that gives the log's events in an order, or in any if that is nil. exists is false
// if there is no such collection. If the collection lacks the index, the error is a fault that says how to create it.
func (c *Copier) findLogIndex(ctx context.Context, ns pipeline.Namespace, log pipeline.EventLog, order *logOrder) (_ logIndex, exists bool, err error) {
	indexes, err := c.client.ListIndexes(ctx, ns)
	if err != nil || len(indexes) == 0 {
		return logIndex{}, false, err
	}
	command := createIndexCall(log, order, indexes)
	for _, index := range indexes {
		switch found, fits := asLogIndex(index, log); {
		case !fits || (order != nil && !order.equal(found.order)):
		case index.Hidden:
			command = fmt.Sprintf("unhideIndex(%s)", quote(index.Name))
		default:
			return found, true, nil
		}
	}
	s, err := c.client.Hello(ctx)
	if err != nil {
		return logIndex{}, true, err
	}
	fault := &recovery.Fault{Cause: recovery.Misconfigured,
		Remedy: fmt.Sprintf("Run this in mongosh: db.getSiblingDB(%s).getCollection(%s).%s", quote(ns.Database), quote(ns.Collection), command),
		Err:    fmt.Errorf("%s needs a unique index on %s in %s, which is neither sparse, partial nor hidden", log, strings.Join(log.Paths(), " and then "), ns)}
	if s.Sharded {
		fault.Err = fmt.Errorf("%w (if the collection is sharded, MongoDB allows that only if its shard key begins with %s)", fault.Err, log.Paths()[0])
	}
	return logIndex{}, true, fault
}

// CheckLogIndex returns a fault with the cause Misconfigured if a log exists and lacks the index that it needs.
func (c *Copier) CheckLogIndex(ctx context.Context, ns pipeline.Namespace, log pipeline.EventLog) error {
	_, _, err := c.findLogIndex(ctx, ns, log, nil)
	return err
}

// CollatesLog reports whether the index that a new walk of a log would read has a collation.
func (c *Copier) CollatesLog(ctx context.Context, ns pipeline.Namespace, log pipeline.EventLog) (bool, error) {
	index, _, err := c.findLogIndex(ctx, ns, log, nil)
	return index.order.Collation != nil, err
}

// createIndexCall returns the call in mongosh that creates a log's index. It gives the index a name that no other
// has, because MongoDB's default name is taken if an index on the same fields exists with other options.
func createIndexCall(log pipeline.EventLog, order *logOrder, existing []server.Index) string {
	name := strings.Join(log.Paths(), "_") + "_unique"
	for slices.ContainsFunc(existing, func(index server.Index) bool { return index.Name == name }) {
		name += "_"
	}
	key, options := logOrder{}.sort(log), bson.D{{Key: "unique", Value: true}, {Key: "name", Value: name}}
	if order != nil {
		key, options = order.sort(log), append(options, order.collationOption())
	}
	keyText, _ := bson.MarshalExtJSON(key, false, false) // none of these values can fail to encode
	optionsText, _ := bson.MarshalExtJSON(options, false, false)
	return fmt.Sprintf("createIndex(%s, %s)", keyText, optionsText)
}

// quote returns a string as JSON, since Go's quoting is not valid JavaScript.
func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return quoted
}
