// Package decoding decodes events into the typed changes that projectors get, and builds the faults of bad events.
package decoding

import (
	"cmp"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Decoder makes typed changes. It caches the documents of updates by the address of their first byte. All of a span's
// updates to one document share the bytes that were looked up, and decoding them for each update could take thousands
// of times the span's memory.
type Decoder[T any] map[*byte]*T

// Change decodes the event's documents as T. If one cannot be decoded, the event is a bad event.
func (d Decoder[T]) Change(e *pipeline.Event) (pipeline.Change[T], error) {
	c := pipeline.Change[T]{
		Op: e.Op, Namespace: e.Namespace, Key: e.Key, ID: e.ID, ClusterTime: e.ClusterTime, Time: e.Time, Delta: e.Delta,
	}
	var documentErr, beforeErr, survivorErr error
	c.Document, documentErr = d.decode(&e.Document, e.Op == pipeline.OpUpdate)
	c.Before, beforeErr = d.decode(&e.Before, false)
	c.Survivor, survivorErr = d.decode(&e.Survivor, false)
	if err := cmp.Or(documentErr, beforeErr, survivorErr); err != nil {
		return c, Undecodable[T](e, err)
	}
	return c, nil
}

func (d Decoder[T]) decode(raw *bson.Raw, cache bool) (*T, error) {
	if len(*raw) == 0 {
		return nil, nil
	}
	if same, ok := any(raw).(*T); ok {
		return same, nil
	}
	if known := d[&(*raw)[0]]; known != nil {
		return known, nil
	}
	value := new(T)
	if cache {
		d[&(*raw)[0]] = value
	}
	return value, bson.Unmarshal(*raw, value)
}

// Undecodable returns the fault of an event whose document cannot be decoded as T.
func Undecodable[T any](e *pipeline.Event, err error) *recovery.Fault {
	return BadEvent(e, fmt.Errorf("the document cannot be decoded as %T: %w", *new(T), err))
}

// BadEvent returns the fault that halts a stream at an event which its sink cannot take.
func BadEvent(e *pipeline.Event, err error) *recovery.Fault {
	return &recovery.Fault{Cause: recovery.BadEvent, Event: e.Position, Err: fmt.Errorf("%s cannot be applied: %w", e, err)}
}

// AsBadEvent returns the fault in err's chain if its cause is BadEvent, and otherwise nil.
func AsBadEvent(err error) *recovery.Fault {
	if fault, ok := errors.AsType[*recovery.Fault](err); ok && fault.Cause == recovery.BadEvent {
		return fault
	}
	return nil
}
