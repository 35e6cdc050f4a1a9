package publisher

import (
	"context"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// NewPreview returns a function that gives events to the projectors, and shows their records without asking a broker.
func NewPreview(projectors []Projector) (pipeline.PreviewFunc, error) {
	active, err := activate(projectors)
	if err != nil {
		return nil, err
	}
	return (&Publisher{projectors: active}).preview, nil
}

// preview uses nothing of the publisher but its projectors.
func (p *Publisher) preview(ctx context.Context, event *pipeline.Event) ([]pipeline.Preview, error) {
	if outbox := p.outboxOf(event); outbox != nil && outbox.Ignores(event) {
		return nil, nil
	}
	var records []pipeline.PreviewRecord
	emit := func(r format.Record) error {
		records = append(records, r.Preview())
		return nil
	}
	for _, projector := range p.projectors {
		var err error
		switch e := projector.filter(event); {
		case e == nil:
		case projector.spec.Bridge:
			err = projector.encoder.Encode(e, emit)
		default:
			err = projector.spec.Project(ctx, e, emit)
		}
		if err != nil {
			return nil, p.redactError(event, err)
		}
	}
	if len(records) == 0 {
		return nil, nil
	}
	return []pipeline.Preview{{Records: records}}, nil
}
