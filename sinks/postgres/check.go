package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tidemark-cdc/tidemark/migrations"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/ledger"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/internal/wire"
)

const (
	oldestVersion = 14

	inspectServer = `
select current_setting('server_version_num')::integer / 10000, current_database(), current_user,
       current_setting('transaction_read_only')::boolean, current_setting('server_encoding')`

	ledgerPrivileges = wire.Privileges + `relnamespace = to_regnamespace('tidemark') and relkind = 'r' and relname <> 'migrations' order by relname`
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
		}
		return nil
	}))
}

func checkServer(ctx context.Context, s *wire.Session, c *pipeline.Checkup) error {
	rows, err := s.Query(ctx, inspectServer)
	if err != nil {
		return err
	}
	row := rows[0]
	if wire.Int(row[0]) < oldestVersion {
		return wire.Refused(fmt.Errorf("the server is Postgres %s", row[0]), "Upgrade it to 14 or later")
	}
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
