package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestParking(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"lets a mirror's good events through":                      mirrorParksOnlyBadEvents,
		"keeps one entry for a row, without its values":            mirrorKeepsKeyAndCause,
		"holds a document's later events":                          laterEventsWait,
		"undoes all of one target's writes, and no other target's": parkingIsPerTarget,
		"finds what a deferred constraint rejects":                 deferredRejectionsAreParked,
		"does not treat an outage or another error as a bad event": outagesAreNotParked,
		"keeps a defective event until a later one":                defectiveEventsStayParked,
		"lists entries in pages, and drops them with a reset":      entriesArePagedAndReset,
	})
}

func (r *harness) parked() (all []pipeline.Parked) {
	r.Helper()
	for after := int64(0); ; after = all[len(all)-1].Number {
		page, err := r.sink.Parked(r.Context(), "s", after)
		r.must(err)
		if len(page) == 0 {
			return all
		}
		all = append(all, page...)
	}
}

func (r *harness) wantParked(keys string) []pipeline.Parked {
	r.Helper()
	entries := r.parked()
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Event.Key)
	}
	record, err := r.sink.Read(r.Context(), "s")
	r.must(err)
	if strings.Join(got, " ") != keys || record.Parked != int64(len(got)) {
		r.Fatalf("parked are %q, counted as %d; want %q", got, record.Parked, keys)
	}
	return entries
}

func (r *harness) retry(entries ...pipeline.Parked) {
	r.Helper()
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) error { return a.Retry(ctx, entries) }))
}

func mirrorParksOnlyBadEvents(r *harness) {
	r.start(parking, mirror(orders))
	r.sql(`alter table orders add check (n >= 0), add unique (email); alter table items add check (sku <> 'no')`)
	r.start(parking, mirror(orders))
	documents := many(5000, func(i int) pipeline.Event { return insert(i, "n", i, "email", strconv.Itoa(i), "items", bson.A{"a"}) })
	documents[0], documents[1500] = insert(0, "n", 0.5), insert(1500, "n", -1)
	documents[1501], documents[4999] = insert(1501, "items", bson.A{"a", "no"}), insert(4999, "email", "7")
	r.span(documents...)
	r.wantParked("0 1500 1501 4999")
	r.want(`select count(*) from orders union all select count(*) from items`, "4996 4996")
	r.want(`select count(distinct xmin::text) < 100 from orders`, "true")

	// A value that a later event frees does not violate the key, and a row keeps its last good state.
	r.span(replace(1, "n", 1, "email", "2"), replace(3, "n", 33), replace(3, "n", -3), replace(3, "n", 3.5), replace(2, "n", 2), remove(4), insert(4, "n", -4))
	r.want(`select id || '=' || n || coalesce(email, '') from orders where id < 5 order by id`, "1=12 2=2 3=33")
	r.wantParked("0 1500 1501 4999 3 4")
}

func mirrorKeepsKeyAndCause(r *harness) {
	masked := mirror(mapping.Spec{Columns: []mapping.Column{
		{Name: "n", Type: "integer"}, {Name: "note", Type: "text"}, {Name: "email", Type: "text", Mask: mapping.MaskUnkeyedSHA256},
	}})
	r.start(parking, masked)
	r.sql(`alter table orders add check (n >= 0)`)
	r.span(insert(1, "n", -1, "note", "private", "email", "secret"), insert(2, "n", "x"), insert(3, "email", bson.A{"secret"}), insert(4, "n", -1))
	r.span(replace(2, "n", "y"))
	entries := r.wantParked("1 2 3 4")
	r.want(`select count(*) from tidemark.parked where encode(event, 'escape') || reason ~ 'secret|private'`, "0")
	if e := entries[1]; e.Whole || e.Target != "orders" || !strings.Contains(e.Reason, `"y"`) || !strings.Contains(entries[0].Reason, "orders_n_check") {
		r.Fatalf("the entries are %+v", entries)
	}

	r.start(halting, masked)
	r.span(replace(1, "n", 1))
	entries[1].Event, entries[2].Event, entries[3].Event = replace(2, "n", 2), remove(3), replace(4, "n", "z")
	r.retry(entries[1:]...)
	r.want(`select id from orders order by id`, "1 2")
	if left := r.wantParked("4")[0]; left.Number != entries[3].Number || !strings.Contains(left.Reason, `"z"`) {
		r.Fatalf("the entry is %+v", left)
	}
}

// The source gives the second document with one _id a key of its own, and a Defect.
func defectiveEventsStayParked(r *harness) {
	defective := func(e pipeline.Event, key string) pipeline.Event {
		e.Key, e.Defect = key, &recovery.Fault{Cause: recovery.BadEvent, Err: errors.New("it cannot be applied")}
		return e
	}
	const second = `{"t":"b","_id":1}`
	r.start(parking, mirror(orders))
	r.span(insert(1, "n", 1), defective(insert(1, "n", 2), second), defective(replace(1, "n", 3), second))
	r.span(replace(1, "n", 4), defective(remove(1), second))
	r.want(allOrders, "1=4")
	r.span(remove(1))
	r.wantParked(second)
	r.span(insert(2), defective(replace(2), "2"), defective(insert(3), "3"), replace(3))
	r.wantParked(second + " 2")
}

type amount struct{ N int }

const (
	journalTable = `create table journal (at serial, target text, id text, n integer constraint positive check (n >= 0))`
	allJournal   = `select target || id || '=' || n from journal order by at`
)

func insertEntry(ctx context.Context, tx postgres.Tx, target string, c pipeline.Change[amount]) error {
	_, err := tx.Exec(ctx, `insert into journal (target, id, n) values ($1, $2, $3)`, target, c.Key, c.Document.N)
	return err
}

