package format

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/route"
)

// routed gives the options a route, for orders unless it selects something else.
func routed(opts Options, r route.Route) Options {
	if len(r.Collections)+len(r.Patterns) == 0 {
		r.Collections = []string{"orders"}
	}
	opts.Routes = append(slices.Clone(opts.Routes), r)
	return opts
}

func patternsOf(texts ...string) (patterns []*regexp.Regexp) {
	for _, text := range texts {
		patterns = append(patterns, regexp.MustCompile(text))
	}
	return patterns
}

// changeOf returns a change with images to the document 7. Each image is given by its other members, or "" if there is none.
func changeOf(op pipeline.Op, before, after string) *pipeline.Event {
	members := `"documentKey": {"_id": 7}`
	for name, image := range map[string]string{"fullDocumentBeforeChange": before, "fullDocument": after} {
		if image != "" {
			members += fmt.Sprintf(`, %q: {"_id": 7, %s}`, name, image)
		}
	}
	if op == pipeline.OpUpdate {
		members += `, "updateDescription": {}`
	}
	e := event(op, members)
	e.Key = "7"
	if op == pipeline.OpUpdate {
		e.Delta = &pipeline.Delta{Updated: raw("{" + after + "}")}
	}
	return e
}

func TestWhatARoutePublishesForAChange(t *testing.T) {
	const update, insert, remove = pipeline.OpUpdate, pipeline.OpInsert, pipeline.OpDelete
	open := raw(`{"open": true}`)
	byKey, filtered, both := route.Route{Key: "c"}, route.Route{Where: open}, route.Route{Key: "c", Where: open}
	only := func(r route.Route, operations ...pipeline.Op) route.Route {
		r.Operations = operations
		return r
	}
	retried := changeOf(pipeline.OpReplace, "", `"c": "a"`)
	retried.Raw, retried.Reread = nil, true
	for _, c := range []struct {
		route route.Route
		e     *pipeline.Event
		want  string
	}{
		{byKey, changeOf(insert, "", `"c": "a"`), "a:insert"},
		{byKey, changeOf(update, `"c": "a"`, `"c": "b"`), "a:delete b:update"},
		{byKey, changeOf(update, `"c": 1`, `"c": 1.0`), "1:update"},
		{byKey, changeOf(update, `"x": 1`, `"c": "b"`), "b:update"},
		{byKey, changeOf(remove, `"c": "a"`, ""), "a:delete"},
		{byKey, changeOf(remove, `"x": 1`, ""), ""},
		{route.Route{Key: "c.d"}, changeOf(insert, "", `"c": {"d": {"$oid": "65a1b2c3d4e5f60718293a4b"}}`), "65a1b2c3d4e5f60718293a4b:insert"},
		{filtered, changeOf(insert, "", `"open": false`), ""},
		{filtered, changeOf(update, `"open": false`, `"open": true`), "7:update"},
		{filtered, changeOf(update, `"open": true`, `"open": false`), "7:delete"},
		{filtered, changeOf(update, `"open": false`, `"open": 0`), ""},
		{filtered, changeOf(remove, `"open": false`, ""), ""},
		{filtered, retried, "7:delete"},
		{filtered, dropped(), `{"$op":"drop"}:drop`},
		{both, changeOf(update, `"c": "a", "open": true`, `"c": "b", "open": false`), "a:delete"},
		{both, changeOf(insert, "", `"open": false`), ""},
		{route.Route{Where: open, NoImpliedDeletes: true}, changeOf(update, `"open": true`, `"open": false`), ""},
		{only(byKey, update), changeOf(update, `"c": "a"`, `"c": "b"`), "a:delete b:update"},
		{only(byKey, insert, remove), changeOf(update, `"c": "a"`, `"c": "b"`), "a:delete"},
		{only(byKey, insert), changeOf(update, `"c": "a"`, `"x": 1`), ""},
		{only(byKey, insert), changeOf(remove, `"c": "a"`, ""), ""},
		{only(byKey, insert), retried, "a:insert"},
		{only(byKey, insert), dropped(), ""},
		{route.Route{NoCopy: true}, copyOf(`{"_id": 7}`), ""},
	} {
		var got, ids []string
		for _, r := range mustEncode(t, newEncoder(t, routed(Options{}, c.route)), c.e) {
			got, ids = append(got, fmt.Sprintf("%s:%s", r.Key, unquoted(memberText(r.Value, "op")))), append(ids, string(memberText(r.Value, "id")))
		}
		if strings.Join(got, " ") != c.want || len(slices.Compact(ids)) != len(got) {
			t.Errorf("%+v gives %q with the ids %s for %s, want %q", c.route, got, ids, c.e.Raw, c.want)
		}
	}
	for _, members := range []string{`"x": 1`, `"c": null`, `"c": ["SECRET"]`} {
		wantBadEvent(t, newEncoder(t, routed(Options{}, byKey)), changeOf(insert, "", members), "its route's key c is")
	}
}

