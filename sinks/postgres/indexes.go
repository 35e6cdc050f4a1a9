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
	for _, v := range s.views.Views {
		if v.HasListedIndexes() {
			targets = append(targets, v.Name)
		}
	}
	return targets
}

// BuildIndexes implements pipeline.Indexer. It builds a Mirror's or a view's indexes concurrently, on up to two connections
// that are outside the pool but have its settings. It uses an equal index that exists already, and drops no valid index.
func (s *Sink) BuildIndexes(ctx context.Context, target string, log *slog.Logger) error {
	var tables []index.Table
	if m := s.tables.ByTarget(target); m != nil {
		tables = indexedTables(m)
	} else if v := s.views.Find(target); v != nil {
		tables = []index.Table{v.ListedIndexes()}
	}
	if s.invalid != nil || len(tables) == 0 {
		return s.invalid
	}
	select {
	case s.buildingIndexes <- struct{}{}:
		defer func() { <-s.buildingIndexes }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var failures []error
	for _, t := range tables {
		if len(t.Indexes) > 0 {
			failures = append(failures, t.Build(ctx, s.pool, log))
		}
	}
	return errors.Join(failures...)
}

// pauseIndexBuilds keeps the sink from building indexes until the attempt ends. It reports false if it is building one now.
func (a *attempt) pauseIndexBuilds() bool {
	if !a.pausesIndexBuilds {
		select {
		case a.sink.buildingIndexes <- struct{}{}:
			a.pausesIndexBuilds = true
		default:
		}
	}
	return a.pausesIndexBuilds
}

func (a *attempt) resumeIndexBuilds() {
	if a.pausesIndexBuilds {
		a.pausesIndexBuilds = false
		<-a.sink.buildingIndexes
	}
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
