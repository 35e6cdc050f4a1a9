package postgres

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
)

// NewPreview implements pipeline.Previewer. A Mirror's preview has its rows as the mapping makes them. Postgres is not asked,
// so it does not show what a constraint would reject. Any other projector is not called, and its preview has the document.
func (s *Sink) NewPreview(pipeline.Bid) (pipeline.PreviewFunc, error) { return s.preview, s.invalid }

func (s *Sink) preview(_ context.Context, e *pipeline.Event) (previews []pipeline.Preview, _ error) {
	if !e.Op.OnDocument() {
		return []pipeline.Preview{{}}, nil
	}
	for _, r := range s.routesFrom(e.Match) {
		m := s.tables.ByTarget(r.name)
		if m == nil {
			previews = append(previews, s.previewForProjector(r.name, e))
		} else if p, written := previewRows(m, e); written {
			previews = append(previews, p)
		}
	}
	return previews, nil
}

// previewForProjector shows the document that a Go projector would get, unless a mirror masks some of it.
func (s *Sink) previewForProjector(target string, e *pipeline.Event) pipeline.Preview {
	masked := slices.ContainsFunc(s.routesFrom(e.Match), func(r *route) bool {
		m := s.tables.ByTarget(r.name)
		return m != nil && len(m.Mapping.MaskedPaths()) > 0
	})
	if masked {
		return pipeline.Preview{Target: target, Note: "the document is not shown, because a table masks some of its fields"}
	}
	return pipeline.PreviewDocument(target, e)
}

// previewRows returns the rows that an event gives in a mirror's tables. It reports false if the mirror is not affected.
func previewRows(m *table.Mirror, e *pipeline.Event) (p pipeline.Preview, affected bool) {
	p.Target = m.Target
	if m.HasOrigin() {
		p.Origin = m.OriginOf(e.Match)
	}
	doc := table.StateAfter(e)
	switch {
	case m.Mapping.IsHistory() && m.VersionOf(e) == nil:
		return p, false
	case doc == nil && e.Op != pipeline.OpDelete:
		p.Note = "the document was deleted before it could be looked up"
		return p, true
	case doc == nil:
		return p, len(e.Before) == 0 || m.Mapping.Matches(e.Before)
	case !m.Mapping.Matches(doc):
		p.Op, p.Note = pipeline.OpDelete, "the document does not match the table's filter, so it loses its row if it has one"
		return p, mayHaveMatched(m, e)
	}
	rows, err := m.RowsOf(e)
	if err != nil {
		p.Problem = parking.Reason(err)
		return p, true
	}
	p.Row, p.Children = m.RowsJSON(0, rows[0])[0], map[string][]json.RawMessage{}
	for i := 1; i < len(rows); i++ {
		p.Children[strings.Join(m.Relations[i].Name, ".")] = m.RowsJSON(i, rows[i])
	}
	return p, true
}

// mayHaveMatched reports whether a document that does not match the mirror's filter may have done so before the event.
func mayHaveMatched(m *table.Mirror, e *pipeline.Event) bool {
	switch {
	case e.Op == pipeline.OpInsert:
		return false
	case len(e.Before) > 0:
		return m.Mapping.Matches(e.Before)
	case e.Delta == nil:
		return true
	}
	paths := slices.Clone(e.Delta.Removed)
	for _, t := range e.Delta.Truncated {
		paths = append(paths, t.Path)
	}
	updated, _ := e.Delta.Updated.Elements()
	for _, field := range updated {
		paths = append(paths, field.Key())
	}
	return len(paths) == 0 || slices.ContainsFunc(paths, m.Mapping.FilterReads)
}
