//go:build soak

package postgres_test

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

func TestSoakAnIndexBuildGivesUpADeadConnection(t *testing.T) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	link, err := faultnet.NewPostgres(pg.URL())
	check(t, err)
	pool, err := pgxpool.New(context.WithoutCancel(t.Context()), link.URL())
	check(t, err)
	defer pool.Close()
	defer link.Close()
	r := &harness{T: t, pool: pg.Pool()}
	r.must(r.prepare(indexed()))

	r.sink = postgres.New(pool, indexed(mapping.Index{"n"}))
	link.SilenceAfter("create index concurrently")
	if err := r.buildIndexes(); err == nil || !strings.Contains(err.Error(), "shows no work") {
		t.Fatalf("a build on a dead connection gives %v", err)
	}
	link.Heal()
	r.must(r.buildIndexes())
	r.want(allIndexes, "orders:btree(n)")
}
