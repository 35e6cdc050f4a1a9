package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/namelist"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/staging"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// This file has the checks that come before a view is filled: at the start of a stream, and in the command check.

const (
	// limitIdleness frees the locks of a process that freezes in a transaction which no lease covers. It leaves time to compile.
	limitIdleness = `set local idle_in_transaction_session_timeout = '5min'`

	// findGroup says whether any stream of a group is running. It gives NULL if the group has no streams.
	findGroup = `
select bool_or(expires_at > clock_timestamp() and owner <> '')
from tidemark.streams where (name = $1 or starts_with(name, $1 || '/')) and exists (select from tidemark.lanes where stream = name)`

	// listLacking returns the grants that the user needs for any view, and for one in the schema $1 that reads the tables $2.
	listLacking = `
select format('grant %s to %I;', privilege, current_user) from (
    select format('temporary on database %I', current_database()) where not has_database_privilege(current_database(), 'temporary')
    union
    select case when n.oid is null then format('create on database %I', current_database()) else format('create on schema %I', name) end
    from unnest($1) name left join pg_namespace n on nspname = name
    where not coalesce(has_schema_privilege(n.oid, 'create'), has_database_privilege(current_database(), 'create'))
    union
    select format('trigger on %s', name) from unnest($2) name where not has_table_privilege(to_regclass(name), 'trigger')
) lacking (privilege) order by 1`

	ownsTable = `select pg_has_role(relowner, 'usage') from pg_class where oid = to_regclass($1)`
)

// inTransaction runs f in a transaction, and ends that with the command if f succeeds.
func inTransaction(ctx context.Context, s *wire.Session, end string, f func() error) error {
	s.RunWithNext("begin isolation level read committed")
	s.RunWithNext(limitIdleness)
	err := s.Finish(f())
	if err == nil {
		return s.Exec(ctx, wire.SQL(end))
	}
	if s.Usable() && s.InTransaction() {
		_, _ = s.RoundTrip(ctx, wire.SQL("rollback")) // if this fails, the pool closes the connection
	}
	return err
}

// fitAll finds the views' plans, and leaves nothing behind.
func (set *Set) fitAll(ctx context.Context, s *wire.Session) (r *resolution, err error) {
	st, err := readStore(ctx, s)
	if err != nil {
		return nil, err
	}
	for _, v := range set.Views {
		if !st.of(v).hasDefinition(v) {
			if err := v.checkPrivileges(ctx, s, []string{ledgerSchema, v.table(st.home)[0]}, nil); err != nil {
				return nil, err
			}
		}
	}
	err = inTransaction(ctx, s, "rollback", func() (err error) {
		s.RunWithNext(liftLimits)
		r, err = set.resolve(ctx, s, st, nil)
		return err
	})
	return r, err
}

// Fit implements pipeline.Fitter for a view.
func (set *Set) Fit(ctx context.Context, s *wire.Session, v *View) (pipeline.Shape, error) {
	r, err := set.fitAll(ctx, s)
	if err != nil {
		return pipeline.Shape{}, err
	}
	c, err := r.of(v)
	if err != nil {
		return pipeline.Shape{}, err
	}
	return pipeline.Shape{Reads: c.reads, OneLane: !v.Full}, v.checkInputPrivileges(ctx, s, c)
}

func (v *View) checkPrivileges(ctx context.Context, s *wire.Session, schemas, inputs []string) error {
	grants, err := s.Query(ctx, listLacking, wire.Texts(schemas), wire.Texts(inputs))
	if err != nil || len(grants) == 0 {
		return err
	}
	return wire.Refused(fmt.Errorf("the user lacks a privilege that the view %s needs", v.Name), "Have an administrator run: "+strings.Join(grants.Strings(), " "))
}

// checkInputPrivileges returns a fault if the user cannot give the inputs their triggers and indexes.
func (v *View) checkInputPrivileges(ctx context.Context, s *wire.Session, c *compiled) error {
	for _, in := range c.Inputs {
		owns, err := s.Query(ctx, ownsTable, wire.Text(in.Table.Sanitize()))
		if err != nil {
			return err
		}
		if len(owns) == 0 || wire.IsTrue(owns[0][0]) {
			continue
		}
		if err := v.checkPrivileges(ctx, s, nil, []string{in.Table.Sanitize()}); err != nil {
			return err
		}
		for _, i := range in.Indexes {
			wanted := wantedIndex{i, in.Table}
			if found, err := wanted.find(ctx, s); err != nil || found == "" {
				return cmp.Or(err, wanted.refusal(v))
			}
		}
	}
	return nil
}

// Script returns the SQL that lets a user keep the views. It must come after the mirrors' tables have been made.
func (set *Set) Script(user string) string {
	var body strings.Builder
	grant := func(template, name string) {
		fmt.Fprintf(&body, "execute format('grant %s to %%I', %s, %s);\n", template, name, wire.Literal(user))
	}
	grant("temporary on database %I", "current_database()")
	grant("create on schema %I", wire.Literal(ledgerSchema))
	var schemas string
	for _, v := range set.Views {
		if schema := table.Name(v.spec.Name).Schema(); schema != "" {
			schemas += createSchema(schema).SQL
			grant("usage, create on schema %I", wire.Literal(schema))
		} else {
			grant("create on schema %I", "current_schema()")
		}
	}
	for _, m := range set.Tables.Mirrors {
		for _, r := range m.Relations {
			grant("trigger on %s", wire.Literal(r.Name.String()))
		}
	}
	return schemas + wire.DoBlock(body.String())
}

