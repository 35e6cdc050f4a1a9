package integration

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// appliedTable is the table of the changes that took effect. Its rows are numbered as they are written,
// which within a lane is the order in which they commit.
type appliedTable struct {
	pool  *pgxpool.Pool
	table string
}

// newAppliedTable uses a schema of its own, to stay out of the way of the scenario's tables.
func newAppliedTable(ctx context.Context, pool *pgxpool.Pool) (*appliedTable, error) {
	schema := freshDatabaseName()
	r := &appliedTable{pool: pool, table: schema + ".changes"}
	_, err := pool.Exec(ctx, `create schema `+schema+`; create table `+r.table+` (
    n bigint generated always as identity primary key, process text not null,
    target text not null, collection text not null, key text not null, id bytea not null,
    op text not null, at bigint not null, content bigint not null)`)
	if err != nil {
		return nil, fmt.Errorf("create the record of changes: %w", err)
	}
	return r, nil
}

// recorders returns the projectors that keep the record. Given last, they run after the scenario's
// own have had the change, and in the source's order across collections.
func (run *failoverRun) recorders(by *runner) (recorders []postgres.Projector) {
	for _, t := range run.scenario.recordedTargets() {
		var options []postgres.ProjectorOption
		if t.named {
			options = append(options, postgres.Named(t.target))
		}
		recorders = append(recorders, postgres.Project(t.collection, run.recorder(by, t.target), options...))
	}
	return recorders
}

func (run *failoverRun) recorder(by *runner, target string) func(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error {
	insert := `insert into ` + run.applied.table + ` (process, target, collection, key, id, op, at, content) values ($1, $2, $3, $4, $5, $6, $7, $8)`
	return func(ctx context.Context, tx postgres.Tx, applied pipeline.Change[bson.Raw]) error {
		var document, updated bson.Raw
		if applied.Document != nil {
			document = *applied.Document
		}
		if applied.Delta != nil {
			updated = applied.Delta.Updated
		}
		c := newChange(applied.Namespace.Collection, applied.Key, applied.Op, applied.ClusterTime, document, updated)
		c.target = target
		id := append([]byte{byte(applied.ID.Type)}, applied.ID.Value...)
		if _, err := tx.Exec(ctx, insert, by.name, target, c.collection, c.key, id, string(c.op), int64(c.at), c.content); err != nil {
			return err
		}
		run.gate.pass(by, c, run.copying())
		return nil
	}
}

func (r *appliedTable) read(ctx context.Context) ([]change, error) {
	rows, _ := r.pool.Query(ctx, `select target, collection, key, op, at, content from `+r.table+` order by n`) // rows has the error
	changes, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (c change, err error) {
		err = row.Scan(&c.target, &c.collection, &c.key, &c.op, &c.at, &c.content)
		return c, err
	})
	if err != nil {
		return nil, fmt.Errorf("read the record of changes: %w", err)
	}
	return changes, nil
}

// awaitCommit waits until one of the runners has committed more changes.
func (run *failoverRun) awaitCommit(ctx context.Context, by ...*runner) error {
	var names []string
	for _, c := range by {
		names = append(names, c.name)
	}
	first := -1
	return run.await(ctx, "changes to commit", func() bool {
		var count int
		if run.applied.pool.QueryRow(ctx, `select count(*) from `+run.applied.table+` where process = any($1)`, names).Scan(&count) != nil {
			return false
		}
		if first < 0 {
			first = count
		}
		return count > first
	})
}
