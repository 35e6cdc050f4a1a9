package scenarios

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
)

// runFile runs a command on a configuration that is given as text, and returns its output.
func (w *world) runFile(text string, code int, args ...string) string {
	w.t.Helper()
	path := filepath.Join(w.t.TempDir(), "tidemark.yaml")
	w.must(os.WriteFile(path, []byte(text), 0o600))
	cmd := exec.Command(binary, append(args, "-c", path)...)
	cmd.Env = append(os.Environ(), raceSettings, "MONGODB_URL="+w.file.MongoURL, "POSTGRES_URL="+w.file.PostgresURL, "MASK_KEY=pepper")
	p := integration.StartProcess(w.t, cmd)
	w.wantExit(p, p.Wait(), code)
	return p.Output()
}

func (w *world) put(collection string, docs ...any) {
	w.t.Helper()
	_, err := w.db.Collection(collection).InsertMany(w.t.Context(), docs)
	w.must(err)
}

func (w *world) followInitSection() {
	w.t.Helper()
	enter, dir := w.terminal("docs/configuration.md")
	w.must(os.Remove(filepath.Join(dir, "tidemark.yaml")))
	w.put("manual", bson.M{"_id": 1, "total": 42})
	for line := range strings.Lines(w.blocks("docs/configuration.md", "sh")[0]) {
		p := enter(strings.Replace(line, "--database shop", "--database "+w.db.Name(), 1))
		w.wantExit(p, p.Wait(), 0)
	}
	w.wantRows(`select id, total from manual`, "(1,42)")
}

func TestInitPrintsAFileThatRuns(t *testing.T) {
	w, rs := newWorld(t, integration.Auth())
	t.Run("as in the manual", func(t *testing.T) { worldOn(t, rs, w.pg).followInitSection() })
	long := strings.Repeat("x", 63)
	w.put("orders",
		bson.M{"id": 7, "order": "private", "total": 1, "at": time.Unix(0, 0), "tags": bson.A{"a"}, "xmin": 0.5, "a.b": 1, "$c": 2, "${X}\n\"": 3, long + "1": 4, long + "2": 5},
		bson.M{"id": 8, "total": 2.5, "mixed": bson.A{1}, "": 1}, bson.M{"mixed": "private"})
	w.put("fs.files", bson.M{"_id": "a", "n": 1})
	for _, name := range []string{"orders_pkey", "pg_class", long + "1", long + "2", `a"b`} {
		w.put(name, bson.M{"_id": 1, "n": 1})
	}
	wide := bson.M{}
	for i := range 1700 {
		wide[fmt.Sprint("f", i)] = strings.Repeat("w", 23) // the longest that Postgres keeps in the row
	}
	w.put("wide", wide)
	// Too many to read them all, and one has an _id of another type.
	w.insert(w.db.Collection("many"), 0, 20_001)
	w.put("many", bson.M{"_id": "odd", "n": 0})
	w.must(w.db.CreateCollection(t.Context(), "empty"))
	w.must(w.db.CreateView(t.Context(), "recent", "orders", bson.A{}))
	w.must(w.db.CreateCollection(t.Context(), "readings", options.CreateCollection().SetTimeSeriesOptions(options.TimeSeries().SetTimeField("at"))))

	var stderr strings.Builder
	cmd := w.command("init", "--mongodb", w.file.MongoURL, "--database", w.db.Name(), "--postgres", w.file.PostgresURL)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err, &stderr)
	}
	text := string(out)
	w.wantText(stderr.String(), "Export MONGODB_URL")
	w.wantText(text, "url: ${MONGODB_URL}", "recent is a view", "readings is a time-series collection", "system.views is", "1 double, 1 int, 1 missing", "of about 20002 documents")
	source, err := url.Parse(w.file.MongoURL)
	w.must(err)
	if password, _ := source.User.Password(); strings.Contains(text, ":"+password+"@") || strings.Contains(text, "private") {
		t.Fatalf("a password or a value is in the file:\n%s", text)
	}

	// What came after the sample: a number that outgrew 32 bits.
	w.put("fs.files", bson.M{"_id": "b", "n": 1 << 40})
	w.runFile(text, 0, "run", "--once")
	wantValue(w, `select concat_ws(' ', id_2, "order", total, at = 'epoch', tags, xmin_2, "a.b", "$c", "_{X}_""", `+long+` + `+long[:61]+`_2) from orders where id_2 = 7`,
		"7 private 1 t {a} 0.5 1 2 3 9")
	wantValue(w, `select concat_ws(' ', total, mixed, doc->'') from orders where id_2 = 8`, "2.5 [1] 1")
	wantValue(w, `select string_agg(id || n, ' ' order by id) from fs_files`, "a1 b1099511627776")
	wantValue(w, `select count(*) from many`, 20_002)
	wantValue(w, `select count(*) from wide, jsonb_object_keys(doc)`, 1701)
	wantValue(w, `select count(doc) from empty`, 0)
	wantValue(w, `select count(*) from orders_pkey_2, _pg_class, "a""b", `+long+`, `+long[:61]+`_2`, 1)

	w.wantText(w.tidemark(1, "init", "--mongodb", w.file.MongoURL, "--database", "absent"), "has no collection")
	for table, want := range map[string]string{"recent": "is a view", "readings": "is a timeseries"} {
		w.file.Tables = map[string]string{table: table}
		w.wantText(w.tidemark(2, "run", "--once"), want, "shows no writes")
	}
}
