package scenarios

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// blocks returns a page's code blocks in one language.
func (w *world) blocks(page, language string) []string {
	w.t.Helper()
	text, err := os.ReadFile(filepath.Join("../..", page))
	w.must(err)
	var all []string
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		all = append(all, match[1])
	}
	return all
}

// terminal returns a function that starts a line of shell in a folder that has bin/tidemark, and the
// page's first configuration with the test's own database in it.
func (w *world) terminal(page string, env ...string) (enter func(line string) *integration.Process, dir string) {
	w.t.Helper()
	dir = w.t.TempDir()
	text := strings.Replace(w.blocks(page, "yaml")[0], "database: shop", "database: "+w.db.Name(), 1)
	if len(env) > 0 { // a broker may be shared
		text = strings.Replace(text, "name: shop", "name: "+w.db.Name(), 1)
	}
	w.must(os.WriteFile(filepath.Join(dir, "tidemark.yaml"), []byte(text), 0o600))
	w.must(os.Symlink(filepath.Dir(binary), filepath.Join(dir, "bin")))
	return func(line string) *integration.Process {
		cmd := exec.Command("sh", "-c", "exec "+line)
		cmd.Dir = dir
		cmd.Env = append(append(os.Environ(), env...), raceSettings, "MONGODB_URL="+w.file.MongoURL, "POSTGRES_URL="+w.file.PostgresURL)
		return integration.StartProcess(w.t, cmd)
	}, dir
}

func TestReadmeGetsToAFirstRow(t *testing.T) {
	w, _ := newWorld(t)
	enter, _ := w.terminal("README.md")
	lines := strings.Split(w.blocks("README.md", "sh")[1], "\n")
	run := enter(lines[0])
	run.WaitForOutput("ready")
	_, err := w.orders.InsertOne(t.Context(), bson.M{"_id": 1, "total": 42})
	w.must(err)
	integration.Eventually(t, "the first row", func() error {
		var id, total string
		err := w.pg.Pool().QueryRow(t.Context(), w.blocks("README.md", "sql")[0]).Scan(&id, &total)
		if err == nil && (id != "1" || total != "42") {
			t.Fatalf("the row is %s, %s", id, total)
		}
		return err
	})
	integration.Eventually(t, "the copy to end", func() error {
		status := enter(lines[1])
		w.wantExit(status, status.Wait(), 0)
		w.wantText(status.Output(), "shop/readmodel")
		if !strings.Contains(status.Output(), "running") {
			return errors.New(status.Output())
		}
		return nil
	})
	w.stop(run)
}

func TestConfigurationPageRuns(t *testing.T) {
	w, _ := newWorld(t)
	enter, _ := w.terminal("docs/configuration.md", "MASK_KEY=pepper")
	enter("bin/tidemark run").WaitForOutput("ready")
	w.insertOne(1)
	w.awaitMirror(w.orders, "sales.purchases")
}
