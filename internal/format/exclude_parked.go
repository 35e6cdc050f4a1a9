package format

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// minRedacted is the length of the shortest value that is redacted. Shorter values occur in text by chance.
const minRedacted = 4

// WithoutExcluded returns the event without the values of its excluded fields, for a sink that has to store it. Of the
// fields that its route does not include, it keeps those that the route reads. The Encoder produces the same records for
// both events, unless SameEffect says otherwise.
func (enc *Encoder) WithoutExcluded(e pipeline.Event) (pipeline.Event, error) {
	r := enc.routingOf(CollectionOf(&e))
	if (r.excluded == nil && r.included == nil) || !e.Op.OnDocument() {
		return e, nil
	}
	defer enc.release()
	c := &enc.change
	if err := c.read(&e); err != nil {
		return e, err
	}
	if r.excluded != nil {
		if err := enc.excluder.scrub(c, r.excluded); err != nil {
			return e, err
		}
	}
	if r.included != nil {
		if err := enc.includer.scrub(c, treeOf(r.fieldsRead())); err != nil {
			return e, err
		}
	}

	// The scrubber's copies last only until the next event.
	kept := e
	kept.Document, kept.Survivor, kept.Before = nil, nil, bytes.Clone(c.before)
	if e.Op == pipeline.OpMoved {
		kept.Survivor = bytes.Clone(c.document)
	} else {
		kept.Document = bytes.Clone(c.document)
	}
	if e.Delta != nil {
		kept.Delta = &pipeline.Delta{
			Updated: bytes.Clone(c.delta.Updated), Removed: slices.Clone(c.delta.Removed), Truncated: slices.Clone(c.delta.Truncated),
			Disambiguated: c.delta.Disambiguated,
		}
	}
	var err error
	if e.Raw != nil {
		kept.Raw, err = appendChangeEvent(nil, c)
	}
	return kept, err
}

// fieldsRead returns the fields that a route with IncludeFields publishes or reads.
func (r *rule) fieldsRead() []string {
	paths := slices.Concat([]string{r.Key, r.Sequence}, r.includedFields(), filterPaths(r.Where))
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// filterPaths returns the paths that a valid filter tests.
func filterPaths(filter bson.Raw) (paths []string) {
	for entry := bsonjson.Open(filter); entry.Next(); {
		if !bytes.HasPrefix(entry.Name, []byte("$")) {
			paths = append(paths, string(entry.Name))
			continue
		}
		for item := bsonjson.Open(entry.Value.Value); item.Next(); { // the filters of $and, $or or $nor
			paths = append(paths, filterPaths(item.Value.Value)...)
		}
	}
	return paths
}

// SameEffect reports whether a route's filter decides alike about two forms of one event. It may not if it tests an
// excluded field.
func (enc *Encoder) SameEffect(a, b *pipeline.Event) bool {
	r := enc.routingOf(CollectionOf(a))
	return r.matches(a.Before) == r.matches(b.Before) && r.matches(a.After()) == r.matches(b.After())
}

// HidesFields reports whether any collection has fields that are excluded, or not included.
func (o Options) HidesFields() bool {
	hides := func(r route.Route) bool { return len(r.IncludeFields)+len(r.ExcludeFields) > 0 }
	return len(o.ExcludeFields) > 0 || slices.ContainsFunc(o.Routes, hides)
}

// SameValues reports whether two forms of one event hold the same documents, document key and updated fields.
func SameValues(a, b *pipeline.Event) bool {
	return slices.EqualFunc(valuesOf(a), valuesOf(b), func(x, y bson.Raw) bool { return bytes.Equal(x, y) })
}

func valuesOf(e *pipeline.Event) []bson.Raw {
	updated := emptyDocument
	if e.Delta != nil && e.Delta.Updated != nil {
		updated = e.Delta.Updated
	}
	return []bson.Raw{e.After(), e.Before, asDocument(field(e.Raw, "documentKey")), updated}
}

// Redact replaces in text the strings and integers that e has and kept lacks. It is for a projector's error, which may
// quote excluded values.
func Redact(text string, e, kept *pipeline.Event) string {
	secrets := map[string]bool{}
	for _, doc := range valuesOf(e) {
		eachScalar(doc, 0, func(value string) {
			if len(value) >= minRedacted && strings.Contains(text, value) {
				secrets[value] = true
			}
		})
	}
	for _, doc := range valuesOf(kept) {
		eachScalar(doc, 0, func(value string) { delete(secrets, value) })
	}
	var pairs []string
	longestFirst := func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) }
	for _, value := range slices.SortedFunc(maps.Keys(secrets), longestFirst) {
		pairs = append(pairs, value, "[excluded]")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// eachScalar stops where a document is malformed or too deep.
func eachScalar(doc []byte, depth int, see func(string)) {
	for c := bsonjson.Open(doc); depth < bsonjson.MaxDepth && c.Next(); {
		switch c.Value.Type {
		case bson.TypeString:
			see(string(bsonjson.StringBytes(c.Value)))
		case bson.TypeInt32, bson.TypeInt64:
			see(strconv.FormatInt(c.Value.AsInt64(), 10))
		case bson.TypeEmbeddedDocument, bson.TypeArray:
			eachScalar(c.Value.Value, depth+1, see)
		}
	}
}
