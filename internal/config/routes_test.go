package config

import (
	"strings"
	"testing"
)

func withRoute(keys ...string) string {
	return withKafka("routes:\n        - " + strings.Join(keys, "\n          "))
}

func TestARoutesKeysAreRead(t *testing.T) {
	r := mustParse(t, withRoute(
		"from: [orders, /^order_/]", "topic: all."+strings.Repeat("x", 200), "key: customer.id", "collection_in_key: source",
		"operations: [insert, update]", "where: {status: {$ne: draft}}", "implied_deletes: false", "include_fields: [_id, total]",
		`headers: {op: "{op}", text: '{"a": 1}'}`, "copy: false",
	)).Sinks[0].Kafka.Format.Routes[0]
	if len(r.Collections) != 1 || len(r.Patterns) != 1 || len(r.Topic) != 204 || r.Key != "customer.id" || r.CollectionKeyName != "source" ||
		len(r.Operations) != 2 || r.Where == nil || !r.NoImpliedDeletes || len(r.IncludeFields) != 2 || len(r.Headers) != 2 || !r.NoCopy {
		t.Errorf("got %+v", r)
	}
}

func TestAWrongRouteIsReportedAtItsLine(t *testing.T) {
	for text, want := range map[string]string{
		withRoute("topic: a"):                                              ":11: sinks.read.kafka.routes.from: is missing",
		withRoute("from: a", "topic: a b"):                                 ":12: sinks.read.kafka.routes.topic: cannot give a legal name",
		withRoute("from: /^a(.)/", "topic: a.{2}"):                         ":12: sinks.read.kafka.routes.topic: has the placeholder {2}",
		withRoute("from: a", "topic: a.{op}"):                              "expected one of {database}, {collection}",
		withRoute("from: a", "headers: {a: '{1}'}"):                        "headers: has the placeholder {1}",
		withRoute("from: a", "operations: [upsert]"):                       "operations: ",
		withRoute("from: a", "operations: [copy]", "copy: false"):          "operations: has only copy",
		withRoute("from: a", "key: a..b"):                                  "key: is not the path of a field",
		withRoute("from: a", "exclude_fields: [c]", "key: c.id"):           ":13: sinks.read.kafka.routes.key: is covered by exclude_fields",
		withRoute("from: a", "key: c\n      exclude_fields: {'*': [c.x]}"): "key: is covered by exclude_fields",
		withRoute("from: a", "key: c\n      id: document_key"):             "key: is given together with id: document_key",
		withRoute("from: a", "sequence: n"):                                "sequence: is given without key",
		withRoute("from: a", "include_fields: a", "exclude_fields: b"):     "include_fields: is given together with exclude_fields",
		withRoute("from: a", "exclude_fields: a, b"):                       "exclude_fields: is a single value with a comma",
		withRoute("from: a", "exclude_fields: [a.*]"):                      "has a wildcard",
		withRoute("from: a\n      collections: [b]"):                       "from: names a collection that is not published",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s, for\n%s", err, want, text)
		}
	}
}

func TestARouteOnAClusterTakesABareNameInEveryDatabase(t *testing.T) {
	text := strings.Replace(withRoute("from: [outbox, shop.events]", "outbox: {}"), "database: shop", "#", 1)
	r := mustParse(t, text).Sinks[0].Kafka.Format.Routes[0]
	if len(r.Collections) != 1 || len(r.Patterns) != 1 {
		t.Fatalf("got %+v", r)
	}
	for name, want := range map[string]bool{"shop.outbox": true, "tenant_a.outbox": true, "shop.old.outbox": false, "shop.outbox2": false} {
		if r.Patterns[0].MatchString(name) != want {
			t.Errorf("%s matching %s should be %t", r.Patterns[0], name, want)
		}
	}
}
