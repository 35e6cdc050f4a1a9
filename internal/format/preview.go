package format

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Preview returns a copy of the record for pipeline.Tail.
func (r Record) Preview() pipeline.PreviewRecord {
	p := pipeline.PreviewRecord{
		Topic: r.Topic, Key: r.KeyShape.readable(r.Key), Value: r.ValueShape.readable(r.Value),
		Avro: r.KeyShape != ShapeFinal || r.ValueShape != ShapeFinal,
	}
	for _, h := range r.Headers {
		p.Headers = append(p.Headers, pipeline.PreviewHeader{Key: h.Key, Value: bytes.Clone(h.Value)})
	}
	return p
}

// readable returns a copy of a key or a value. Every shape but ShapeValue is text already, and that one becomes JSON.
func (s Shape) readable(data []byte) []byte {
	if s == ShapeValue && len(data) > 0 {
		if text, err := bsonjson.AppendExtended(nil, bson.RawValue{Type: bson.Type(data[0]), Value: data[1:]}, false); err == nil {
			return text
		}
	}
	return bytes.Clone(data)
}
