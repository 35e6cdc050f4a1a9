package postgres_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestPipelinedStatements(t *testing.T) {
	runCases(t, map[string]func(*harness){
		"an error names its own table":                rejectionNamesItsTable,
		"an error is not blamed on a later statement": rejectionIsNotBlamedOnALaterStatement,
		"the source's first bad event is named":       firstBadEventIsNamed,
		"a trigger sees the source's order":           triggersSeeTheSourcesOrder,
		"a foreign key sees the whole span":           foreignKeysSeeTheWholeSpan,
	})
}

func rejectionNamesItsTable(r *harness) {
	var mirrors []postgres.Projector
	for _, table := range []string{"first", "second", "third"} {
		mirrors = append(mirrors, postgres.Mirror("orders", pgx.Identifier{table}))
	}
	r.start(halting, mirrors...)
	r.sql(`alter table second add check (id <> '2')`)
	r.wantFault(r.trySpan(replace(1), replace(2)), recovery.BadEvent, `write the table "second"`)
	r.span(replace(3))
	r.want(`select id from first union all select id from second union all select id from third`, "3 3 3")
}

// If an event is parked, one of the ledger's statements follows the rows. If the error were blamed on that statement,
// the span would be retried for ever.
func rejectionIsNotBlamedOnALaterStatement(r *harness) {
	r.start(parking, mirror(orders))
	r.sql(`alter table orders add check (n > 0)`)
	r.span(replace(1, "n", -1))
	r.start(halting, mirror(orders))
	fault := r.fault(r.trySpan(replace(2, "n", -2)), recovery.BadEvent, `write the table "orders"`)
	if strings.Contains(fault.Error(), "parked") {
		r.Fatalf("the fault is blamed on the ledger: %v", fault)
	}
}

func firstBadEventIsNamed(r *harness) {
	r.start(halting, mirror(orders))
	r.wantFault(r.trySpan(replace(3, "n", 3), replace(2, "n", "two"), replace(1, "n", "one")), recovery.BadEvent, "_id 2 ")
}

func triggersSeeTheSourcesOrder(r *harness) {
	r.sql(`create table orders (id text primary key, doc jsonb not null);
create table audit (n serial, id text);
create function audit() returns trigger language plpgsql as $$ begin insert into audit (id) values (new.id); return null; end $$;
create trigger audit after insert on orders for each row execute function audit()`)
	r.start(halting, postgres.Mirror("orders", pgx.Identifier{"orders"}))
	r.span(replace(3), replace(1), replace(2))
	r.want(`select id from audit order by n`, "3 1 2")
}

// A span has only the last state of each document, so a row can come before the one that it refers to.
func foreignKeysSeeTheWholeSpan(r *harness) {
	r.sql(`create table orders (id bigint primary key, n integer references orders, email text)`)
	r.start(halting, mirror(mapping.Spec{ID: mapping.IDBigint, Columns: orders.Columns}))
	const last = 999
	r.span(many(last+1, func(i int) pipeline.Event { return replace(i, "n", last, "email", strings.Repeat("x", 1000)) })...)
	r.want(`select count(*) from orders`, "1000")
}
