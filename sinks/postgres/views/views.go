// Package views keeps Postgres tables equal to queries over a sink's mirrors. Pass the result of [New] to postgres.New,
// beside the mirrors that the query reads. docs/views.md says which queries can be kept.
//
// This package links Postgres's SQL parser, which a program without views does not need. The parser runs only when a
// view is new or has changed.
package views

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewcompile"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// defaultEvery is the least time between two refreshes of a full view that has no Every.
const defaultEvery = 10 * time.Second

// Option configures a view.
type Option func(*settings)

type settings struct{ viewplan.Spec }

// New returns a projector that keeps a table equal to a query. The query is one select over the sink's mirrors, their
// child tables and its other views. The table is pgx.Identifier{"revenue"} or pgx.Identifier{"shop", "revenue"}, and the
// target is then "revenue" or "shop.revenue".
//
// The table is made and filled once the tables that it reads have been copied. From then on it changes in the same
// transaction as they do, and the stream uses one lane. pipeline.Run refuses a query that cannot be kept in that way;
// see [FullRefresh].
func New(table pgx.Identifier, query string, options ...Option) postgres.Projector {
	s := settings{viewplan.Spec{Definition: viewplan.Definition{Name: slices.Clone(table), SQL: strings.TrimSpace(query)}, Compile: viewcompile.Compile}}
	for _, option := range options {
		option(&s)
	}
	s.Invalid = s.check()
	if s.Full {
		s.Every = cmp.Or(s.Every, defaultEvery)
	}
	return postgres.ViewProjector(s.Spec)
}

func (s *settings) check() error {
	switch {
	case s.SQL == "":
		return errors.New("its query is empty")
	case s.Every < 0:
		return errors.New("its Every is below zero")
	case s.Every > 0 && !s.Full:
		return errors.New("it has Every without FullRefresh; an incremental view changes together with its tables")
	case s.Version < 0:
		return errors.New("its Version is below zero")
	case slices.ContainsFunc(s.Indexes, func(index mapping.Index) bool { return len(index) == 0 }):
		return errors.New("one of its indexes has no column")
	}
	return nil
}

// Key names the columns that identify a row. They may hold NULLs. A view needs no Key if its query implies one.
func Key(columns ...string) Option { return func(s *settings) { s.Key = slices.Clone(columns) } }

// Index adds an index of these columns, in order. It is built without blocking readers, and needs no rebuild.
func Index(columns ...string) Option {
	return func(s *settings) { s.Indexes = append(s.Indexes, slices.Clone(columns)) }
}

// FullRefresh computes the whole query again after a change, and writes the rows that differ. It takes any deterministic
// query. The view lags behind its tables, but is up to date when pipeline.Wait or a run with pipeline.Once returns.
func FullRefresh() Option { return func(s *settings) { s.Full = true } }

// Every sets the least time between two refreshes of a view with FullRefresh. The default is ten seconds.
func Every(interval time.Duration) Option { return func(s *settings) { s.Every = interval } }

// Version is like postgres.Version. A changed query, Key or FullRefresh is noticed without it. Raise it when a function
// that the query calls has changed, or to return to an earlier query.
func Version(version int) Option { return func(s *settings) { s.Version = version } }
