package dispatch_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/dispatch"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

type deposited struct{ Cents int }

type renamed struct{ Name string }

func document(fields bson.M) bson.Raw {
	raw, _ := bson.Marshal(fields) // the tests' values can all be encoded
	return raw
}

// functions returns a fold, a projector and a publisher that all describe an event in the same way.
func functions(rule dispatch.Rule) map[string]func(bson.Raw) (string, error) {
	fold := dispatch.Fold(rule,
		dispatch.FoldCase("deposited", func(_ string, e deposited) (string, error) { return fmt.Sprint(e.Cents), nil }),
		dispatch.FoldCase("renamed", func(_ string, e renamed) (string, error) { return e.Name, nil }))
	project := dispatch.Project(rule,
		dispatch.ProjectCase("deposited", func(_ context.Context, out *string, c pipeline.Change[deposited]) error {
			*out = fmt.Sprint(c.Document.Cents)
			return nil
		}),
		dispatch.ProjectCase("renamed", func(_ context.Context, out *string, c pipeline.Change[renamed]) error {
			*out = c.Document.Name
			return nil
		}))
	publish := dispatch.Publish(rule,
		dispatch.PublishCase("deposited", func(_ context.Context, c pipeline.Change[deposited]) ([]string, error) {
			return []string{fmt.Sprint(c.Document.Cents)}, nil
		}),
		dispatch.PublishCase("renamed", func(_ context.Context, c pipeline.Change[renamed]) ([]string, error) {
			return []string{c.Document.Name}, nil
		}))
	return map[string]func(bson.Raw) (string, error){
		"Fold": func(e bson.Raw) (string, error) { return fold("", e) },
		"Project": func(e bson.Raw) (out string, err error) {
			err = project(context.Background(), &out, pipeline.Change[bson.Raw]{Document: &e})
			return out, err
		},
		"Publish": func(e bson.Raw) (string, error) {
			records, err := publish(context.Background(), pipeline.Change[bson.Raw]{Document: &e})
			return strings.Join(records, ""), err
		},
	}
}

func TestEventsReachTheirCaseOrFollowTheRule(t *testing.T) {
	for _, test := range []struct {
		rule          dispatch.Rule
		event         bson.M
		want, wantBad string
	}{
		{event: bson.M{"type": "deposited", "cents": 5}, want: "5"},
		{event: bson.M{"type": "renamed", "name": "Ada", "cents": "not for this type"}, want: "Ada"},
		{rule: dispatch.Rule{Field: "meta.kind"}, event: bson.M{"type": "renamed", "meta": bson.M{"kind": "deposited"}, "cents": 7}, want: "7"},
		{event: bson.M{"type": "SECRET"}, wantBad: `none of ["deposited" "renamed"]`},
		{rule: dispatch.Rule{Ignore: []string{"noted"}}, event: bson.M{"type": "noted"}},
		{rule: dispatch.Rule{Ignore: []string{"noted"}}, event: bson.M{"type": "SECRET"}, wantBad: "has no case"},
		{rule: dispatch.Rule{IgnoreUnknown: true}, event: bson.M{"type": "SECRET"}},
		{rule: dispatch.Rule{IgnoreUnknown: true}, event: bson.M{"type": 1}, wantBad: "not a string"},
		{rule: dispatch.Rule{IgnoreUnknown: true}, event: bson.M{}, wantBad: "missing"},
		{event: bson.M{"type": "deposited", "cents": "SECRET"}, wantBad: "cannot be decoded as dispatch_test.deposited"},
	} {
		for name, f := range functions(test.rule) {
			got, err := f(document(test.event))
			fault, _ := errors.AsType[*recovery.Fault](err)
			bad := fault != nil && fault.Cause == recovery.BadEvent && strings.Contains(err.Error(), test.wantBad) && !strings.Contains(err.Error(), "SECRET")
			if got != test.want || (err != nil) != (test.wantBad != "") || (err != nil && !bad) {
				t.Errorf("%s of %v with %+v gave %q and %v, want %q and %q", name, test.event, test.rule, got, err, test.want, test.wantBad)
			}
		}
	}
}

func TestACaseGetsEveryFieldOfTheChange(t *testing.T) {
	event := document(bson.M{"type": "deposited", "cents": 5})
	raw := pipeline.Change[bson.Raw]{
		Op: pipeline.OpMoved, Namespace: pipeline.Namespace{Database: "bank"}, Key: "a", ID: event.Lookup("cents"), ClusterTime: 1,
		Time: bson.DateTime(1).Time(), Document: &event, Before: &event, Survivor: &event, Delta: &pipeline.Delta{},
	}
	var got pipeline.Change[deposited]
	project := dispatch.Project(dispatch.Rule{}, dispatch.ProjectCase("deposited", func(_ context.Context, _ struct{}, c pipeline.Change[deposited]) error {
		got = c
		return nil
	}))
	if err := project(t.Context(), struct{}{}, pipeline.Change[bson.Raw]{Op: pipeline.OpDelete}); err != nil || got.Op != "" {
		t.Fatalf("a delete without a document gave %v and %+v", err, got)
	}
	if err := project(t.Context(), struct{}{}, raw); err != nil {
		t.Fatal(err)
	}
	for field, value := range reflect.ValueOf(got).Fields() {
		if value.IsZero() {
			t.Errorf("the field %s was not passed on", field.Name)
		}
	}
}

func TestATypeThatIsGivenTwicePanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("a type was accepted as both ignored and handled")
		}
	}()
	functions(dispatch.Rule{Ignore: []string{"renamed"}})
}
