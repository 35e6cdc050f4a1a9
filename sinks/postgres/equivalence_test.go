package postgres_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

var historySeeds = flag.Int("history-seeds", 42, "how many histories TestSpansHaveTheSameOutcomeAsSingleChanges draws")

// Each seed generates tables and a valid history of changes. The sink gets that history in spans and in parts of
// transactions, and a second set of tables gets it one change at a time in plain SQL.
func TestSpansHaveTheSameOutcomeAsSingleChanges(t *testing.T) {
	runCases(t, map[string]func(*harness){"seeded": func(r *harness) {
		for seed := range *historySeeds {
			newEquivalence(r, uint64(seed)).run()
		}
	}})
}

type equivalence struct {
	db     *harness
	source *linkedSource
	shape  linkedShape
}

// linkedShape holds the choices that one seed has made.
type linkedShape struct {
	Seed                             uint64
	Lookups, Shuffled, Park          bool
	Reference, Email, Tag, Parent    string
	Triggers, OwnColumns, Pins, Swap bool
	// Stage is set if the tables are not at one position between spans, and says why.
	Stage string
}

func newEquivalence(r *harness, seed uint64) *equivalence {
	random := rand.New(rand.NewPCG(seed, 14))
	references := []string{ // six seeds in a row share one, and give it each kind of history
		"references nodes on delete cascade", "references nodes", "references nodes on delete set null", "references nodes on delete restrict",
		"references nodes on delete cascade initially deferred", "references nodes initially deferred", "",
	}
	oneOf := func(options ...string) string { return options[random.IntN(len(options))] }
	return &equivalence{r, &linkedSource{random: random, docs: map[linkedID]*linkedDoc{}}, linkedShape{
		Seed: seed, Lookups: seed%2 == 1, Shuffled: seed%6 >= 4, Park: random.IntN(3) == 0,
		Reference: references[int(seed/6)%len(references)],
		Email:     oneOf("", "unique", "unique", "not null unique check (email like '%@%')", "unique deferrable"),
		Tag:       oneOf("", "", "unique", "not null unique"),
		Parent:    oneOf("", "references nodes", "references nodes on delete cascade"),
		Triggers:  random.IntN(2) == 0, OwnColumns: random.IntN(4) > 0, Pins: random.IntN(2) == 0, Swap: random.IntN(2) == 0,
	}}
}

// ddl returns SQL that creates the tables. Those in the schema single have no constraint that a shuffled transaction would break.
func (e *equivalence) ddl(schema string) string {
	s := e.shape
	if schema == "single" {
		s.Tag = ""
		if s.Shuffled {
			s.Reference, s.Email = "", ""
		}
	}
	own := ""
	if s.OwnColumns {
		own = ", note text, arrival bigint generated always as identity"
	}
	ddl := fmt.Sprintf(`drop schema if exists %[1]s cascade; create schema %[1]s; set local search_path = %[1]s;
create table nodes (id bigint primary key, node bigint %[2]s, email text %[3]s %[6]s);
create table tasks (id bigint primary key, node bigint %[2]s, email text %[3]s %[6]s);
create table tags (parent_id bigint %[5]s, position integer, tag text %[4]s %[6]s, primary key (parent_id, position));
create table audit (n serial, entry text);`, schema, s.Reference, s.Email, s.Tag, s.Parent, own)
	if s.Pins {
		ddl += `create table pins (id bigint primary key references nodes on delete cascade);`
	} else {
		ddl += `create table pins (id bigint primary key);`
	}
	if s.Triggers {
		ddl += fmt.Sprintf(`create function audit() returns trigger language plpgsql as $$
declare j jsonb := to_jsonb(coalesce(new, old)); begin
    insert into %[1]s.audit (entry) values (concat_ws('/', tg_table_name, tg_op, j->>'id', j->>'parent_id', j->>'node', j->>'email',
        to_jsonb(new)->>'tag', (select count(*) from %[1]s.nodes), (select count(*) from %[1]s.tasks)));
    return null;
end $$;`, schema)
		for _, table := range []string{"nodes", "tasks", "tags"}[s.Seed/2%3:] {
			ddl += `create trigger audit after insert or update or delete on ` + table + ` for each row execute function audit();`
		}
	}
	return ddl
}

// start creates the tables and the sink.
func (e *equivalence) start() {
	e.db.sql(e.ddl("spans") + e.ddl("single"))
	columns := []mapping.Column{{Name: "node", Type: mapping.TypeBigint}, {Name: "email", Type: mapping.TypeText}}
	tags := mapping.Child{Schema: "spans", Table: "tags", Columns: []mapping.Column{{Name: "tag", Path: ".", Type: mapping.TypeText}}}
	mirrors := []postgres.Projector{
		postgres.Mirror("nodes", pgx.Identifier{"spans", "nodes"}, postgres.Mapped(mapping.Spec{ID: mapping.IDBigint, Columns: columns, Children: []mapping.Child{tags}})),
		postgres.Mirror("tasks", pgx.Identifier{"spans", "tasks"}, postgres.Mapped(mapping.Spec{ID: mapping.IDBigint, Columns: columns})),
	}
	if e.shape.Swap {
		slices.Reverse(mirrors)
	}
	e.db.start(e.shape.Park, mirrors...)
}

