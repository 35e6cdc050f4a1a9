package migrations_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/tidemark-cdc/tidemark/migrations"
)

// An administrator can create or upgrade the schema tidemark before the stream starts.
func ExampleScript() {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, "postgres://admin@localhost/shop")
	if err != nil {
		log.Fatal(err)
	}
	// The simple protocol runs all of the script's statements in one transaction.
	if _, err := conn.Exec(ctx, migrations.Script(), pgx.QueryExecModeSimpleProtocol); err != nil {
		log.Fatal(err)
	}
}
