package mapper

import (
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const maxShownBytes = 80

// valueError reports a value that cannot be converted. Callers add to its field path as they return it, and explain
// produces the final message.
type valueError struct {
	field  path
	value  bson.RawValue
	masked bool
	reason error
}

func (e *valueError) Error() string { return e.reason.Error() }

// prependPath adds steps to the start of a valueError's field path.
func prependPath(err error, steps ...step) error {
	if e, ok := errors.AsType[*valueError](err); ok {
		e.field = slices.Concat(steps, e.field)
	}
	return err
}

// explain turns a valueError into its final message, which no longer refers to the document's memory. destination
// describes the column or table that cannot hold the value.
func explain(err error, destination string, masked bool) error {
	e, ok := errors.AsType[*valueError](err)
	if !ok {
		return err
	}
	value := "a masked value"
	if !masked && !e.masked {
		value = abbreviate(e.value)
	}
	return fmt.Errorf("field %q holds %s (%s), which %s cannot take: %w", e.field, value, e.value.Type, destination, e.reason)
}

func abbreviate(v bson.RawValue) string {
	text, whole, err := bsonjson.Abbreviate(v, maxShownBytes)
	switch {
	case err != nil:
		return "a malformed value"
	case !whole:
		return text + "…"
	}
	return text
}

func (t *compiledTable) describe(c *column) string {
	if t.name == "" {
		return fmt.Sprintf("column %q (%s)", c.name, c.typ)
	}
	return fmt.Sprintf("column %q (%s) of %q", c.name, c.typ, t.name)
}

// explainMaskError is explain for a value that cannot be masked. It names the column that has the mask.
func (m *Mapping) explainMaskError(err error) error {
	if e, ok := errors.AsType[*valueError](err); ok {
		for _, t := range m.compiledTables() {
			for _, c := range t.columns {
				if reached, _ := reachesMask(e.field, t.fromRoot(c.path)); c.masked && reached {
					return explain(err, t.describe(&c), true)
				}
			}
		}
	}
	return explain(err, "a mask", true)
}
