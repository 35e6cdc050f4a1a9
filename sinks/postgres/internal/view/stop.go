package view

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/staging"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file stops views, and removes what no kept view needs.

// object is something that has been made to keep a view.
type object struct {
	// Kind is the word for it in DROP, and Name is quoted.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Table is the quoted name of the table that dropping it locks, if any.
	Table string `json:"table,omitempty"`
}

// removal returns the statement that drops the object.
func (o object) removal() string {
	command := "drop " + o.Kind + " if exists " + o.Name
	switch o.Kind {
	case kindTrigger:
		command += " on " + o.Table
	case kindFunction: // this also drops its triggers on a table that the user does not own
		command += " cascade"
	}
	return command
}

const (
	kindTrigger  = "trigger"
	kindIndex    = "index"
	kindTable    = "table"
	kindFunction = "function"

	// listObjects returns the user's own objects by their kind, schema, table and name. A hidden table is known by its trigger.
	listObjects = `
select kind, nspname, relname, name from (
    select 1, 'trigger', tgrelid, tgname from pg_trigger where starts_with(tgname, '` + table.ViewTriggerPrefix + `')
    union all
    select 2, 'index', indrelid, relname from pg_index join pg_class on oid = indexrelid where relname ~ '` + indexInfix + `[0-9a-f]{8}$'
    union
    select 3, 'table', tgrelid, relname from pg_trigger join pg_class c on c.oid = tgrelid
    where starts_with(tgname, '` + table.ViewTriggerPrefix + `') and relnamespace = to_regnamespace('tidemark')
) found (stage, kind, relid, name) join pg_class c on c.oid = relid join pg_namespace n on n.oid = relnamespace
where pg_has_role(relowner, 'usage') and relpersistence <> 't' and not starts_with(nspname, '` + staging.SchemaPrefix + `') order by stage, relid, name`

	listFunctions = `
select proname from pg_proc
where pronamespace = to_regnamespace('tidemark') and proname ~ '^` + functionPrefix + `[0-9a-f]{16}_' and pg_has_role(proowner, 'usage')
order by 1`
)

// Stop implements pipeline.ViewWriter.StopView.
func (st Step) Stop(ctx context.Context, target string) error {
	stored, err := st.start(ctx)
	if err != nil {
		return err
	}
	first := stored.kept(target)
	if first == nil || first.group != st.Group {
		return nil
	}
	stopping := []*record{first}
	var unused []object
	for i := 0; i < len(stopping); i++ {
		r := stopping[i]
		unused = append(unused, r.Objects...)
		if err := st.stop(ctx, stored, r); err != nil {
			return err
		}
		for _, reader := range stored.readersOf(r.Table) {
			if !slices.Contains(stopping, reader) {
				stopping = append(stopping, reader)
			}
		}
	}
	if err := st.Set.checkClearValues(ctx, st.Session, stored); err != nil {
		return err
	}
	begin(st.Session, st.Group, true)
	return dropLeftovers(ctx, st.Session, unused)
}

// StopAll stops every view of the group. Their tables keep their rows.
func (st Step) StopAll(ctx context.Context) error {
	isOwn := func(r *record) bool { return r.kept && r.group == st.Group }
	stored, err := readStore(ctx, st.Session)
	if err != nil || stored.find(isOwn) == nil {
		return err
	}
	stored, err = st.start(ctx)
	if err != nil {
		return err
	}
	var unused []object
	for _, r := range stored.records {
		if !isOwn(r) {
			continue
		}
		unused = append(unused, r.Objects...)
		if err := st.stop(ctx, stored, r); err != nil {
			return err
		}
	}
	begin(st.Session, st.Group, true)
	return dropLeftovers(ctx, st.Session, unused)
}

func (st Step) stop(ctx context.Context, stored *store, r *record) error {
	if err := st.Set.noteMasksAtStop(ctx, st.Session, stored, r); err != nil {
		return err
	}
	statements := clearMarksOf(r.key())
	if r.Staged != "" {
		statements = append(statements, st.stagingOf(r).Discard())
	}
	r.kept, r.Staged, r.Objects, r.Indexes = false, "", nil, nil
	return st.Session.Exec(ctx, append(statements, r.update())...)
}

// findLeftovers returns the objects that no kept view has in its record. It reads them before the records, so that it
// cannot find one whose record it does not see.
func findLeftovers(ctx context.Context, s *wire.Session) (found []object, err error) {
	err = s.Exec(ctx, wire.SQL(listObjects).Each(func(row wire.Row) {
		kind, schema, name := string(row[0]), string(row[1]), string(row[3])
		o := object{Kind: kind, Name: pgx.Identifier{schema, name}.Sanitize(), Table: pgx.Identifier{schema, string(row[2])}.Sanitize()}
		if kind == kindTrigger {
			o.Name = wire.Quote(name)
		}
		found = append(found, o)
	}), wire.SQL(listFunctions).Each(func(row wire.Row) {
		found = append(found, object{Kind: kindFunction, Name: functionCall(string(row[0]))})
	}))
	if err != nil || len(found) == 0 {
		return nil, err
	}
	stored, err := readStore(ctx, s)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(found, func(o object) bool {
		return slices.ContainsFunc(stored.records, func(r *record) bool { return slices.Contains(r.Objects, o) })
	}), nil
}

// dropLeftovers must be the transaction's last work, because readers of the tables wait from then on. If a long reader is in
// the way, the objects stay until a later call. They do nothing meanwhile, so a hidden table would not follow a later mask.
// For that reason it is emptied if it is among own, the objects of the views that this transaction has replaced or stopped.
func dropLeftovers(ctx context.Context, s *wire.Session, own []object) error {
	leftovers, err := findLeftovers(ctx, s)
	if err != nil || len(leftovers) == 0 {
		return err
	}
	var tables []string
	var drops, deletes []wire.Statement
	for _, o := range leftovers {
		drops = append(drops, wire.SQL(o.removal()))
		if o.Kind == kindTable && slices.Contains(own, o) {
			deletes = append(deletes, wire.SQL("delete from "+o.Name))
		}
		if o.Table != "" && !slices.Contains(tables, o.Table) {
			tables = append(tables, o.Table)
		}
	}
	obstacle, err := s.Try(func(err error) bool { return wire.Code(err) != "" || errors.Is(err, errLeftoversChanged) }, func() error {
		if err := staging.LockBriefly(ctx, s, tables); err != nil {
			return err
		}
		// A fill that has committed before the locks were granted may use one of them again.
		if again, err := findLeftovers(ctx, s); err != nil || !slices.Equal(again, leftovers) {
			return cmp.Or(err, errLeftoversChanged)
		}
		return s.Exec(ctx, drops...)
	})
	if obstacle != nil {
		return s.Exec(ctx, deletes...)
	}
	return err
}

var errLeftoversChanged = errors.New("another transaction has changed the views")