func TestKeysOfRoutes(t *testing.T) {
	debezium, byField, shared := Options{Format: Debezium, TopicPrefix: "cdc"}, route.Route{Key: "c"}, route.Route{Patterns: patternsOf("^ord"), Topic: "all"}
	unwrapped := debezium
	unwrapped.Unwrap = DeletesTombstone
	for want, opts := range map[string]Options{
		`c7`:                                    routed(Options{}, byField),
		`{"id":"\"c7\""}`:                       routed(debezium, byField),
		`{"id":"c7"}`:                           routed(unwrapped, byField),
		`{"c": "c7"}`:                           routed(Options{Format: MongoKafka}, byField),
		`{"collection":"shop.orders","id":"7"}`: routed(Options{}, shared),
		`{"_id": 7, "collection": "shop.orders"}`:                       routed(Options{Format: MongoKafka}, shared),
		`{"id":"7","__dbz__physicalTableIdentifier":"cdc.shop.orders"}`: routed(debezium, shared),
		`{"id":7,"from":"cdc.shop.orders"}`:                             routed(unwrapped, route.Route{CollectionKeyName: "from"}),
	} {
		if got := mustEncode(t, newEncoder(t, opts), changeOf(pipeline.OpInsert, "", `"c": "c7"`))[0].Key; string(got) != want {
			t.Errorf("the key is %s, want %s", got, want)
		}
	}
}

func TestARouteShowsNothingThatItLeavesOut(t *testing.T) {
	const hidden = `"ssn": "SECRET", "items": [{"n": 1, "cost": "SECRET"}]`
	moves := changeOf(pipeline.OpUpdate, `"c": "a", "open": true, `+hidden, `"c": "b", "open": true, `+hidden)
	moves.Delta.Updated = raw(`{"c": "b", "ssn": "SECRET", "items.0.cost": "SECRET", "items.1": {"n": 2, "cost": "SECRET"}}`)
	events := []*pipeline.Event{
		moves,
		changeOf(pipeline.OpUpdate, `"c": "a", "open": true`, `"c": "SECRET", "open": false`),
		changeOf(pipeline.OpUpdate, `"c": "SECRET", "open": false`, `"c": "a", "open": true`),
	}
	for _, opts := range everyFormat() {
		for _, r := range []route.Route{{ExcludeFields: []string{"ssn", "items.cost", "open"}}, {IncludeFields: []string{"c", "items.n"}}} {
			r.Key, r.Where = "c", raw(`{"open": true}`)
			enc := newEncoder(t, routed(opts, r))
			for i, e := range events {
				text := showRecords(mustEncode(t, enc, e))
				if strings.Contains(text, "SECRET") || strings.Contains(text, "open") || (i == 0 && !strings.Contains(text, "items")) {
					t.Errorf("%+v with %+v gives %s", opts, r, text)
				}
			}
			kept, err := enc.WithoutExcluded(*moves)
			if stored := slices.Concat(kept.Raw, kept.Before, kept.Document, kept.Delta.Updated); err != nil || bytes.Contains(stored, []byte("SECRET")) {
				t.Errorf("%+v would park %s (%v)", r, kept.Raw, err)
			}
			if same := enc.SameEffect(moves, &kept); same != (r.IncludeFields != nil) {
				t.Errorf("with %+v, the parked event has the same effect: %t", r, same)
			}
		}
	}

	opts := routed(Options{ExcludeFields: map[string][]string{"shop.orders": {"c.d"}}}, route.Route{Key: "c"})
	_, err := encode(newEncoder(t, opts), changeOf(pipeline.OpInsert, "", `"c": {"d": "SECRET"}`))
	if fault, ok := errors.AsType[*recovery.Fault](err); !ok || fault.Cause != recovery.Misconfigured {
		t.Errorf("a key with an excluded field gives %v", err)
	}
}

