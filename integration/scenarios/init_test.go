package scenarios

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func (e *env) followManualsInitSection() {
	e.t.Helper()
	enter, dir := e.shellFor("docs/configuration.md")
	e.must(os.Remove(filepath.Join(dir, "tidemark.yaml")))
	e.insertInto("manual", bson.M{"_id": 1, "total": 42})
	for line := range strings.Lines(e.codeBlocks("docs/configuration.md", "sh")[0]) {
		p := enter(strings.Replace(line, "--database shop", "--database "+e.db.Name(), 1))
		e.awaitExit(p, 0)
	}
	e.wantRows(`select id, total from manual`, "(1,42)")
}

func TestInitPrintsAFileThatRuns(t *testing.T) {
	e, rs := newEnv(t, integration.Auth())
	t.Run("as in the manual", func(t *testing.T) { envOn(t, rs, e.pg).followManualsInitSection() })
	long := strings.Repeat("x", 63)
	e.insertInto("orders",
		bson.M{"id": 7, "order": "private", "total": 1, "at": time.Unix(0, 0), "tags": bson.A{"a"}, "xmin": 0.5, "a.b": 1, "$c": 2, "${X}\n\"": 3, long + "1": 4, long + "2": 5},
		bson.M{"id": 8, "total": 2.5, "mixed": bson.A{1}, "": 1}, bson.M{"mixed": "private"})
	e.insertInto("fs.files", bson.M{"_id": "a", "n": 1})
	for _, name := range []string{"orders_pkey", "pg_class", long + "1", long + "2", `a"b`} {
		e.insertInto(name, bson.M{"_id": 1, "n": 1})
	}
	wide := bson.M{}
	for i := range 1700 {
		wide[fmt.Sprint("f", i)] = strings.Repeat("w", 23) // This is the longest value that Postgres keeps inside the row.
	}
	e.insertInto("wide", wide)
	// This collection is too large to be read in full, and one of its _ids has another type.
	e.insertRange(e.db.Collection("many"), 0, 20_001)
	e.insertInto("many", bson.M{"_id": "odd", "n": 0})
	e.must(e.db.CreateCollection(t.Context(), "empty"))
	e.must(e.db.CreateView(t.Context(), "recent", "orders", bson.A{}))
	e.createTimeSeries("readings")

	var stderr strings.Builder
	cmd := e.command("init", "--mongodb", e.config.MongoURL, "--database", e.db.Name(), "--postgres", e.config.PostgresURL)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err, &stderr)
	}
	text := string(out)
	e.wantText(stderr.String(), "Export MONGODB_URL")
	e.wantText(text, "url: ${MONGODB_URL}", "recent is a view", "readings is a time-series collection", "system.views is", "1 double, 1 int, 1 missing", "of about 20002 documents")
	source, err := url.Parse(e.config.MongoURL)
	e.must(err)
	if password, _ := source.User.Password(); strings.Contains(text, ":"+password+"@") || strings.Contains(text, "private") {
		t.Fatalf("a password or a value is in the file:\n%s", text)
	}

	// After the sample was taken, a number outgrows 32 bits.
	e.insertInto("fs.files", bson.M{"_id": "b", "n": 1 << 40})
	e.tidemarkWithFile(text, 0, "run", "--once")
	wantValue(e, `select concat_ws(' ', id_2, "order", total, at = 'epoch', tags, xmin_2, "a.b", "$c", "_{X}_""", `+long+` + `+long[:61]+`_2) from orders where id_2 = 7`,
		"7 private 1 t {a} 0.5 1 2 3 9")
	wantValue(e, `select concat_ws(' ', total, mixed, doc->'') from orders where id_2 = 8`, "2.5 [1] 1")
	wantValue(e, `select string_agg(id || n, ' ' order by id) from fs_files`, "a1 b1099511627776")
	wantValue(e, `select count(*) from many`, 20_002)
	wantValue(e, `select count(*) from wide, jsonb_object_keys(doc)`, 1701)
	wantValue(e, `select count(doc) from empty`, 0)
	wantValue(e, `select count(*) from orders_pkey_2, _pg_class, "a""b", `+long+`, `+long[:61]+`_2`, 1)

	e.wantText(e.tidemark(1, "init", "--mongodb", e.config.MongoURL, "--database", "absent"), "has no collection")
	for table, want := range map[string]string{"recent": "is a view", "readings": "is a timeseries"} {
		e.config.Tables = map[string]string{table: table}
		e.wantText(e.tidemark(2, "run", "--once"), want, "shows no writes")
	}

	t.Run("relational", func(t *testing.T) {
		own := envOn(t, rs, e.pg)
		own.resetPostgres()
		own.followRelationalPage()
	})
}
