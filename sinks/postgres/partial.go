package postgres

import (
	"context"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

var _ pipeline.PartialProjector = (*attempt)(nil)

// ProjectPartial implements pipeline.PartialProjector.
func (a *attempt) ProjectPartial(ctx context.Context, events []pipeline.Event) error {
	return a.do(ctx, func(w *work) error {
		w.partial = true
		return w.project(ctx, events)
	})
}
