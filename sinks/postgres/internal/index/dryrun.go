package index

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// PlanBuild returns the statements that Build would run once the table and its columns exist, and a sentence about each index
// that is no longer listed. It changes nothing.
func (t Table) PlanBuild(ctx context.Context, s *wire.Session) (statements, notes []string, err error) {
	p, err := t.plan(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range p.unlisted {
		notes = append(notes, fmt.Sprintf("The index %s is no longer listed, and is kept. If no query needs it, run: %s;", name, p.dropUnlisted(name)))
	}
	if len(t.Indexes) == 0 {
		return nil, notes, nil
	}
	if len(p.relations) == 0 {
		name := t.Name
		if len(name) == 1 {
			home, err := s.Query(ctx, `select current_schema()`)
			if err != nil {
				return nil, nil, err
			}
			name = pgx.Identifier{string(home[0][0]), name[0]}
		}
		p.relations = []relation{{name: name}}
	}
	for _, i := range p.pending {
		p.addBuild(i, nil)
	}
	for _, next := range p.steps() {
		statements = append(statements, next.sql+";")
	}
	return statements, notes, nil
}

// Creation returns the statement by which Script creates one index, if the table lacks it and its name is free.
func (t Table) Creation(i Index) string {
	return fmt.Sprintf("create index %s %s;", wire.Quote(i.name(t.Name[len(t.Name)-1], 0)), i.definition(t.Name))
}
