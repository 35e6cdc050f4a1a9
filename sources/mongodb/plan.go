package mongodb

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// While scanning, one oplog entry in sampleEvery comes as a stub, and a reply is full at
	// scanBatch events. So a reply, with its token, comes after about 8,000 entries at most.
	sampleEvery = 32
	scanBatch   = 256
	// Before 8.0, a server that has one event for a larger reply reads megabytes ahead before it goes
	// on. There a reply holds one event, so stubs must be rarer.
	sampleSinglyEvery = 2048

	// responseLimit is how long a server of 9.0 or later may scan before it replies.
	responseLimit = time.Second
)

// plan is everything about a cursor but where it starts.
type plan struct {
	scope    scope
	watched  []pipeline.Namespace
	patterns []bson.D // filters that let through at least what the sink's patterns select
	within   string   // the database of those, if there is one
	images   bool
	scan     bool // sample the unwatched changes, so that a long scan yields tokens
	singly   bool // and take the samples one at a time
	limit    bool // have the server bound each reply's time instead
	split    bool // let events over 16 MB come in fragments
	expanded bool // show collections' UUIDs, resharding, and whether a rename replaced a collection
	v2       bool
	lenient  bool // read the surviving shards though one was removed
}

// fingerprint differs between plans whose cursors may not accept each other's tokens.
func (p plan) fingerprint() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %v %t %t %t %t %t %t %t",
		p.scope.database, p.scope.collection, p.watched, p.patterns, p.images, p.scan, p.singly, p.split, p.expanded, p.v2, p.lenient))
	return hex.EncodeToString(sum[:12])
}

// command returns the aggregate that opens the plan's cursor as the intent says.
func (p plan) command(intent recovery.Intent, stream string) (bson.Raw, error) {
	from := bson.E{Key: string(intent.Method), Value: timestamp(intent.From.Time)}
	if intent.Method != recovery.StartAt {
		token, err := parseToken(intent.From.Token)
		if err != nil {
			return nil, err
		}
		from.Value = token
	}
	options := bson.D{from}
	if p.images {
		options = append(options,
			bson.E{Key: "fullDocument", Value: "whenAvailable"}, bson.E{Key: "fullDocumentBeforeChange", Value: "whenAvailable"})
	}
	if p.expanded {
		options = append(options, bson.E{Key: "showExpandedEvents", Value: true})
	}
	if p.v2 {
		options = append(options, bson.E{Key: "version", Value: "v2"})
	}
	if p.lenient {
		options = append(options, bson.E{Key: "ignoreRemovedShards", Value: true})
	}
	command := p.scope.aggregate(options, p.stages(), stream)
	if p.limit {
		command = append(command, bson.E{Key: "querySettings",
			Value: field("queryKnobs", field("operationResponseMaxMS", responseLimit.Milliseconds()))})
	}
	return bson.Marshal(command)
}

func (p plan) stages() []bson.D {
	// Every rename passes, since one onto a collection has it only in "to". If invalidate were filtered
	// out, the cursor would close without saying why.
	wanted := append([]bson.D{field("operationType", field("$in", []string{"invalidate", "rename"}))}, p.patterns...)
	if len(p.watched) > 0 {
		// Matching ns whole costs the server a fifth less than matching its two fields.
		names := make([]bson.D, len(p.watched))
		for i, ns := range p.watched {
			names[i] = bson.D{{Key: "db", Value: ns.Database}, {Key: "coll", Value: ns.Collection}}
		}
		wanted = append(wanted, field("ns", field("$in", names)))
	}
	stages := []bson.D{field("$match", field("$or", wanted))}
	if p.scan {
		stages = p.sampling(wanted)
	}
	if p.split {
		stages = append(stages, field("$changeStreamSplitLargeEvent", bson.D{}))
	}
	return stages
}

// sampling samples by the time's increment, which the server can test on the oplog entry itself.
// Of a change that cannot be a watched one, only the token leaves the server.
func (p plan) sampling(wanted []bson.D) []bson.D {
	names := make([]string, len(p.watched))
	for i, ns := range p.watched {
		names[i] = ns.String()
	}
	every := sampleEvery
	if p.singly {
		every = sampleSinglyEvery
	}
	sampled := field("$expr", field("$eq", bson.A{field("$mod", bson.A{field("$tsIncrement", "$clusterTime"), every}), 1}))
	keep := bson.A{
		field("$in", bson.A{field("$concat", bson.A{"$ns.db", ".", "$ns.coll"}), field("$literal", names)}),
		field("$in", bson.A{"$operationType", bson.A{"rename", "invalidate"}}),
	}
	if len(p.patterns) > 0 {
		keep = append(keep, p.within == "", field("$eq", bson.A{"$ns.db", field("$literal", p.within)}))
	}
	whole := field("$or", keep)
	return []bson.D{
		field("$match", field("$or", append(wanted, sampled))),
		field("$replaceWith", field("$cond", bson.A{whole, "$$ROOT", bson.D{{Key: "_id", Value: "$_id"}, {Key: "operationType", Value: "stub"}}})),
	}
}

// startOf reads back from an aggregate where its cursor will start.
func startOf(command bson.Raw) (method recovery.Method, token string, at checkpoint.Time) {
	options, _ := command.Lookup("pipeline", "0", "$changeStream").DocumentOK()
	for _, method := range []recovery.Method{recovery.ResumeAfter, recovery.StartAfter} {
		if raw, ok := options.Lookup(string(method)).DocumentOK(); ok {
			return method, tokenText(raw), 0
		}
	}
	if seconds, increment, ok := options.Lookup(string(recovery.StartAt)).TimestampOK(); ok {
		return recovery.StartAt, "", checkpoint.NewTime(seconds, increment)
	}
	return "", "", 0
}

// field returns a document of one field.
func field[V any](name string, value V) bson.D { return bson.D{{Key: name, Value: value}} }
