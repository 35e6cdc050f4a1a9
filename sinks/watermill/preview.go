package watermill

import (
	"context"
	"maps"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/internal/batchsink"
)

// previewer makes the messages of a sink or a subscriber for pipeline.Tail.
type previewer struct {
	config     Config
	projectors projectorList
	invalid    error
}

// NewPreview implements pipeline.Previewer. The functions of Project are called, and their messages are not published.
func (p previewer) NewPreview(bid pipeline.Bid) (pipeline.PreviewFunc, error) {
	if p.invalid != nil {
		return nil, p.invalid
	}
	encode, err := p.newEncode(bid)
	return func(ctx context.Context, e *pipeline.Event) ([]pipeline.Preview, error) {
		encoded, err := encode(ctx, e)
		if len(encoded.Items) == 0 {
			return nil, err
		}
		var preview pipeline.Preview
		for _, item := range encoded.Items {
			metadata := item.message.Metadata
			r := pipeline.PreviewRecord{Topic: item.topic, Key: []byte(metadata[MetadataKey]), Value: item.message.Payload, Avro: p.config.options().UsesAvro()}
			for _, key := range slices.Sorted(maps.Keys(metadata)) {
				r.Headers = append(r.Headers, pipeline.PreviewHeader{Key: key, Value: []byte(metadata[key])})
			}
			preview.Records = append(preview.Records, r)
		}
		return []pipeline.Preview{preview}, nil
	}, err
}

func (p previewer) newEncode(bid pipeline.Bid) (func(context.Context, *pipeline.Event) (batchsink.Encoded[addressed], error), error) {
	if len(p.projectors) > 0 {
		encoder, err := p.projectors.newEncoder(bid)
		return encoder.Encode, err
	}
	records, err := format.New(p.config.options())
	return (&formatEncoder{config: p.config, bid: bid, records: records}).encode, err
}
