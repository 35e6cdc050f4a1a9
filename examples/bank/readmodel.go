package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/dispatch"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

var byAccount = postgres.EventLog("aggregateId", "version")

var balances = postgres.Fold("events", pgx.Identifier{"balances"}, apply, byAccount)

// statements has each version of the statement. The second shows deposits and withdrawals apart.
var statements = map[int]postgres.Projector{
	1: postgres.Project("events", addToStatement[postgres.Tx](upsertNet), byAccount, postgres.Named("statement"), postgres.Version(1),
		postgres.Tables(`create table statement (account text, month date, cents bigint not null, primary key (account, month))`)),
	2: postgres.Project("events", addToStatement[postgres.Tx](upsertApart), byAccount, postgres.Named("statement"), postgres.Version(2),
		postgres.Tables(`create table statement (account text, month date, cents numeric not null,
			deposited numeric not null, withdrawn numeric not null, primary key (account, month))`)),
}

// Both statements take the account, the first day of the month, and the cents, which are negative for a withdrawal.
const (
	upsertNet = `insert into statement as s values ($1, $2, $3)
		on conflict (account, month) do update set cents = s.cents + excluded.cents`
	upsertApart = `insert into statement as s values ($1, $2, $3::bigint, greatest($3, 0), greatest(-$3, 0))
		on conflict (account, month) do update
		set cents = s.cents + excluded.cents, deposited = s.deposited + excluded.deposited, withdrawn = s.withdrawn + excluded.withdrawn`
)

// executor is what the projector needs of a postgres.Tx, so that a test can give it something else.
type executor interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
}

func addToStatement[Tx executor](upsert string) func(context.Context, Tx, pipeline.Change[bson.Raw]) error {
	add := func(sign int64) func(context.Context, Tx, pipeline.Change[Moved]) error {
		return func(ctx context.Context, tx Tx, c pipeline.Change[Moved]) error {
			e := c.Document
			_, err := tx.Exec(ctx, upsert, e.Account, e.At.UTC().Format("2006-01")+"-01", sign*e.Cents)
			return err
		}
	}
	return dispatch.Project(dispatch.Rule{Ignore: []string{typeOpened}},
		dispatch.ProjectCase(typeDeposited, add(+1)),
		dispatch.ProjectCase(typeWithdrawn, add(-1)),
	)
}
