package scenarios

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// This test runs the README's configuration, its second block of commands and its query, and then kills the process as it says.
func TestReadmeGetsToAFirstRow(t *testing.T) {
	e, _ := newEnv(t)
	enter, _ := e.shellFor("README.md")
	lines := strings.Split(e.codeBlocks("README.md", "sh")[1], "\n")
	query, shown, _ := strings.Cut(e.codeBlocks("README.md", "sql")[0], "--")
	awaitRevenue := func(want string) {
		integration.Eventually(t, "the revenue "+want, func() error {
			var country string
			var orders, total string
			err := e.pg.Pool().QueryRow(t.Context(), query).Scan(&country, &orders, &total)
			if err == nil && country+", "+orders+", "+total != want {
				return fmt.Errorf("it is %s, %s, %s", country, orders, total)
			}
			return err
		})
	}
	run := enter(lines[0])
	e.awaitStatus("the stream to start", func(s status) bool { return s.State == "running" })
	e.insertInto("customers", bson.M{"_id": 7, "country": "FR"})
	e.insertInto("orders", bson.M{"_id": 1, "customer": 7, "total": 42})
	awaitRevenue(strings.TrimSpace(shown))

	run.Kill()
	e.insertInto("orders", bson.M{"_id": 2, "customer": 7, "total": 8})
	e.update(e.db.Collection("customers"), 7, bson.M{"$set": bson.M{"country": "DE"}})
	run = enter(lines[0])
	awaitRevenue("DE, 2, 50")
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
