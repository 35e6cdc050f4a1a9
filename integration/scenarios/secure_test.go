package scenarios

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// livesAWholeLife takes a stream through a copy, changes, a takeover from a holder that is frozen
// in a transaction, a repair, a rebuild and parking.
func (w *world) livesAWholeLife() {
	w.t.Helper()
	const sum = `select sum(n) from orders`
	w.insert(w.orders, 0, 50)
	holder := w.start()
	w.tidemark(0, "wait")
	wantValue(w, `select count(*) from orders`, 50)

	lock, err := w.pg.Pool().Begin(w.t.Context())
	w.must(err)
	defer lock.Rollback(w.t.Context()) //nolint:errcheck // it has ended, unless the test has failed
	_, err = lock.Exec(w.t.Context(), `select from orders where id = '1' for update`)
	w.must(err)
	w.update(w.orders, 1, bson.M{"$inc": bson.M{"n": 1}})
	w.awaitTrue(`select exists (select from pg_locks where not granted)`)
	holder.Freeze()
	w.must(lock.Rollback(w.t.Context()))
	standby := w.start()
	w.tidemark(0, "wait")
	wantValue(w, sum, 1)
	holder.Thaw()
	holder.WaitForOutput("lost the lease")
	w.stop(holder)
	w.wantApplied(1)

	w.sql(`delete from orders where id = '1'`)
	w.tidemark(3, "verify")
	w.tidemark(0, "rebuild")
	w.tidemark(0, "verify")

	w.update(w.orders, 2, bson.M{"$set": bson.M{"n": "two"}})
	w.tidemark(0, "wait")
	w.wantParkedIDs("2")
	w.wantText(w.tidemark(0, "dlq", "retry"), "1 now")
	w.tidemark(0, "dlq", "drop")
	w.wantParkedIDs()
	w.wantText(w.tidemark(0, "check"), "the stream is")
	w.stop(standby)
}

func (w *world) useTypedTable() {
	w.file.Start, w.file.OnBadEvent, w.file.Lease = "copy", "park", "2s"
	w.file.Mappings = map[string]string{"orders": "columns: {n: integer}, children: {items: {path: items, columns: {sku: text}}}"}
}

func TestWorksThroughPgBouncer(t *testing.T) {
	w, _ := newWorld(t)
	w.useTypedTable()
	w.file.PostgresURL, w.file.Lanes = w.pg.PgBouncer(), 2
	w.livesAWholeLife()

	w.file.PostgresURL = edited(t, w.file.PostgresURL, func(u *url.URL) { u.User = url.UserPassword("postgres", "wrong") })
	w.wantText(w.tidemark(1, "run"), "user, password and database")
}

func TestWorksOverTLSWithTheLeastPrivileges(t *testing.T) {
	t.Parallel()
	w := worldOn(t, integration.StartReplicaSet(t, integration.Auth(), integration.TLS()), integration.StartPostgres(t, integration.TLS()))
	w.stopAutovacuum()
	w.useTypedTable()
	const password = "s3cr3t-pw"
	w.admin(bson.D{{Key: "createUser", Value: "reader"}, {Key: "pwd", Value: password}, {Key: "roles", Value: bson.A{bson.M{"role": "read", "db": w.db.Name()}}}})
	w.sql(`create role writer login password '` + password + `'; revoke create on schema public from public`)
	w.file.MongoURL = edited(t, w.file.MongoURL, func(u *url.URL) { u.User = url.UserPassword("reader", password) })
	w.file.PostgresURL = edited(t, w.file.PostgresURL, func(u *url.URL) { u.User = url.UserPassword("writer", password) })

	w.wantCheck(3, "warning: the oplog cannot be read", "problem: schema tidemark must be created", "problem: migrate --print", `problem: "items" does not exist`)
	w.wantText(w.tidemark(1, "run"), "migrate --print")
	script, err := w.command("migrate", "--print").Output()
	w.must(err)
	w.sql(string(script))
	w.sql(`revoke delete on orders, tidemark.parked from writer`)
	w.wantCheck(3, `problem: lacks delete on "orders"`, "problem: lacks delete on tidemark.parked")
	w.sql(string(script))
	w.wantCheck(0, "warning: the oplog cannot be read")
	w.livesAWholeLife()

	// Each server has a CA of its own, so the other's is a wrong one.
	mongoURL, _ := url.Parse(w.file.MongoURL)
	postgresURL, _ := url.Parse(w.file.PostgresURL)
	mongoCA, postgresCA := url.QueryEscape(mongoURL.Query().Get("tlsCAFile")), url.QueryEscape(postgresURL.Query().Get("sslrootcert"))
	dir := t.TempDir()
	fromFiles := func(code int, mongoURL, postgresURL string, args ...string) string {
		for name, text := range map[string]string{
			"mongodb": "\ufeff" + mongoURL + "\r\n", "postgres": postgresURL + "\n",
			"tidemark.yaml": "name: files\nsource: {mongodb: {url: {file: mongodb}, database: " + w.db.Name() + ", start: now}}\n" +
				"sinks: {a: {postgres: {url: {file: postgres}, tables: {orders: {" + w.file.Mappings["orders"] + "}}}}}",
		} {
			w.must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		cmd := exec.Command(binary, append(args, "--log-level", "debug")...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), raceSettings)
		p := integration.StartProcess(t, cmd)
		w.wantExit(p, p.Wait(), code)
		if strings.Contains(p.Output(), password) {
			t.Errorf("the password shows in:\n%s", p.Output())
		}
		return p.Output()
	}
	fromFiles(0, w.file.MongoURL, w.file.PostgresURL, "run", "--once")
	wrongMongo := strings.Replace(w.file.MongoURL, mongoCA, postgresCA, 1)
	wrongPostgres := strings.Replace(w.file.PostgresURL, postgresCA, mongoCA, 1)
	w.wantText(fromFiles(3, wrongMongo, wrongPostgres, "check"), "MongoDB's certificate is not trusted", "tlsCAFile", "Postgres is not trusted", "Set sslrootcert")
	w.wantText(fromFiles(1, w.file.MongoURL, strings.Replace(wrongPostgres, "verify-full", "verify-ca", 1), "run"), "Set sslrootcert")
}