// Reserve returns a fault if a view's table is not the group's to write. It also removes what a stop or a replacement has
// had to leave behind.
func (set *Set) Reserve(ctx context.Context, s *wire.Session, r pipeline.Reservation) error {
	st, err := readStore(ctx, s)
	if err != nil {
		return err
	}
	for _, v := range set.Views {
		if err := set.checkName(v, st.home); err != nil {
			return err
		}
		if err := v.checkTable(ctx, s, st, r.Group, set.Locate); err != nil {
			return err
		}
	}
	if err := set.checkClearValues(ctx, s, st); err != nil || r.DryRun || len(st.records) == 0 {
		return err
	}
	return inTransaction(ctx, s, "commit", func() error { return dropLeftovers(ctx, s, nil) })
}

// checkName returns a fault if a mirror or another view has the view's table, under another spelling or as a child.
func (set *Set) checkName(v *View, home string) error {
	name := v.table(home)
	for _, m := range set.Tables.Mirrors {
		if slices.ContainsFunc(m.Relations, func(r table.Relation) bool { return slices.Equal(qualify(r.Name, home), name) }) {
			return v.misconfigured("its table is also filled by "+m.Target, "Give the view another name")
		}
	}
	for _, other := range set.Views {
		if other != v && slices.Equal(other.table(home), name) {
			return v.misconfigured("its table is also that of the view "+other.Name, "Give the view another name")
		}
	}
	return nil
}

// checkTable returns a fault if the view's table exists and was not made for a view, or if another stream keeps it. A stream
// under a new name takes over the unchanged views of one that has stopped.
func (v *View) checkTable(ctx context.Context, s *wire.Session, st *store, group string, locate func(string) pipeline.Location) error {
	if st.home == "" && len(v.spec.Name) == 1 {
		return wire.Refused(errors.New("no schema of the search path exists, so the view "+v.Name+" has no place"),
			"Create the schema, or set search_path in the Postgres URL")
	}
	name, r := v.table(st.home), st.of(v)
	if r == nil || !r.kept {
		layout, err := readLayout(ctx, s, name)
		if err != nil || layout == "" || (r != nil && r.fits(r.Shape, layout)) {
			return err
		}
		if again, err := readStore(ctx, s); err != nil || (again.of(v) != nil && again.of(v).kept && again.of(v).group == group) { // another partition has just filled it
			return err
		}
		return v.misconfigured(name.Sanitize()+" exists, and tidemark has not made it for a view", "Give the view another name, or drop or rename what has this one")
	}
	if r.group == group {
		return nil
	}
	rows, err := s.Query(ctx, findGroup, wire.Text(r.group))
	if err != nil || rows[0][0] == nil || (!wire.IsTrue(rows[0][0]) && r.Mapping == v.Mapping) {
		return err
	}
	return &recovery.Fault{
		Cause: recovery.Misconfigured, Err: fmt.Errorf("the stream %s keeps the view %s, and two streams cannot keep one view", r.group, name.Sanitize()),
		Remedy: "Give this view another name, or run the other stream without its view. Or, if that stream is gone for good, " +
			ledger.AdviseForget(locate(r.group), r.group),
	}
}

// Check says how each view is kept, or why it cannot be. It changes nothing.
func (set *Set) Check(ctx context.Context, s *wire.Session, checkup *pipeline.Checkup) error {
	r, err := set.fitAll(ctx, s)
	if err != nil {
		return err
	}
	for _, v := range set.Views {
		c := r.plans[v]
		if checkup.Failed(r.faults[v]) || c == nil {
			continue
		}
		v.describe(c, checkup)
		checkup.Failed(wire.WithRemedy(v.checkInputPrivileges(ctx, s, c)))
		if stored := r.store.of(v); stored != nil && stored.Shape != v.shape(c) {
			checkup.Failed(staging.CheckPrivilege(ctx, s))
		}
	}
	return nil
}

func (v *View) describe(c *compiled, checkup *pipeline.Checkup) {
	if v.Full {
		checkup.OK(fmt.Sprintf("the view %s has a full refresh: its whole query runs after a change to %s, at most every %s", v.Name, namelist.Join(c.reads), v.Every))
		return
	}
	checkup.OK(fmt.Sprintf("the view %s %s", v.Name, strings.TrimPrefix(strings.TrimSuffix(c.Method, "."), "It ")))
	for _, in := range c.Inputs {
		if in.WholePass {
			checkup.Warn(fmt.Sprintf("a change to %s can cost a whole pass of the view %s", strings.Join(in.Table, "."), v.Name),
				"If that table changes often and the view is large, join it by a column, or give the view refresh: full")
		}
	}
}
