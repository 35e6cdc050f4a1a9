package postgres_test

import (
	"strings"
	"testing"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestConversions(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"count a NULL once, in batches":         nullsAreCountedOnce(""),
		"count a NULL once, in ordered writes":  nullsAreCountedOnce(", up text references orders"),
		"refuse a default that the table lacks": aDefaultMustFitTheExistingColumn,
	})
}

func nullsAreCountedOnce(moreColumns string) func(*harness) {
	return func(r *harness) {
		r.sql(`create table orders (id text primary key, n integer check (n <> 13), code varchar(3)` + moreColumns + `)`)
		r.start(parking, mirror(mapping.Spec{Columns: []mapping.Column{
			{Name: "n", Type: mapping.TypeInteger, OnInvalid: mapping.OnInvalidNull},
			{Name: "code", Type: mapping.TypeText, Default: mapping.DefaultText("new"), OnInvalid: mapping.OnInvalidNull},
		}}))
		valid := []pipeline.Event{insert(1, "n", "many"), insert(3, "n", 3, "code", "long")}
		r.span(valid[0], insert(2, "n", 13, "code", "long"), valid[1]) // Postgres rejects the second row.
		r.want(`select concat_ws('/', id, n, code) from orders order by id`, "1/new 3/3")
		r.compare(pipeline.WalkVerify, valid...)
		if got := r.sink.Counters()["nulled_values"]; got != 2 {
			r.Errorf("%d values count as NULL, want 2", got)
		}
	}
}

func aDefaultMustFitTheExistingColumn(r *harness) {
	r.sql(`create type state as enum ('paid')`)
	for _, c := range []struct {
		declared    string
		typ         mapping.Type
		unfit, fits string
	}{
		{"varchar(3)", mapping.TypeText, "long", "new"},
		{"numeric(4, 2)", mapping.TypeNumeric, "0.125", "0.5"},
		{"state", mapping.TypeText, "new", "paid"},
	} {
		r.release()
		r.sql(`drop table if exists orders; create table orders (id text primary key, v ` + c.declared + `)`)
		column := mapping.Column{Name: "v", Type: c.typ, Default: mapping.DefaultText(c.unfit), OnInvalid: mapping.OnInvalidNull}
		r.must(r.prepare(mirror(mapping.Spec{Columns: []mapping.Column{column}})))
		const complaint = `the column "v" of "orders" cannot take its default`
		_, err := r.sink.Fit(r.Context(), "orders", true)
		r.wantFault(err, recovery.Misconfigured, complaint)
		if remarks := r.checkRemarks(); !strings.Contains(remarks, complaint) {
			r.Errorf("for %s, the check says:\n%s", c.declared, remarks)
		}

		column.Default = mapping.DefaultText(c.fits)
		r.start(halting, mirror(mapping.Spec{Columns: []mapping.Column{column}}))
		r.span(insert(1))
		r.want(`select id from orders where v = '`+c.fits+`'`, "1")
	}
}
