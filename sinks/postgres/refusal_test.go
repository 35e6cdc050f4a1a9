package postgres_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestCausesOfErrors(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"a row that a trigger refuses is a bad event":     refusedRowIsABadEvent,
		"a table that refuses every row parks nothing":    refusingTableParksNothing,
		"refusals are counted from span to span":          refusalsAreCountedAcrossSpans,
		"a policy's refusal is bad if other rows pass":    policyRefusalNeedsOtherRows,
		"a fault of the table has SQL that mends it":      tableFaultsHaveRemedies,
		"a deferred trigger's rejection names its change": deferredTriggerIsNamed,
		"the session's settings do not matter":            sessionSettingsDoNotMatter,
	})
}

// refuse replaces the trigger named refuse with one that runs the statement.
func (r *harness) refuse(when, statement string) {
	r.sql(fmt.Sprintf(`drop function if exists refuse cascade;
create function refuse() returns trigger language plpgsql as $$ begin %s; return new; end $$;
create %s for each row execute function refuse()`, statement, when))
}

func numbered(from, to int) []pipeline.Event {
	return many(to-from, func(i int) pipeline.Event { return insert(from+i, "n", from+i) })
}

func refusedRowIsABadEvent(r *harness) {
	const unlucky = `if new.n %% 100 = 13 then raise 'unlucky' using errcode = '%s'; end if`
	r.sql(journalTable)
	r.start(halting, mirror(byID))
	r.refuse("trigger refuse before insert on orders", fmt.Sprintf(unlucky, "P0001"))
	r.wantFault(r.trySpan(numbered(13, 14)...), recovery.BadEvent, "_id 13 ", "unlucky")
	r.start(parking, mirror(byID))
	r.span(numbered(0, 20)...)
	r.refuse("trigger refuse after insert on orders", fmt.Sprintf(unlucky, "TM001"))
	r.span(many(12, func(i int) pipeline.Event { return insert(100+i, "n", 13) })...)
	r.refuse("trigger refuse before update or delete on orders", `raise 'rows are never changed'`)
	r.span(replace(1), remove(2))
	r.wantParked("13 100 101 102 103 104 105 106 107 108 109 110 111 1 2")
	r.sql(`delete from tidemark.parked`)

	r.refuse("trigger refuse before insert on journal", fmt.Sprintf(unlucky, "P0001"))
	r.start(parking, journal("a"))
	r.span(numbered(213, 214)...)
	r.wantParked("213")
}

func refusingTableParksNothing(r *harness) {
	r.sql(journalTable)
	r.start(parking, mirror(byID))
	r.refuse("trigger refuse before insert on orders", `raise 'closed to %', new.id`)
	r.wantFault(r.trySpan(numbered(0, 20)...), recovery.SinkRefused, "every row of orders")
	r.refuse("trigger refuse before insert on orders", `null`)
	r.span(numbered(0, 3)...)
	for _, when := range []string{"before", "after"} {
		r.refuse("trigger refuse "+when+" insert on orders", `raise 'closed'`)
		r.wantFault(r.trySpan(insert(3)), recovery.SinkRefused, "every row of orders", "closed")
	}
	r.refuse("trigger refuse before insert on orders", `insert into missing values (1)`)
	r.wantFault(r.trySpan(insert(3)), recovery.SinkFailed, "A trigger or a function")
	r.sql(`drop function refuse cascade; create sequence wide; alter table orders add at smallint default nextval('wide'); select setval('wide', 40000)`)
	r.wantFault(r.trySpan(insert(3)), recovery.SinkRefused, "every row of orders", "smallint out of range")

	r.refuse("trigger refuse before insert on journal", `raise 'closed'`)
	r.start(parking, journal("a"))
	r.wantFault(r.trySpan(numbered(0, 20)...), recovery.SinkRefused, "every row of a")
	r.wantParked("")
}

func refusalsAreCountedAcrossSpans(r *harness) {
	r.sql(journalTable)
	for table, projector := range map[string]postgres.Projector{"orders": mirror(byID), "journal": journal("a")} {
		r.start(parking, projector)
		r.refuse("trigger refuse before insert on "+table, `if new.n <> 100 then raise 'closed'; end if`)
		for i := range 9 {
			r.span(numbered(i, i+1)...)
		}
		r.wantFault(r.trySpan(numbered(9, 10)...), recovery.SinkRefused, "every row of")
		r.span(insert(9, "n", 9), insert(100, "n", 100))
		r.sql(`truncate ` + table)
		r.span(numbered(10, 11)...) // the accepted document has ended the count
		r.wantParked("0 1 2 3 4 5 6 7 8 9 10")
		r.sql(`delete from tidemark.parked`)
	}
}

