package mongodb

import (
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.Resolver = (*feed)(nil)

// Scope implements pipeline.Resolver.
func (f *feed) Scope() pipeline.Namespace {
	return pipeline.Namespace{Database: f.scope.database, Collection: f.scope.collection}
}

// Origin implements pipeline.Resolver. Notes that cannot be read say nothing here, and Inspect refuses them.
func (f *feed) Origin(mark checkpoint.Checkpoint) (cluster, database string) {
	stored, err := decodeNotes(mark.Notes)
	if err != nil {
		return "", ""
	}
	read := stored.Witness.Namespace
	if names := slices.Sorted(maps.Keys(stored.UUIDs)); len(names) > 0 {
		read = names[0]
	}
	return stored.Cluster, parseNamespace(read).Database
}
