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

// exerciseEveryFeature takes a stream through a copy, changes, a takeover from a holder that is frozen in a
// transaction, a verify, a rebuild and parking.
func (e *env) exerciseEveryFeature() {
	e.t.Helper()
	const sum = `select sum(n) from orders`
	e.insertRange(e.orders, 0, 50)
	holder := e.start()
	e.tidemark(0, "wait")
	wantValue(e, `select count(*) from orders`, 50)

	release := e.holdLocks(`select from orders where id = '1' for update`)
	e.update(e.orders, 1, bson.M{"$inc": bson.M{"n": 1}})
	e.awaitTrue(`select exists (select from pg_locks where not granted)`)
	holder.Freeze()
	release()
	e.config.Lease = longLease // The first process must not be able to take the stream back.
	standby := e.start()
	e.tidemark(0, "wait")
	wantValue(e, sum, 1)
	holder.Thaw()
	e.pages[holder].awaitStandby()
	e.wantText(e.stop(holder), "lost the lease")
	e.wantApplied(1)

	e.sql(`delete from orders where id = '1'`)
	e.tidemark(3, "verify")
	e.tidemark(0, "rebuild")
	e.tidemark(0, "verify")

	e.update(e.orders, 2, bson.M{"$set": bson.M{"n": "two"}})
	e.tidemark(0, "wait")
	e.wantParked("2")
	e.wantText(e.tidemark(0, "dlq", "retry"), "1 now")
	e.tidemark(0, "dlq", "drop")
	e.wantParked()
	e.wantText(e.tidemark(0, "check"), "the stream is")
	e.stop(standby)
}

func (e *env) useTypedTable() {
	e.config.Start, e.config.OnBadEvent, e.config.Lease = "copy", "park", "2s"
	e.mapOrdersAs("columns: {n: integer}, children: {items: {path: items, columns: {sku: text}}}")
}

func TestWorksThroughPgBouncer(t *testing.T) {
	e, _ := newEnv(t)
	e.useTypedTable()
	e.config.PostgresURL, e.config.Lanes = e.pg.PgBouncer(), 2
	e.exerciseEveryFeature()

	e.config.PostgresURL = editURL(t, e.config.PostgresURL, func(u *url.URL) { u.User = url.UserPassword("postgres", "wrong") })
	e.wantText(e.tidemark(1, "run"), "user, password and database")
}

func TestWorksOverTLSWithTheLeastPrivileges(t *testing.T) {
	t.Parallel()
	e := envOn(t, integration.StartReplicaSet(t, integration.Auth(), integration.TLS()), integration.StartPostgres(t, integration.TLS()))
	e.stopAutovacuum()
	e.useTypedTable()
	const password = "s3cr3t-pw"
	e.adminCommand(bson.D{{Key: "createUser", Value: "reader"}, {Key: "pwd", Value: password}, {Key: "roles", Value: bson.A{bson.M{"role": "read", "db": e.db.Name()}}}})
	e.sql(`create role writer login password '` + password + `'; revoke create on schema public from public`)
	e.config.MongoURL = editURL(t, e.config.MongoURL, func(u *url.URL) { u.User = url.UserPassword("reader", password) })
	e.config.PostgresURL = editURL(t, e.config.PostgresURL, func(u *url.URL) { u.User = url.UserPassword("writer", password) })

	e.wantCheck(3, "warning: the oplog cannot be read", "problem: schema tidemark must be created", "problem: migrate --print", `problem: "items" does not exist`)
	e.wantText(e.tidemark(1, "run"), "migrate --print")
	script, err := e.command("migrate", "--print").Output()
	e.must(err)
	e.sql(string(script))
	e.sql(`revoke delete on orders, tidemark.parked from writer`)
	e.wantCheck(3, `problem: lacks delete on "orders"`, "problem: lacks delete on tidemark.parked")
	e.sql(string(script))
	e.wantCheck(0, "warning: the oplog cannot be read")
	e.exerciseEveryFeature()

	// Each server has its own CA, so the other server's CA is a wrong one.
	mongoURL, _ := url.Parse(e.config.MongoURL)
	postgresURL, _ := url.Parse(e.config.PostgresURL)
	mongoCA, postgresCA := url.QueryEscape(mongoURL.Query().Get("tlsCAFile")), url.QueryEscape(postgresURL.Query().Get("sslrootcert"))
	dir := t.TempDir()
	fromFiles := func(code int, mongoURL, postgresURL string, args ...string) string {
		for name, text := range map[string]string{
			"mongodb": "\ufeff" + mongoURL + "\r\n", "postgres": postgresURL + "\n",
			"tidemark.yaml": "name: files\nsource: {mongodb: {url: {file: mongodb}, database: " + e.db.Name() + ", start: now}}\n" +
				"sinks: {a: {postgres: {url: {file: postgres}, tables: {orders: {" + e.config.Mappings["orders"] + "}}}}}",
		} {
			e.must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		cmd := exec.Command(binary, append(args, "--log-level", "debug")...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), raceSettings)
		p := integration.StartProcess(t, cmd)
		e.awaitExit(p, code)
		if strings.Contains(p.Output(), password) {
			t.Errorf("the password shows in:\n%s", p.Output())
		}
		return p.Output()
	}
	fromFiles(0, e.config.MongoURL, e.config.PostgresURL, "run", "--once")
	wrongMongo := strings.Replace(e.config.MongoURL, mongoCA, postgresCA, 1)
	wrongPostgres := strings.Replace(e.config.PostgresURL, postgresCA, mongoCA, 1)
	e.wantText(fromFiles(3, wrongMongo, wrongPostgres, "check"), "MongoDB's certificate is not trusted", "tlsCAFile", "Postgres is not trusted", "Set sslrootcert")
	e.wantText(fromFiles(1, e.config.MongoURL, strings.Replace(wrongPostgres, "verify-full", "verify-ca", 1), "run"), "Set sslrootcert")
}
