package changestream

import (
	"regexp"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// stages returns what follows $changeStream in the plan's pipeline.
func (p *Plan) stages() (stages []bson.M) {
	switch {
	case p.sampling:
		stages = p.samplingStages()
	case p.scope.Collection == "": // a filter costs the server a sixth more, even one that passes everything
		stages = []bson.M{{"$match": bson.M{"$or": p.filters()}}}
	}
	if p.omitLargeDeltas {
		stages = append(stages, omitLargeDelta())
	}
	if p.split {
		stages = append(stages, bson.M{"$changeStreamSplitLargeEvent": bson.D{}})
	}
	return stages
}

// omitLargeDelta returns the stage that removes an update's delta if it does not fit into a fragment of a split event.
// The server cannot measure so large a document at once, so the stage adds up its entries. That errs on the high side,
// by a few bytes for each.
func omitLargeDelta() bson.M {
	const maxFieldBytes = 16 << 20
	sum := func(entries, entry bson.M) bson.M {
		return bson.M{"$reduce": bson.M{
			"input": bson.M{"$ifNull": bson.A{entries, bson.A{}}}, "initialValue": 0,
			"in": bson.M{"$add": bson.A{"$$value", bson.M{"$bsonSize": entry}}},
		}}
	}
	var sizes bson.A
	for _, document := range []string{"updatedFields", "disambiguatedPaths"} {
		sizes = append(sizes, sum(bson.M{"$objectToArray": "$updateDescription." + document}, bson.M{"k": "$$this.k", "v": "$$this.v"}))
	}
	for _, array := range []string{"removedFields", "truncatedArrays"} {
		sizes = append(sizes, sum(bson.M{"$concatArrays": "$updateDescription." + array}, bson.M{"entry": "$$this"}))
	}
	tooLarge := bson.M{"$gt": bson.A{bson.M{"$add": sizes}, maxFieldBytes}}
	return bson.M{"$set": bson.M{"updateDescription": bson.M{"$cond": bson.A{tooLarge, "$$REMOVE", "$updateDescription"}}}}
}

// filters returns filters that together pass every event that the stream needs.
func (p *Plan) filters() []bson.D {
	// Every rename passes, since a rename onto a collection names it only in "to". If invalidate were filtered
	// out, the cursor would close without saying why.
	filters := append([]bson.D{{{Key: "operationType", Value: bson.M{"$in": []string{"invalidate", "rename"}}}}}, p.patterns...)
	switch {
	case len(p.watched) == 0:
		return filters
	case p.plainFilters: // Atlas's Free and Flex clusters rewrite the filters on names, and take no others
		for _, ns := range p.watched {
			filters = append(filters, bson.D{{Key: "ns.db", Value: ns.Database}, {Key: "ns.coll", Value: ns.Collection}})
		}
		return filters
	case len(p.watched) == 1:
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
func patternFilters(on watch.Scope, patterns []pipeline.Need, plain bool) []bson.D {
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
		if len(except) > 0 && !plain {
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
