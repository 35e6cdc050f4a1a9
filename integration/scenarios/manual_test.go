package scenarios

import (
	"errors"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// This test runs the README's configuration, its second block of commands and its query.
func TestReadmeGetsToAFirstRow(t *testing.T) {
	e, _ := newEnv(t)
	enter, _ := e.shellFor("README.md")
	lines := strings.Split(e.codeBlocks("README.md", "sh")[1], "\n")
	run := enter(lines[0])
	e.awaitStatus("the stream to start", func(s status) bool { return s.State == "running" })
	e.insertInto("orders", bson.M{"_id": 1, "total": 42})
	integration.Eventually(t, "the first row", func() error {
		var id, total string
		err := e.pg.Pool().QueryRow(t.Context(), e.codeBlocks("README.md", "sql")[0]).Scan(&id, &total)
		if err == nil && (id != "1" || total != "42") {
			t.Fatalf("the row is %s, %s", id, total)
		}
		return err
	})
	integration.Eventually(t, "the copy to end", func() error {
		status := enter(lines[1])
		e.awaitExit(status, 0)
		e.wantText(status.Output(), "shop/readmodel")
		if !strings.Contains(status.Output(), "running") {
			return errors.New(status.Output())
		}
		return nil
	})
	e.stop(run)
}

// This test runs the example that has every key.
func TestConfigurationPageRuns(t *testing.T) {
	e, _ := newEnv(t)
	enter, _ := e.shellFor("docs/configuration.md", "MASK_KEY=pepper")
	enter("bin/tidemark run")
	integration.Eventually(t, "a checkpoint", func() error {
		var state string
		return e.pg.Pool().QueryRow(t.Context(), `select state::text from tidemark.lanes limit 1`).Scan(&state)
	})
	e.insertOrder(1)
	e.awaitMirror(e.orders, "sales.purchases")
}
