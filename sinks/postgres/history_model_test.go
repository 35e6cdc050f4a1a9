package postgres_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

var pastSeeds = flag.Int("past-seeds", 4, "how many runs TestSoftDeletesAndHistories compares with its model")

// Each seed generates changes to a few documents. The sink gets them in spans and in parts of transactions, some attempts
// are rolled back, and some changes are lost and then repaired. A model says what the tables must hold after each step.
func pastMatchesAModel(r *harness) {
	for seed := range uint64(*pastSeeds) {
		run := &pastRun{
			db: r, seed: seed, random: rand.New(rand.NewPCG(seed, 18)), parks: seed%2 == 1, ordered: seed%4 >= 2, triggers: seed%5 == 3,
			docs: map[int]*pastDoc{}, rows: map[int]*pastRow{}, versions: map[int][]pastRow{},
		}
		run.run()
	}
}

// pastDoc is a document of the source. A draft does not match the filter.
type pastDoc struct {
	n, items int
	draft    bool
}

func (d *pastDoc) wanted() bool { return d != nil && !d.draft }

func (d *pastDoc) raw(id int) bson.Raw {
	if d == nil {
		return nil
	}
	return insert(id, "n", d.n, "draft", d.draft, "items", slices.Repeat(bson.A{"a"}, d.items)).Document
}

// pastRow is a row of the table, or a version. at is in seconds, and is 0 for the time of a repair's sweep.
type pastRow struct {
	pastDoc
	op pipeline.Op
	at int
}

// refusedN is a value that the history refuses at first, in the runs that park.
const refusedN = 7

type pastRun struct {
	db                       *harness
	seed                     uint64
	random                   *rand.Rand
	parks, ordered, triggers bool

	now      int
	docs     map[int]*pastDoc
	rows     map[int]*pastRow
	versions map[int][]pastRow
}

func (p *pastRun) run() {
	spec := orders
	spec.Columns = []mapping.Column{{Name: "n", Type: mapping.TypeInteger}, {Name: "changed_at", Meta: mapping.MetaTime}, {Name: "how", Meta: mapping.MetaOp}}
	spec.Deletes, spec.History = mapping.DeletesSoft, mapping.History{Table: "past"}
	p.db.release()
	p.db.sql(`drop table if exists items, past, orders, refused; create table refused (n integer)`)
	p.db.must(p.db.prepare(mirror(spec)))
	if p.parks {
		p.db.sql(`create or replace function is_refused(integer) returns boolean language sql as 'select $1 in (table refused)';
alter table past add check (not is_refused(n))`)
	}
	if p.ordered {
		p.db.sql(`alter table orders add note text; alter table items add foreign key (parent_id) references orders on delete cascade`)
	}
	if p.triggers {
		p.db.sql(`create or replace function pass() returns trigger language plpgsql as 'begin return null; end';
create trigger pass after insert or update on orders for each row execute function pass()`)
	}
	p.db.start(p.parks, mirror(spec))
	for step := range 8 {
		if p.random.IntN(4) == 0 {
			p.changes(1+p.random.IntN(10), false)
			p.repair()
		} else {
			p.deliver(p.changes(1+p.random.IntN(40), true))
		}
		p.compare(step)
	}
	for _, target := range []string{"orders", "past"} {
		p.db.wantFindings(p.walk(target, pipeline.WalkVerify), "")
	}
}

// changes changes the source. Unless the changes are lost, it applies them to the model too.
func (p *pastRun) changes(n int, delivered bool) (events []pipeline.Event) {
	for range n {
		id := 1 + p.random.IntN(6)
		before, after, op := p.docs[id], &pastDoc{n: p.random.IntN(9), items: p.random.IntN(3), draft: p.random.IntN(6) == 0}, pipeline.OpUpdate
		switch choice := p.random.IntN(8); {
		case before == nil:
			op = pipeline.OpInsert
		case choice < 2:
			op, after = pipeline.OpDelete, nil
		case choice == 2:
			op, after = pipeline.OpReplace, before // a change that changes nothing is a version too
		}
		p.now++
		p.docs[id] = after
		e := remove(id)
		e.Op, e.Before, e.Document = op, before.raw(id), after.raw(id)
		e.Time, e.ClusterTime = time.Unix(int64(p.now), 0), checkpoint.NewTime(uint32(p.now), 0)
		events = append(events, e)
		switch {
		case !delivered:
		case after.wanted():
			p.rows[id] = &pastRow{*after, op, p.now}
			p.versions[id] = append(p.versions[id], *p.rows[id])
		case before.wanted():
			p.rows[id] = &pastRow{*before, pipeline.OpDelete, p.now}
			p.versions[id] = append(p.versions[id], *p.rows[id])
		}
	}
	return events
}

