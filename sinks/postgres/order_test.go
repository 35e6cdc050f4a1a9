package postgres_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestFoldingAndSortingCannotBeObserved(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"by a serial column":                  numberedInOrder("bigserial"),
		"by an identity column":               numberedInOrder("bigint generated always as identity"),
		"by an id of the type citext":         equalIDKeepsItsRow(`create extension citext`, "citext"),
		"by an id with a collation":           equalIDKeepsItsRow(`create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)`, "text collate caseless"),
		"by the count of replaced characters": rejectedRowsAreNotCounted,
	})
}

func numberedInOrder(column string) func(*harness) {
	return func(r *harness) {
		r.sql(`create table orders (id text primary key, doc jsonb, arrival ` + column + `)`)
		r.start(halting, mirror(mapping.Spec{}))
		r.span(insert(3), insert(1), insert(2))
		r.want(`select id from orders order by arrival`, "3 1 2")
	}
}

// Two keys share one row here, and the key that comes later sorts first.
func equalIDKeepsItsRow(setup, column string) func(*harness) {
	return func(r *harness) {
		r.sql(setup + `; create table orders (id ` + column + ` primary key, doc jsonb)`)
		r.start(halting, mirror(mapping.Spec{ID: mapping.IDString}))
		r.span(insert("bob"))
		between := many(10, func(i int) pipeline.Event { return insert(fmt.Sprint("a", i), "note", strings.Repeat("x", 100<<10)) })
		r.span(append(between, remove("bob"), insert("Bob"))...)
		r.want(`select id from orders where id = 'bob'`, "Bob")
	}
}

func rejectedRowsAreNotCounted(r *harness) {
	r.sql(`create table orders (id text primary key, doc jsonb check (doc->>'bad' is null))`)
	r.start(parking, mirror(mapping.Spec{}))
	r.span(insert(1, "note", "\x00"), insert(2, "bad", true), insert(3))
	r.want(`select id from orders order by id`, "1 3")
	if got := r.sink.Counters()["replaced_characters"]; got != 1 {
		r.Fatalf("%d characters count as replaced, want 1", got)
	}
}
