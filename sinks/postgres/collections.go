package postgres

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/internal/origins"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Collections selects the collections that fill one table. When the source watches a cluster, names and patterns are
// about DATABASE.COLLECTION.
type Collections struct {
	// Names are collections that should exist. The drop or rename of one halts the stream, as for any Mirror.
	Names []string
	// Patterns select the collections whose names match, which may come and go while the stream runs.
	Patterns []*regexp.Regexp
}

// MirrorMany is like Mirror, but fills one table from many collections, such as one for each tenant. It must be Mapped
// with a Spec that has an Origin. That column holds the name of a collection in Names. For any other collection, it holds
// the first group of the first pattern that matches, or the name if there is no such group. Two collections with the same
// origin halt the stream.
//
// A collection that is newly selected is copied, and one that is dropped, renamed or no longer selected loses its rows.
// Neither touches the rows of the others. To verify, repair or rebuild one alone, use pipeline.OnlyOrigins.
func MirrorMany(from Collections, into pgx.Identifier, options ...ProjectorOption) Projector {
	p := Mirror("", into, options...)
	p.many = &Collections{Names: slices.Clone(from.Names), Patterns: slices.Clone(from.Patterns)}
	if slices.Contains(from.Patterns, nil) {
		p.many = &Collections{} // checkMany refuses it
	}
	return p
}

// collections returns what the projector reads.
func (p Projector) collections() Collections {
	if p.many != nil {
		return *p.many
	}
	return Collections{Names: []string{p.need.Collection}}
}

// String lists the names, and each pattern between slashes.
func (c Collections) String() string {
	parts := slices.Clone(c.Names)
	for _, pattern := range c.Patterns {
		parts = append(parts, "/"+pattern.String()+"/")
	}
	return namelist.Join(parts)
}

func (c Collections) equal(other Collections) bool {
	return slices.Equal(c.Names, other.Names) &&
		slices.EqualFunc(c.Patterns, other.Patterns, func(a, b *regexp.Regexp) bool { return a.String() == b.String() })
}

// needs returns a copy of a need for each name and each pattern.
func (c Collections) needs(like pipeline.Need) (needs []pipeline.Need) {
	for _, name := range c.Names {
		like.Collection = name
		needs = append(needs, like)
	}
	for _, pattern := range c.Patterns {
		like.Collection, like.Pattern = "", pattern
		needs = append(needs, like)
	}
	return needs
}

// checkMany returns an error if the projector is a MirrorMany that cannot work.
func (p Projector) checkMany() error {
	switch {
	case p.many == nil:
		return nil
	case len(p.many.Names)+len(p.many.Patterns) == 0:
		return errors.New("MirrorMany needs at least one name or pattern, and no pattern may be nil")
	case p.mapping == nil || p.mapping.Origin == "":
		return errors.New("MirrorMany needs a Spec with an Origin, since documents of different collections may have equal _ids")
	case p.need.NoCopy:
		return errors.New("MirrorMany copies each new collection, so it does not take NoCopy")
	}
	return nil
}

// manyRoute is the one route of all the collections of a MirrorMany, so that a span is one write however many it changes.
type manyRoute struct {
	rules *origins.Rules
	route *route
}

// rules returns the rules that select the collections and give their origins.
func (c Collections) rules() *origins.Rules { return origins.New(c.Names, c.Patterns) }

// routeFor returns the projector's route to a target, which it adds if that is new.
func (s *Sink) routeFor(p Projector, name string, t target) *route {
	if p.many != nil {
		at := slices.IndexFunc(s.manyRoutes, func(many manyRoute) bool { return many.route.name == name })
		if at < 0 {
			at = len(s.manyRoutes)
			s.manyRoutes = append(s.manyRoutes, manyRoute{p.many.rules(), newRoute(name, t)})
		}
		return s.manyRoutes[at].route
	}
	collection := p.need.Collection
	at := slices.IndexFunc(s.routes[collection], func(r *route) bool { return r.name == name })
	if at < 0 {
		at = len(s.routes[collection])
		s.routes[collection] = append(s.routes[collection], newRoute(name, t))
	}
	return s.routes[collection][at]
}

// routesFrom returns the routes of a collection. The caller must not change them.
func (s *Sink) routesFrom(collection string) []*route {
	routes := slices.Clip(s.routes[collection])
	for _, many := range s.manyRoutes {
		if many.rules.Selects(collection) {
			routes = append(routes, many.route)
		}
	}
	return routes
}

var _ pipeline.OriginKeeper = (*Sink)(nil)

// Origins implements pipeline.OriginKeeper.
func (s *Sink) Origins(ctx context.Context, target string) (found []string, err error) {
	at := slices.IndexFunc(s.tables.Mirrors, func(m *table.Mirror) bool { return m.Target == target && m.HasOrigin() })
	if at < 0 {
		return nil, s.invalid
	}
	err = s.withSession(ctx, func(session *wire.Session) error {
		found, err = s.tables.Mirrors[at].Origins(ctx, session)
		return err
	})
	return found, err
}
