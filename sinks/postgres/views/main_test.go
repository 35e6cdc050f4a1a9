package views_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// shared is the Postgres of all rigs. Starting a server, and reading the catalog on new connections, would take longer than
// most of their cases.
var shared struct {
	pool, admin *pgxpool.Pool
}

func TestMain(m *testing.M) {
	if err := runWithPostgres(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithPostgres(m *testing.M) error {
	ctx := context.Background()
	server, err := servers.StartPostgres(ctx, servers.PostgresOptions{})
	if err != nil {
		return fmt.Errorf("start Postgres: %w", err)
	}
	defer func() { _ = server.Close() }()
	for _, pool := range []**pgxpool.Pool{&shared.pool, &shared.admin} {
		*pool, err = pgxpool.New(ctx, server.URL())
		if err != nil {
			return fmt.Errorf("connect to Postgres: %w", err)
		}
	}
	m.Run() // the process exits with its result when TestMain returns
	return nil
}