func journal(name string, options ...postgres.ProjectorOption) postgres.Projector {
	return postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[amount]) error {
		return insertEntry(ctx, tx, name, c)
	}, append(options, postgres.Named(name))...)
}

func laterEventsWait(r *harness) {
	r.sql(journalTable)
	r.start(parking, journal("a"))
	r.span(insert(1, "n", 1), replace(1, "n", -1), insert(2, "n", "no number"), insert(3, "n", 3), replace(1, "n", 2))
	r.start(halting, journal("a"))
	r.span(replace(1, "n", -2), replace(3, "n", 4), replace(1, "n", 5), replace(2, "n", 6))
	r.wantFault(r.trySpan(replace(3, "n", -1)), recovery.BadEvent)
	entries := r.wantParked("1 2 1 1 1 2")
	const before = "a1=1 a3=3 a3=4"
	r.want(allJournal, before)

	r.retry(entries[2], entries[5]) // these wait behind other entries
	r.retry(entries...)             // still bad
	r.want(allJournal, before)
	r.sql(`alter table journal drop constraint positive, add check (n >= -1)`)
	r.must(r.attempt(func(ctx context.Context, a fullAttempt) error { return a.Drop(ctx, []int64{entries[1].Number}) }))
	for range 2 { // a list that is out of date applies nothing twice
		r.retry(entries...)
		r.want(allJournal, before+" a1=-1 a1=2 a2=6")
	}
	if left := r.wantParked("1 1"); !left[0].Whole || !strings.Contains(left[0].Reason, "journal_n_check") || !strings.Contains(left[1].Reason, "behind") {
		r.Fatalf("the entries are %+v", left)
	}
}

func parkingIsPerTarget(r *harness) {
	r.sql(journalTable)
	batch := postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[amount]) error {
		for _, c := range changes {
			if err := insertEntry(ctx, tx, "b", c); err != nil {
				return err
			}
		}
		return nil
	}, postgres.Named("b"))
	selective := postgres.Project("orders", func(_ context.Context, _ postgres.Tx, c pipeline.Change[amount]) error {
		if c.Document.N%250 == 7 {
			return pipeline.Permanent(errors.New("a NUL \x00 and \xff"))
		}
		return nil
	}, postgres.Named("b"))
	r.start(parking, mirror(orders), batch, selective, journal("a"))
	r.span(many(600, func(i int) pipeline.Event { return insert(i, "n", i) })...)
	r.wantParked("7 257 507")
	r.want(`select target || count(*) || '/' || count(distinct id) from journal group by target order by 1`, "a600/600 b597/597")
	r.want(`select count(*) from orders`, "600")
	r.want(`select distinct target from tidemark.parked`, "b")
}

func deferredRejectionsAreParked(r *harness) {
	r.sql(`create table journal (at serial, target text, id text, n integer)`)
	r.start(parking, mirror(orders), journal("a"))
	r.sql(`alter table orders add foreign key (n) references orders deferrable initially deferred;
alter table journal add unique (id) deferrable initially deferred`)
	// Each transaction inserts a row, and then the one that it refers to.
	events := many(602, func(i int) pipeline.Event {
		e := insert(i, "n", i|1)
		e.ClusterTime = checkpoint.NewTime(1, uint32(i/2))
		return e
	})
	r.span(append(events, insert(1000, "n", 999), replace(5, "n", 7))...)
	entries := r.wantParked("5 1000")
	r.want(`select count(*) from orders union all select count(*) from journal union all select n from orders where id = 5`, "602 603 7")
	if entries[0].Target != "a" || entries[1].Target != "orders" {
		r.Fatalf("the entries are %+v", entries)
	}
}

func outagesAreNotParked(r *harness) {
	var fail func(context.Context, postgres.Tx) error
	r.start(parking, postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error { return fail(ctx, tx) }))
	raise := func(code string) string { return fmt.Sprintf(`do $$ begin raise sqlstate '%s'; end $$`, code) }
	for statement, cause := range map[string]recovery.Cause{
		raise("53100"): recovery.SinkFailed, raise("40001"): recovery.SinkFailed, raise("55P03"): recovery.SinkFailed,
		`select pg_terminate_backend(pg_backend_pid())`: recovery.SinkFailed, `commit`: recovery.TransactionEnded, `commit; begin`: recovery.TransactionEnded,
	} {
		fail = func(ctx context.Context, tx postgres.Tx) error {
			_, err := tx.Exec(ctx, statement)
			return pipeline.Permanent(err)
		}
		r.wantFault(r.trySpan(insert(1)), cause)
	}
	fail = func(context.Context, postgres.Tx) error { return errors.New("not now") }
	r.wantFault(r.trySpan(insert(1)), recovery.ProjectorFailed, "not now")
	r.wantParked("")
}

func entriesArePagedAndReset(r *harness) {
	r.sql(journalTable)
	r.start(parking, journal("b"), journal("a", postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error {
		_, err := tx.Exec(ctx, `delete from journal where target = 'a'`)
		return err
	})))
	r.span(insert(1, "n", -1, "pad", strings.Repeat("x", 5<<20)), insert(2, "n", 2))
	if page, err := r.sink.Parked(r.Context(), "s", 0); err != nil || len(page) != 1 || len(page[0].Event.Document) < 5<<20 {
		r.Fatalf("the first page has %d entries (%v)", len(page), err)
	}
	r.beginWalk("b", pipeline.WalkCopy)
	r.beginWalk("a", pipeline.WalkRepeat)
	r.wantParked("1 1")
	r.span(chunkOf(r.beginWalk("a", pipeline.WalkCopy), insert(1, "n", 1))...)
	r.wantParked("1")
	r.want(allJournal, "b2=2 a1=1")
}
