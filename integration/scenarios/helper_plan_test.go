package scenarios

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// plans runs `plan --json`, which must exit with the code and must leave the sinks as they were.
func (e *env) plans(code int, args ...string) []pipeline.StreamPlan {
	e.t.Helper()
	before := e.sinkState()
	cmd := e.command(append([]string{"plan", "--json"}, args...)...)
	out, err := cmd.Output()
	var said []byte
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		said = exit.Stderr
	}
	if got := cmd.ProcessState.ExitCode(); got != code {
		e.t.Fatalf("plan exited with %d, want %d:\n%s%s", got, code, out, said)
	}
	if diff := cmp.Diff(before, e.sinkState()); diff != "" {
		e.t.Fatalf("plan has written to the sink:\n%s", diff)
	}
	var reply struct{ Streams []pipeline.StreamPlan }
	e.must(json.Unmarshal(out, &reply))
	return reply.Streams
}

// sinkState describes every object and row in Postgres, and every topic of the env's database with its end offsets.
func (e *env) sinkState() (state []string) {
	e.t.Helper()
	if e.pg != nil {
		state = e.queryTexts(`
select concat_ws(' ', nspname, relname, c.xmin, case when relkind = 'r' then
           md5(query_to_xml(format('select xmin, t::text from %s t order by 2', c.oid::regclass), true, false, '')::text) end)
from pg_namespace n left join pg_class c on relnamespace = n.oid where nspname !~ '^(pg_|information_schema)' order by 1`)
	}
	if e.kafka != nil {
		for topic, records := range e.topicEnds() {
			state = append(state, fmt.Sprint(topic, " ", records))
		}
		slices.Sort(state)
	}
	return state
}

// topicEnds returns the sum of the end offsets of each topic whose name has the env's database in it.
func (e *env) topicEnds() map[string]int64 {
	e.t.Helper()
	ends := map[string]int64{}
	for _, topic := range e.listTopics() {
		if !strings.Contains(topic, "."+e.db.Name()+".") {
			continue
		}
		offsets, err := e.kafkaAdmin.ListEndOffsets(e.t.Context(), topic)
		e.must(err)
		for _, partition := range offsets[topic] {
			ends[topic] += partition.Offset
		}
	}
	return ends
}

func (e *env) queryTexts(query string) []string {
	e.t.Helper()
	rows, _ := e.pg.Pool().Query(e.t.Context(), query)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	e.must(err)
	return texts
}

// describeSchema lists the schemas, columns and indexes outside the ledger. Indexes that Postgres names are listed without a name.
const describeSchema = `
select format('%s.%I %s %s', attrelid::regclass, attname, format_type(atttypid, atttypmod), attnotnull) from pg_attribute join pg_class c on c.oid = attrelid
where relkind = 'r' and attnum > 0 and not attisdropped and relnamespace::regnamespace::text !~ '^(pg_|information_schema|tidemark)'
union all select indexdef from pg_indexes where schemaname !~ '^(pg_|information_schema|tidemark)'
order by 1`

// schemaAfter returns the schema as the statements would leave it, and then undoes them.
func (e *env) schemaAfter(statements []string) []string {
	e.t.Helper()
	ctx := e.t.Context()
	tx, err := e.pg.Pool().Begin(ctx)
	e.must(err)
	defer tx.Rollback(ctx) //nolint:errcheck // The test fails later if the statements are not undone.
	for _, statement := range statements {
		if _, err := tx.Exec(ctx, strings.Replace(statement, " concurrently", "", 1)); err != nil {
			e.t.Fatalf("the plan's SQL fails: %s: %v", statement, err)
		}
	}
	rows, _ := tx.Query(ctx, describeSchema)
	schema, err := pgx.CollectRows(rows, pgx.RowTo[string])
	e.must(err)
	return schema
}

// rowsByID returns the values of each row of a table, apart from its NULLs, together with those of its children. A table that
// does not exist has no rows. The key of a table with an origin must be in the columns tenant and id.
func (e *env) rowsByID(table string, children ...string) map[string]string {
	e.t.Helper()
	byID := map[string]string{}
	for _, name := range append([]string{table}, children...) {
		if !queryValue[bool](e, fmt.Sprintf(`select to_regclass('%s') is not null`, name)) {
			continue
		}
		for _, row := range e.queryTexts(`select concat(r->>'tenant', coalesce(r->>'id', r->>'parent_id'), ' ', r) from (
			select jsonb_strip_nulls(to_jsonb(t)) r from ` + name + ` t) found order by 1`) {
			id, values, _ := strings.Cut(row, " ")
			byID[id] += values
		}
	}
	return byID
}

// effectOn compares the rows of a table before and after a run.
func effectOn(before, after map[string]string) (effect pipeline.Effect) {
	for id, row := range after {
		switch was, existed := before[id]; {
		case !existed:
			effect.Added++
		case was != row:
			effect.Changed++
		}
	}
	effect.Removed = int64(len(before)) + effect.Added - int64(len(after))
	return effect
}

