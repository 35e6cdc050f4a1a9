package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/migrations"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/damage"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/staging"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/table"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

func (s *Sink) withSession(ctx context.Context, f func(*wire.Session) error) error {
	if s.invalid != nil {
		return s.invalid
	}
	return wire.Use(ctx, s.pool, f)
}

// Prepare creates or upgrades the ledger, and creates the mirrors' tables that do not exist. It does not alter a table
// that exists, since another process may be filling it by another mapping; Fit does that. If everything is in place,
// Prepare needs no privilege to create anything.
func (s *Sink) Prepare(ctx context.Context) error {
	var missing []*table.Mirror
	err := s.withSchemaSession(ctx, func(ctx context.Context, session *wire.Session) (err error) {
		if err := ledger.Migrate(ctx, session); err != nil {
			return err
		}
		missing, err = s.tables.Missing(ctx, session, s.tables.Mirrors)
		return err
	})
	for err == nil && len(missing) > 0 {
		err = s.withSchemaSession(ctx, func(ctx context.Context, session *wire.Session) (err error) {
			missing, err = s.tables.CreateFirst(ctx, session, missing)
			return err
		})
	}
	return err
}

// withSchemaSession is withSession for one step of Prepare or Fit. Each step has its own timeout, however many tables there are.
func (s *Sink) withSchemaSession(ctx context.Context, f func(context.Context, *wire.Session) error) error {
	ctx, cancel := context.WithTimeout(ctx, prepareTimeout)
	defer cancel()
	return s.withSession(ctx, func(session *wire.Session) error { return f(ctx, session) })
}

// Script returns the SQL that Prepare, Fit and BuildIndexes may need to run, for an administrator to run instead. It
// includes the grants that the pool's user then needs. It is safe to run again, also after a mapping has changed.
func (s *Sink) Script() string {
	user := s.pool.Config().ConnConfig.User
	parts := []string{"begin;\n", migrations.Script(), "set local lock_timeout = '2s';\n", wire.Grant(user, "tidemark", "all tables in schema tidemark")}
	for _, m := range s.tables.Mirrors {
		parts = append(parts, m.Script(user))
	}
	if len(s.views.Views) > 0 {
		parts = append(parts, s.views.Script(user))
	}
	return strings.Join(append(parts, "commit;\n"), "\n") + s.indexScript()
}

// Fit implements pipeline.Fitter. For a Mirror, it checks that the tables have the mapped columns, in types that hold
// their values. With alter, it adds the missing columns, and lets a doc column that is no longer mapped be NULL.
//
// It never drops a column or changes a type. A column of another type is a fault whose Remedy is the SQL to run, and
// then nothing is altered. The same goes for a column that may hold the clear values of a masked field, unless the
// rebuild that follows will empty it. Fit does not look at the tables of Go projectors. For a view, it checks the query.
func (s *Sink) Fit(ctx context.Context, target string, alter bool) (pipeline.Shape, error) {
	if v := s.views.Find(target); v != nil {
		return s.fitView(ctx, v)
	}
	t, err := s.target(target)
	if err != nil {
		return pipeline.Shape{}, err
	}
	return t.fit(ctx, s, alter)
}

// FitMany implements pipeline.BulkFitter. It fits the Mirrors at the start of the list together.
func (s *Sink) FitMany(ctx context.Context, requests []pipeline.FitRequest) ([]pipeline.Shape, error) {
	var mirrors []*table.Mirror
	var alter []bool
	for _, request := range requests {
		m := s.tables.ByTarget(request.Target)
		if m == nil {
			break
		}
		mirrors, alter = append(mirrors, m), append(alter, request.Alter)
	}
	if len(mirrors) > 0 {
		return s.fitMirrors(ctx, mirrors, alter)
	}
	shape, err := s.Fit(ctx, requests[0].Target, requests[0].Alter)
	if err != nil {
		return nil, err
	}
	return []pipeline.Shape{shape}, nil
}

func (s *Sink) fitMirrors(ctx context.Context, mirrors []*table.Mirror, alter []bool) (shapes []pipeline.Shape, err error) {
	err = s.withSchemaSession(ctx, func(ctx context.Context, session *wire.Session) (err error) {
		shapes, err = s.tables.FitMany(ctx, session, mirrors, alter)
		if err != nil {
			return fmt.Errorf("fit the table %s: %w", mirrors[len(shapes)].Name(), err)
		}
		return nil
	})
	return shapes, err
}

