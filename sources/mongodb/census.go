package mongodb

import (
	"context"
	"slices"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Collections implements pipeline.Copier.
func (f *feed) Collections(ctx context.Context, needs []pipeline.Need) (_ map[string]int64, err error) {
	defer func() { err = f.classify(err) }()
	var names []string
	if slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Pattern != nil }) {
		names, err = f.inScope(ctx)
		if err != nil {
			return nil, err
		}
	}
	for _, need := range needs {
		if need.Pattern == nil {
			names = append(names, need.Collection)
		}
	}
	estimates := map[string]int64{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if !slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Selects(name) }) {
			continue
		}
		ns, err := f.scope.resolve(name)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(needs, func(n pipeline.Need) bool { return n.Selects(name) && !n.Excludes(ns, name) }) {
			continue
		}
		if err := f.auditor.admit(ctx, ns); err != nil {
			return nil, err
		}
		reply, err := run[struct {
			N int64 `bson:"n"`
		}](ctx, f, ns.Database, field("count", ns.Collection))
		if optional(err) != nil {
			return nil, err
		}
		estimates[name] = reply.N
	}
	return estimates, nil
}

// inScope lists the collections whose changes the source's cursor can show, as a sink would name them.
func (f *feed) inScope(ctx context.Context) (names []string, err error) {
	if f.scope.collection != "" {
		return []string{f.scope.collection}, nil
	}
	databases, err := f.databases(ctx)
	if err != nil {
		return nil, err
	}
	for _, database := range databases {
		listed, err := f.listNames(ctx, database)
		if err != nil {
			return nil, err
		}
		for _, c := range listed {
			if name, _ := f.scope.name(pipeline.Namespace{Database: database, Collection: c.Name}); c.Type == typeCollection {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// databases lists those in the source's scope.
func (f *feed) databases(ctx context.Context) ([]string, error) {
	if f.scope.database != "" {
		return []string{f.scope.database}, nil
	}
	return f.visibleDatabases(ctx)
}
