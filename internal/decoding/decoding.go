// Package decoding decodes events into the typed changes that projectors get.
package decoding

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Decoder makes typed changes. It remembers updates' documents by their first byte: all of a span's
// updates to one document share what was looked up, and a copy for each could be thousands of times
// the span's size.
type Decoder[T any] map[*byte]*T

// Change decodes the event's documents as T. One that is no T makes the event a bad one.
func (d Decoder[T]) Change(e *pipeline.Event) (pipeline.Change[T], error) {
	c := pipeline.Change[T]{
		Op: e.Op, Namespace: e.Namespace, Key: e.Key, ID: e.ID, ClusterTime: e.ClusterTime, Time: e.Time, Delta: e.Delta,
	}
	var err error
	c.Document, err = d.decode(&e.Document, e.Op == pipeline.OpUpdate)
	if err == nil {
		c.Before, err = d.decode(&e.Before, false)
	}
	if err == nil {
		c.Survivor, err = d.decode(&e.Survivor, false)
	}
	if err != nil {
		return c, BadEvent(e, fmt.Errorf("the document cannot be decoded as %T: %w", *new(T), err))
	}
	return c, nil
}

func (d Decoder[T]) decode(raw *bson.Raw, remember bool) (*T, error) {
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
	if remember {
		d[&(*raw)[0]] = value
	}
	return value, bson.Unmarshal(*raw, value)
}

// BadEvent returns the fault that halts a stream at an event which its sink cannot take.
func BadEvent(e *pipeline.Event, err error) *recovery.Fault {
	return &recovery.Fault{Cause: recovery.BadEvent, Event: e.Position, Err: fmt.Errorf("%s cannot be applied: %w", e, err)}
}