func TestIncludedFieldsOfADelta(t *testing.T) {
	e := changeOf(pipeline.OpUpdate, "", `"a": 5, "l": [1, {"b": 2, "c": 3}]`)
	e.Delta = &pipeline.Delta{Updated: raw(`{"a": 5, "l.1.b": 2, "l.1.c": 3}`), Removed: []string{"x", "l.0"}, Truncated: []pipeline.Truncation{{Path: "y"}}}
	value := mustEncode(t, newEncoder(t, routed(Options{}, route.Route{IncludeFields: []string{"a.b", "l.b"}})), e)[0].Value
	const want = `"document":{"_id":7,"l":[null,{"b":2}]},"updated":{"l.1.b":2},"removed":["a","l.0"],"truncated":[]`
	if !bytes.Contains(value, []byte(want)) {
		t.Errorf("the value is %s, want one with %s", value, want)
	}
}

func TestWhichRoutesShareATopic(t *testing.T) {
	pattern := func(text, topic string) route.Route { return route.Route{Patterns: patternsOf(text), Topic: topic} }
	named := func(topic string, names ...string) route.Route { return route.Route{Collections: names, Topic: topic} }
	for _, c := range []struct {
		routes            []route.Route
		inCluster, shared bool
	}{
		{[]route.Route{named("t", "a")}, false, false},
		{[]route.Route{named("t", "a", "b")}, false, true},
		{[]route.Route{named("t", "a"), named("t", "b")}, false, true},
		{[]route.Route{named("t", "a"), named("{collection}", "t")}, false, true},
		{[]route.Route{named("t", "a"), pattern("^b", "u"), named("t", "b")}, false, false},
		{[]route.Route{named("t", "a"), pattern("^b", "t")}, false, true},
		{[]route.Route{named("{collection}", "x.a", "y.a")}, true, true},
		{[]route.Route{named("{collection}", "x.a", "y.b")}, true, false},
		{[]route.Route{pattern(`^a$`, "t")}, false, false},
		{[]route.Route{pattern(`^a_(\w+)$`, "t")}, false, true},
		{[]route.Route{pattern(`^a_(\w+)$`, "t.{1}")}, false, false},
		{[]route.Route{pattern(`^a_(?P<n>\w+)$`, "t.{n}")}, false, false},
		{[]route.Route{pattern(`^a_(\w+)`, "t.{1}")}, false, true},
		{[]route.Route{pattern(`^(\w+)_(\w+)$`, "t.{1}")}, false, true},
		{[]route.Route{pattern(`^a_(\w+)$`, "t.{1}"), pattern(`^b_(\w+)$`, "t.{1}")}, false, true},
		{[]route.Route{pattern(`.*`, "{collection}")}, false, false},
		{[]route.Route{pattern(`.*`, "{collection}")}, true, true},
		{[]route.Route{pattern(`(.*)`, "t.{1}")}, true, false},
		{[]route.Route{pattern(`^shop\.`, "{collection}")}, true, false},
		{[]route.Route{pattern(`^tenant_(\w+)\.orders$`, "orders.{1}")}, true, false},
		{[]route.Route{pattern(`^tenant_\w+\.orders$`, "{database}")}, true, false},
		{[]route.Route{pattern(`^tenant_\w+\.orders$`, "{collection}")}, true, true},
	} {
		all, err := Options{Routes: c.routes}.rules()
		if err != nil || all.mayShareTopic(all[0], c.inCluster) != c.shared {
			t.Errorf("%v in a cluster (%t) should be shared: %t (%v)", c.routes, c.inCluster, c.shared, err)
		}
	}

	enc := newEncoder(t, routed(Options{}, named("shop.orders", "others")))
	if _, err := enc.Topic(Collection{pipeline.Namespace{Database: "shop", Collection: "others"}, "others"}); err != nil {
		t.Fatal(err)
	}
	wantBadEvent(t, enc, deleted(), "both give the topic shop.orders")
}

