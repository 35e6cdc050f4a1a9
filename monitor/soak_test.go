//go:build soak

package monitor

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/hooks"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestSoakPrometheusEvaluatesTheRulesAndTheDashboard(t *testing.T) {
	t.Parallel()
	m := everything(t)
	scraped := httptest.NewServer(m)
	t.Cleanup(scraped.Close)
	program, err := servers.Find(t.Context(), "prometheus", "")
	must := (&site{t: t}).must
	must(err)
	dir := t.TempDir()
	alerts, err := filepath.Abs("../deploy/prometheus-alerts.yaml")
	must(err)
	must(os.WriteFile(filepath.Join(dir, "config.yaml"), fmt.Appendf(nil, `{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [%q],
  scrape_configs: [{job_name: tidemark, static_configs: [{targets: [%q]}]}]}`, alerts, scraped.Listener.Addr()), 0o600))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	must(free.Close())
	integration.StartProcess(t, exec.Command(program, "--config.file", filepath.Join(dir, "config.yaml"), "--storage.tsdb.path", dir,
		"--web.listen-address", free.Addr().String()))

	query := func(expr, want string) {
		t.Helper()
		integration.Eventually(t, expr, func() error {
			response, err := http.Get("http://" + free.Addr().String() + "/api/v1/query?query=" + url.QueryEscape(expr))
			if err != nil {
				return err
			}
			defer response.Body.Close() //nolint:errcheck // it was only read
			if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), want) {
				return fmt.Errorf("%s is not in %s", want, body)
			}
			return nil
		})
	}
	query(`ALERTS{alertname="TidemarkGap"}`, "firing")
	query(`count(ALERTS) == 2 and on () ALERTS{alertname="TidemarkParkedEvents"}`, `"2"`)
	for _, target := range targets(t) {
		want := `"stream":"s"`
		if strings.HasSuffix(target.Expr, "> 0") {
			want = `"success"`
		}
		query(strings.NewReplacer("$stream", ".+", "$__rate_interval", "1m").Replace(target.Expr), want)
	}
	m.streams["s"].ended(hooks.Failure{Cause: recovery.BadEvent}, true)
	query(`ALERTS{alertname="TidemarkHalted", cause="bad-event"}`, "firing")
	scraped.Close()
	query(`ALERTS{alertname="TidemarkNoHolder", stream="s"}`, "pending")
	query(`ALERTS{alertname="TidemarkAbsent"}`, "pending")
}

// These take the real 30 to 45 seconds, which the other tests pass on fake time.
func TestSoakEachBlockSaysOnWhat(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, err := s.pg.Pool().Exec(t.Context(), `create table totals (n int)`)
	s.must(err)
	rival, err := s.pg.Pool().Begin(t.Context())
	s.must(err)
	defer rival.Rollback(t.Context()) //nolint:errcheck // for a failure of the test
	_, err = rival.Exec(t.Context(), `lock totals`)
	s.must(err)

	hang, unblock := context.WithCancel(t.Context())
	start := func(name string, project func(context.Context, postgres.Tx) error) *node {
		n := s.start(10*time.Second, func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error { return project(ctx, tx) }, name)
		s.awaitWell(n, 1)
		return n
	}
	exec := func(statement string) func(context.Context, postgres.Tx) error {
		return func(ctx context.Context, tx postgres.Tx) error { _, err := tx.Exec(ctx, statement); return err }
	}
	nodes := map[string]*node{
		fmt.Sprint("lock on totals, behind Postgres backend ", rival.Conn().PgConn().PID()): start("lock", exec(`insert into totals values (1)`)),
		"its projector has not returned": start("hung", func(context.Context, postgres.Tx) error { <-hang.Done(); return nil }),
		"keeps sending statements": start("loop", func(ctx context.Context, tx postgres.Tx) (err error) {
			for hang.Err() == nil && err == nil {
				err = exec(`select pg_sleep(0.5)`)(ctx, tx)
			}
			return err
		}),
	}
	deadSource, deadSink := start("source", exec(`select`)), start("sink", exec(`select`))
	nodes["the source stopped answering"], nodes["the sink stopped answering"] = deadSource, deadSink
	deadSource.toMongoDB.Stall()
	deadSink.toPostgres.Stall()
	s.write()
	for want, n := range nodes {
		s.await(n, roleHolder, pipeline.StateBlocked, "stuck")
		if runbook := n.views()[0].Runbook; !strings.Contains(runbook, want) {
			t.Errorf("%q is not in %s", want, runbook)
		}
	}
	unblock()
	s.must(rival.Rollback(t.Context()))
	deadSource.toMongoDB.Heal()
	deadSink.toPostgres.Heal()
	for _, n := range nodes {
		s.awaitWell(n, 1)
	}
}

func TestSoakMongosGivesNoOldestEntry(t *testing.T) {
	t.Parallel()
	source := mongodb.Watch(integration.StartShardedCluster(t, integration.Shards(1)).Database())
	feed, err := source.Feed(pipeline.Request{Stream: "s", Needs: []pipeline.Need{{Collection: "orders"}}})
	if err != nil {
		t.Fatal(err)
	}
	if oldest, err := feed.(pipeline.OldestReader).Oldest(t.Context()); oldest != 0 || err != nil {
		t.Errorf("Oldest = %v, %v", oldest, err)
	}
}
