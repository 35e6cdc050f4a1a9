package mapper

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/bsonjson"
)

const maxShownBytes = 80

// valueError is a refusal on its way up, where it learns its field and its column.
type valueError struct {
	field  path
	value  bson.RawValue
	hidden bool
	reason error
}

func (e *valueError) Error() string { return e.reason.Error() }

// within puts steps before the field of a refusal.
func within(err error, steps ...step) error {
	if e, ok := errors.AsType[*valueError](err); ok {
		e.field = slices.Concat(steps, e.field)
	}
	return err
}

// explain finishes a refusal, and lets go of the document. The target is what could not take the value.
func explain(err error, target string, hide bool) error {
	e, ok := errors.AsType[*valueError](err)
	if !ok {
		return err
	}
	value := "a masked value"
	if !hide && !e.hidden {
		value = show(e.value)
	}
	return fmt.Errorf("field %q holds %s (%s), which %s cannot take: %w", e.field, value, e.value.Type, target, e.reason)
}

func show(v bson.RawValue) string {
	text, err := bsonjson.AppendExtended(nil, v, false)
	switch {
	case err != nil:
		return "a malformed value"
	case len(text) > maxShownBytes:
		return strings.ToValidUTF8(string(text[:maxShownBytes]), "") + "…"
	}
	return string(text)
}

func (t *table) describe(c *column) string {
	if t.name == "" {
		return fmt.Sprintf("column %q (%s)", c.name, c.typ)
	}
	return fmt.Sprintf("column %q (%s) of %q", c.name, c.typ, t.name)
}

// explainMask names the column whose mask could not digest a value.
func (m *Mapping) explainMask(err error) error {
	if e, ok := errors.AsType[*valueError](err); ok {
		for _, t := range m.plans() {
			for _, c := range t.columns {
				if reached, _ := reaches(e.field, t.fromRoot(c.path)); c.masked && reached {
					return explain(err, t.describe(&c), true)
				}
			}
		}
	}
	return explain(err, "a mask", true)
}
