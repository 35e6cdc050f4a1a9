package server

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/rawbson"
)

// Batch is the reply to one getMore. It implements timeslice.Reply.
type Batch struct {
	Events []bson.Raw
	Token  bson.Raw // the post-batch resume token
	Took   time.Duration
	Last   bool // the server has closed the cursor

	bytes   int
	skipped int // the events that From has removed
}

// ParseBatch returns the reply that has the events in a BSON array.
func ParseBatch(array []byte) (Batch, error) {
	b := Batch{bytes: len(array)}
	err := bsonjson.Walk(array, func(_ []byte, event bson.RawValue) error {
		b.Events = append(b.Events, rawbson.Document(event))
		return nil
	})
	return b, err
}

// Count returns the number of events.
func (b Batch) Count() int { return len(b.Events) }

// Empty reports whether the reply has no events.
func (b Batch) Empty() bool { return len(b.Events) == 0 }

// Each calls visit for each event, until visit returns an error.
func (b Batch) Each(visit func(event bson.Raw) error) error {
	for _, event := range b.Events {
		if err := visit(event); err != nil {
			return err
		}
	}
	return nil
}

// EventBytes returns the average size of an event. The reply must not be empty.
func (b Batch) EventBytes() int { return b.bytes / (b.skipped + len(b.Events)) }

// Bytes returns the size of the whole reply, which any of its events keeps alive.
func (b Batch) Bytes() int { return b.bytes }

// Closed reports whether the server has closed the cursor.
func (b Batch) Closed() bool { return b.Last }

// From returns the reply without its first i events.
func (b Batch) From(i int) Batch {
	b.Events, b.skipped = b.Events[i:], b.skipped+i
	return b
}

// Event returns an event's cluster time and the bytes of its token. Both are zero if the token is malformed.
func (b Batch) Event(i int) (checkpoint.Time, []byte) {
	order, at, _ := oplog.TokenOrder(nil, rawbson.Document(b.Events[i].Lookup("_id")))
	return at, order
}
