package view

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/viewplan"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file makes a view's triggers and functions. Their names depend only on the view's name, so a new plan replaces the
// functions and leaves the triggers. Dropping a trigger would make the table's readers wait.

const (
	functionPrefix = "view_"

	// listTree returns a table and its partitions, whether the user owns each, and the names of its enabled triggers. A
	// statement fires only the triggers of the table that it names.
	listTree = `
with recursive tree (relid) as (select to_regclass($1)::oid union select inhrelid from pg_inherits join tree on inhparent = relid)
select nspname, relname, pg_has_role(relowner, 'usage'),
       array_to_string(array(select tgname from pg_trigger where tgrelid = c.oid and tgenabled in ('O', 'A')), ' ')
from tree join pg_class c on c.oid = relid join pg_namespace n on n.oid = relnamespace where relkind in ('r', 'p') order by c.oid`

	// A column is read as tidemark_old.NAME, so no name can be taken for one of PL/pgSQL's variables.
	captureBody = `
begin
    if tg_op <> 'INSERT' then
        insert into %[1]s select %[2]s from tidemark_old;
    end if;
    if tg_op <> 'DELETE' then
        insert into %[1]s select %[3]s from tidemark_new;
    end if;
    return null;
end`
	idleBody = `begin return null; end`
)

func upkeepName(key string) string { return functionPrefix + key + "_upkeep" }

// functionCall returns the SQL that calls a function of the schema tidemark, which also names it in DDL.
func functionCall(name string) string { return pgx.Identifier{ledgerSchema, name}.Sanitize() + "()" }

func captureFunction(key string, input pgx.Identifier) string {
	return functionCall(functionPrefix + key + "_" + digest(input.Sanitize()))
}

// trigger is a statement trigger that runs after the events. rest is the end of its definition.
type trigger struct{ name, events, rest string }

func newTrigger(key, suffix, events, transitions, condition, function string) trigger {
	return trigger{
		name: table.ViewTriggerPrefix + key + "_" + suffix, events: events,
		rest: fmt.Sprintf("%s for each statement when (%s) execute function %s", transitions, condition, function),
	}
}

func markFunction(key string) string { return "tidemark.mark_view('" + key + "')" }

// truncateTrigger is on the inputs, and is the only one on the view's own tables. Like a mirror's, their rows may be changed
// by hand until a verify finds that.
func truncateTrigger(key string) trigger {
	return newTrigger(key, "truncate", "truncate", "", "true", markFunction(key))
}

// inputTriggers returns the triggers of an input. A full view needs only those that mark it.
func inputTriggers(key string, input pgx.Identifier, full bool) []trigger {
	isKept := "strpos(coalesce(current_setting('tidemark.kept_views', true), ''), '" + key + "') > 0"
	triggers := []trigger{truncateTrigger(key), newTrigger(key, "mark", "insert or update or delete", "", "not "+isKept, markFunction(key))}
	if full {
		return triggers
	}
	capture := captureFunction(key, input)
	return append(triggers,
		newTrigger(key, "insert", "insert", "referencing new table tidemark_new", isKept, capture),
		newTrigger(key, "update", "update", "referencing old table tidemark_old new table tidemark_new", isKept, capture),
		newTrigger(key, "delete", "delete", "referencing old table tidemark_old", isKept, capture))
}

// watchedTable is an entry of the column watched of tidemark.views.
type watchedTable struct {
	Name string `json:"name"`
	// Columns is nil if all of them count.
	Columns  []string `json:"columns"`
	Triggers []string `json:"triggers"`
}

