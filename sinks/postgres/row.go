package postgres

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/compare"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

var _ pipeline.RowVerifier = (*Sink)(nil)

func (s *Sink) mirrorNamed(target string) (*table.Mirror, error) {
	if m := s.tables.ByTarget(target); m != nil || s.invalid != nil {
		return m, s.invalid
	}
	return nil, fmt.Errorf("%s is a view or a projector's target, and only the rows of a mapped table have ids; verify it whole", target)
}

// IdentifyRow implements pipeline.RowVerifier, for the table of a Mirror and for its history.
func (s *Sink) IdentifyRow(target, origin, id string) (pipeline.RowID, error) {
	m, err := s.mirrorNamed(target)
	if err != nil {
		return pipeline.RowID{}, err
	}
	return m.IdentifyRow(origin, id)
}

// CompareRow implements pipeline.RowVerifier. In a history it compares the document's last version.
func (s *Sink) CompareRow(ctx context.Context, target string, id pipeline.RowID, e *pipeline.Event) (c pipeline.RowComparison, err error) {
	m, err := s.mirrorNamed(target)
	if err != nil {
		return c, err
	}
	err = s.withSession(ctx, func(session *wire.Session) (err error) {
		c, err = compare.Row(ctx, session, m, id.Text, e)
		return err
	})
	return c, err
}
