package scenarios

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// directory is a folder of configuration files that one process runs.
type directory struct {
	*env
	path    string
	address string // of the status page
	process *integration.Process
}

func (e *env) newDirectory() *directory {
	return &directory{env: e, path: e.t.TempDir(), address: freeAddress(e.t)}
}

// write makes the file of a pipeline with these sinks, which are YAML. Its lease never expires, so a stream's epoch rises
// only when the stream is started again.
func (d *directory) write(name string, sinks ...string) {
	d.t.Helper()
	text := fmt.Sprintf("name: %s\nlease: %s\nhttp: %s\nsource: {mongodb: {url: %q, database: %s, copy_rate: %d}}\nsinks:\n  %s\n",
		name, longLease, d.address, d.config.MongoURL, d.db.Name(), d.config.CopyRate, strings.Join(sinks, "\n  "))
	d.must(os.WriteFile(filepath.Join(d.path, name+".yaml"), []byte(text), 0o600))
}

// tableSink returns a sink that mirrors orders into a table, which has these further keys.
func tableSink(name, postgresURL, table, keys string) string {
	return fmt.Sprintf("%s: {postgres: {url: %q, tables: {%s: {from: orders, %s}}}}", name, postgresURL, table, keys)
}

func (d *directory) begin(args ...string) *integration.Process {
	cmd := exec.Command(binary, append(args, "-c", d.path, "--log-format", "json")...)
	cmd.Env = append(os.Environ(), raceSettings)
	return integration.StartProcess(d.t, cmd)
}

// awaitPage waits until the page shows exactly these streams in these states, each as NAME:STATE, and an error of the last
// reload that has this part. An empty part stands for no error, and a name alone for any state.
func (d *directory) awaitPage(reloadError string, streams ...string) {
	d.t.Helper()
	page{d.t, "http://" + d.address}.await(fmt.Sprintf("the streams %q and the error %q", streams, reloadError), "/status", func(r httpReply) bool {
		var served struct {
			Streams     []servedStream
			ReloadError string `json:"reload_error"`
		}
		matches := func(s servedStream, want string) bool { return want == s.Name || want == s.Name+":"+s.State }
		return json.Unmarshal([]byte(r.body), &served) == nil && slices.EqualFunc(served.Streams, streams, matches) &&
			(reloadError == "") == (served.ReloadError == "") && strings.Contains(served.ReloadError, reloadError)
	})
}

const epochsAndOwners = `select name, epoch, owner <> '' from tidemark.streams`

func TestDirectoryIsReloadedWithoutStoppingWhatHasNotChanged(t *testing.T) {
	e, _ := newEnv(t)
	d, pg := e.newDirectory(), e.config.PostgresURL
	const closedPort, typed = "postgres://127.0.0.1:1/shop", "columns: {n: integer}"
	e.insertRange(e.orders, 0, 3)
	d.write("a", tableSink("kept", pg, "kept", ""), tableSink("edited", pg, "edited", ""))
	d.write("b", tableSink("typed", pg, "typed", typed))
	d.write("down", tableSink("kept", closedPort, "never", ""))
	d.process = d.begin("run", "--stay")
	d.awaitPage("", "a/edited:running", "a/kept:running", "b/typed:running", "down/kept")

	e.insertInto("orders", bson.M{"_id": 3, "n": "no number"})
	d.awaitPage("", "a/edited:running", "a/kept:running", "b/typed:halted", "down/kept")
	e.wantText(e.awaitExit(d.begin("wait", "kept"), 2), "a/kept, down/kept")
	e.wantText(e.awaitExit(d.begin("status"), 1), "a/edited", "`tidemark checkpoint skip b/typed`")

	// Each of these edits is refused as a whole, although the new pipeline is right.
	d.write("new", tableSink("added", pg, "added", ""))
	for _, wrong := range []struct{ reason, sink string }{
		{"invalid YAML", "edited: {postgres: {url"},
		{"`tidemark rebuild a/edited.edited`", tableSink("edited", pg, "edited", typed)},
		{"127.0.0.1:1", tableSink("edited", closedPort, "edited", "")},
	} {
		d.write("a", tableSink("kept", pg, "kept", ""), wrong.sink)
		d.process.Hangup()
		d.awaitPage(wrong.reason, "a/edited:running", "a/kept:running", "b/typed:halted", "down/kept")
	}
	e.wantRows(epochsAndOwners+` where name like 'a/%'`, "(a/edited,1,t) (a/kept,1,t)")

	d.write("a", "# A comment.", strings.Replace(tableSink("edited", pg, "edited", ""), "{", "{lanes: 2, ", 1), tableSink("kept", pg, "kept", ""))
	d.write("b", strings.Replace(tableSink("typed", pg, "typed", typed), "{", "{on_bad_event: park, ", 1))
	e.must(os.Remove(filepath.Join(d.path, "down.yaml")))
	d.process.Hangup()
	d.awaitPage("", "a/edited:running", "a/kept:running", "b/typed:running", "new/added:running")

	e.must(os.Remove(filepath.Join(d.path, "b.yaml")))
	d.process.Hangup()
	d.awaitPage("", "a/edited:running", "a/kept:running", "new/added:running")
	e.wantRows(epochsAndOwners+` where name <> 'b/typed'`, "(a/edited,2,t) (a/kept,1,t) (new/added,1,t)")
	wantValue(e, `select owner from tidemark.streams where name = 'b/typed'`, "")
	e.insertOrder(4)
	for _, table := range []string{"kept", "edited", "added"} {
		e.awaitMirror(e.orders, table)
	}
	wantOnlyJSON(t, e.stop(d.process))
}

