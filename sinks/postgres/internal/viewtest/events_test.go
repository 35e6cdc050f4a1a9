package viewtest

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

func marshal(document bson.M) bson.Raw {
	raw, err := bson.Marshal(document)
	if err != nil {
		panic(err)
	}
	return raw
}

// source stands in for MongoDB. It holds documents by collection and _id, and gives an event for each write.
type source map[string]map[int]bson.M

func event(op pipeline.Op, collection string, id int, fields bson.M) pipeline.Event {
	document := bson.M{"_id": id}
	maps.Copy(document, fields)
	raw := marshal(document)
	e := pipeline.Event{
		Op: op, Match: collection, Namespace: pipeline.Namespace{Database: "shop", Collection: collection},
		Key: strconv.Itoa(id), ID: raw.Lookup("_id"),
	}
	if op != pipeline.OpDelete {
		e.Document = raw
	}
	return e
}

// put inserts or replaces a document.
func (s source) put(collection string, id int, fields bson.M) pipeline.Event {
	op := pipeline.OpInsert
	if s[collection][id] != nil {
		op = pipeline.OpReplace
	}
	if s[collection] == nil {
		s[collection] = map[int]bson.M{}
	}
	s[collection][id] = fields
	return event(op, collection, id, fields)
}

// set changes some fields of a document.
func (s source) set(collection string, id int, fields bson.M) pipeline.Event {
	document := maps.Clone(s[collection][id])
	maps.Copy(document, fields)
	return s.put(collection, id, document)
}

func (s source) remove(collection string, id int) pipeline.Event {
	delete(s[collection], id)
	return event(pipeline.OpDelete, collection, id, nil)
}

func (s source) ids(collection string) []int { return slices.Sorted(maps.Keys(s[collection])) }

func (s source) documents(collection string) (events []pipeline.Event) {
	for _, id := range s.ids(collection) {
		events = append(events, event(pipeline.OpCopy, collection, id, s[collection][id]))
	}
	return events
}

func describe(events []pipeline.Event) string {
	var lines strings.Builder
	for _, e := range events {
		var document bson.M
		_ = bson.Unmarshal(e.Document, &document) // A delete has none.
		fmt.Fprintf(&lines, "\t%s %s %s %v\n", e.Op, e.Match, e.Key, document)
	}
	return strings.ReplaceAll(lines.String(), longText, "...")
}
