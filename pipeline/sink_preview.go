package pipeline

import (
	"context"
	"encoding/json"
	"time"
)

// Previewer is a Sink that can show what it would write for a change. See Tail. Any other sink's previews have the
// change's document.
type Previewer interface {
	// NewPreview returns the function that previews one stream's changes. Only the names in the bid are set.
	NewPreview(Bid) (PreviewFunc, error)
}

// PreviewFunc returns a Preview for each target that would get something from an event. It is not called concurrently, and
// not for an event with a Defect. It must write nothing, and no masked or excluded value may be in its results or its error.
// The results must stay valid after the next call.
//
// The stream fills in the fields that describe the event, and Target and Op if they are empty. A BadEvent error stands for
// one Preview with that Problem.
type PreviewFunc func(ctx context.Context, e *Event) ([]Preview, error)

// Preview is what one target would get from one change.
type Preview struct {
	Stream, Target string
	// Op is the change's, or OpDelete if the document no longer matches a table's filter.
	Op Op
	// Namespace, To, Key and Time are those of the Event.
	Namespace, To Namespace
	Key           string
	Time          time.Time

	// Origin is set for a table with origins.
	Origin string
	// Row is a table's row, as a JSON object with a member for each mapped column. It is nil if the row is removed.
	Row json.RawMessage
	// Children holds the document's rows in each child table, by that table's name.
	Children map[string][]json.RawMessage
	// Records are the Kafka records or the messages that would be published, in order.
	Records []PreviewRecord
	// Document is set for a target that a Go function fills. It is the document after the change, in relaxed Extended JSON.
	Document json.RawMessage

	// Problem says why the stream would halt at the change or park it.
	Problem string
	// Note explains a preview that differs from its change.
	Note string
}

// PreviewRecord is a Kafka record or a message.
type PreviewRecord struct {
	Topic string
	// Value is nil for a tombstone.
	Key, Value []byte
	Headers    []PreviewHeader
	// Avro says that the key or the value would be published as Avro. It is shown as JSON or text here, because encoding
	// it could register a schema.
	Avro bool
}

// PreviewHeader is a header of a record, or an entry of a message's metadata.
type PreviewHeader struct {
	Key   string
	Value []byte
}
