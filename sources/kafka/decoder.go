package kafka

import (
	"cmp"
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// recordDecoder decodes records whose keys and values are each JSON or Avro.
type recordDecoder struct {
	format.Decoder
	avro avro.Decoder
}

func (s *Source) newDecoder(settings format.Decoder) recordDecoder {
	return recordDecoder{Decoder: settings, avro: avro.Decoder{Registry: s.registry}}
}

// decode returns either what makes the record unreadable, or an error after which it must be decoded again.
func (d *recordDecoder) decode(ctx context.Context, record *kafkawire.Stored, e *format.Decoded) (unreadable, err error) {
	*e = format.Decoded{}
	if record.TooLarge {
		return errTooLarge, nil
	}
	key, value, unreadable := d.avro.Decode(ctx, record.Key, record.Value, format.ShapeFinal, format.ShapeFinal)
	if avro.IsOutage(unreadable) {
		return nil, unreadable
	}
	if unreadable != nil {
		d.State.Deleted = 0
		return unreadable, nil
	}
	return d.Decode(key, value, e), nil
}

// causeOf returns the cause for a record that is unreadable. One with an unknown schema is never parked, because
// with the wrong registry every record would be.
func causeOf(unreadable error) (_ recovery.Cause, remedy string) {
	if errors.Is(unreadable, avro.ErrUnknownSchema) {
		return recovery.UnknownSchema, ""
	}
	return recovery.BadEvent, cmp.Or(settingRemedy(unreadable), badRecordRemedy)
}
