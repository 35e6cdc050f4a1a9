package verify

import (
	"bytes"
	"context"

	"github.com/tidemark-cdc/tidemark/internal/avro"
	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
)

// storedRecord is a record of a topic, with the text that a format.Reader reads in place of its Avro.
type storedRecord struct {
	kafkawire.Stored
	text format.Record
	// oldKey and oldValue say that the bridge now encodes that part in another way, or that its Avro cannot be read.
	oldKey, oldValue bool
	// unreadKey says that the key looks like Avro, although the bridge's keys are not. Raw binary data can look so too.
	unreadKey bool
}

// decodePage decodes a whole page before any of it is used, so that an outage of the registry leaves nothing half done.
func (b *bridge) decodePage(ctx context.Context, page kafkawire.Page) ([]storedRecord, error) {
	keyShape, valueShape := b.reader.Shapes()
	keyIsAvro, valueIsAvro := keyShape != format.ShapeFinal, valueShape != format.ShapeFinal
	records := make([]storedRecord, len(page.Records))
	for i, stored := range page.Records {
		r := storedRecord{Stored: stored, text: format.StoredRecord(stored.Key, stored.Value, stored.Header)}
		var keyErr, valueErr error
		if keyIsAvro && avro.IsFramed(r.Key) {
			r.text.Key, keyErr = b.textOf(ctx, r.Key, keyShape)
		}
		if avro.IsOutage(keyErr) {
			return nil, keyErr
		}
		if avro.IsFramed(r.Value) {
			r.text.Value, valueErr = b.textOf(ctx, r.Value, valueShape)
		}
		if avro.IsOutage(valueErr) {
			return nil, valueErr
		}
		r.oldKey = keyErr != nil || (keyIsAvro && !avro.IsFramed(r.Key))
		r.oldValue = valueErr != nil || (len(r.Value) > 0 && valueIsAvro != avro.IsFramed(r.Value))
		r.unreadKey = !keyIsAvro && avro.IsFramed(r.Key)
		records[i] = r
	}
	return records, nil
}

// textOf returns the data itself with an error.
func (b *bridge) textOf(ctx context.Context, data []byte, shape format.Shape) ([]byte, error) {
	_, text, err := b.avro.Decode(ctx, nil, data, format.ShapeFinal, shape)
	if err != nil {
		return data, err
	}
	return bytes.Clone(text), nil
}

// stateWithEncoding corrects the state that a Reader has found in the record's text. What the stream itself has
// written and can no longer read is taken to be a document, so that a repair or a rebuild replaces it.
func (r *storedRecord) stateWithEncoding(state format.State, by author) format.State {
	ownButUnread := state == format.Foreign && by == thisStream
	switch {
	case state.Live() && r.oldKey, ownButUnread && (r.oldKey || r.unreadKey):
		return format.OldKey
	case state != format.OldKey && (state.Live() || ownButUnread) && r.oldValue:
		return format.OldValue
	}
	return state
}
