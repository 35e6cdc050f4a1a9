package changestream

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/history"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

// A stream that is far back in a busy oplog, and matches little, gets no new token until the server's scan finds an
// event. If it is interrupted often enough, it starts that scan over for ever. So the scan is made to report progress.
// From 9.0 the server can limit the time of a reply. An earlier replica set is asked for samples: stubs, which have only
// the token, of some unwatched entries. Neither works through an earlier mongos, and sampling does not cover databases
// that the user may not read. The limit has not been tested against a 9.0 server.
const (
	replyLimit = time.Second
	// One oplog entry in sampleEvery comes as a stub, and a reply is full at samplingBatch events. So a reply,
	// with its token, comes after about 8,000 entries at most.
	sampleEvery   = 32
	samplingBatch = 256
	// Before 8.0, a server that has one event for a larger reply reads megabytes ahead before it continues.
	// So there a reply holds one event, and stubs must be rarer.
	sampleEveryOneAtATime = 2048
)

// Plan is everything about a cursor except where it starts. It does not change once it has been chosen.
type Plan struct {
	source          history.Inspection
	scope           watch.Scope
	watched         []pipeline.Namespace
	patterns        []bson.D // filters that pass at least what the sink's patterns select
	patternDatabase string   // the database that the patterns apply to, if there is only one

	images              bool
	trial               bool // switch to a sampling cursor as soon as a reply is slow
	sampling            bool
	oneAtATime          bool // while sampling, ask for one event in each reply
	limitReplies        bool
	split               bool // let events over 16 MB come in fragments
	expanded            bool // show collections' UUIDs, resharding, and whether a rename replaced a collection
	ignoreRemovedShards bool
}

// Fingerprint differs between plans whose cursors may not accept each other's tokens. Checkpoints store it.
func (p *Plan) Fingerprint() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %v %t %t %t %t %t %t %t", p.scope.Database, p.scope.Collection,
		p.watched, p.patterns, p.images, p.sampling, p.oneAtATime, p.split, p.expanded, p.source.V2, p.ignoreRemovedShards))
	return hex.EncodeToString(sum[:12])
}

// command returns the aggregate that opens the plan's cursor as the intent says.
func (p *Plan) command(intent recovery.Intent, stream string) (bson.Raw, error) {
	options := server.StartAt(intent.From.Time)
	if intent.Method != recovery.StartAt {
		token, err := oplog.ParseToken(intent.From.Token)
		if err != nil {
			return nil, err
		}
		options = bson.D{{Key: string(intent.Method), Value: token}}
	}
	if p.images {
		options = append(options,
			bson.E{Key: "fullDocument", Value: "whenAvailable"}, bson.E{Key: "fullDocumentBeforeChange", Value: "whenAvailable"})
	}
	if p.expanded {
		options = append(options, bson.E{Key: "showExpandedEvents", Value: true})
	}
	if p.source.V2 {
		options = append(options, bson.E{Key: "version", Value: "v2"})
	}
	if p.ignoreRemovedShards {
		options = append(options, bson.E{Key: "ignoreRemovedShards", Value: true})
	}
	command := server.Aggregate(p.scope, options, p.stages(), stream)
	if p.limitReplies {
		command = append(command, bson.E{Key: "querySettings", Value: bson.M{"queryKnobs": bson.M{"operationResponseMaxMS": replyLimit.Milliseconds()}}})
	}
	return bson.Marshal(command)
}

// startOf reads back from an aggregate where its cursor will start.
func startOf(command bson.Raw) (method recovery.Method, token string, at checkpoint.Time) {
	options, _ := command.Lookup("pipeline", "0", "$changeStream").DocumentOK()
	for _, method := range []recovery.Method{recovery.ResumeAfter, recovery.StartAfter} {
		if raw, ok := options.Lookup(string(method)).DocumentOK(); ok {
			return method, oplog.FormatToken(raw), 0
		}
	}
	if seconds, increment, ok := options.Lookup(string(recovery.StartAt)).TimestampOK(); ok {
		return recovery.StartAt, "", checkpoint.NewTime(seconds, increment)
	}
	return "", "", 0
}

