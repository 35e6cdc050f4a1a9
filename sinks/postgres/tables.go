package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/staging"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

// Tables gives the SQL that creates the target's tables, with their indexes and any first rows. The SQL, the projectors
// and the readers call the tables by their unqualified names. The sink creates them, and needs the right to create a
// schema for that. If several of a target's projectors have the option, their SQL runs in the order given to New.
//
// Readers never see the tables half filled. The first copy and every rebuild fill new tables beside them, which then take
// their place in one transaction, with their grants and the views and foreign keys that refer to them. Until then the old
// tables get every change, so a projector is called once for each set of tables. After a raised Version or a gap, they
// stay as they are instead. Changing the SQL has the same effect as raising the Version.
func Tables(sql string) ProjectorOption {
	return func(p *Projector) { p.tables = &staging.Definition{SQL: sql} }
}

// addTables adds a projector's tables, if it has any, to those of its target.
func (o *targetOptions) addTables(p Projector) error {
	switch own := p.tables; {
	case own == nil:
	case p.mirrors:
		return errors.New("a Mirror makes its own table, so it does not take Tables")
	case strings.TrimSpace(own.SQL) == "" || strings.ContainsRune(own.SQL, 0):
		return errors.New("the SQL of its Tables is empty or has a NUL")
	case o.tables == nil:
		o.tables, o.tablesSQL = new(*own), []string{own.SQL}
	case o.tables.Schema != own.Schema:
		return errors.New("its tables are in different schemas")
	case !slices.Contains(o.tablesSQL, own.SQL):
		o.tablesSQL = append(o.tablesSQL, own.SQL)
		o.tables.SQL = strings.Join(o.tablesSQL, "\n;\n")
	}
	if o.tables != nil && o.noCopy {
		return errors.New("it has both Tables and NoCopy, so nothing would fill new tables")
	}
	return nil
}

// completeTables adds to a need that its target is rebuilt by a swap, if it has Tables.
func (o *targetOptions) completeTables(need pipeline.Need) pipeline.Need {
	if o.tables != nil {
		need.Refill, need.Swaps, need.Mapping = pipeline.RefillReset, true, "tables "+o.tables.Fingerprint()
	}
	return need
}

// tablesOf returns the tables of a target that has Tables. group is the name that the stream's partitions share.
func (s *Sink) tablesOf(group string, t target) staging.Tables {
	o := t.options()
	inSink := func(name string) bool { return s.targets[name] != nil }
	return staging.Tables{Definition: *o.tables, Group: group, Target: o.name, InSink: inSink, Pool: s.pool}
}

// targetsWithTables returns the targets that have Tables, in the order given to New.
func (s *Sink) targetsWithTables() (targets []target) {
	for _, p := range s.projectors {
		if t := p.route.target; t.options().tables != nil && !slices.Contains(targets, t) {
			targets = append(targets, t)
		}
	}
	return targets
}

// installTables creates the tables that do not exist yet.
func (s *Sink) installTables(ctx context.Context, session *wire.Session, r pipeline.Reservation) error {
	if r.DryRun {
		return nil
	}
	for _, t := range s.targetsWithTables() {
		if err := s.tablesOf(r.Group, t).Install(ctx, session); err != nil {
			return err
		}
	}
	return nil
}

// inspectTables adds to found the destinations of the targets that have Tables. A description lists what has been lost.
func (s *Sink) inspectTables(ctx context.Context, session *wire.Session, stream string, stored map[string]string, found map[string]pipeline.Destination) error {
	for _, t := range s.targetsWithTables() {
		loss, err := s.tablesOf(stream, t).Loss(ctx, session)
		if err != nil {
			return err
		}
		name := t.options().name
		destination := pipeline.Destination{Description: strings.TrimSpace("tables " + loss)}
		if destination.Description != stored[name] {
			destination.Damage = loss
		}
		found[name] = destination
	}
	return nil
}

// beginStagedWalk makes the new tables, and calls reset on them.
func (c *call) beginStagedWalk(ctx context.Context, t target, walk pipeline.Walk, reset func() error) error {
	staged := walk
	staged.Target = pipeline.StagedName(walk.Target)
	if err := c.ledger.BeginWalk(ctx, staged, true); err != nil {
		return err
	}
	if err := c.ledger.BeginWalk(ctx, walk, false); err != nil {
		return err
	}
	tables := c.sink.tablesOf(c.attempt.group, t)
	redefined, err := tables.Begin(ctx, c.session, walk)
	if err != nil {
		return wire.InternalFault("make new tables for "+walk.Target, err)
	}
	if redefined {
		c.sink.forgetStatements()
	}
	if err := c.inNewTables(ctx, t, reset); err != nil {
		return err
	}
	return tables.CheckLiveUntouched(ctx, c.session)
}

var _ pipeline.Swapper = (*attempt)(nil)

