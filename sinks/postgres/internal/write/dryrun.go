package write

import (
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// ReadOnlyWriter returns a writer that belongs to no attempt, for a call that has none either. It can only check values and
// hold what a comparison rejects.
func (c *Call) ReadOnlyWriter(s *wire.Session, l *table.Layout) *Writer {
	return &Writer{Layout: l, Rejected: map[*pipeline.Event]error{}, call: c, session: s, mirror: l.Mirror}
}
