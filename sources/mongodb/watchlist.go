package mongodb

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// maxMatched bounds the memory of which names the patterns select, where collections keep coming.
const maxMatched = 10_000

// The server builds $out, a rename between databases and convertToCapped under a temporary name.
var serversOwn = regexp.MustCompile(`^(system\.|tmp\.agg_out\.|tmp\w{5}\.(renameCollection|convertToCapped))`)

var serversDatabases = []string{"admin", "config", "local"}

// watch is one collection that a stream reads.
type watch struct {
	namespace pipeline.Namespace
	match     string // the sink's name for it
	named     bool   // and not only selected by a pattern
	lookup    bool   // an update that comes without its document is looked up
	// A change without these images is a defect.
	needsAfter, needsBefore bool

	byDocumentKey bool
	// countsChanges says that a target would be wrong if it got a write both in a copy and as a change, which
	// only a table would not. countsDeletes says the same of the delete of a document that it was never given.
	countsChanges, countsDeletes bool
	hiding                       []pipeline.Need // those with exclusions
}

// hiddenBy returns the setting that masks or excludes a field of the shard key, or "".
func (w *watch) hiddenBy(path string) string {
	for _, need := range w.hiding {
		if setting := need.Hides(w.namespace, w.match, path); setting != "" && path != "_id" {
			return setting
		}
	}
	return ""
}

// watchlist holds a stream's collections.
type watchlist struct {
	source   *Source
	all      []*watch // the named ones, in order
	patterns []pipeline.Need
	images   bool // the cursor asks for images
	// byDocumentKey says that some collection's documents are known by their document keys.
	byDocumentKey bool

	// By database, then collection. In matched, nil is a collection that no pattern selects.
	byName, matched map[string]map[string]*watch
	matches         int
}

func (s *Source) watchlist(needs []pipeline.Need) (*watchlist, error) {
	list := &watchlist{source: s, byName: map[string]map[string]*watch{}, images: s.documents == Images}
	if len(needs) == 0 {
		return nil, errors.New("the sink needs no collection: give it a projector")
	}
	for _, need := range needs {
		if need.Documents && !need.Images && s.documents == None {
			return nil, errors.New("the sink needs whole documents, and documents: none gives only deltas; use lookup or images")
		}
		list.images = list.images || need.Images
		list.byDocumentKey = list.byDocumentKey || need.DocumentKey
		if err := checkSameKey(need, needs); err != nil {
			return nil, err
		}
		if need.Pattern != nil {
			list.patterns = append(list.patterns, need)
			continue
		}
		ns, err := s.scope.resolve(need.Collection)
		if err != nil {
			return nil, err
		}
		if list.byName[ns.Database][ns.Collection] == nil && !need.Excludes(ns, need.Collection) {
			w := s.newWatch(ns, need.Collection, needs)
			w.named = true
			put(list.byName, ns, w)
			list.all = append(list.all, w)
		}
	}
	slices.SortFunc(list.all, func(a, b *watch) int { return cmp.Compare(a.namespace.String(), b.namespace.String()) })
	return list, nil
}

// checkSameKey refuses needs that may share a collection and know its documents by different keys, since an event
// has only one.
func checkSameKey(need pipeline.Need, needs []pipeline.Need) error {
	if !need.DocumentKey {
		return nil
	}
	for _, other := range needs {
		bothPatterns := need.Pattern != nil && other.Pattern != nil
		shared := bothPatterns || (need.Pattern == nil && other.Selects(need.Collection)) || (other.Pattern == nil && need.Selects(other.Collection))
		if shared && !other.DocumentKey {
			return fmt.Errorf("the sink knows the documents of %s both by _id and by document key; use one of them, or two sinks",
				cmp.Or(need.Collection, other.Collection, "its collections"))
		}
	}
	return nil
}

