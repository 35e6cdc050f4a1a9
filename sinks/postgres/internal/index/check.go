package index

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Check reports to c what Build would do, and which of the indexes that it once built are no longer wanted. It changes nothing.
func (t Table) Check(ctx context.Context, s *wire.Session, c *pipeline.Checkup) {
	p, err := t.plan(ctx, s)
	if c.Failed(wire.WithRemedy(err)) {
		return
	}
	table := t.Name.Sanitize()
	for _, name := range p.unlisted {
		c.Warn(fmt.Sprintf("the index %s of %s is no longer listed, and is kept", name, table),
			fmt.Sprintf("If no query needs it, run: %s;", p.dropUnlisted(name)))
	}
	if len(t.Indexes) == 0 {
		if len(p.drops) > 0 {
			c.Warn(fmt.Sprintf("an interrupted build has left an invalid index on %s", table), "Run, outside a transaction: "+joinSQL(p.drops))
		}
		return
	}
	if c.Failed(p.refusal()) {
		return
	}
	missing := p.pending
	for _, b := range p.builds {
		missing = append(missing, b.index)
	}
	for _, i := range missing {
		c.OK(fmt.Sprintf("the index on %s (%s) will be built", table, i.columnList()))
	}
	if len(missing) == 0 {
		c.OK(fmt.Sprintf("the table %s has its indexes", table))
	}
}

func (p *plan) dropUnlisted(name string) string {
	if p.relations[0].partitioned { // Postgres cannot drop such an index concurrently
		return "drop index " + name
	}
	return "drop index concurrently " + name
}
