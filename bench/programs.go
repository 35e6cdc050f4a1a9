package main

import (
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// program uses tidemark as a library. A case measures it by starting this binary with its name and a database's.
type program func(ctx context.Context, db *mongo.Database, sink func(postgres.Projector) *postgres.Sink) error

var programs = map[string]program{replayProgram: replayThroughFold, discardProgram: discardChanges}

// main returns an exit code.
func (p program) main(database string) int {
	if err := p.run(context.Background(), database); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return exitFailed
	}
	return 0
}

func (p program) run(ctx context.Context, database string) error {
	client, err := mongo.Connect(options.Client().ApplyURI(os.Getenv("MONGODB_URL")))
	if err != nil {
		return err
	}
	pool, err := pgxpool.New(ctx, os.Getenv("POSTGRES_URL"))
	if err != nil {
		return err
	}
	return p(ctx, client.Database(database), func(projector postgres.Projector) *postgres.Sink { return postgres.New(pool, projector) })
}