// deliver applies the events. If the run parks, the history first refuses some, and gets them in a retry.
func (p *pastRun) deliver(events []pipeline.Event) {
	if p.parks {
		p.db.sql(fmt.Sprintf(`insert into refused values (%d)`, refusedN))
	}
	if p.random.IntN(4) == 0 {
		attempt, _, err := p.db.lease.Begin(p.db.Context(), 0)
		p.db.must(err)
		p.db.must(attempt.Project(p.db.Context(), events))
		attempt.Rollback(context.Background())
	}
	half := len(events) / 2
	if half > 0 && p.random.IntN(3) == 0 {
		p.db.must(p.db.inParts(events[:half], events[half:]))
	} else {
		for part := range slices.Chunk(events, half+1) {
			p.db.span(part...)
		}
	}
	if p.parks {
		p.db.sql(`delete from refused`)
		p.db.retry(p.db.parked()...)
		p.db.wantParked("")
	}
}

func (p *pastRun) walk(target string, mode pipeline.WalkMode) pipeline.Findings {
	walk := p.db.beginWalk(target, mode)
	var chunk []pipeline.Event
	for _, id := range slices.Sorted(maps.Keys(p.docs)) {
		if doc := p.docs[id]; doc != nil {
			e := remove(id)
			e.Document, e.Time = doc.raw(id), time.Unix(int64(p.now), 0)
			chunk = append(chunk, e)
		}
	}
	if len(chunk) > 0 {
		p.db.span(chunkOf(walk, chunk...)...)
	}
	return p.db.finish(walk)
}

func (p *pastRun) repair() {
	p.now++
	for id, doc := range p.docs {
		row := p.rows[id]
		live := row != nil && row.op != pipeline.OpDelete
		switch {
		case doc.wanted() && live && row.n == doc.n: // only children may differ, and those have no meta columns
			row.items = doc.items
			continue
		case doc.wanted():
			p.rows[id] = &pastRow{*doc, pipeline.OpCopy, p.now}
		case live && doc != nil:
			p.rows[id] = &pastRow{row.pastDoc, pipeline.OpDelete, p.now}
		case live:
			p.rows[id] = &pastRow{row.pastDoc, pipeline.OpDelete, 0}
		default:
			continue
		}
		p.versions[id] = append(p.versions[id], *p.rows[id])
	}
	p.walk("orders", pipeline.WalkRepair)
	p.walk("past", pipeline.WalkRepair)
}

func (p *pastRun) compare(step int) {
	var rows, versions []string
	for _, id := range slices.Sorted(maps.Keys(p.rows)) {
		row := p.rows[id]
		rows = append(rows, fmt.Sprintf("%d=%d,%d,%s@%d,%t", id, row.n, row.items, row.op, row.at, row.op == pipeline.OpDelete))
		for i, v := range p.versions[id] {
			versions = append(versions, fmt.Sprintf("%d.%d=%d,%s@%d", id, i+1, v.n, v.op, v.at))
		}
	}
	const at = `case when changed_at > '2000-01-01' then 0 else extract(epoch from changed_at)::integer end`
	for query, want := range map[string][]string{
		`select format('%s=%s,%s,%s@%s,%s', id, n, (select count(*) from items where parent_id = id), how, ` + at + `,
    coalesce((deleted_at = changed_at)::text, 'false')) from orders where (deleted_at is null) = (how <> 'delete') order by id`: rows,
		`select format('%s.%s=%s,%s@%s', id, version, n, op, ` + at + `) from past where how = op order by id, version`: versions,
	} {
		if got := p.db.value(query); got != strings.Join(want, " ") {
			p.db.Fatalf("seed %d, step %d: %s\n got: %s\nwant: %s", p.seed, step, query, got, strings.Join(want, " "))
		}
	}
}
