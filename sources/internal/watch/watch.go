// Package watch works out which collections a sink's needs select, and what the sink wants of each. The MongoDB
// and Kafka sources share these rules. It does no I/O.
package watch

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Scope is one collection, a database (if Collection is empty) or a whole cluster (if both are empty).
type Scope struct{ Database, Collection string }

// Name returns what a sink calls a collection, and whether the collection is in the scope.
func (s Scope) Name(ns pipeline.Namespace) (string, bool) {
	if s.Database == "" {
		return ns.String(), true
	}
	return ns.Collection, ns.Database == s.Database && (s.Collection == "" || ns.Collection == s.Collection)
}

// Namespace returns the collection that a sink means by name.
func (s Scope) Namespace(name string) pipeline.Namespace {
	if s.Database == "" {
		return ParseNamespace(name)
	}
	return pipeline.Namespace{Database: s.Database, Collection: name}
}

// ParseNamespace splits DATABASE.COLLECTION at the first dot, since only a collection's name can contain one.
func ParseNamespace(name string) pipeline.Namespace {
	database, collection, _ := strings.Cut(name, ".")
	return pipeline.Namespace{Database: database, Collection: collection}
}

// CheckNeeds rejects a sink that needs nothing. It also rejects one that may want a collection both by _id and by
// document key, because an event has only one key.
func CheckNeeds(needs []pipeline.Need) error {
	if len(needs) == 0 {
		return errors.New("the sink needs no collection: give it a projector")
	}
	for _, a := range needs {
		for _, b := range needs {
			if a.DocumentKey && !b.DocumentKey && mayOverlap(a, b) {
				return fmt.Errorf("the sink reads %s both with id: document_key and without it; use one of the two, or two sinks",
					cmp.Or(a.Collection, b.Collection, "its collections"))
			}
		}
	}
	return nil
}

func mayOverlap(a, b pipeline.Need) bool {
	switch {
	case a.Pattern == nil:
		return b.Selects(a.Collection)
	case b.Pattern == nil:
		return a.Selects(b.Collection)
	}
	prefixA, suffixA := literalEnds(a.Pattern)
	prefixB, suffixB := literalEnds(b.Pattern)
	return (strings.HasPrefix(prefixA, prefixB) || strings.HasPrefix(prefixB, prefixA)) &&
		(strings.HasSuffix(suffixA, suffixB) || strings.HasSuffix(suffixB, suffixA))
}

// literalEnds returns text with which every name that a pattern matches begins, and text with which it ends.
func literalEnds(pattern *regexp.Regexp) (prefix, suffix string) {
	parsed, err := syntax.Parse(pattern.String(), syntax.Perl)
	if err != nil || parsed.Op != syntax.OpConcat {
		return "", ""
	}
	literalAt := func(anchor *syntax.Regexp, op syntax.Op, part *syntax.Regexp) string {
		if anchor.Op != op || part.Op != syntax.OpLiteral || part.Flags&syntax.FoldCase != 0 {
			return ""
		}
		return string(part.Rune)
	}
	parts, last := parsed.Sub, len(parsed.Sub)-1
	return literalAt(parts[0], syntax.OpBeginText, parts[1]), literalAt(parts[last], syntax.OpEndText, parts[last-1])
}

// Collection is a collection that a stream reads, with the sum of what the sink's needs ask of it.
type Collection struct {
	Namespace pipeline.Namespace
	Name      string // what the sink calls it
	Named     bool   // false if only a pattern selects it

	Documents, Images, DocumentKey, KeepsPast bool // as in pipeline.Need
	// ImagesFor is that of the first need that has one.
	ImagesFor string
	// ReadsDeltas is true if an update is of no use without its delta. A change of the document key is found there too.
	ReadsDeltas bool
	// CountsChanges is true if some target would be wrong after getting one write both from a copy and as a change.
	// Only a table is safe from that. CountsDeletes is true if some target would be wrong after getting the delete
	// of a document that it never had.
	CountsChanges, CountsDeletes bool
	// Origins is true if every need has Origins, so that the stream itself makes up for a drop or a rename.
	Origins bool
	// Excluding holds the needs that have exclusions.
	Excluding []pipeline.Need
}

// Select returns what the needs ask of the collection that they call name, or nil if none of them selects it.
func Select(needs []pipeline.Need, ns pipeline.Namespace, name string) (c *Collection) {
	for _, need := range needs {
		if !need.Selects(name) || need.Excludes(ns, name) {
			continue
		}
		if c == nil {
			c = &Collection{Namespace: ns, Name: name, DocumentKey: need.DocumentKey, Origins: true}
		}
		c.Named = c.Named || need.Pattern == nil
		c.Origins = c.Origins && need.Origins
		c.Documents = c.Documents || need.Documents
		c.Images, c.ImagesFor = c.Images || need.Images, cmp.Or(c.ImagesFor, need.ImagesFor)
		c.KeepsPast = c.KeepsPast || need.KeepsPast
		c.ReadsDeltas = c.ReadsDeltas || !need.IgnoresDelta || need.DocumentKey
		if !need.NoCopy && need.Refill != pipeline.RefillCompare {
			c.CountsChanges = true
			c.CountsDeletes = c.CountsDeletes || (need.Refill != pipeline.RefillRepeat && need.Refill != pipeline.RefillPublish)
		}
		if len(need.Exclusions) > 0 {
			c.Excluding = append(c.Excluding, need)
		}
	}
	return c
}

// HiddenBy returns the setting that masks or excludes a field of the shard key, or "" if there is none.
func (c *Collection) HiddenBy(path string) string {
	for _, need := range c.Excluding {
		if setting := need.Hides(c.Namespace, c.Name, path); setting != "" && path != "_id" {
			return setting
		}
	}
	return ""
}

// CheckKeyVisible rejects a document key with a field that the sink masks or excludes, because keys are stored and
// logged as they are. The fault is not a bad event, since parking the event would store its key.
func (c *Collection) CheckKeyVisible(paths ...string) error {
	for _, path := range paths {
		if setting := c.HiddenBy(path); setting != "" {
			return &recovery.Fault{Cause: recovery.Misconfigured,
				Err:    fmt.Errorf("%s covers %s, a part of the shard key of %s, which id: document_key puts into every key", setting, path, c.Namespace),
				Remedy: fmt.Sprintf("Remove the field from %s, or remove id: document_key", setting)}
		}
	}
	return nil
}

// Invalidation returns the fault for a drop or a rename, or nil if the stream can continue. from is the event's
// collection, if that is watched. A collection that only a pattern selects may be dropped or renamed, but it may not
// be replaced by a rename, which brings documents that no event shows.
func Invalidation(e *pipeline.Event, from *Collection, replaced bool, when string) *recovery.Fault {
	var what string
	switch named := from != nil && from.Named; {
	case named && e.Op == pipeline.OpDrop:
		what = fmt.Sprintf("the collection %s was dropped", e.Namespace)
	case named:
		what = fmt.Sprintf("the collection %s was renamed to %s", e.Namespace, e.To)
	case replaced:
		what = fmt.Sprintf("the collection %s was replaced by a rename of %s", e.To, e.Namespace)
	default:
		return nil
	}
	return &recovery.Fault{Cause: recovery.Invalidated, Err: fmt.Errorf("%s at %s, which invalidates the stream", what, when)}
}
