package scenarios

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestStartNowIsTheServersPositionWithinASecond(t *testing.T) {
	e, _ := newEnv(t)
	e.createCounts()
	sink := e.sink(counter())
	e.freezeClusterSecond()
	var last checkpoint.Time
	for id := range 25 {
		last = e.insertOrder(id)
	}
	r := e.runLibrary(e.watch(), sink)
	start := r.awaitState(pipeline.StateRunning).Mark
	if stored := e.mark(); stored.Position.IsZero() {
		t.Fatal("the stream is ready, and no checkpoint is stored")
	}
	if start.Time.Seconds() != last.Seconds() {
		t.Fatalf("the stream started at %s, want the second of the write at %s", start.Time, last)
	}
	r.stop()
	e.insertRange(e.orders, 25, 30)
	e.runLibraryOnce(e.watch(), sink)
	wantValue(e, `select string_agg(id, ' ' order by id) from counts`, "25 26 27 28 29")
}

func TestStartTimeAppliesOnlyToANewStream(t *testing.T) {
	e, _ := newEnv(t)
	early := e.insertOrder(0)
	from, id := early, 0
	integration.Eventually(t, "the next second", func() error {
		id++
		if from.Seconds() == early.Seconds() {
			from = e.insertOrder(id)
			return errors.New("it is the same")
		}
		return nil
	})
	e.config.Start = time.Now().Add(time.Hour).Format(time.RFC3339)
	e.wantText(e.tidemark(2, "run"), "in the future")
	e.config.Start = from.Wall().In(time.FixedZone("", 2*3600)).Format(time.RFC3339)
	e.runOnce()
	wantValue(e, `select array_agg(id::int)::text from orders`, fmt.Sprintf("{%d}", id-1))
	e.config.Start = "copy"
	e.runOnce()
	e.wantApplied(1)
}

func TestFirstStartFailsWithTheRemedy(t *testing.T) {
	base, _ := newEnv(t, integration.Auth())
	standalone, err := servers.StartStandalone(t.Context(), servers.MongoOptions{})
	base.must(err)
	t.Cleanup(func() { _ = standalone.Close() })
	base.must(base.db.CreateView(t.Context(), "recent", "orders", bson.A{}))
	const secret = "s3cr3t-pw"
	password := func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), secret) }
	closed := func(u *url.URL) { password(u); u.Host = freeAddress(t) }

	for name, tc := range map[string]struct {
		edit func(*config)
		code int
		want string
	}{
		"standalone":       {func(f *config) { f.MongoURL = standalone.URL() }, 1, "rs.initiate()"},
		"MongoDB password": {func(f *config) { f.MongoURL = editURL(t, f.MongoURL, password) }, 1, "password and authSource"},
		"MongoDB without user": {func(f *config) {
			f.MongoURL = editURL(t, f.MongoURL, func(u *url.URL) { u.User, u.RawQuery = nil, "" })
		}, 1, "role read on"},
		"MongoDB unreachable":  {func(f *config) { f.MongoURL = editURL(t, f.MongoURL, closed) }, 1, "Check that MongoDB is running"},
		"Postgres password":    {func(f *config) { f.PostgresURL = editURL(t, f.PostgresURL, password) }, 1, "user and password in the Postgres URL"},
		"Postgres unreachable": {func(f *config) { f.PostgresURL = editURL(t, f.PostgresURL, closed) }, 1, "Check that Postgres is running"},
		"Postgres database":    {func(f *config) { f.PostgresURL = editURL(t, f.PostgresURL, func(u *url.URL) { u.Path = "/nope" }) }, 1, "Create that database"},
		"unescaped password":   {func(f *config) { f.MongoURL = "mongodb://u:" + secret + "/x@127.0.0.1/" }, 2, "%2F"},
		"deltas alone":         {func(f *config) { f.Documents = "none" }, 2, "use lookup or images"},
		"reader v2":            {func(f *config) { f.Reader = "v2" }, 2, "needs a sharded cluster"},
		"a view":               {func(f *config) { f.Tables = map[string]string{"recent": "recent"} }, 2, "is a view"},
	} {
		t.Run(name, func(t *testing.T) {
			e := *base
			e.t, e.config.Name = t, name
			tc.edit(&e.config)
			out := e.tidemark(tc.code, "run")
			e.wantText(out, tc.want)
			if strings.Contains(out, secret) {
				t.Fatalf("the password is in the output:\n%s", out)
			}
			e.config.PostgresURL = base.config.PostgresURL
			if s := e.status(); s.State != "new" {
				t.Fatalf("the status is %+v, want new", s)
			}
		})
	}
}

func TestMigratePrintSetsUpARoleWithoutCreatePrivileges(t *testing.T) {
	e, _ := newEnv(t)
	role := "role_" + bson.NewObjectID().Hex()
	e.sql(`create role ` + role + ` login password 'pw'; revoke create on schema public from public`)
	e.config.PostgresURL = editURL(t, e.pg.URL(), func(u *url.URL) { u.User = url.UserPassword(role, "pw") })
	e.config.Tables["shop.orders"] = "orders"
	e.wantText(e.tidemark(1, "run"), "tidemark migrate --print")
	script := e.tidemark(0, "migrate", "--print")
	e.sql(script)
	e.sql(script)
	e.wantText(e.tidemark(0, "migrate"), "up to date")
	e.runOnce()
	e.insertOrder(1)
	e.runOnce()
	e.wantMirror(e.orders, "shop.orders")
}
