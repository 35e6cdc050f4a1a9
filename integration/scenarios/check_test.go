package scenarios

import (
	"fmt"
	"net/url"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestCheckFindsWhatWouldStopAStreamAndWritesNothing(t *testing.T) {
	e, rs := newEnv(t, integration.SmallOplog())
	e.stopAutovacuum()
	good := e.config
	e.wantCheck(0, "ok: the stream is new", "warning: orders does not exist", "ok: schema tidemark will be created", `ok: "orders" will be created`)

	e.insertRange(e.orders, 0, 3)
	e.must(e.db.CreateView(t.Context(), "recent", "orders", bson.A{}))
	e.createTimeSeries("readings")
	e.sql(`create table keyless (id text, doc jsonb); create table unfit (id text primary key, n date)`)
	e.config.Documents, e.config.Mappings = "images", map[string]string{"unfit": "columns: {n: integer, m: text}"}
	e.config.Tables = map[string]string{"recent": "recent", "readings": "readings", "keyless": "orders", "unfit": "orders"}
	e.wantCheck(3, "problem: recent is a view", "problem: readings is a timeseries", "problem: collMod", "problem: create unique index",
		"problem: is date, and the mapping needs integer", `problem: add column if not exists "m"`, "ok: the oplog holds")

	e.config = good
	e.config.Documents = "none"
	e.wantText(e.tidemark(2, "check"), "use lookup or images")

	e.config = good
	e.runOnce()
	e.insertRange(e.orders, 3, 4)
	e.runOnce()
	e.wantCheck(0, "ok: the stream is stopped", "ok: of it before the checkpoint", `ok: "orders" fits`, "ok: is up to date")
	e.wantText(e.tidemark(0, "check", "readmodel"), "shop/readmodel\n  ok       ledger  the stream is stopped")

	e.mapOrdersAs("columns: {n: integer}")
	e.wantCheck(3, "problem: tidemark rebuild readmodel.orders", "ok: can be altered")
	e.config.OnMappingChange = "rebuild"
	e.wantCheck(0, "warning: has changed since it was filled")
	e.config = good

	e.sql(`create table kept as table tidemark.lanes`)
	forge := func(from, to string) {
		e.sql(fmt.Sprintf(`update tidemark.lanes set state = (select replace(state::text, '%s', '%s')::json from kept)`, from, to))
	}
	forge(`replica set rs`, `replica set other`)
	e.sql(`update tidemark.lanes set state = replace(state::text, '"cluster":"', '"cluster":"0')::json`)
	e.wantCheck(3, "problem: comes from another cluster")
	forge(`.orders"`, `.others"`)
	e.wantCheck(3, "problem: restored from a backup")
	forge("", "")
	e.sql(`insert into tidemark.migrations (version) values (999)`)
	e.wantCheck(3, "problem: Run the newest tidemark", "ok: MongoDB")
	e.sql(`delete from tidemark.migrations where version = 999`)

	rs.WrapOplog()
	e.wantCheck(3, "problem: history is lost", "warning: replSetResizeOplog")
	e.wantHalt("history-lost")
	e.wantCheck(3, "problem: the stream has halted")
	e.config.OnHistoryLost = "rebuild"
	e.wantCheck(0, "warning: its policy is to rebuild")

	closed := func(u *url.URL) { u.Host = freeAddress(t) }
	e.config.PostgresURL = editURL(t, good.PostgresURL, closed)
	e.wantCheck(3, "problem: Check that Postgres is running", "ok: MongoDB")
	e.config = good
	e.config.MongoURL = editURL(t, good.MongoURL, closed) + "&serverSelectionTimeoutMS=200"
	e.wantCheck(3, "problem: Check that MongoDB is running", `ok: "orders" fits`)
}