// Swap implements pipeline.Swapper.
func (a *attempt) Swap(ctx context.Context, walk pipeline.Walk) (obstacle string, err error) {
	err = a.do(ctx, func(c *call) error {
		t, err := a.sink.target(walk.Target)
		if err != nil {
			return err
		}
		outcome, err := a.sink.tablesOf(a.group, t).Swap(ctx, c.session, ledger.ReplaceTarget(a.tx.Stream, walk.Target))
		if outcome.Redefined {
			a.sink.forgetStatements()
		}
		obstacle = outcome.Obstacle
		return wire.InternalFault("swap the tables of "+walk.Target, err)
	})
	return obstacle, err
}

// forgetStatements makes the pool replace its connections. Their prepared statements have the types of the old columns,
// and would fail or convert values wrongly with the new ones.
func (s *Sink) forgetStatements() { s.pool.Reset() }

// routesOf returns the routes that an event takes. During a rebuild, a change may go to a target's old and new tables.
func (s *Sink) routesOf(e *pipeline.Event) []*route {
	routes := s.routesFrom(e.Match)
	if len(e.Staged) == 0 && len(e.Except) == 0 && e.Walk == nil {
		return routes
	}
	var taken []*route
	for _, r := range routes {
		if e.For(r.name) {
			taken = append(taken, r)
		}
		if e.ForStaged(r.name) {
			taken = append(taken, r.staged)
		}
	}
	return taken
}

// routeNamed returns the route of a collection under whose name events are parked, or nil.
func (s *Sink) routeNamed(collection, name string) *route {
	for _, r := range s.routesFrom(collection) {
		switch name {
		case r.name:
			return r
		case r.staged.name:
			return r.staged
		}
	}
	return nil
}

// newRoute returns a route to a target's live tables, together with the one to its new tables.
func newRoute(name string, t target) *route {
	r := &route{name: name, target: t}
	r.staged = &route{name: pipeline.StagedName(name), target: t, live: r}
	return r
}

// writesNewTables reports whether a delivery belongs in its target's new tables. A partition's changes always do if
// there are any, because its own walk may have ended, or it may have appeared since the rebuild began.
func (c *call) writesNewTables(d delivery) bool {
	return (d.route.live != nil || c.attempt.partition) && d.route.target.options().tables != nil
}

// applyToTables runs the projectors for the deliveries to live tables, and then again for each target's new tables.
func (c *call) applyToTables(ctx context.Context, deliveries []delivery, last bool) error {
	if !slices.ContainsFunc(deliveries, c.writesNewTables) {
		return c.runProjectors(ctx, deliveries, last)
	}
	var live []delivery
	staged := map[target][]delivery{}
	for _, d := range deliveries {
		if !c.writesNewTables(d) {
			live = append(live, d)
			continue
		}
		d.route = cmp.Or(d.route.live, d.route)
		staged[d.route.target] = append(staged[d.route.target], d)
	}
	if err := c.runProjectors(ctx, live, last); err != nil {
		return err
	}
	for _, t := range c.sink.targetsWithTables() {
		if len(staged[t]) == 0 {
			continue
		}
		if err := c.inNewTables(ctx, t, func() error { return c.runProjectors(ctx, staged[t], false) }); err != nil {
			return err
		}
	}
	return nil
}

// inNewTables calls f with the target's tables' names leading to the new tables.
func (c *call) inNewTables(ctx context.Context, t target, f func() error) error {
	tables := c.sink.tablesOf(c.attempt.group, t)
	c.tx.scope.newTables = "\n-- new tables " + tables.Fingerprint()
	defer func() { c.tx.scope.newTables = "" }()
	return tables.WithNew(ctx, c.session, f)
}

// checkStagedChunk returns a fault if the projectors have written a chunk of a staged walk to the live tables.
func (c *call) checkStagedChunk(ctx context.Context, events []pipeline.Event) error {
	if len(events) == 0 || events[0].Walk == nil || !events[0].Walk.Staged {
		return nil
	}
	t, err := c.sink.target(events[0].Walk.Target)
	if err != nil {
		return err
	}
	return c.sink.tablesOf(c.attempt.group, t).CheckLiveUntouched(ctx, c.session)
}

// table returns the name by which a statement must call one of the target's tables.
func (tx Tx) table(name pgx.Identifier) pgx.Identifier {
	if tx.scope.newTables != "" {
		return name[len(name)-1:]
	}
	return name
}

// statement returns the text to send for a projector's SQL. pgx prepares a statement once for each text, so those for the
// new tables get a comment. Readers who share the pool would otherwise get a statement with the new columns' types.
func (tx Tx) statement(sql string) string {
	if tx.scope == nil || tx.scope.newTables == "" || !strings.ContainsAny(sql, " \t\n") { // a single word names a prepared statement
		return sql
	}
	return sql + tx.scope.newTables
}
