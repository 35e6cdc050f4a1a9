package integration

import (
	"context"
	"errors"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// ownServers keeps a test of faults off the servers named in the environment.
func ownServers(t *testing.T) {
	t.Helper()
	for _, kind := range []serverKind{replicaSetKind, clusterKind, postgresKind, kafkaKind} {
		t.Setenv(kind.env, "")
	}
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func dialPostgres(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	noError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func execSQL(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql)
	noError(t, err)
}

func countOf(t *testing.T, pg *Postgres, from string) (n int) {
	t.Helper()
	noError(t, pg.Pool().QueryRow(t.Context(), "select count(*) from "+from).Scan(&n))
	return n
}

func TestPostgresCrashKeepsCommitsAndDropsOpenTransactions(t *testing.T) {
	ownServers(t)
	pg := StartPostgres(t)
	conn := dialPostgres(t, pg.URL())
	execSQL(t, conn, "create table kept (n int); create unlogged table volatile as select 1")
	for round := 1; round <= 2; round++ {
		execSQL(t, conn, "insert into kept select generate_series(1, 500)")
		execSQL(t, conn, "begin; insert into kept values (0)")

		pg.Crash()
		if _, err := conn.Exec(t.Context(), "commit"); err == nil {
			t.Fatal("a session survived the crash")
		}
		if pg.Pool().Ping(t.Context()) == nil {
			t.Fatal("the server answers after the crash")
		}
		pg.Restart()

		if n := countOf(t, pg, "kept"); n != 500*round {
			t.Fatalf("%d rows after crash %d, want %d", n, round, 500*round)
		}
		conn = dialPostgres(t, pg.URL())
	}
	if countOf(t, pg, "volatile") != 0 {
		t.Error("an unlogged table kept its row, so the server went through no crash recovery")
	}
}

func TestPostgresRefusesAWrongPassword(t *testing.T) {
	ownServers(t)
	u, err := url.Parse(StartPostgres(t).URL())
	noError(t, err)
	u.User = url.UserPassword(u.User.Username(), "wrong")
	_, err = pgx.Connect(t.Context(), u.String())
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != "28P01" {
		t.Fatalf("got %v, want invalid_password", err)
	}
}
