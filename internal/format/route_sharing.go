package format

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file decides whether a route's collections may share a topic. The answer changes their keys, so it depends only
// on the routes, and never on which collections exist. If two collections get one topic although the answer was no,
// Encoder.Topic rejects the second.

// mayShareTopic reports whether one of a rule's collections may get the same topic as another collection. inCluster says
// that names have the form DATABASE.COLLECTION.
func (all rules) mayShareTopic(r *rule, inCluster bool) bool {
	if r.Topic == "" || (r.topic.has(collectionPlaceholder) && (r.topic.has(databasePlaceholder) || !inCluster)) {
		return all.namesShareTopic(r, inCluster)
	}
	var selectors, patterns int
	for _, other := range all {
		if other.Topic == r.Topic {
			selectors += len(other.Collections) + len(other.Patterns)
			patterns += len(other.Patterns)
		}
	}
	switch {
	case patterns > 0 && selectors > 1:
		return true
	case patterns > 0:
		return !r.topic.tellsApart(r.Patterns[0], inCluster)
	}
	return all.namesShareTopic(r, inCluster)
}

// namesShareTopic reports whether a collection that the rule names has the same topic as another that a rule names.
func (all rules) namesShareTopic(r *rule, inCluster bool) bool {
	topicOf := func(r *rule, name string) string {
		c := Collection{Namespace: pipeline.Namespace{Database: "{database}", Collection: name}, Match: name}
		if inCluster {
			c.Database, c.Collection, _ = strings.Cut(name, ".")
		}
		return r.expand(r.topic, c, "")
	}
	owners := map[string]string{}
	for _, name := range r.Collections {
		owners[topicOf(r, name)] = name
	}
	for _, other := range all {
		for _, name := range other.Collections {
			if owner, taken := owners[topicOf(other, name)]; taken && owner != name && other.Topic != "" {
				return true
			}
		}
	}
	return false
}

// tellsApart reports whether the template repeats every part of a name that can vary under the pattern.
func (t template) tellsApart(pattern *regexp.Regexp, inCluster bool) bool {
	parsed, err := syntax.Parse(pattern.String(), syntax.Perl)
	if err != nil {
		return false
	}
	parts := parsed.Sub
	if parsed.Op != syntax.OpConcat {
		parts = []*syntax.Regexp{parsed}
	}
	isLiteral := func(part *syntax.Regexp) bool { return part.Op == syntax.OpLiteral && part.Flags&syntax.FoldCase == 0 }
	// The first literal dot is taken to end the database's name.
	dot := slices.IndexFunc(parts, func(part *syntax.Regexp) bool { return isLiteral(part) && slices.Contains(part.Rune, '.') })
	repeats := func(index int) bool {
		switch {
		case !inCluster, dot >= 0 && index > dot:
			return t.has(collectionPlaceholder)
		case dot >= 0:
			return t.has(databasePlaceholder)
		}
		return false
	}
	if (!reachesEnd(parts[0], syntax.OpBeginText) && !repeats(-1)) || (!reachesEnd(parts[len(parts)-1], syntax.OpEndText) && !repeats(len(parts))) {
		return false
	}
	for i, part := range parts {
		switch {
		case isLiteral(part), part.Op == syntax.OpBeginText, part.Op == syntax.OpEndText, repeats(i):
		case part.Op == syntax.OpCapture && (t.has(strconv.Itoa(part.Cap)) || t.has(part.Name)):
		default:
			return false
		}
	}
	return true
}

// reachesEnd reports whether a pattern's first or last part leaves nothing of a name beyond it. That is so for the anchor,
// and for .* or .+ in a group.
func reachesEnd(part *syntax.Regexp, anchor syntax.Op) bool {
	if part.Op != syntax.OpCapture {
		return part.Op == anchor
	}
	inner := part.Sub[0]
	return (inner.Op == syntax.OpStar || inner.Op == syntax.OpPlus) && inner.Flags&syntax.NonGreedy == 0 && inner.Sub[0].Op == syntax.OpAnyCharNotNL
}

// NeedsOneLane reports whether a route may give one key of a topic to changes that several lanes would apply in any order.
// Lanes keep only the order of each document, or of each aggregate of an event log.
func (o Options) NeedsOneLane() bool {
	all, _ := o.rules() // Validate reports the error.
	outboxes := 0
	for _, r := range all {
		mixesDocuments := r.aggregateKey() != "" && r.Sequence == ""
		mixesCollections := (r.sharedInDatabase || r.sharedInCluster) && !r.keysHoldCollection(true)
		if mixesDocuments || mixesCollections {
			return true
		}
		if r.outbox != nil {
			outboxes += len(r.Collections)
		}
	}
	return outboxes > 1 // Their events may choose the same topic.
}
