package staging

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// object is something that the SQL has created, and that moves between schemas by itself. An index or the sequence of a
// column is not one, because it moves with its table.
type object struct {
	// Kind is the word for it in ALTER and DROP, and Name is qualified and quoted.
	Kind string `json:"kind"`
	Name string `json:"name"`
}

const (
	// kindOfObject turns the result o of pg_identify_object into an object's Kind.
	kindOfObject = `
case o.type when 'statistics object' then 'statistics' when 'composite type' then 'type' when 'aggregate' then 'routine'
            when 'function' then 'routine' when 'procedure' then 'routine' else o.type end`

	listObjects = `
select ` + kindOfObject + `, o.identity
from pg_depend d, pg_identify_object(d.classid, d.objid, 0) o
where d.refclassid = 'pg_namespace'::regclass and d.refobjid = to_regnamespace($1) and not exists (
    select from pg_depend part
    where part.classid = d.classid and part.objid = d.objid and part.objsubid = 0
      and (part.deptype = 'i' or (part.deptype = 'a' and o.type = 'sequence')))
order by d.objid`

	// findObjects returns those of the objects in $1 that exist, with the kinds that they have now. A table may replace
	// a view. Statistics are omitted, because they are dropped with their table.
	findObjects = `
select distinct ` + kindOfObject + `, o.identity, case when class = 'pg_class'::regclass then id end
from json_to_recordset($1::json) given (kind text, name text),
     lateral (select case kind when 'routine' then 'pg_proc' when 'type' then 'pg_type' else 'pg_class' end::regclass as class,
                     case kind when 'routine' then (select oid from pg_proc where pronamespace = to_regnamespace($2)
                                                    and (pg_identify_object(tableoid, oid, 0)).identity = name)
                               when 'type' then to_regtype(name)::oid when 'statistics' then null else to_regclass(name)::oid end as id) found,
     pg_identify_object(class, id, 0) o
where id is not null`

	// findSchema returns the schema in which readers find the tables of the staging schema $1, or will find them.
	findSchema = `
select quote_ident(coalesce(nullif($2, ''), (
    select n.nspname from pg_class new, pg_class old join pg_namespace n on n.oid = old.relnamespace
    where new.relnamespace = to_regnamespace($1) and new.relkind in ('r', 'p') and old.oid = to_regclass(quote_ident(new.relname))
      and n.nspname <> 'pg_catalog'
    order by new.oid limit 1), current_schema()))`
)

// movableKinds are the kinds of object that a swap can replace.
var movableKinds = []string{"table", "view", "materialized view", "sequence", "type", "routine", "statistics"}

// replacement describes the new objects and those whose place they take.
type replacement struct {
	// from is the staging schema, and to is the live one. Both are quoted if they need it.
	from, to string
	staged   []object
	// old lists the live objects that have the name of a new one, or that an earlier definition has created.
	old []object
	// oldRelations holds the OIDs of the tables, views and sequences among them.
	oldRelations []string
}

// describe compares the staging schema with the live one.
func (t Tables) describe(ctx context.Context, s *wire.Session, r *record) (*replacement, error) {
	c := &replacement{from: t.stagingSchema()}
	err := s.Exec(ctx,
		wire.SQL(findSchema, wire.Text(c.from), wire.Text(t.Schema)).Each(func(row wire.Row) { c.to = string(row[0]) }),
		wire.SQL(listObjects, wire.Text(c.from)).Each(func(row wire.Row) { c.staged = append(c.staged, object{string(row[0]), string(row[1])}) }))
	if err != nil {
		return nil, err
	}
	if c.to == "" {
		return nil, wire.Refused(errors.New("no schema of the search path exists, so the tables of "+t.Target+" have no place"),
			"Create the schema, or set search_path in the Postgres URL")
	}
	c.old, c.oldRelations, err = find(ctx, s, slices.Concat(c.moved(), r.Live), c.to)
	return c, err
}

// find returns those of the objects that exist, and the OIDs of the relations among them. It looks for routines only
// in the given schema.
func find(ctx context.Context, s *wire.Session, objects []object, schema string) (found []object, relations []string, err error) {
	if len(objects) == 0 {
		return nil, nil, nil
	}
	rows, err := s.Query(ctx, findObjects, wire.Text(ledger.Encode(objects)), wire.Text(schema))
	for _, row := range rows {
		found = append(found, object{string(row[0]), string(row[1])})
		if row[2] != nil {
			relations = append(relations, string(row[2]))
		}
	}
	return found, relations, err
}

// moved returns the new objects with the names that they have after the swap. The name of a routine includes the types
// of its arguments, which may move too.
func (c *replacement) moved() (objects []object) {
	for _, o := range c.staged {
		objects = append(objects, object{o.Kind, strings.ReplaceAll(o.Name, c.from+".", c.to+".")})
	}
	return objects
}

// moves returns the commands that move the new objects into the live schema. Routines come first, while the types in
// their names are still in the staging schema.
func (c *replacement) moves() []string {
	var routines, others []string
	for _, o := range c.staged {
		command := "alter " + o.Kind + " " + o.Name + " set schema " + c.to
		if o.Kind == "routine" {
			routines = append(routines, command)
		} else {
			others = append(others, command)
		}
	}
	return slices.Concat(routines, others, []string{"drop schema " + c.from})
}

// dropInAnyOrder repeats the commands in the array until all have succeeded, or until none of the remaining ones does.
const dropInAnyOrder = `
declare
    remaining text[] := array[%s];
    command text;
    failed text[];
begin
    loop
        failed := '{}';
        foreach command in array remaining loop
            begin
                execute command;
            exception when dependent_objects_still_exist then
                failed := failed || command;
            end;
        end loop;
        exit when failed = '{}';
        if failed = remaining then
            execute failed[1];
        end if;
        remaining := failed;
    end loop;
end;
`

// drops returns a command that drops the old objects. It fails if anything else depends on one of them. The tables go
// together, because their foreign keys may form a cycle.
func (c *replacement) drops() []string {
	var tables, commands []string
	for _, o := range c.old {
		if o.Kind == "table" {
			tables = append(tables, o.Name)
		} else {
			commands = append(commands, wire.Literal("drop "+o.Kind+" if exists "+o.Name))
		}
	}
	if len(tables) > 0 {
		commands = slices.Insert(commands, 0, wire.Literal("drop table "+strings.Join(tables, ", ")))
	}
	if len(commands) == 0 {
		return nil
	}
	return []string{wire.DoBlock(strings.Replace(dropInAnyOrder, "%s", strings.Join(commands, ", "), 1))}
}

// oids returns a parameter of the type oid[].
func oids(list []string) wire.Param { return wire.Untyped([]byte("{" + strings.Join(list, ",") + "}")) }

// run runs commands in one round trip.
func run(ctx context.Context, s *wire.Session, commands ...string) error {
	statements := make([]wire.Statement, len(commands))
	for i, command := range commands {
		statements[i] = wire.SQL(command)
	}
	return s.Exec(ctx, statements...)
}