// Reserve implements pipeline.Reserver for the Mirrors' tables and their children. Streams may share a table if they
// read the same collection. A reservation lasts until its stream runs without the table, or is
// forgotten. Reserve also creates the tables of the targets that have Tables, if they do not exist.
func (s *Sink) Reserve(ctx context.Context, r pipeline.Reservation) error {
	s.sources.Store(&r.Sources)
	return s.withSession(ctx, func(session *wire.Session) error {
		if err := s.tables.Reserve(ctx, session, r, s.Locate(r.Stream)); err != nil {
			return err
		}
		if err := s.views.Reserve(ctx, session, r); err != nil {
			return err
		}
		return s.installTables(ctx, session, r)
	})
}

// Inspect implements pipeline.Inspector. A Mirror is damaged if one of its tables or their partitions had rows and was
// truncated, dropped or replaced, or if a mapped column was dropped or rewritten. VACUUM FULL, CLUSTER, pg_upgrade and a
// restored dump of the whole database do not count as damage. Only pipeline.Verify finds rows that something else has
// updated or deleted. Of the tables of Go projectors, Inspect notices only if one that Tables has made is dropped.
//
// A view is damaged if it has missed a write to one of its inputs, or if its table or something that keeps it was truncated,
// altered or dropped.
func (s *Sink) Inspect(ctx context.Context, stream string, stored map[string]string) (map[string]pipeline.Destination, error) {
	if len(s.tables.Mirrors) == 0 && len(s.targetsWithTables()) == 0 {
		return nil, s.invalid
	}
	found := map[string]pipeline.Destination{}
	err := s.withSession(ctx, func(session *wire.Session) error {
		if err := damage.Inspect(ctx, session, s.tables.MirrorsOf(stream), stored, &s.emptyHeaps, found); err != nil {
			return err
		}
		if err := s.views.Inspect(ctx, session, stream, found); err != nil {
			return err
		}
		return s.inspectTables(ctx, session, stream, stored, found)
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

const (
	inspectServer = `
select current_setting('server_version_num')::integer / 10000, current_database(), current_user,
       current_setting('transaction_read_only')::boolean, current_setting('server_encoding')`

	ledgerPrivileges = wire.Privileges + `relnamespace = to_regnamespace('tidemark') and relkind = 'r' and relname <> 'migrations'
and not exists (select from pg_trigger where tgrelid = c.oid and starts_with(tgname, '` + table.ViewTriggerPrefix + `')) order by relname`
)

// Check implements pipeline.Checker. It does not look at the tables of Go projectors.
func (s *Sink) Check(ctx context.Context, c *pipeline.Checkup) {
	c.Failed(s.withSession(ctx, func(session *wire.Session) error {
		if err := checkServer(ctx, session, c); err != nil {
			return err
		}
		version, err := ledger.Version(ctx, session)
		if err == nil {
			err = checkLedger(ctx, session, c, version)
		}
		c.Failed(wire.WithRemedy(err))
		for _, m := range s.tables.Mirrors {
			m.Check(ctx, session, c, version)
			for _, t := range indexedTables(m) {
				t.Check(ctx, session, c)
			}
		}
		if len(s.targetsWithTables()) > 0 {
			return staging.CheckPrivilege(ctx, session)
		}
		return nil
	}))
	s.checkViews(ctx, c)
}

func checkServer(ctx context.Context, s *wire.Session, c *pipeline.Checkup) error {
	rows, err := s.Query(ctx, inspectServer)
	if err != nil {
		return err
	}
	row := rows[0]
	c.OK(fmt.Sprintf("Postgres %s, database %s, user %s", row[0], row[1], row[2]))
	if wire.IsTrue(row[3]) {
		c.Failed(wire.Refused(errors.New("the connection is read-only"), wire.RemedyPrimary+", and leave default_transaction_read_only off"))
	}
	if encoding := string(row[4]); encoding != "UTF8" {
		c.Warn("the database's encoding is "+encoding+", which may not hold every document's text", "Use a database that was created with encoding UTF8")
	}
	return nil
}

func checkLedger(ctx context.Context, s *wire.Session, c *pipeline.Checkup, version int) error {
	var mayCreate wire.Result
	var lacking []string
	err := s.Exec(ctx, wire.SQL(wire.MayCreate, wire.Text("tidemark")).Into(&mayCreate), wire.SQL(ledgerPrivileges).Each(func(row wire.Row) {
		if len(row[1]) > 0 {
			lacking = append(lacking, fmt.Sprintf("%s on %s", row[1], row[0]))
		}
	}))
	switch behind := version < migrations.Latest(); {
	case err != nil:
		return err
	case behind && !wire.IsTrue(mayCreate[0][0]):
		return wire.NoPrivilege(errors.New("the schema tidemark must be created or upgraded, and the user may not do that"))
	case len(lacking) > 0:
		return wire.NoPrivilege(fmt.Errorf("the user lacks %s", strings.Join(lacking, "; ")))
	case behind:
		c.OK("the schema tidemark will be created or upgraded")
	default:
		c.OK("the schema tidemark is up to date")
	}
	return nil
}
