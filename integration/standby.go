package integration

import (
	"context"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// PostgresStandby is a read-only server that streams the changes of a [Postgres].
type PostgresStandby struct{ server *servers.Postgres }

// StartStandby starts a standby of the server, and removes it when the test ends.
// [PostgresLink.LeadTo] sends a link's clients there.
func (pg *Postgres) StartStandby() (standby *PostgresStandby) {
	pg.t.Helper()
	must(pg.t, "start a standby", func(ctx context.Context) (err error) {
		standby, err = pg.startStandby(ctx)
		return err
	})
	return standby
}

func (pg *Postgres) startStandby(ctx context.Context) (*PostgresStandby, error) {
	if pg.server == nil {
		return nil, postgresKind.errExternal("a standby")
	}
	server, err := pg.server.StartStandby(ctx)
	if err != nil {
		return nil, err
	}
	cleanUp(pg.t, "remove the standby", func(context.Context) error { return server.Close() })
	return &PostgresStandby{server}, nil
}

// URL connects to the database on the standby.
func (s *PostgresStandby) URL() string { return s.server.URL() }