func TestRunStaysAfterAHaltOnlyIfAsked(t *testing.T) {
	e, _ := newEnv(t)
	d, pg := e.newDirectory(), e.config.PostgresURL
	e.insertInto("orders", bson.M{"_id": 1, "n": "no number"})
	d.write("shop", tableSink("typed", pg, "typed", "columns: {n: integer}"), tableSink("other", pg, "other", ""))
	log := e.awaitExit(d.begin("run", "typed"), 4)
	e.wantText(log, `"exit_code":4,"cause":"`)
	wantOnlyJSON(t, log)
	wantValue(e, `select string_agg(name, ' ') from tidemark.streams`, "shop/typed")

	d.process = d.begin("run", "typed", "--stay")
	d.awaitPage("", "shop/typed:halted")
	e.update(e.orders, 1, bson.M{"$set": bson.M{"n": 1}})
	e.awaitExit(d.begin("resume", "typed"), 0)
	e.awaitTrue(`select exists (select from typed)`)
	e.stop(d.process)
}

func wantOnlyJSON(t *testing.T, log string) {
	t.Helper()
	for line := range strings.Lines(log) {
		if !json.Valid([]byte(line)) {
			t.Errorf("this line is not JSON: %s", line)
		}
	}
}

func TestPipelinesShareAPool(t *testing.T) { sharePool(t, 12, "") }

// sharePool runs so many pipelines on one pool, which may have a size. They all copy at once, and then all fence at once.
// Unless the pool has a size, one keeps running while all others wait for a lock.
func sharePool(t *testing.T, pipelines int, size string) {
	e, _ := newEnv(t)
	d := e.newDirectory()
	pg := editURL(t, e.config.PostgresURL, func(u *url.URL) {
		query := u.Query()
		if size != "" {
			query.Set("pool_max_conns", size)
		}
		u.RawQuery = query.Encode()
	})
	tables := make([]string, pipelines)
	for i := range tables {
		tables[i] = fmt.Sprint("p", i)
		d.write(tables[i], tableSink("readmodel", pg, tables[i], "columns: {n: integer}, indexes: [n]"))
	}
	awaitRows := func(n int, tables []string) {
		for _, table := range tables {
			e.awaitTrue(fmt.Sprintf("select count(*) = %d from %s", n, table))
		}
	}
	e.insertRange(e.orders, 0, 100)
	e.awaitExit(d.begin("run", "--once"), 0)
	d.process = d.begin("run")
	e.insertOrder(100)
	awaitRows(101, tables)
	if size == "" {
		release := e.holdLocks("lock table " + strings.Join(tables[1:], ", "))
		e.insertOrder(101)
		e.awaitTrue(fmt.Sprintf(`select count(distinct relation) = %d from pg_locks where not granted
			and database = (select oid from pg_database where datname = current_database())`, pipelines-1))
		e.insertOrder(102)
		awaitRows(103, tables[:1])

		// Another process takes over one blocked stream, and so ends that transaction alone.
		const waiting = `select coalesce(string_agg(backend_xid::text, ' ' order by l.stream), '') from pg_stat_activity
			join tidemark.lanes l on l.xmax = backend_xid where l.stream not in ('p0/readmodel', 'p1/readmodel')`
		before := queryValue[string](e, waiting)
		e.sql(`update tidemark.streams set expires_at = '-infinity', owner = '' where name = 'p1/readmodel'`)
		other := e.newDirectory()
		other.write("p1", tableSink("readmodel", pg, "p1", "columns: {n: integer}, indexes: [n]"))
		other.process = other.begin("run")
		e.awaitTrue(`select epoch = 3 from tidemark.lanes where stream = 'p1/readmodel'`)
		wantValue(e, waiting, before)
		release()
		awaitRows(103, tables)
		e.stop(other.process)
	}
	e.stop(d.process)
}