// stages returns what follows $changeStream in the plan's pipeline.
func (p *Plan) stages() (stages []bson.M) {
	switch {
	case p.sampling:
		stages = p.samplingStages()
	case p.scope.Collection == "": // a filter costs the server a sixth more, even one that passes everything
		stages = []bson.M{{"$match": bson.M{"$or": p.filters()}}}
	}
	if p.split {
		stages = append(stages, bson.M{"$changeStreamSplitLargeEvent": bson.D{}})
	}
	return stages
}

// filters returns filters that together pass every event that the stream needs.
func (p *Plan) filters() []bson.D {
	// Every rename passes, since a rename onto a collection names it only in "to". If invalidate were filtered
	// out, the cursor would close without saying why.
	filters := append([]bson.D{{{Key: "operationType", Value: bson.M{"$in": []string{"invalidate", "rename"}}}}}, p.patterns...)
	switch len(p.watched) {
	case 0:
		return filters
	case 1:
		// Matching ns as a whole costs the server a fifth less than matching its two fields.
		ns := bson.D{{Key: "db", Value: p.watched[0].Database}, {Key: "coll", Value: p.watched[0].Collection}}
		return append(filters, bson.D{{Key: "ns", Value: bson.M{"$in": bson.A{ns}}}})
	}
	return append(filters, bson.D{{Key: "$expr", Value: p.isWatched()}})
}

// isWatched is an expression that the server answers from a set. With $in, it would try each name on
// each entry of the oplog, which for 500 collections is thirty times as slow.
func (p *Plan) isWatched() bson.M {
	names := make([]string, len(p.watched))
	for i, ns := range p.watched {
		names[i], _ = p.scope.Name(ns)
	}
	name := bson.A{"$ns.coll"}
	if p.scope.Database == "" {
		name = bson.A{bson.M{"$concat": bson.A{"$ns.db", ".", "$ns.coll"}}}
	}
	return bson.M{"$setIsSubset": bson.A{name, bson.M{"$literal": names}}}
}

// samplingStages sample by the cluster time's increment, which the server can test on the oplog entry itself.
// If a change cannot be a watched one, only its token leaves the server.
func (p *Plan) samplingStages() []bson.M {
	every := sampleEvery
	if p.oneAtATime {
		every = sampleEveryOneAtATime
	}
	sampled := bson.D{{Key: "$expr", Value: bson.M{"$eq": bson.A{bson.M{"$mod": bson.A{bson.M{"$tsIncrement": "$clusterTime"}, every}}, 1}}}}
	keep := bson.A{p.isWatched(), bson.M{"$in": bson.A{"$operationType", bson.A{"rename", "invalidate"}}}}
	if len(p.patterns) > 0 {
		keep = append(keep, p.patternDatabase == "", bson.M{"$eq": bson.A{"$ns.db", bson.M{"$literal": p.patternDatabase}}})
	}
	stub := bson.D{{Key: "_id", Value: "$_id"}, {Key: "operationType", Value: "stub"}}
	return []bson.M{
		{"$match": bson.M{"$or": append(p.filters(), sampled)}},
		{"$replaceWith": bson.M{"$cond": bson.A{bson.M{"$or": keep}, "$$ROOT", stub}}},
	}
}

// patternFilters returns filters that together pass every event that the patterns select. The server's regular
// expressions differ slightly from Go's, and a difference would silently lose changes. So the server gets only their
// literal parts, and the reader applies the rest.
func patternFilters(on watch.Scope, patterns []pipeline.Need) []bson.D {
	switch {
	case len(patterns) == 0:
		return nil
	case on.Database == "":
		return []bson.D{{}}
	}
	filters := []bson.D{{{Key: "operationType", Value: "dropDatabase"}, {Key: "ns.db", Value: on.Database}}}
	for _, need := range patterns {
		var name bson.D
		if prefix, _ := need.Pattern.LiteralPrefix(); prefix != "" {
			name = append(name, bson.E{Key: "$regex", Value: regexp.QuoteMeta(prefix)})
		}
		var except []string
		for _, re := range need.Except {
			if literal, _ := re.LiteralPrefix(); re.String() == "^"+regexp.QuoteMeta(literal)+"$" {
				except = append(except, literal)
			}
		}
		if len(except) > 0 {
			name = append(name, bson.E{Key: "$nin", Value: except})
		}
		filter := bson.D{{Key: "ns.db", Value: on.Database}}
		if len(name) > 0 {
			filter = append(filter, bson.E{Key: "ns.coll", Value: name})
		}
		filters = append(filters, filter)
	}
	return filters
}