// summaryOf writes a plan as lines such as "orders: rebuild" and "orders: the column total added", for a test to compare.
func summaryOf(p pipeline.StreamPlan) (lines []string) {
	lines = append(lines, string(p.Decision))
	if p.Rebuild != nil {
		lines = append(lines, fmt.Sprintf("%s: %s", p.Rebuild.Command, p.Rebuild.Decision))
	}
	for _, d := range p.Differences {
		lines = append(lines, d.Setting+" "+d.Change)
	}
	for _, t := range p.Targets {
		if t.Decision != pipeline.DecisionGoOn || t.Why != "" {
			lines = append(lines, fmt.Sprintf("%s: %s", t.Name, t.Decision))
		}
		for _, d := range t.Differences {
			lines = append(lines, fmt.Sprintf("%s: %s %s", t.Name, d.Setting, d.Change))
		}
	}
	return lines
}

// wantPlan runs `plan`, and compares the summary of its only stream.
func (e *env) wantPlan(code int, summary ...string) pipeline.StreamPlan {
	e.t.Helper()
	p := e.plans(code)[0]
	if diff := cmp.Diff(summary, summaryOf(p)); diff != "" {
		e.t.Fatalf("the plan differs (-want +got):\n%s\n%+v", diff, p)
	}
	return p
}

// runAsPlanned runs the stream, and then the rebuild that the plan advises, if any. Each must end as the plan says. It
// reports whether the last one has gone through.
func (e *env) runAsPlanned(p pipeline.StreamPlan) bool {
	e.t.Helper()
	run := func(o pipeline.Outcome, args ...string) bool {
		e.t.Helper()
		switch {
		case !o.Decision.Stops():
			e.tidemark(0, args...)
		case o.Cause == "misconfigured":
			e.wantText(e.tidemark(2, args...), o.Runbook)
		case o.Cause == "bad-event": // the runbook has the time at which the document was read
			e.wantText(e.tidemark(4, args...), "#"+string(o.Cause))
		default:
			e.wantText(e.tidemark(4, args...), o.Runbook)
		}
		return !o.Decision.Stops()
	}
	wentOn := run(p.Outcome, "run", "--once")
	if p.Rebuild != nil {
		wentOn = run(p.Rebuild.Outcome, strings.Fields(p.Rebuild.Command)[1:]...)
	}
	return wentOn
}

// plannedDocuments returns how many documents the plan's copies read, and how many of those it says are rejected.
func plannedDocuments(p pipeline.StreamPlan) (read, rejected int64) {
	for _, t := range p.Targets {
		if t.Copy != nil {
			read, rejected = read+t.Copy.Documents, rejected+t.Copy.Sample.Rejected
		}
	}
	return read, rejected
}

// holdToPlan runs `plan`, compares its summary, and then runs what it is about. The schema, the rows and the counts of the
// status must then be what the plan has said. It returns the plan.
func (e *env) holdToPlan(code int, summary ...string) pipeline.StreamPlan {
	e.t.Helper()
	p := e.wantPlan(code, summary...)
	var statements []string
	rows := map[string]map[string]string{}
	rowsOf := func(table string) map[string]string { return e.rowsByID(table, table+"_items") }
	for _, t := range p.Targets {
		statements = append(statements, t.SQL...)
		if t.Copy != nil {
			rows[t.Name] = rowsOf(t.Name)
		}
	}
	schema, before := e.schemaAfter(statements), e.status()
	if !e.runAsPlanned(p) {
		return p
	}
	if diff := cmp.Diff(schema, e.schemaAfter(nil)); diff != "" {
		e.t.Fatalf("the schema after the plan's SQL (-) and after the run (+) differ:\n%s", diff)
	}
	after := e.status()
	if read, rejected := plannedDocuments(p); after.Copied-before.Copied != read-rejected || (read > 0 && after.Parked != rejected) {
		e.t.Fatalf("the plan reads %d documents and parks %d; the run has copied %d, and %d are parked", read, rejected, after.Copied-before.Copied, after.Parked)
	}
	if recorded := len(after.Gaps) > len(before.Gaps); recorded != (p.Gap != "" || (p.Rebuild != nil && p.Rebuild.Gap != "")) {
		e.t.Fatalf("the plan is %+v, and the gaps are %+v", p, after.Gaps)
	}
	for _, t := range p.Targets {
		if t.Copy == nil {
			continue
		}
		s := t.Copy.Sample
		planned := pipeline.Effect{Added: s.Added, Changed: s.Changed, Removed: s.Removed}
		if diff := cmp.Diff(planned, effectOn(rows[t.Name], rowsOf(t.Name))); diff != "" || !s.Exact {
			e.t.Fatalf("the planned (-) and the real (+) effect on %s differ, or the sample is not exact:\n%s", t.Name, diff)
		}
	}
	return p
}
