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
// transactions, and a second set of tables gets it one change at a time in plain SQL. Some seeds run again with the documents
// divided between two origins that have the same _ids.
func TestSpansHaveTheSameOutcomeAsSingleChanges(t *testing.T) {
	runCases(t, map[string]func(*harness){"seeded": func(r *harness) {
		for seed := range *historySeeds {
			newEquivalence(r, uint64(seed), false).run()
			if seed%6 == seed/6%6 { // one for each kind of reference
				newEquivalence(r, uint64(seed), true).run()
			}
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
	// Origins says that the sink's tables have the key (tenant, id). See splitID.
	Origins bool
	// Stage is set if the tables are not at one position between spans, and says why.
	Stage string
}

func newEquivalence(r *harness, seed uint64, origins bool) *equivalence {
	random := rand.New(rand.NewPCG(seed, 14))
	references := []string{ // six seeds in a row share one, and give it each kind of history
		"references nodes on delete cascade", "references nodes", "references nodes on delete set null", "references nodes on delete restrict",
		"references nodes on delete cascade initially deferred", "references nodes initially deferred", "",
	}
	oneOf := func(options ...string) string { return options[random.IntN(len(options))] }
	return &equivalence{r, &linkedSource{random: random, docs: map[linkedID]*linkedDoc{}, origins: origins}, linkedShape{
		Seed: seed, Origins: origins, Lookups: seed%2 == 1, Shuffled: seed%6 >= 4, Park: random.IntN(3) == 0,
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
	tenant, nodeTenant, originColumns := "", "", ""
	if s.Origins && schema == "spans" {
		tenant, nodeTenant, originColumns = "tenant, ", "node_tenant, ", "tenant text, node_tenant text, "
	}
	foreignKey := func(columns, reference string) string {
		if reference == "" {
			return ""
		}
		return ", foreign key (" + columns + ") " + reference
	}
	pins := ""
	if s.Pins {
		pins = "references nodes on delete cascade"
	}
	document := fmt.Sprintf("%sid bigint, node bigint, email text %s %s, primary key (%sid)", originColumns, s.Email, own, tenant)
	tagsTenant := strings.Replace(tenant, ",", " text,", 1)
	ddl := fmt.Sprintf(`drop schema if exists %[1]s cascade; create schema %[1]s; set local search_path = %[1]s;
create table nodes (%[2]s); create table tasks (%[2]s);
create table tags (%[3]sparent_id bigint, position integer, tag text %[4]s %[5]s, primary key (%[6]sparent_id, position) %[7]s);
create table pins (%[3]sid bigint, primary key (%[6]sid) %[8]s);
create table audit (n serial, entry text);`, schema, document+foreignKey(nodeTenant+"node", s.Reference), tagsTenant, s.Tag, own, tenant,
		foreignKey(tenant+"parent_id", s.Parent), foreignKey(tenant+"id", pins))
	if s.Triggers {
		ddl += fmt.Sprintf(`create function audit() returns trigger language plpgsql as $$
declare j jsonb := to_jsonb(coalesce(new, old)); begin
    insert into %[1]s.audit (entry) values (concat_ws('/', tg_table_name, tg_op, public.source_id(j), public.source_node(j), j->>'email',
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
	e.db.sql(sourceIDs + e.ddl("spans") + e.ddl("single"))
	columns := []mapping.Column{{Name: "node", Type: mapping.TypeBigint}, {Name: "email", Type: mapping.TypeText}}
	tags := mapping.Child{Schema: "spans", Table: "tags", Columns: []mapping.Column{{Name: "tag", Path: ".", Type: mapping.TypeText}}}
	mirrorOf := func(name string, children ...mapping.Child) postgres.Projector {
		into, spec := pgx.Identifier{"spans", name}, mapping.Spec{ID: mapping.IDBigint, Columns: columns, Children: children}
		if !e.shape.Origins {
			return postgres.Mirror(name, into, postgres.Mapped(spec))
		}
		spec.Origin, spec.Columns = "tenant", append(slices.Clone(columns), mapping.Column{Name: "node_tenant", Type: mapping.TypeText})
		return postgres.MirrorMany(tenantsOf(name), into, postgres.Mapped(spec))
	}
	mirrors := []postgres.Projector{mirrorOf("nodes", tags), mirrorOf("tasks")}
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
	script := `set local search_path = ` + schema + `;
insert into pins select (jsonb_populate_record(null::pins, to_jsonb(r))).* from nodes r on conflict do nothing;`
	if e.shape.OwnColumns {
		script += `update nodes set note = 'kept'; update tasks set note = 'kept'; update tags set note = 'kept';`
	}
	e.db.sql(script + `delete from audit`)
}

const (
	// sourceIDs creates functions that undo splitID. They return the source's id of a row's document, and of the node that it
	// refers to.
	sourceIDs = `
create or replace function public.joined_id(tenant text, id text) returns bigint language sql immutable as
    $$ select case when tenant is null then id::bigint else 2 * id::bigint - (tenant = 'a')::integer end $$;
create or replace function public.source_id(j jsonb) returns bigint language sql immutable as
    $$ select public.joined_id(j->>'tenant', coalesce(j->>'id', j->>'parent_id')) $$;
create or replace function public.source_node(j jsonb) returns bigint language sql immutable as
    $$ select public.joined_id(j->>'node_tenant', j->>'node') $$;`

	linkedRows = `select * from (select concat_ws('/', 'nodes', source_id(to_jsonb(r)), coalesce(source_node(to_jsonb(r)), 0), email) from %[1]s.nodes r
union all select concat_ws('/', 'tasks', source_id(to_jsonb(r)), coalesce(source_node(to_jsonb(r)), 0), email) from %[1]s.tasks r
union all select concat_ws('/', 'tags', source_id(to_jsonb(r)), position, tag) from %[1]s.tags r) r (v) order by v collate "C"`
	linkedNotes = `select 'nodes/' || source_id(to_jsonb(r)) from %[1]s.nodes r where note is not null
union all select 'tasks/' || source_id(to_jsonb(r)) from %[1]s.tasks r where note is not null
union all select concat_ws('/', 'tags', source_id(to_jsonb(r)), position) from %[1]s.tags r where note is not null order by 1`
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
	kept := []string{`select source_id(to_jsonb(r)) from %s.pins r order by 1`}
	if e.shape.OwnColumns {
		kept = append(kept, linkedNotes)
	}
	var same []string
	if exact {
		same = kept
		if e.shape.OwnColumns {
			same = append(same, `select source_id(to_jsonb(r)) from %s.nodes r order by arrival`, `select source_id(to_jsonb(r)) from %s.tasks r order by arrival`)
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
