package scenarios

import (
	"errors"
	"fmt"
	"net"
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
	w, _ := newWorld(t)
	w.createCounts()
	sink := w.sink(counter())
	w.must(sink.Prepare(t.Context()))
	// A try counts only if the start falls in the same second as the writes before it.
	integration.Eventually(t, "a start in the second of earlier writes", func() error {
		w.must(w.orders.Drop(t.Context()))
		w.sql(`delete from tidemark.streams; delete from counts`)
		var last checkpoint.Time
		for id := range 25 {
			last = w.insertOne(id)
		}
		r := w.run(w.watch(), sink)
		start := r.awaitState(pipeline.StateRunning).Mark
		if stored := w.mark(); stored.Position.IsZero() {
			t.Fatal("the stream is ready, and no checkpoint is stored")
		}
		r.stop()
		w.insert(w.orders, 25, 30)
		w.runOnce(w.watch(), sink)
		wantValue(w, `select string_agg(id, ' ' order by id) from counts`, "25 26 27 28 29")
		if start.Time.Seconds() != last.Seconds() {
			return errors.New("the second had passed")
		}
		return nil
	})
}

func TestStartAtATimeIsReadOnlyByANewStream(t *testing.T) {
	w, _ := newWorld(t)
	early := w.insertOne(0)
	from, id := early, 0
	integration.Eventually(t, "the next second", func() error {
		id++
		if from.Seconds() == early.Seconds() {
			from = w.insertOne(id)
			return errors.New("it is the same")
		}
		return nil
	})
	w.file.Start = time.Now().Add(time.Hour).Format(time.RFC3339)
	w.wantText(w.tidemark(2, "run"), "in the future")
	w.file.Start = from.Wall().In(time.FixedZone("", 2*3600)).Format(time.RFC3339)
	w.once()
	wantValue(w, `select array_agg(id::int)::text from orders`, fmt.Sprintf("{%d}", id-1))
	w.file.Start = "copy"
	w.once()
	w.wantApplied(1)
}

func closedPort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close() //nolint:errcheck // nothing was written
	return listener.Addr().String()
}

func edited(t *testing.T, address string, edit func(*url.URL)) string {
	t.Helper()
	u, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	edit(u)
	return u.String()
}

func TestFirstStartFailsWithTheRemedy(t *testing.T) {
	base, _ := newWorld(t, integration.Auth())
	standalone, err := servers.StartStandalone(t.Context(), servers.MongoOptions{})
	base.must(err)
	t.Cleanup(func() { _ = standalone.Close() })
	base.must(base.db.CreateView(t.Context(), "recent", "orders", bson.A{}))
	const secret = "s3cr3t-pw"
	password := func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), secret) }
	closed := func(u *url.URL) { password(u); u.Host = closedPort(t) }

	for name, tc := range map[string]struct {
		edit func(*file)
		code int
		want string
	}{
		"standalone":           {func(f *file) { f.MongoURL = standalone.URL() }, 1, "rs.initiate()"},
		"MongoDB password":     {func(f *file) { f.MongoURL = edited(t, f.MongoURL, password) }, 1, "password and authSource"},
		"MongoDB without user": {func(f *file) { f.MongoURL = edited(t, f.MongoURL, func(u *url.URL) { u.User, u.RawQuery = nil, "" }) }, 1, "role read on"},
		"MongoDB unreachable":  {func(f *file) { f.MongoURL = edited(t, f.MongoURL, closed) }, 1, "Check that MongoDB is running"},
		"Postgres password":    {func(f *file) { f.PostgresURL = edited(t, f.PostgresURL, password) }, 1, "user and password in the Postgres URL"},
		"Postgres unreachable": {func(f *file) { f.PostgresURL = edited(t, f.PostgresURL, closed) }, 1, "Check that Postgres is running"},
		"Postgres database":    {func(f *file) { f.PostgresURL = edited(t, f.PostgresURL, func(u *url.URL) { u.Path = "/nope" }) }, 1, "Create that database"},
		"unescaped password":   {func(f *file) { f.MongoURL = "mongodb://u:" + secret + "/x@127.0.0.1/" }, 2, "%2F"},
		"deltas alone":         {func(f *file) { f.Documents = "none" }, 2, "use lookup or images"},
		"reader v2":            {func(f *file) { f.Reader = "v2" }, 2, "needs a sharded cluster"},
		"a view":               {func(f *file) { f.Tables = map[string]string{"recent": "recent"} }, 2, "is a view"},
	} {
		t.Run(name, func(t *testing.T) {
			w := *base
			w.t, w.file.Name = t, name
			tc.edit(&w.file)
			out := w.tidemark(tc.code, "run")
			w.wantText(out, tc.want)
			if strings.Contains(out, secret) {
				t.Fatalf("the password is in the output:\n%s", out)
			}
			w.file.PostgresURL = base.file.PostgresURL
			if s := w.status(); s.State != "new" {
				t.Fatalf("the status is %+v, want new", s)
			}
		})
	}
}

func TestMigratePrintLetsARoleRunThatCanCreateNothing(t *testing.T) {
	w, _ := newWorld(t)
	role := "role_" + bson.NewObjectID().Hex()
	w.sql(`create role ` + role + ` login password 'pw'; revoke create on schema public from public`)
	w.file.PostgresURL = edited(t, w.pg.URL(), func(u *url.URL) { u.User = url.UserPassword(role, "pw") })
	w.file.Tables["shop.orders"] = "orders"
	w.wantText(w.tidemark(1, "run"), "tidemark migrate --print")
	script := w.tidemark(0, "migrate", "--print")
	w.sql(script)
	w.sql(script)
	w.wantText(w.tidemark(0, "migrate"), "up to date")
	w.once()
	w.insertOne(1)
	w.once()
	w.wantMirror(w.orders, "shop.orders")
}

func TestProcessesThatStartTogetherShareOneLedger(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Lease = "10m" // so that each hands it on, and none is replaced for a pause
	w.insertOne(1)
	var all []*integration.Process
	for range 4 {
		all = append(all, w.launch("--once"))
	}
	for _, p := range all {
		w.wantExit(p, p.Wait(), 0)
		if strings.Contains(p.Output(), "WARN") {
			t.Fatalf("a process met a fault:\n%s", p.Output())
		}
	}
	wantValue(w, `select epoch from tidemark.streams`, 4)
}

func TestLedgerThatIsDeletedUnderARunningStreamHaltsIt(t *testing.T) {
	w, _ := newWorld(t)
	holder := w.start()
	standby := w.launch()
	standby.WaitForOutput("standing by")
	w.insertOne(1)
	w.awaitMirror(w.orders, "orders")
	w.sql(`delete from tidemark.streams`)
	for _, p := range []*integration.Process{holder, standby} {
		w.wantExit(p, p.Wait(), 4)
		w.wantText(p.Output(), "checkpoint has gone")
	}
}

func TestLedgerOfANewerReleaseIsRefused(t *testing.T) {
	w, _ := newWorld(t)
	w.once()
	w.sql(`update tidemark.lanes set state = (state::jsonb || '{"format": 1000}')::json`)
	w.wantText(w.tidemark(4, "run"), "a newer tidemark wrote it")
	w.sql(`insert into tidemark.migrations values (1000)`)
	w.wantText(w.tidemark(4, "run"), "version 1000")
	w.wantText(w.tidemark(1, "status"), "version 1000")
}