func TestARouteChangesOnlyItsOwnCollectionsMapping(t *testing.T) {
	mappingOf := func(opts Options, name string) string {
		needs := slices.DeleteFunc(opts.Needs(nil, nil, nil), func(n pipeline.Need) bool { return !n.Selects(name) })
		if len(needs) != 1 {
			t.Fatalf("%s has the needs %+v", name, needs)
		}
		return needs[0].Mapping
	}
	plain := Options{}.Fingerprint()
	seen := map[string]bool{}
	for i, r := range []route.Route{
		{}, {Topic: "a"}, {Topic: "b"}, {Key: "a"}, {CollectionInKey: new(true)}, {CollectionKeyName: "c"}, {NoCopy: true},
		{Operations: []pipeline.Op{pipeline.OpInsert}}, {Where: raw(`{"a": 1}`)}, {Where: raw(`{"a": 1}`), NoImpliedDeletes: true},
		{IncludeFields: []string{"a"}}, {ExcludeFields: []string{"a"}}, {Headers: map[string]string{"a": "b"}},
	} {
		opts := routed(Options{}, r)
		own := mappingOf(opts, "orders")
		if seen[own] || (own == plain) != (i == 0) || mappingOf(opts, "other") != plain {
			t.Errorf("%+v gives the mappings %s and %s", r, own, mappingOf(opts, "other"))
		}
		seen[own] = true
	}
}

func TestOnlyARoutesCollectionsNeedImages(t *testing.T) {
	opts := Options{Routes: []route.Route{
		{Patterns: patternsOf("^inserted"), Key: "c", Operations: []pipeline.Op{pipeline.OpCopy, pipeline.OpInsert}},
		{Patterns: patternsOf("^matched"), Where: raw(`{"a": 1}`), NoImpliedDeletes: true},
		{Collections: []string{"logged"}, Key: "c", Sequence: "n"},
		{Patterns: patternsOf("ed$"), Key: "c"},
	}}
	for name, want := range map[string]bool{"inserted": false, "matched": false, "logged": false, "keyed": true, "other": false} {
		if got := slices.ContainsFunc(opts.Needs(nil, nil, nil), func(n pipeline.Need) bool { return n.Selects(name) && n.Images }); got != want {
			t.Errorf("%s needs images: %t", name, got)
		}
	}
}

// Verify must find a document's records in every format, and what it publishes to remove one must be about that document.
func TestRoutedRecordsAreReadBack(t *testing.T) {
	routes := []route.Route{
		{}, {Key: "c"}, {Key: "d"}, {Key: "c", CollectionInKey: new(true)}, {Patterns: patternsOf("^ord"), Topic: "all"},
	}
	e := changeOf(pipeline.OpInsert, "", `"c": {"$oid": "65a1b2c3d4e5f60718293a4b"}, "d": {"$numberLong": "12"}`)
	for _, opts := range everyFormat() {
		for i, written := range routes {
			live := mustEncode(t, newEncoder(t, routed(opts, written)), e)[0]
			for j, current := range routes {
				r := newReader(t, routed(opts, current))
				reading := r.Read(readOrders, live)
				_, place, err := r.PlacesOf(e)
				found := err == nil && reading.State == Whole && fmt.Sprint(*place) == fmt.Sprint(r.PlaceOf(readOrders, live, Whole))
				if found != (i == j) || (!reading.State.Live() && !reading.OtherKey) {
					t.Errorf("%+v: under %+v, the record of %+v reads as %+v (%v)", opts, current, written, reading, err)
				}
				if i != j || !r.HasDeletes() {
					continue
				}
				removal, name := r.Removal(pipeline.Event{Match: e.Match, Namespace: e.Namespace}, live)
				if name != "7" || r.Read(readOrders, removal[0]).State != Removed || fmt.Sprint(r.PlaceOf(readOrders, removal[0], Removed)) != fmt.Sprint(*place) {
					t.Errorf("%+v with %+v: %s is removed by %s", opts, current, name, showRecords(removal))
				}
			}
		}
	}
}

