// Bank is an event store in MongoDB with two read models in Postgres: the table balances, which folds each account's
// events, and the table statement, which has a row for each account and month.
//
//	export MONGODB_URL=mongodb://localhost/ POSTGRES_URL=postgres://localhost/bank
//	go run ./examples/bank project &
//
//	go run ./examples/bank open ada Ada
//	go run ./examples/bank deposit ada 500
//	go run ./examples/bank withdraw ada 120
//	psql "$POSTGRES_URL" -c 'table balances' -c 'table statement'
//
// Start "go run ./examples/bank -statement 2 project" and stop the first process. The new one fills a new statement
// table, and readers see the old one until that is complete. Set MONGODB_DATABASE to use a database other than bank.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func main() {
	version := flag.Int("statement", 1, "the version of the statement table, 1 or 2")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *version, flag.Args())
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

var errUsage = errors.New("expected one of: project; open ACCOUNT OWNER; deposit ACCOUNT CENTS; withdraw ACCOUNT CENTS")

func run(ctx context.Context, version int, args []string) error {
	client, err := mongo.Connect(options.Client().ApplyURI(os.Getenv("MONGODB_URL")))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	bank := client.Database(cmp.Or(os.Getenv("MONGODB_DATABASE"), "bank"))
	events := newStore(bank)
	if err := events.prepare(ctx); err != nil {
		return err
	}
	switch {
	case len(args) == 1 && args[0] == "project":
		return project(ctx, bank, version)
	case len(args) != 3:
		return errUsage
	case args[0] == "open":
		return events.open(ctx, args[1], args[2])
	}
	eventType := map[string]string{"deposit": typeDeposited, "withdraw": typeWithdrawn}[args[0]]
	cents, err := strconv.ParseInt(args[2], 10, 64)
	if eventType == "" || err != nil {
		return errUsage
	}
	return events.move(ctx, args[1], eventType, cents)
}

func project(ctx context.Context, bank *mongo.Database, version int) error {
	statement, known := statements[version]
	if !known {
		return fmt.Errorf("the statement has no version %d", version)
	}
	pool, err := pgxpool.New(ctx, os.Getenv("POSTGRES_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	return pipeline.Run(ctx, "bank", mongodb.Watch(bank), postgres.New(pool, balances, statement),
		pipeline.WithLanes(4), pipeline.WithPolicy(recovery.Policy{OnMappingChange: recovery.Rebuild, OnBadEvent: recovery.Park}))
}
