package mongodb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// watch is one collection that a stream reads.
type watch struct {
	namespace pipeline.Namespace
	match     string // the sink's name for it
	lookup    bool   // an update that comes without its document is looked up
	// A change without these images is a defect.
	needsAfter, needsBefore bool
}

// watchlist holds a stream's collections.
type watchlist struct {
	all    []*watch                     // in order of name
	byName map[string]map[string]*watch // by database, then collection
	images bool                         // the cursor asks for images
}

func (s *Source) watchlist(needs []pipeline.Need) (watchlist, error) {
	list := watchlist{byName: map[string]map[string]*watch{}, images: s.documents == Images}
	if len(needs) == 0 {
		return list, errors.New("the sink needs no collection: give it a projector")
	}
	for _, need := range needs {
		ns, err := s.scope.resolve(need.Collection)
		if err != nil {
			return list, err
		}
		if need.Documents && !need.Images && s.documents == None {
			return list, fmt.Errorf("%s is needed as whole documents, and documents: none gives only deltas; use lookup or images", ns)
		}
		if list.byName[ns.Database] == nil {
			list.byName[ns.Database] = map[string]*watch{}
		}
		w := list.byName[ns.Database][ns.Collection]
		if w == nil {
			w = &watch{namespace: ns, match: need.Collection, lookup: s.documents == Lookup, needsAfter: s.documents == Images}
			list.byName[ns.Database][ns.Collection] = w
			list.all = append(list.all, w)
		}
		if need.Images {
			w.lookup, w.needsAfter, w.needsBefore, list.images = false, true, true, true
		}
	}
	slices.SortFunc(list.all, func(a, b *watch) int { return cmp.Compare(a.namespace.String(), b.namespace.String()) })
	return list, nil
}

// find returns nil for a collection that is not watched.
func (l watchlist) find(database, collection []byte) *watch {
	return l.byName[string(database)][string(collection)]
}

func (l watchlist) namespaces() []pipeline.Namespace {
	names := make([]pipeline.Namespace, len(l.all))
	for i, w := range l.all {
		names[i] = w.namespace
	}
	return names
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
	case strings.HasPrefix(ns.Collection, "system.") || slices.Contains([]string{"admin", "config", "local"}, ns.Database):
		return ns, fmt.Errorf("%s is the server's own, and change streams leave it out", ns)
	}
	return ns, nil
}

// parseNamespace splits at the first dot, since only a collection's name can hold one.
func parseNamespace(name string) pipeline.Namespace {
	database, collection, _ := strings.Cut(name, ".")
	return pipeline.Namespace{Database: database, Collection: collection}
}

// byDatabase groups the names of collections, keeping their order.
func byDatabase(names []pipeline.Namespace) (databases []string, collections map[string][]string) {
	collections = map[string][]string{}
	for _, ns := range names {
		if collections[ns.Database] == nil {
			databases = append(databases, ns.Database)
		}
		collections[ns.Database] = append(collections[ns.Database], ns.Collection)
	}
	return databases, collections
}
