package view

import (
	"context"
	"errors"

	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	// liftLimits is for a transaction that runs a whole query, which may rightly take hours.
	liftLimits = `select set_config(name, '0', true) from pg_settings where name in ('statement_timeout', 'transaction_timeout')`
	// limitLocks leaves autovacuum the time to give way. No reader waits behind the locks that a fill asks for under it.
	limitLocks = `select set_config('lock_timeout', least(3000, 2 * setting::integer)::text, true) from pg_settings where name = 'deadlock_timeout'`

	storeView = `
insert into tidemark.views as v (key, stream_group, kept, mapping, upkeep, temp_tables, record, plan, watched)
select $1, $2, true, $3, nullif($4, ''), $5::json, $6::json, $7::json, (
    select json_agg(found) from (
        select *, tidemark.view_table_digest(name, columns, triggers) as digest
        from json_to_recordset($8::json) given (name text, columns text[], triggers text[])) found)
on conflict (key) do update set stream_group = excluded.stream_group, kept = true, mapping = excluded.mapping, upkeep = excluded.upkeep,
    temp_tables = excluded.temp_tables, record = excluded.record, plan = excluded.plan, watched = excluded.watched,
    refreshed_at = excluded.refreshed_at`
)

// Step is the work on one view in an attempt's transaction.
type Step struct {
	Set     *Set
	Session *wire.Session
	Group   string
	// PauseIndexBuilds keeps the sink from building indexes until the transaction ends. It reports false if it is building one.
	PauseIndexBuilds func() bool
}

// start takes the group's turn, and reads the records.
func (st Step) start(ctx context.Context) (*store, error) {
	st.Session.RunWithNext(liftLimits)
	begin(st.Session, st.Group, true)
	return readStore(ctx, st.Session)
}

// fill holds the state of one call of Step.Fill.
type fill struct {
	Step
	view       *View
	plan       *compiled
	resolution *resolution
	// stored is the view's record, which may be nil, and next is the one that the fill builds.
	stored, next *record
	watched      []watchedTable
}

var errBuildingIndex = errors.New("an index of one of the sink's tables is being built")

// Fill implements pipeline.ViewWriter.FillView. After an error that IsRejection accepts, the transaction can go on.
func (st Step) Fill(ctx context.Context, v *View, force bool) (obstacle string, err error) {
	f, err := st.newFill(ctx, v)
	if err != nil {
		return "", explain(v.Name, err)
	}
	if !force {
		damage, err := st.Set.damage(ctx, st.Session, f.resolution.store, v, st.Group)
		if err != nil || (damage == "" && f.stored.hasDefinition(v) && f.stored.kept) {
			return "", explain(v.Name, err)
		}
	}
	refusal, err := st.Session.Try(func(err error) bool { return isObstacle(err) || failsOnData(err) }, func() (err error) {
		obstacle, err = f.run(ctx)
		return err
	})
	switch {
	case errors.Is(refusal, errBuildingIndex):
		return refusal.Error(), nil
	case isObstacle(refusal):
		return "another transaction has a lock on one of its tables, or is refreshing it", nil
	case refusal != nil && st.Set.hasNewMask(f.resolution.store, f.stored):
		return "its query has failed, and its old rows were removed because of a new mask", explain(v.Name, f.removeClearValues(ctx))
	case refusal != nil:
		return "", explain(v.Name, refusal)
	}
	return obstacle, explain(v.Name, err)
}

func isObstacle(err error) bool {
	return errors.Is(err, errBuildingIndex) || wire.Code(err) == wire.CodeLockTimeout || wire.Code(err) == wire.CodeDeadlock
}

func (st Step) newFill(ctx context.Context, v *View) (*fill, error) {
	stored, err := st.start(ctx)
	if err != nil {
		return nil, err
	}
	f := &fill{Step: st, view: v, stored: stored.of(v)}
	if err := v.checkTable(ctx, st.Session, stored, st.Group, st.Set.Locate); err != nil {
		return nil, err
	}
	f.resolution, err = st.Set.resolve(ctx, st.Session, stored, v)
	if err == nil {
		f.plan, err = f.resolution.of(v)
	}
	return f, err
}

