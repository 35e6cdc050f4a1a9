package mongodb

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
)

var _ pipeline.CollectionLister = (*feed)(nil)

// ListCollections implements pipeline.CollectionLister. Given names, it lists only their databases.
func (f *feed) ListCollections(ctx context.Context, names []string) (existing []string, err error) {
	var found []pipeline.Namespace
	if names == nil {
		found, err = f.client.ListNamespaces(ctx)
	} else {
		found, err = f.listAmong(ctx, names)
	}
	for _, ns := range found {
		if name, inScope := f.watched.Scope.Name(ns); inScope {
			existing = append(existing, name)
		}
	}
	return existing, f.client.Classify(err)
}

func (f *feed) listAmong(ctx context.Context, names []string) (found []pipeline.Namespace, err error) {
	wanted := map[string]map[string]bool{} // by database and then by collection
	for _, name := range names {
		ns, err := f.watched.Resolve(name)
		if err != nil { // no collection can have this name
			continue
		}
		if wanted[ns.Database] == nil {
			wanted[ns.Database] = map[string]bool{}
		}
		wanted[ns.Database][ns.Collection] = true
	}
	for database, collections := range wanted {
		entries, err := f.client.ListCollections(ctx, database)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if collections[entry.Name] && entry.Type == server.TypeCollection {
				found = append(found, pipeline.Namespace{Database: database, Collection: entry.Name})
			}
		}
	}
	return found, nil
}