// newWatch returns nil if none of the needs selects the name.
func (s *Source) newWatch(ns pipeline.Namespace, name string, needs []pipeline.Need) *watch {
	var w *watch
	for _, need := range needs {
		if !need.Selects(name) || need.Excludes(ns, name) {
			continue
		}
		if w == nil {
			w = &watch{namespace: ns, match: name, lookup: s.documents == Lookup, needsAfter: s.documents == Images}
		}
		if need.Images {
			w.lookup, w.needsAfter, w.needsBefore = false, true, true
		}
		w.byDocumentKey = need.DocumentKey
		if !need.NoCopy && need.Refill != pipeline.RefillCompare {
			w.countsChanges = true
			w.countsDeletes = w.countsDeletes || (need.Refill != pipeline.RefillRepeat && need.Refill != pipeline.RefillPublish)
		}
		if len(need.Exclusions) > 0 {
			w.hiding = append(w.hiding, need)
		}
	}
	return w
}

func put(into map[string]map[string]*watch, ns pipeline.Namespace, w *watch) {
	if into[ns.Database] == nil {
		into[ns.Database] = map[string]*watch{}
	}
	into[ns.Database][ns.Collection] = w
}

// find returns nil for a collection that is not watched.
func (l *watchlist) find(raw rawNamespace) *watch {
	if w := l.byName[string(raw.database)][string(raw.collection)]; w != nil || len(l.patterns) == 0 || len(raw.collection) == 0 {
		return w
	}
	w, known := l.matched[string(raw.database)][string(raw.collection)]
	if known {
		return w
	}
	ns := raw.namespace()
	if name, inScope := l.source.scope.name(ns); inScope && !serversOwn.MatchString(ns.Collection) {
		w = l.source.newWatch(ns, name, l.patterns)
	}
	if l.matches%maxMatched == 0 {
		l.matched = map[string]map[string]*watch{}
	}
	l.matches++
	put(l.matched, ns, w)
	return w
}

// of is find for a name that is not part of a reply.
func (l *watchlist) of(ns pipeline.Namespace) *watch {
	return l.find(rawNamespace{[]byte(ns.Database), []byte(ns.Collection)})
}

// coversDatabase reports whether the drop of a whole database is an event of the stream.
func (l *watchlist) coversDatabase(name []byte) bool {
	on := l.source.scope
	return len(l.patterns) > 0 && on.collection == "" && (on.database == "" || on.database == string(name))
}

func (l *watchlist) namespaces() []pipeline.Namespace {
	names := make([]pipeline.Namespace, len(l.all))
	for i, w := range l.all {
		names[i] = w.namespace
	}
	return names
}

// name returns what a sink calls a collection, and whether it is in the scope.
func (s scope) name(ns pipeline.Namespace) (string, bool) {
	if s.database == "" {
		return ns.String(), true
	}
	return ns.Collection, ns.Database == s.database && (s.collection == "" || ns.Collection == s.collection)
}

// resolve returns the collection that a sink means by name.
func (s scope) resolve(name string) (pipeline.Namespace, error) {
	ns := pipeline.Namespace{Database: s.database, Collection: name}
	if s.database == "" {
		ns = parseNamespace(name)
		if ns.Database == "" || ns.Collection == "" {
			return ns, fmt.Errorf("the source watches a whole cluster, so %q must be DATABASE.COLLECTION", name)
		}
	}
	switch {
	case s.collection != "" && name != s.collection:
		return ns, fmt.Errorf("the sink needs the collection %q, but the source watches only %q", name, s.collection)
	case ns.Collection == "" || strings.ContainsAny(name, "$\x00"):
		return ns, fmt.Errorf("%q is no collection name", name)
	case strings.HasPrefix(ns.Collection, "system.") || slices.Contains(serversDatabases, ns.Database):
		return ns, fmt.Errorf("%s is the server's own, and change streams leave it out", ns)
	}
	return ns, nil
}

// parseNamespace splits at the first dot, since only a collection's name can hold one.
func parseNamespace(name string) pipeline.Namespace {
	database, collection, _ := strings.Cut(name, ".")
	return pipeline.Namespace{Database: database, Collection: collection}
}
