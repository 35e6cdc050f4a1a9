package postgres

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/index"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
)

// IndexedTargets implements pipeline.Indexer.
func (s *Sink) IndexedTargets() (targets []string) {
	for _, m := range s.tables.Mirrors {
		if slices.ContainsFunc(indexedTables(m), func(t index.Table) bool { return len(t.Indexes) > 0 }) {
			targets = append(targets, m.Target)
		}
	}
	return targets
}

// BuildIndexes implements pipeline.Indexer. It builds a Mirror's indexes concurrently, on up to two connections that are
// outside the pool but have its settings. It uses an equal index that exists already, and drops no valid index.
func (s *Sink) BuildIndexes(ctx context.Context, target string, log *slog.Logger) error {
	m := s.tables.ByTarget(target)
	if s.invalid != nil || m == nil {
		return s.invalid
	}
	select {
	case s.buildingIndexes <- struct{}{}:
		defer func() { <-s.buildingIndexes }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var failures []error
	for _, t := range indexedTables(m) {
		if len(t.Indexes) > 0 {
			failures = append(failures, t.Build(ctx, s.pool, log))
		}
	}
	return errors.Join(failures...)
}

// indexedTables returns each of a mirror's tables with its indexes, of which it may have none.
func indexedTables(m *table.Mirror) []index.Table {
	tables := make([]index.Table, len(m.Relations))
	for i, r := range m.Relations {
		tables[i].Name = pgx.Identifier(r.Name)
		for _, wanted := range m.Mapping.Indexes(i) {
			method := index.BTree
			if wanted.Inverted {
				method = index.GIN
			}
			tables[i].Indexes = append(tables[i].Indexes, index.Index{Columns: wanted.Columns, Method: method})
		}
	}
	return tables
}

// indexScript returns the part of Script that creates indexes. It must follow the commit, because the locks with which the
// rest alters tables would block readers for as long as an index takes.
func (s *Sink) indexScript() string {
	var script strings.Builder
	for _, m := range s.tables.Mirrors {
		for _, t := range indexedTables(m) {
			script.WriteString(t.Script())
		}
	}
	if script.Len() == 0 {
		return ""
	}
	return "\n-- Writers wait while one of these indexes is built. For a table with many rows, `tidemark check` prints SQL that\n" +
		"-- builds it concurrently, if tidemark's user may not do that.\n" + script.String()
}