// watch returns the statements that create those of the triggers that a table or its partitions lack. at is where the table
// is now, and name is what it is called after any swap.
func (f *fill) watch(ctx context.Context, at, name pgx.Identifier, columns []string, triggers []trigger) (statements []wire.Statement, err error) {
	watched := watchedTable{Name: name.Sanitize(), Columns: columns}
	for _, t := range triggers {
		watched.Triggers = append(watched.Triggers, t.name)
	}
	f.watched = append(f.watched, watched)
	rows, err := f.Session.Query(ctx, listTree, wire.Text(at.Sanitize()))
	for _, row := range rows {
		on, owned, existing := pgx.Identifier{string(row[0]), string(row[1])}.Sanitize(), wire.IsTrue(row[2]), strings.Fields(string(row[3]))
		final := on
		if on == at.Sanitize() {
			final = name.Sanitize()
		}
		for _, t := range triggers {
			f.next.Objects = append(f.next.Objects, object{Kind: kindTrigger, Name: wire.Quote(t.name), Table: final})
			// A trigger that a stopped view has left adds no marks. Making it again waits for the writers that it has let pass.
			if f.stored != nil && f.stored.kept && slices.Contains(existing, t.name) {
				continue
			}
			statements = append(statements, wire.SQL(fmt.Sprintf("create or replace trigger %s after %s on %s %s", t.name, t.events, on, t.rest)))
			if owned { // it then fires whatever session_replication_role is
				statements = append(statements, wire.SQL(fmt.Sprintf("alter table %s enable always trigger %s", on, t.name)))
			}
		}
	}
	return statements, err
}

// capturedColumns returns nil for the input of a full view, and otherwise a slice that may be empty.
func capturedColumns(in viewplan.Input) []string {
	return slices.DeleteFunc(namesOf(in.Changes.Columns), func(name string) bool { return name == viewplan.SignColumn })
}

// createFunctions gives the plan its functions. Those of an earlier plan do nothing from then on.
func (f *fill) createFunctions(ctx context.Context) error {
	const create = "create or replace function %s returns %s language plpgsql %s as %s"
	var statements []wire.Statement
	upkeep := functionCall(upkeepName(f.plan.key()))
	if f.stored != nil {
		for _, o := range f.stored.Objects {
			if o.Kind == kindFunction && o.Name != upkeep {
				statements = append(statements, wire.SQL(fmt.Sprintf(create, o.Name, "trigger", "", wire.Literal(idleBody))))
			}
		}
	}
	if f.view.Full {
		return f.Session.Exec(ctx, statements...)
	}
	for _, in := range f.plan.Inputs {
		var removed, added string
		for _, column := range capturedColumns(in) {
			removed, added = removed+"tidemark_old."+wire.Quote(column)+", ", added+"tidemark_new."+wire.Quote(column)+", "
		}
		function := captureFunction(f.plan.key(), in.Table)
		body := fmt.Sprintf(captureBody, pgx.Identifier{"pg_temp", in.Changes.Name}.Sanitize(), removed+"-1", added+"1")
		statements = append(statements, wire.SQL(fmt.Sprintf(create, function, "trigger", "", wire.Literal(body))))
		f.next.Objects = append(f.next.Objects, object{Kind: kindFunction, Name: function})
	}
	settings := map[string]string{}
	maps.Copy(settings, f.plan.Settings)
	maps.Copy(settings, f.plan.UpkeepSettings)
	var clauses string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		clauses += " set " + wire.Quote(name) + " from current"
	}
	statements = append(statements, wire.SQL(fmt.Sprintf(create, upkeep, "void", clauses, wire.Literal(f.plan.Upkeep))))
	f.next.Objects = append(f.next.Objects, object{Kind: kindFunction, Name: upkeep})
	settings["check_function_bodies"] = "off" // the temporary tables do not exist yet
	return execWith(ctx, f.Session, settings, statements...)
}

// tempTables returns the column list of each of the plan's temporary tables, by its name.
func (c *compiled) tempTables() map[string]string {
	tables := map[string]string{}
	for _, in := range c.Inputs {
		if in.Changes.Name != "" {
			tables[in.Changes.Name] = definitions(in.Changes.Columns)
		}
	}
	for _, t := range c.Scratch {
		tables[t.Name] = definitions(t.Columns)
	}
	return tables
}