func (f *fill) run(ctx context.Context) (obstacle string, err error) {
	s, name := f.Session, f.plan.table
	if obstacle := f.awaitedInput(); obstacle != "" {
		return obstacle, nil
	}
	f.next = &record{
		Format: recordFormat, Target: f.view.Name, Table: name, Mapping: f.view.Mapping, Version: f.view.Version, Full: f.view.Full,
		Reads: f.plan.reads, Inputs: f.plan.inputs, Shape: f.view.shape(f.plan), Layouts: map[string]string{},
	}
	f.next.KnownMasks = f.Set.declaredMasks(f.resolution.store, f.next)
	f.next.Masks, err = f.Set.appliedMasks(ctx, s, f.resolution.store, f.next)
	if err != nil {
		return "", err
	}
	if err := s.Exec(ctx, wire.SQL(limitLocks), wire.SQL(lockView, wire.Text(f.plan.key())), wire.SQL(skipView, wire.Text(f.plan.key()))); err != nil {
		return "", err
	}
	layout, err := readLayout(ctx, s, name)
	if err != nil {
		return "", err
	}
	switch {
	case layout == "":
		err = f.plan.exec(ctx, s, append([]wire.Statement{createSchema(name[0])}, createTable(name, f.plan.Columns)...)...)
		if err == nil {
			err = f.install(ctx, name, true)
		}
	case f.stored.fits(f.next.Shape, layout):
		shape := f.view.shapeAsInput(f.plan)
		err = f.markReaders(ctx, func(reader *record) bool { return reader.Inputs[name.Sanitize()] != shape })
		if err == nil {
			err = f.install(ctx, name, false)
		}
	default:
		obstacle, err = f.replace(ctx)
	}
	if err != nil || obstacle != "" {
		return obstacle, err
	}
	if !f.stored.fits(f.next.Shape, layout) {
		if err := f.markReaders(ctx, func(*record) bool { return true }); err != nil {
			return "", err
		}
	}
	return "", f.finish(ctx)
}

// markReaders makes some of the views that read this one stale, because their plans cannot follow it.
func (f *fill) markReaders(ctx context.Context, cannotFollow func(*record) bool) error {
	var statements []wire.Statement
	for _, reader := range f.resolution.store.readersOf(f.plan.table) {
		if key := wire.Text(reader.key()); cannotFollow(reader) {
			statements = append(statements, wire.SQL(addMark, key, wire.Text("the view "+f.view.Name+" has been replaced")), wire.SQL(skipView, key))
		}
	}
	return f.Session.Exec(ctx, statements...)
}

// awaitedInput returns an obstacle if the view reads a table that is not yet what its plan expects.
func (f *fill) awaitedInput() string {
	for _, in := range f.plan.Inputs {
		if other := f.resolution.viewAt(in.Table.Sanitize()); other != nil {
			if stored := f.resolution.store.of(other); !stored.hasDefinition(other) || !stored.kept {
				return "it reads the view " + other.Name + ", which has not been filled yet"
			}
		}
	}
	if f.plan.provisional {
		return "a table that it reads does not have its new columns yet"
	}
	return ""
}

// finish brings the views that read this one up to date, stores the record, and removes what only an earlier plan has needed.
func (f *fill) finish(ctx context.Context) error {
	s := f.Session
	if err := f.Set.Keep(ctx, s); err != nil {
		return err
	}
	var upkeep string
	if !f.view.Full {
		upkeep = functionCall(upkeepName(f.plan.key()))
	}
	statements := []wire.Statement{wire.SQL(storeView, wire.Text(f.plan.key()), wire.Text(f.Group), wire.Text(f.view.Mapping), wire.Text(upkeep),
		wire.Text(ledger.Encode(f.plan.tempTables())), wire.Text(ledger.Encode(f.next)), wire.Text(ledger.Encode(f.plan.Plan)), wire.Text(ledger.Encode(f.watched)))}
	if f.stored != nil && f.stored.Staged != "" {
		statements = append(statements, f.stagingOf(f.stored).Discard())
	}
	if err := s.Exec(ctx, statements...); err != nil {
		return err
	}
	stored, err := readStore(ctx, s)
	if err == nil {
		err = s.Exec(ctx, stored.rerank(f.Group)...)
	}
	if err != nil {
		return err
	}
	begin(s, f.Group, true) // the new plan has other temporary tables
	var earlier []object
	if f.stored != nil {
		earlier = f.stored.Objects
	}
	return dropLeftovers(ctx, s, earlier)
}
