package integration

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// testPoolConns is a floor under pgx's default, which on a small machine is too
// few for a test that holds transactions open while it looks at the tables.
const testPoolConns = 16

// Postgres is an empty Postgres database for one test. A method that cannot do
// its job fails that test, so call them from the test's goroutine.
type Postgres struct {
	t      testing.TB
	url    string
	pool   *pgxpool.Pool
	server *servers.Postgres // nil if named in the environment
}

// StartPostgres starts a server, installing Postgres if need be, and removes it
// when the test ends.
//
// If TIDEMARK_TEST_POSTGRES_URL is set, it creates a database on that server
// and drops it when the test ends. Links work there, but Crash fails the test.
func StartPostgres(t testing.TB, opts ...Option) *Postgres {
	t.Helper()
	settings, err := postgresKind.settings(opts)
	if err != nil {
		t.Fatal(err)
	}
	pg := &Postgres{t: t}
	if settings.externalURL != "" {
		must(t, "create a database on "+postgresKind.env, func(ctx context.Context) error {
			return pg.createDatabase(ctx, settings.externalURL)
		})
	} else {
		pg.server, err = servers.StartPostgres(t.Context(), settings.postgres)
		if err != nil {
			t.Fatalf("start Postgres: %v", err)
		}
		cleanUp(t, "remove Postgres", func(context.Context) error { return pg.server.Close() })
		pg.url = pg.server.URL()
	}
	must(t, "connect to Postgres", pg.connect)
	return pg
}

func (pg *Postgres) createDatabase(ctx context.Context, serverURL string) error {
	u, err := url.Parse(serverURL)
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") || u.Query().Has("dbname") {
		return errors.New("want a URL such as postgres://user:password@host/database")
	}
	execute := func(ctx context.Context, sql string) error {
		conn, err := pgx.Connect(ctx, serverURL)
		if err != nil {
			return err
		}
		_, err = conn.Exec(ctx, sql)
		return errors.Join(err, conn.Close(ctx))
	}
	name := freshDatabaseName()
	if err := execute(ctx, "create database "+name+" template template0 encoding 'UTF8'"); err != nil {
		return err
	}
	cleanUp(pg.t, "drop the database "+name, func(ctx context.Context) error {
		return execute(ctx, "drop database "+name+" with (force)")
	})
	u.Path = "/" + name
	pg.url = u.String()
	return nil
}

func (pg *Postgres) connect(ctx context.Context) error {
	config, err := pgxpool.ParseConfig(pg.url)
	if err != nil {
		return err
	}
	config.MaxConns = max(config.MaxConns, testPoolConns)
	pg.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return err
	}
	cleanUp(pg.t, "close the Postgres pool", pg.closePool)
	return pg.pool.Ping(ctx)
}

// closePool has a limit because Close waits for ever for a connection that a
// failed test never gave back.
func (pg *Postgres) closePool(ctx context.Context) error {
	closed := make(chan struct{})
	go func() {
		pg.pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%d of its connections are still in use", pg.pool.Stat().AcquiredConns())
	}
}

// URL connects to the database. It stays valid across Crash and Restart.
func (pg *Postgres) URL() string { return pg.url }

// Pool returns a pool that is open until the test ends.
func (pg *Postgres) Pool() *pgxpool.Pool { return pg.pool }

// Link opens a new link to the database. The link's URL turns TLS off.
func (pg *Postgres) Link() *PostgresLink {
	pg.t.Helper()
	link, err := faultnet.NewPostgres(pg.url)
	if err != nil {
		pg.t.Fatal(err)
	}
	pg.t.Cleanup(link.Close)
	return &PostgresLink{Link: &Link{link.Link}, postgres: link}
}

// PgBouncer starts a real PgBouncer in transaction mode, installing it if need be,
// and returns the URL that leads through it. It carries no prepared statements,
// and wipes the server's session after every transaction.
func (pg *Postgres) PgBouncer() string {
	pg.t.Helper()
	bouncer, err := servers.StartPgBouncer(pg.t.Context(), pg.url)
	if err != nil {
		pg.t.Fatalf("start PgBouncer: %v", err)
	}
	cleanUp(pg.t, "remove PgBouncer", func(context.Context) error { return bouncer.Close() })
	return bouncer.URL()
}

// Crash kills all the server's processes with SIGKILL. What was committed is
// there again after Restart.
func (pg *Postgres) Crash() {
	pg.t.Helper()
	must(pg.t, "crash Postgres", pg.crash)
}

// Restart starts the server after Crash, and waits until it has recovered and
// Pool works again.
func (pg *Postgres) Restart() {
	pg.t.Helper()
	must(pg.t, "restart Postgres", pg.restart)
}

func (pg *Postgres) crash(ctx context.Context) error {
	if pg.server == nil {
		return postgresKind.errExternal("this fault")
	}
	return pg.server.Crash(ctx)
}

func (pg *Postgres) restart(ctx context.Context) error {
	if pg.server == nil {
		return postgresKind.errExternal("this fault")
	}
	pg.pool.Reset() // its idle connections died with the server
	return pg.server.Restart(ctx)
}
