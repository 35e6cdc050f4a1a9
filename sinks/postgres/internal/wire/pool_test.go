package wire

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/recovery"
)

// fakePool returns a pool of one connection, to a server in memory that reports these parameters and runs nothing.
func fakePool(t *testing.T, parameters map[string]string) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig("postgres://user@127.0.0.1/shop?sslmode=disable&pool_max_conns=1")
	if err != nil {
		t.Fatal(err)
	}
	config.ConnConfig.DialFunc = func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go serveFake(server, parameters)
		return client, nil
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

func serveFake(conn net.Conn, parameters map[string]string) {
	defer conn.Close() //nolint:errcheck // the client has gone
	backend := pgproto3.NewBackend(conn, conn)
	_, err := backend.ReceiveStartupMessage()
	backend.Send(&pgproto3.AuthenticationOk{})
	for name, value := range parameters {
		backend.Send(&pgproto3.ParameterStatus{Name: name, Value: value})
	}
	for err == nil { // The only requests are pings.
		backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		if backend.Flush() != nil {
			return
		}
		var request pgproto3.FrontendMessage
		request, err = backend.Receive()
		if _, leaving := request.(*pgproto3.Terminate); leaving {
			return
		}
	}
}

func wantFault(t *testing.T, err error, cause recovery.Cause, text string) {
	t.Helper()
	if fault, ok := errors.AsType[*recovery.Fault](err); !ok || fault.Cause != cause || !strings.Contains(fault.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, cause, text)
	}
}

func TestUnsupportedServerIsRefused(t *testing.T) {
	for want, parameters := range map[string]map[string]string{
		"is Postgres 13": {"server_version": "13.14 (Debian 13.14-1.pgdg120+2)"},
		"is Postgres 8":  {"server_version": "8.0.2"}, // Redshift
		"is CockroachDB": {"server_version": "18.0.0", "crdb_version": "CockroachDB CCL v25.1.0"},
	} {
		_, err := NewPool(fakePool(t, parameters)).Acquire(t.Context())
		wantFault(t, err, recovery.SinkRefused, want)
	}
	for _, version := range []string{"14.0", "19beta1"} {
		c, err := NewPool(fakePool(t, map[string]string{"server_version": version})).Acquire(t.Context())
		if err != nil {
			t.Fatalf("Postgres %s: %v", version, err)
		}
		c.Release(nil)
	}
}

func TestPoolThatOthersHaveUsedUpIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		given := fakePool(t, nil)
		programs, err := given.Acquire(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer programs.Release()
		_, err = NewPool(given).Acquire(t.Context())
		wantFault(t, err, recovery.SinkFailed, "all 1 connections of the pool are in use outside the sink")
	})
}

func TestCallWaitsForTheSinksOwnSlowCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(fakePool(t, nil))
		slow, err := pool.Acquire(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(time.Minute+time.Second, func() { slow.Release(nil) })
		next, err := pool.Acquire(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		next.Release(nil)
	})
}