func policyRefusalNeedsOtherRows(owner *harness) {
	owner.must(owner.prepare(mirror(byID)))
	owner.sql(`alter table orders enable row level security; create policy lucky on orders using (true) with check (n % 100 <> 13)`)
	r, _, remove := owner.otherUser()
	defer remove()
	r.start(parking, mirror(byID))
	r.wantFault(r.trySpan(numbered(13, 14)...), recovery.SinkRefused, "row-level security")
	r.span(numbered(10, 20)...)
	r.span(numbered(113, 114)...)
	owner.sql(`alter policy lucky on orders with check (false)`)
	r.wantFault(r.trySpan(numbered(20, 40)...), recovery.SinkRefused, "every row")
	entry := r.wantParked("13 113")[0]
	entry.Event = replace(13, "n", 13)
	r.retry(entry) // a retry must end, whatever is wrong with the table
	owner.sql(`drop policy lucky on orders; create policy s on orders for select using (true); create policy i on orders for insert with check (true)`)
	r.wantFault(r.trySpan(insert(20), replace(10)), recovery.SinkRefused, "no policy for update")
	r.wantParked("13 113")
}

func tableFaultsHaveRemedies(r *harness) {
	r.start(parking, mirror(byID))
	r.sql(`create publication everything for all tables`)
	next := 0
	for damage, named := range map[string]string{
		`alter table orders add a smallserial; select setval('orders_a_seq', 32767)`:                           "the sequence orders_a_seq has run out",
		`alter table orders add b smallint generated always as identity; select setval('orders_b_seq', 32767)`: "the sequence orders_b_seq has run out",
		`alter table orders replica identity nothing`:                                                          "has no replica identity",
	} {
		r.sql(damage)
		next += 20 // only a new row takes a number from a sequence
		fault := r.fault(r.trySpan(numbered(0, next)...), recovery.SinkRefused, named)
		if problems := r.checkRemarks(); !strings.Contains(problems, named) {
			r.Errorf("the check does not say %q: %s", named, problems)
		}
		r.runRemedy(fault)
		r.span(numbered(0, next)...)
		if problems := r.checkRemarks(); strings.Contains(problems, "problem:") {
			r.Errorf("after the remedy the check says: %s", problems)
		}
	}
	r.wantParked("")
}

func deferredTriggerIsNamed(r *harness) {
	r.start(halting, mirror(byID))
	r.refuse("constraint trigger refuse after insert on orders initially deferred", `perform 1 / ((select sum(n) from orders) = 0)::integer`)
	var events []pipeline.Event
	for i, n := range []int{5, -5, 7, -7, 3, -2, 1, -1} { // the third transaction does not balance
		events = append(events, insert(i, "n", n))
		events[i].ClusterTime = checkpoint.NewTime(7, uint32(i/2))
	}
	r.wantFault(r.trySpan(events...), recovery.SinkFailed, "applied again")
	r.wantFault(r.trySpan(events...), recovery.BadEvent, "_id 4 ", "division by zero")
	r.span(events[:4]...)
}

func sessionSettingsDoNotMatter(r *harness) {
	r.setForDatabase(`bytea_output = escape`, `datestyle = 'SQL, DMY'`, `intervalstyle = sql_standard`, `timezone = 'Asia/Kathmandu'`,
		`extra_float_digits = -5`, `standard_conforming_strings = off`, `backslash_quote = off`, `array_nulls = off`, `transform_null_equals = on`,
		`quote_all_identifiers = on`, `default_transaction_isolation = serializable`, `client_min_messages = log`)
	spec := orders
	spec.ID, spec.Columns = mapping.IDString, append([]mapping.Column{{Name: "at", Type: "timestamptz"}, {Name: "x", Type: "double"}}, orders.Columns...)
	r.start(parking, mirror(spec))
	r.must(r.lease.Fence(r.Context()))
	r.must(r.lease.Renew(r.Context(), report))
	id, began := `a\b'`+rand.Text(), time.Now()
	documents := []pipeline.Event{insert(id, "at", began, "x", 0.1234567890123, "items", []string{`\`}), insert("bad", "n", "one")}
	r.span(append(documents, insert("NULL"))...)
	if at := r.wantParked("bad")[0].At; at.Sub(began).Abs() > time.Hour {
		r.Errorf("an event that was parked at %s has the time %s", began, at)
	}
	r.wantFindings(r.compare(pipeline.WalkRepair, documents...), "extra NULL; unfit bad")
	if problems := r.checkRemarks(); strings.Contains(problems, "problem:") {
		r.Errorf("the check says: %s", problems)
	}
	r.must(r.sink.Reserve(r.Context(), pipeline.Reservation{Stream: "s", Group: "s", Sources: map[string][]pipeline.Namespace{"orders": {documents[0].Namespace}}}))
	_, err := r.sink.Inspect(r.Context(), "s", nil)
	r.must(err)
	r.sql(r.sink.Script())
}
