// Package watchlist holds the MongoDB collections that a stream reads, and finds the one that an event belongs to.
// It does no I/O.
package watchlist

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

// MaxCached bounds each cache that has an entry for every collection, since collections can be created without end.
const MaxCached = 10_000

// ServerCollection matches the server's own collections. It builds $out, a rename between databases and
// convertToCapped under a temporary name. Queryable Encryption keeps its indexes in enxcol_ collections.
var ServerCollection = regexp.MustCompile(`^(system\.|enxcol_\.|tmp\.agg_out\.|tmp\w{5}\.(renameCollection|convertToCapped))`)

// ServerDatabases are the server's own, which no change stream shows.
var ServerDatabases = []string{"admin", "config", "local"}

// List holds a stream's collections. It is not safe for concurrent use, because Find fills a cache.
type List struct {
	Scope    watch.Scope
	Named    []*watch.Collection // sorted by namespace
	Patterns []pipeline.Need
	// Images and DocumentKey are true if any need sets the field of the same name.
	Images, DocumentKey bool
	// ReadsDeltas is true unless every need ignores deltas.
	ReadsDeltas bool

	// These are indexed by database and then by collection. In matched, nil is a collection that no pattern selects.
	byName, matched map[string]map[string]*watch.Collection
	matches         int
}

// New returns the list for a sink's needs.
func New(scope watch.Scope, needs []pipeline.Need) (*List, error) {
	if err := watch.CheckNeeds(needs); err != nil {
		return nil, err
	}
	l := &List{Scope: scope, byName: map[string]map[string]*watch.Collection{}}
	for _, need := range needs {
		l.Images, l.DocumentKey = l.Images || need.Images, l.DocumentKey || need.DocumentKey
		l.ReadsDeltas = l.ReadsDeltas || !need.IgnoresDelta
		if need.Pattern != nil {
			l.Patterns = append(l.Patterns, need)
			continue
		}
		ns, err := l.Resolve(need.Collection)
		if err != nil {
			return nil, err
		}
		if l.byName[ns.Database][ns.Collection] == nil && !need.Excludes(ns, need.Collection) {
			w := watch.Select(needs, ns, need.Collection)
			put(l.byName, ns, w)
			l.Named = append(l.Named, w)
		}
	}
	slices.SortFunc(l.Named, func(a, b *watch.Collection) int { return cmp.Compare(a.Namespace.String(), b.Namespace.String()) })
	return l, nil
}

func put(into map[string]map[string]*watch.Collection, ns pipeline.Namespace, w *watch.Collection) {
	if into[ns.Database] == nil {
		into[ns.Database] = map[string]*watch.Collection{}
	}
	into[ns.Database][ns.Collection] = w
}

// Resolve returns the collection that a sink means by name, or an error if the source cannot read such a collection.
func (l *List) Resolve(name string) (pipeline.Namespace, error) {
	switch ns := l.Scope.Namespace(name); {
	case l.Scope.Database == "" && (ns.Database == "" || ns.Collection == ""):
		return ns, fmt.Errorf("the source watches a whole cluster, so %q must be DATABASE.COLLECTION", name)
	case l.Scope.Collection != "" && name != l.Scope.Collection:
		return ns, fmt.Errorf("the sink needs the collection %q, but the source watches only %q", name, l.Scope.Collection)
	case ns.Collection == "" || strings.ContainsAny(name, "$\x00"):
		return ns, fmt.Errorf("%q is not a valid collection name", name)
	case strings.HasPrefix(ns.Collection, "system.") || slices.Contains(ServerDatabases, ns.Database):
		return ns, fmt.Errorf("%s belongs to the server, and change streams do not show it", ns)
	default:
		return ns, nil
	}
}

// FindBytes is Find for the names in a server's reply. It does not allocate for a collection that it has seen.
func (l *List) FindBytes(database, collection []byte) *watch.Collection {
	if w := l.byName[string(database)][string(collection)]; w != nil || len(l.Patterns) == 0 || len(collection) == 0 {
		return w
	}
	w, known := l.matched[string(database)][string(collection)]
	if known {
		return w
	}
	ns := pipeline.Namespace{Database: string(database), Collection: string(collection)}
	if name, inScope := l.Scope.Name(ns); inScope && !ServerCollection.MatchString(ns.Collection) {
		w = watch.Select(l.Patterns, ns, name)
	}
	if l.matches%MaxCached == 0 {
		l.matched = map[string]map[string]*watch.Collection{}
	}
	l.matches++
	put(l.matched, ns, w)
	return w
}

// Find returns nil for a collection that is not watched.
func (l *List) Find(ns pipeline.Namespace) *watch.Collection {
	return l.FindBytes([]byte(ns.Database), []byte(ns.Collection))
}

// NamesDatabase reports whether a named collection is in the database.
func (l *List) NamesDatabase(name []byte) bool { return l.byName[string(name)] != nil }

// CoversDatabase reports whether the drop of a whole database is an event of the stream.
func (l *List) CoversDatabase(name []byte) bool {
	return len(l.Patterns) > 0 && l.Scope.Collection == "" && (l.Scope.Database == "" || l.Scope.Database == string(name))
}

// SurvivesDropOfDatabase reports whether the stream goes on when its database is dropped, because all that its patterns
// select belongs to targets with origins. The drop of a named collection comes earlier, as an event of its own.
func (l *List) SurvivesDropOfDatabase() bool {
	return !slices.ContainsFunc(l.Patterns, func(need pipeline.Need) bool { return !need.Origins })
}

// Namespaces returns those of the named collections.
func (l *List) Namespaces() []pipeline.Namespace {
	names := make([]pipeline.Namespace, len(l.Named))
	for i, w := range l.Named {
		names[i] = w.Namespace
	}
	return names
}