func TestWhichChangesLeaveTheirDocumentParked(t *testing.T) {
	const update, insert, remove = pipeline.OpUpdate, pipeline.OpInsert, pipeline.OpDelete
	filtered, inserts := route.Route{Where: raw(`{"open": true}`)}, route.Route{Operations: []pipeline.Op{insert}}
	keyed := route.Route{Key: "c", Where: filtered.Where}
	retriedDelete := changeOf(remove, "", "")
	retriedDelete.Reread = true
	for _, c := range []struct {
		route route.Route
		e     *pipeline.Event
		want  bool
	}{
		// The parked event may be the delete of a document that has stopped matching.
		{filtered, changeOf(update, `"open": false`, `"open": 0`), true},
		{filtered, changeOf(remove, `"open": false`, ""), true},
		{filtered, changeOf(insert, "", `"open": false`), true},
		{filtered, changeOf(update, `"open": true`, `"open": false`), false},
		{filtered, changeOf(update, `"open": false`, `"open": true`), false},
		{keyed, changeOf(remove, `"c": "a", "open": false`, ""), false},
		{inserts, changeOf(remove, "", ""), true},
		{inserts, retriedDelete, false},
	} {
		if got := newEncoder(t, routed(Options{}, c.route)).Skips(c.e); got != c.want {
			t.Errorf("%+v skips %s: %t", c.route, c.e.Raw, got)
		}
	}
}

func TestEditOfARouteWithoutACopyRebuildsNothing(t *testing.T) {
	mappingOf := func(r route.Route, name string) string {
		r.Patterns = patternsOf("^events")
		needs := routed(Options{}, r).Needs(nil, nil, nil)
		need := needs[slices.IndexFunc(needs, func(n pipeline.Need) bool { return n.Selects(name) })]
		return fmt.Sprint(need.Mapping, len(need.Exclusions)) // The pipeline compares both.
	}
	for _, edit := range [][2]route.Route{
		{{NoCopy: true}, {NoCopy: true, Topic: "events"}},
		{{NoCopy: true}, {NoCopy: true, ExcludeFields: []string{"card"}}},
		{{Outbox: &route.Outbox{}}, {Outbox: &route.Outbox{ExpandPayload: true}}},
	} {
		before, after := edit[0], edit[1]
		if mappingOf(before, "other") != mappingOf(after, "other") || mappingOf(before, "events") == mappingOf(after, "events") {
			t.Errorf("the edit to %+v should change the mapping of its own collections, and no other", after)
		}
		if mappingOf(before, "other") == mappingOf(route.Route{}, "other") {
			t.Errorf("the collections of %+v get no copy when the route begins to ask for one", before)
		}
	}
}

func TestWhichRoutesGiveOneKeyToSeveralLanes(t *testing.T) {
	one, two := []string{"a"}, []string{"a", "b"}
	for _, c := range []struct {
		routes []route.Route
		want   bool
	}{
		{[]route.Route{{Collections: two, Topic: "t"}}, false},
		{[]route.Route{{Collections: two, Topic: "t", CollectionInKey: new(false)}}, true},
		{[]route.Route{{Collections: one, Key: "c"}}, true},
		{[]route.Route{{Collections: two, Key: "c", Sequence: "n"}}, false},
		{[]route.Route{{Collections: two, Key: "c", Sequence: "n", Topic: "t"}}, true},
		{[]route.Route{{Collections: one, Outbox: &route.Outbox{}}}, true},
		{[]route.Route{{Collections: one, Outbox: &route.Outbox{}, Sequence: "n"}}, false},
		{[]route.Route{{Collections: two, Outbox: &route.Outbox{}, Sequence: "n"}}, true},
	} {
		if got := (Options{Routes: c.routes}).NeedsOneLane(); got != c.want {
			t.Errorf("%+v needs one lane: %t", c.routes, got)
		}
	}
}