func (e *equivalence) run() {
	e.start()
	for span := range 6 {
		changes, err := e.nextSpan()
		if err != nil {
			e.db.Fatalf("%+v, span %d: %v", e.shape, span, err)
		}
		e.applyOneByOne(changes)
		if problem := e.compareSchemas(); problem != "" {
			e.db.Fatalf("%+v, span %d: %s", e.shape, span, problem)
		}
		e.annotate("spans")
		e.annotate("single")
	}
}

// nextSpan gives the sink a few transactions, and sometimes gives the first of them in parts.
func (e *equivalence) nextSpan() (all []linkedChange, err error) {
	random := e.source.random
	err = e.db.attempt(func(ctx context.Context, a fullAttempt) error {
		var rest []linkedChange
		if random.IntN(3) == 0 {
			all = e.source.transaction(10+random.IntN(30), e.shape.Shuffled)
			for rest = all; len(rest) > 0 && random.IntN(8) > 0; {
				n := 1 + random.IntN(min(len(rest), 10))
				if err := a.(pipeline.PartialProjector).ProjectPartial(ctx, e.source.events(rest[:n], e.shape.Lookups)); err != nil {
					return err
				}
				rest = rest[n:]
			}
		}
		for range random.IntN(16) {
			next := e.source.transaction([]int{1, 1, 3, 12}[random.IntN(4)], e.shape.Shuffled)
			all, rest = slices.Concat(all, next), slices.Concat(rest, next)
		}
		return a.Project(ctx, e.source.events(rest, e.shape.Lookups))
	})
	return all, err
}

func (e *equivalence) applyOneByOne(changes []linkedChange) {
	var batch pgx.Batch
	for _, c := range changes {
		table := "single." + c.collection
		var tags []string
		if c.doc != nil {
			tags = c.doc.tags
		}
		if c.collection == "nodes" {
			batch.Queue(`delete from single.tags where parent_id = $1 and position >= $2`, c.id, len(tags))
		}
		switch c.op {
		case pipeline.OpDelete:
			batch.Queue(`delete from `+table+` where id = $1`, c.id)
		case pipeline.OpInsert:
			batch.Queue(`insert into `+table+` (id, node, email) values ($1, $2, $3)`, c.id, c.doc.reference(), c.doc.email)
		default:
			batch.Queue(`update `+table+` set node = $2, email = $3 where id = $1`, c.id, c.doc.reference(), c.doc.email)
		}
		for position, tag := range tags {
			batch.Queue(`insert into single.tags as t (parent_id, position, tag) values ($1, $2, $3)
on conflict (parent_id, position) do update set tag = $3 where t.tag <> $3`, c.id, position, tag)
		}
	}
	e.db.must(e.db.pool.SendBatch(e.db.Context(), &batch).Close())
}

// annotate acts as the user: it gives every row a note, and adds a row to pins for every node.
func (e *equivalence) annotate(schema string) {
	script := `set local search_path = ` + schema + `; insert into pins select id from nodes on conflict do nothing;`
	if e.shape.OwnColumns {
		script += `update nodes set note = 'kept'; update tasks set note = 'kept'; update tags set note = 'kept';`
	}
	e.db.sql(script + `delete from audit`)
}

const (
	linkedRows = `select * from (select concat_ws('/', 'nodes', id, coalesce(node, 0), email) from %[1]s.nodes
union all select concat_ws('/', 'tasks', id, coalesce(node, 0), email) from %[1]s.tasks
union all select concat_ws('/', 'tags', parent_id, position, tag) from %[1]s.tags) r (v) order by v collate "C"`
	linkedNotes = `select 'nodes/' || id from %[1]s.nodes where note is not null union all select 'tasks/' || id from %[1]s.tasks where note is not null
union all select concat_ws('/', 'tags', parent_id, position) from %[1]s.tags where note is not null order by 1`
)

// compareSchemas describes the first difference between the two sets of tables, or returns "".
func (e *equivalence) compareSchemas() string {
	if got, want := e.db.value(fmt.Sprintf(linkedRows, "spans")), strings.Join(e.source.rows(), " "); got != want {
		return fmt.Sprintf("the rows are\n%s\nand the source has\n%s", got, want)
	}
	if parked := e.db.parked(); len(parked) > 0 {
		return fmt.Sprintf("%s is parked: %s", &parked[0].Event, parked[0].Reason)
	}
	// Where each change is known and valid by itself, everything must be the same. Otherwise a delete may be
	// overtaken by the document's return, which keeps more of the user's data but never less.
	exact := !e.shape.Lookups && !e.shape.Shuffled && e.shape.Stage == ""
	kept := []string{`select id from %s.pins order by id`}
	if e.shape.OwnColumns {
		kept = append(kept, linkedNotes)
	}
	var same []string
	if exact {
		same = kept
		if e.shape.OwnColumns {
			same = append(same, `select id from %s.nodes order by arrival`, `select id from %s.tasks order by arrival`)
		}
		if e.shape.Tag == "" { // tags that change places pass through a temporary value
			same = append(same, `select entry from %s.audit order by n`)
		}
	}
	for _, query := range same {
		if got, want := e.db.value(fmt.Sprintf(query, "spans")), e.db.value(fmt.Sprintf(query, "single")); got != want {
			return fmt.Sprintf("%s\n got: %s\nwant: %s", query, got, want)
		}
	}
	for _, query := range kept {
		if lost := e.db.value("(" + fmt.Sprintf(query, "single") + ") except (" + fmt.Sprintf(query, "spans") + ")"); lost != "" {
			return fmt.Sprintf("%s\nlost: %s", query, lost)
		}
	}
	return ""
}
