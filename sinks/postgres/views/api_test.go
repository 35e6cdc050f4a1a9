package views_test

import (
	"errors"
	"log/slog"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestOnlyThisPackageLinksTheParser(t *testing.T) {
	const module = "github.com/tidemark-cdc/tidemark/"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`,
		module+"pipeline", module+"monitor", module+"integration", module+"sinks/...", module+"sources/...").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	var linking []string
	for line := range strings.Lines(string(out)) {
		name, imports, _ := strings.Cut(line, " ")
		if !strings.Contains(name, "/internal/") && (strings.Contains(imports, "go-pgquery") || strings.Contains(imports, "pg_query_go")) {
			linking = append(linking, name)
		}
	}
	if !slices.Equal(linking, []string{module + "sinks/postgres/views"}) {
		t.Errorf("these packages link the parser: %s", linking)
	}
}

func describe(query string, options ...views.Option) pipeline.View {
	return postgres.New(nil, views.New(pgx.Identifier{"v"}, query, options...)).Views()[0]
}

func TestOnlyWhatChangesTheRowsIsPartOfTheMapping(t *testing.T) {
	const query = "select id from orders"
	plain, full := describe(query), describe(query, views.FullRefresh())
	if describe(" "+query+"\n", views.Index("id")).Mapping != plain.Mapping || describe(query, views.FullRefresh(), views.Every(time.Hour)).Mapping != full.Mapping {
		t.Error("an index, Every or the space around the query has changed the mapping")
	}
	for what, other := range map[string]pipeline.View{"query": describe(query + " o"), "key": describe(query, views.Key("id")), "refresh": full} {
		if other.Mapping == plain.Mapping {
			t.Errorf("another %s has the same mapping", what)
		}
	}
	if full.Every != 10*time.Second || describe(query, views.Version(2)).Version != 2 {
		t.Errorf("got %+v", full)
	}
}

func TestWrongOptionsAreRefused(t *testing.T) {
	name := pgx.Identifier{"v"}
	for want, view := range map[string]postgres.Projector{
		"query is empty":            views.New(name, " "),
		"Every without FullRefresh": views.New(name, "select 1", views.Every(time.Second)),
		"Every is below zero":       views.New(name, "select 1", views.FullRefresh(), views.Every(-1)),
		"Version is below zero":     views.New(name, "select 1", views.Version(-1)),
		"has no column":             views.New(name, "select 1", views.Index()),
	} {
		err := postgres.New(nil, view).Prepare(t.Context())
		if fault, ok := errors.AsType[*recovery.Fault](err); !ok || fault.Cause != recovery.Misconfigured || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheExampleRuns(t *testing.T) {
	t.Parallel()
	ctx, db, pool := t.Context(), integration.StartReplicaSet(t).Database(), integration.StartPostgres(t).Pool()
	for i, want := range []int{5, 10} {
		if _, err := db.Collection("orders").InsertOne(ctx, bson.M{"_id": i, "customer": "ada", "total": 5}); err != nil {
			t.Fatal(err)
		}
		err := pipeline.Run(ctx, "shop", mongodb.Watch(db), newSpendingSink(pool), pipeline.Once(), pipeline.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			t.Fatal(err)
		}
		var total int
		if err := pool.QueryRow(ctx, `select total from spending where customer = 'ada'`).Scan(&total); err != nil || total != want {
			t.Fatalf("got %d, %v; want %d", total, err, want)
		}
	}
}
