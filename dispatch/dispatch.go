// Package dispatch chooses a function by an event's type field, and calls it with the event decoded as that function's
// own Go type. [Fold] makes the function of a postgres.Fold, [Project] that of a postgres.Project, and [Publish] that
// of a kafka.Project or a watermill.Project.
//
// An event whose type has no case is a bad event, unless the [Rule] ignores it. So a type that the writer has gained
// before the projector is never lost silently: the stream halts, or parks the event. An event is also bad if its type
// is missing or is not a string, or if it does not decode as its case's Go type.
//
// A change that has no document, such as a delete without images, has no type, and no function is called for it.
//
// The functions panic if a type has two cases, or is both ignored and handled.
package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Rule says where an event's type is, and which types need no case. The zero Rule reads the field "type", and makes
// every event that has no case a bad event.
type Rule struct {
	// Field is the dotted path of the type. The default is "type".
	Field string
	// Ignore lists the types that have no effect.
	Ignore []string
	// IgnoreUnknown ignores every type that has no case. Raise the projector's Version when you add a case, because
	// the earlier events of that type have been passed.
	IgnoreUnknown bool
}

// ErrUnknownType is wrapped by the error for an event whose type has no case.
var ErrUnknownType = errors.New("the event's type has no case")

// Case handles the events of one type. Make one with FoldCase, ProjectCase or PublishCase.
type Case[F any] struct {
	name   string
	handle F
}

// Fold returns a function for postgres.Fold. An ignored event leaves the state as it is.
func Fold[S any](rule Rule, cases ...Case[func(S, bson.Raw) (S, error)]) func(S, bson.Raw) (S, error) {
	table := newTable(rule, cases)
	return func(state S, event bson.Raw) (S, error) {
		handle, found, err := table.find(event)
		if !found {
			return state, err
		}
		return handle(state, event)
	}
}

// FoldCase folds the events of a type, decoded as E.
func FoldCase[S, E any](eventType string, f func(S, E) (S, error)) Case[func(S, bson.Raw) (S, error)] {
	return Case[func(S, bson.Raw) (S, error)]{eventType, func(state S, document bson.Raw) (S, error) {
		event, err := decode[E](&document)
		if err != nil {
			return state, err
		}
		return f(state, *event)
	}}
}

type rawChange = pipeline.Change[bson.Raw]

// Project returns a function for postgres.Project. Tx is whatever the cases take as their transaction.
func Project[Tx any](
	rule Rule, cases ...Case[func(context.Context, Tx, pipeline.Change[bson.Raw]) error],
) func(context.Context, Tx, pipeline.Change[bson.Raw]) error {
	table := newTable(rule, cases)
	return func(ctx context.Context, tx Tx, change rawChange) error {
		handle, found, err := table.findChange(change)
		if !found {
			return err
		}
		return handle(ctx, tx, change)
	}
}

// ProjectCase projects the changes to events of a type, with their documents decoded as E.
func ProjectCase[Tx, E any](
	eventType string, f func(context.Context, Tx, pipeline.Change[E]) error,
) Case[func(context.Context, Tx, pipeline.Change[bson.Raw]) error] {
	return Case[func(context.Context, Tx, rawChange) error]{eventType, func(ctx context.Context, tx Tx, raw rawChange) error {
		change, err := decodeChange[E](raw)
		if err != nil {
			return err
		}
		return f(ctx, tx, change)
	}}
}

// Publish returns a function for kafka.Project or watermill.Project. An ignored event publishes nothing.
func Publish[R any](
	rule Rule, cases ...Case[func(context.Context, pipeline.Change[bson.Raw]) ([]R, error)],
) func(context.Context, pipeline.Change[bson.Raw]) ([]R, error) {
	table := newTable(rule, cases)
	return func(ctx context.Context, change rawChange) ([]R, error) {
		handle, found, err := table.findChange(change)
		if !found {
			return nil, err
		}
		return handle(ctx, change)
	}
}

// PublishCase makes the records or messages for the changes to events of a type, with their documents decoded as E.
func PublishCase[R, E any](
	eventType string, f func(context.Context, pipeline.Change[E]) ([]R, error),
) Case[func(context.Context, pipeline.Change[bson.Raw]) ([]R, error)] {
	return Case[func(context.Context, rawChange) ([]R, error)]{eventType, func(ctx context.Context, raw rawChange) ([]R, error) {
		change, err := decodeChange[E](raw)
		if err != nil {
			return nil, err
		}
		return f(ctx, change)
	}}
}

// table finds the function for an event.
type table[F any] struct {
	rule     Rule
	path     []string
	handlers map[string]F
}

func newTable[F any](rule Rule, cases []Case[F]) *table[F] {
	rule.Field, rule.Ignore = cmp.Or(rule.Field, "type"), slices.Clone(rule.Ignore)
	t := &table[F]{rule: rule, path: strings.Split(rule.Field, "."), handlers: map[string]F{}}
	for _, c := range cases {
		if _, taken := t.handlers[c.name]; taken || slices.Contains(rule.Ignore, c.name) {
			panic(fmt.Sprintf("dispatch: the type %q is given twice", c.name))
		}
		t.handlers[c.name] = c.handle
	}
	return t
}

// find reports false, with no error, for an event that is ignored. Its errors do not show the event's type, since that
// is a value of the document.
func (t *table[F]) find(event bson.Raw) (handle F, found bool, err error) {
	name, isString := event.Lookup(t.path...).StringValueOK()
	if !isString {
		return handle, false, pipeline.Permanent(fmt.Errorf("the event's field %s is missing, or is not a string", t.rule.Field))
	}
	handle, found = t.handlers[name]
	if found || t.rule.IgnoreUnknown || slices.Contains(t.rule.Ignore, name) {
		return handle, found, nil
	}
	return handle, false, pipeline.Permanent(fmt.Errorf("%w: its field %s is none of %q; add a case, or ignore the type in the dispatch.Rule",
		ErrUnknownType, t.rule.Field, slices.Sorted(maps.Keys(t.handlers))))
}

func (t *table[F]) findChange(change rawChange) (handle F, found bool, err error) {
	document := cmp.Or(change.Document, change.Survivor, change.Before)
	if document == nil {
		return handle, false, nil
	}
	return t.find(*document)
}

func decode[E any](document *bson.Raw) (*E, error) {
	if document == nil {
		return nil, nil
	}
	event := new(E)
	if err := bson.Unmarshal(*document, event); err != nil {
		return nil, pipeline.Permanent(fmt.Errorf("the document cannot be decoded as %T: %w", *event, err))
	}
	return event, nil
}

func decodeChange[E any](raw rawChange) (pipeline.Change[E], error) {
	c := pipeline.Change[E]{
		Op: raw.Op, Namespace: raw.Namespace, Key: raw.Key, ID: raw.ID, ClusterTime: raw.ClusterTime, Time: raw.Time, Delta: raw.Delta,
	}
	var documentErr, beforeErr, survivorErr error
	c.Document, documentErr = decode[E](raw.Document)
	c.Before, beforeErr = decode[E](raw.Before)
	c.Survivor, survivorErr = decode[E](raw.Survivor)
	return c, cmp.Or(documentErr, beforeErr, survivorErr)
}
