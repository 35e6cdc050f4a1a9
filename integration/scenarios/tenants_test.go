package scenarios

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestTenants(t *testing.T) {
	t.Parallel()
	source := integration.StartReplicaSet(t)
	runScenarios(t, func(t *testing.T) *env {
		t.Parallel()
		e := envOn(t, source, integration.StartPostgres(t))
		e.config.Start = ""
		return e
	},
		followsTenantsThatComeAndGo,
		followsDropsDuringACopyAndAVerify,
		followsEditsOfFrom,
		followsAnEditOfFromWhileLanesAreUneven,
		replacesATenantWhoseTablesHaveKeys,
		refusesTwoCollectionsWithOneOrigin,
		rebuildsATenantThatLackedImages,
		runsTheHowToForTenants,
		keepsEveryVersionOfSomeTenantsUnderKills,
	)
}

func followsTenantsThatComeAndGo(e *env) {
	ctx := e.t.Context()
	e.config.Lanes = 3
	e.useTenantDatabases("")
	want := tenants{}
	for _, origin := range []string{"stays", "dropped", "recreated", "moved", "leaves", "replaced"} {
		want[origin] = e.fill(e.ordersOfTenant(origin), 5)
	}
	running := e.start()
	e.awaitTenants(want)
	e.awaitStatus("all lanes", func(s status) bool { return s.Lanes == 3 })
	e.plantStrayRow("stays")

	// Each origin gets the suffix, so that the same can happen again while tidemark is down.
	comeAndGo := func(suffix string) {
		of := func(origin string) *mongo.Collection { return e.ordersOfTenant(origin + suffix) }
		want["created"+suffix] = e.fill(of("created"), 3)
		e.must(of("dropped").Database().Drop(ctx))
		e.must(of("recreated").Drop(ctx))
		e.fill(of("recreated"), 2)
		want["arrived"+suffix] = e.moveCollection(of("moved"), of("arrived"))
		e.moveCollection(of("leaves"), of("leaves").Database().Collection("archive"))
		e.moveCollection(e.fill(of("replaced").Database().Collection("draft"), 3), of("replaced"))
		want["enters"+suffix] = e.moveCollection(e.fill(of("enters").Database().Collection("draft"), 4), of("enters"))
		e.update(want["stays"], 1, bson.M{"$inc": bson.M{"n": 1}})
		e.update(of("arrived"), 1, bson.M{"$inc": bson.M{"n": 1}})
		for _, origin := range []string{"dropped", "moved", "leaves"} {
			delete(want, origin+suffix)
		}
	}
	comeAndGo("")
	for _, origin := range []string{"dropped2", "recreated2", "moved2", "leaves2", "replaced2"} {
		want[origin] = e.fill(e.ordersOfTenant(origin), 5)
	}
	e.awaitTenants(want)
	e.awaitStatus("all lanes again", func(s status) bool { return s.Lanes == 3 && len(s.Progress) == 0 })
	running.Kill()

	comeAndGo("2")
	e.runOnce()
	e.wantTenants(want)
	e.wantStrayRows("stays")
	e.wantStatus("no gap", func(s status) bool { return len(s.Gaps) == 0 })
}

func followsDropsDuringACopyAndAVerify(e *env) {
	ctx := e.t.Context()
	e.useTenants(`'/^orders_(\w+)$/'`, "")
	want := tenants{}
	for _, origin := range []string{"a", "b", "c", "d", "e"} {
		want[origin] = e.fill(e.db.Collection("orders_"+origin), 40)
	}
	// At this rate a walk cannot end before its process is killed.
	killDuringWalk := func(p *integration.Process) {
		e.awaitStatus("a walk to be under way", func(s status) bool { return len(s.Progress) > 0 && s.Progress[0].Done > 0 })
		p.Kill()
		e.wantUnfinishedCopy()
		e.config.CopyRate = 0
	}
	e.config.CopyRate = 1
	killDuringWalk(e.start())
	e.must(want["a"].Drop(ctx))
	e.fill(want["a"], 10)
	want["A"] = e.moveCollection(want["e"], e.db.Collection("orders_A")) // The copy has passed that name.
	delete(want, "e")
	e.runOnce()
	e.wantTenants(want)

	e.config.CopyRate = 1
	killDuringWalk(integration.StartProcess(e.t, e.command("verify")))
	e.must(want["d"].Drop(ctx))
	delete(want, "d")
	e.config.CopyRate = 1
	running := e.start()
	e.awaitTenants(want)
	e.awaitStatus("the verify to start over", func(s status) bool { return len(s.Progress) == 1 && s.Progress[0].Mode == "verify" })
	e.stop(running)
	e.config.CopyRate = 0
	e.wantText(e.tidemark(0, "verify"), "equal to the source")
	wantValue(e, `select count(*) from tidemark.findings f join tidemark.walks w on w.number = f.walk where w.mode = 'verify'`, 0)

	e.must(e.db.Drop(ctx))
	want = tenants{"b": e.fill(want["b"], 3)}
	e.runOnce()
	e.wantTenants(want)
}

func followsEditsOfFrom(e *env) {
	ctx, c := e.t.Context(), e.db.Collection
	for _, name := range []string{"stays", "eu", "us", "t_a", "t_b", "t_c"} {
		e.fill(c(name), 3)
	}
	edit := func(from string, want tenants) {
		e.t.Helper()
		e.useTenants(from, "")
		e.runOnce()
		want["stays"] = c("stays")
		e.wantTenants(want)
	}
	edit("stays", tenants{})
	e.plantStrayRow("stays")
	edit("[stays, eu]", tenants{"eu": c("eu")})

	e.useTenants("[stays, us]", "")
	e.wantText(e.tidemark(0, "check"), "removes the rows of those that are no longer selected")
	e.wantText(e.tidemark(2, "verify"), "Nothing was changed")
	edit("[stays, us]", tenants{"us": c("us")})
	e.remove(c("eu"), 1)
	edit("[stays, eu]", tenants{"eu": c("eu")})
	edit(`[stays, '/^t_(\w)$/']`, tenants{"a": c("t_a"), "b": c("t_b"), "c": c("t_c")})
	e.must(c("t_c").Drop(ctx)) // The next stream does not watch it.
	edit(`[stays, t_b, '/^t_(a)$/']`, tenants{"a": c("t_a"), "t_b": c("t_b")})

	e.must(c("t_b").Drop(ctx))
	e.sql(`delete from orders where tenant = 't_b'`) // Only from has that origin now.
	e.wantText(e.tidemark(4, "run", "--once"), "t_b was dropped")
	e.wantText(e.tidemark(2, "rebuild", "--origin", "t_x"), `no collection and no row has the origin "t_x"`)
	e.tidemark(0, "rebuild", "--origin", "t_b")
	e.wantTenants(tenants{"stays": c("stays"), "a": c("t_a")})
	e.wantStrayRows("stays")
}

func followsAnEditOfFromWhileLanesAreUneven(e *env) {
	e.config.Lanes = 2
	const before, after = `'/^t_(\w+)$/'`, `['/^t_(\w+)$/', '/^u_(\w+)$/']`
	e.useTenants(before, "")
	want := tenants{"a": e.fill(e.db.Collection("t_a"), 3)}
	running := e.start()
	e.awaitStatus("the copy to end", func(s status) bool { return s.Lanes == 2 && len(s.Progress) == 0 && s.State == "running" })
	e.useTenants(after, "")
	e.tidemark(1, "wait", "--timeout", "1s") // The running process has the old from.
	e.useTenants(before, "")

	// One lane is put back to before the life of u_b, as if it had been behind at a crash.
	e.sql(`create table behind as select state from tidemark.lanes where lane = 0`)
	e.must(e.fill(e.db.Collection("u_b"), 10).Drop(e.t.Context()))
	e.remove(want["a"], 1)
	e.tidemark(0, "wait")
	e.stop(running)
	e.sql(`update tidemark.lanes set state = behind.state from behind where lane = 0`)
	e.useTenants(after, "")
	e.runOnce()
	e.wantTenants(want)
}

// A tenant that is dropped and made again has the old rows in the way of its new ones, until the repair has removed them.
func replacesATenantWhoseTablesHaveKeys(e *env) {
	ctx := e.t.Context()
	e.useTenantDatabases("columns: {customer: id}")
	e.config.Extra += fmt.Sprintf(`        customers: {from: '/^%s_(\w+)\.customers$/', origin: tenant, columns: {email: text}}`, e.db.Name())
	e.sql(`create table customers (tenant text, id text, email text, primary key (tenant, id), unique (tenant, email));
		create table orders (tenant text, id text, customer text, primary key (tenant, id), foreign key (tenant, customer) references customers)`)
	create := func(origin string, id int) {
		orders := e.ordersOfTenant(origin)
		_, err := orders.Database().Collection("customers").InsertOne(ctx, bson.M{"_id": id, "email": "ann@example.com"})
		e.must(err)
		_, err = orders.InsertOne(ctx, bson.M{"_id": id, "customer": id})
		e.must(err)
	}
	create("a", 1)
	create("b", 1)
	e.runOnce()
	e.must(e.ordersOfTenant("a").Database().Drop(ctx))
	create("a", 2)
	e.runOnce()
	e.wantRows(`select * from customers full join orders using (tenant, id)`, "(a,2,ann@example.com,2) (b,1,ann@example.com,1)")
}

func refusesTwoCollectionsWithOneOrigin(e *env) {
	ctx := e.t.Context()
	e.useTenants(`'/^(\w+)_v\d$/'`, "")
	first, second := e.fill(e.db.Collection("acme_v1"), 3), e.fill(e.db.Collection("acme_v2"), 5)
	const refusal = `acme_v1 and acme_v2 both have the origin "acme"`
	e.wantText(e.tidemark(3, "check"), refusal)
	e.wantText(e.tidemark(2, "run", "--once"), refusal)

	e.must(second.Drop(ctx))
	running := e.start()
	e.awaitTenants(tenants{"acme": first})
	rows := queryValue[string](e, `select string_agg(xmin::text, ' ' order by id) from orders`)
	e.fill(second, 5)
	e.wantText(e.awaitExit(running, 4), refusal)

	e.must(second.Drop(ctx))
	e.runOnce()
	wantValue(e, `select string_agg(xmin::text, ' ' order by id) from orders`, rows)

	e.fill(second, 2) // This time the second takes the place of the first.
	e.must(first.Drop(ctx))
	e.runOnce()
	e.wantTenants(tenants{"acme": second})
}

func rebuildsATenantThatLackedImages(e *env) {
	e.config.Documents = "images"
	e.useTenantDatabases("history: past")
	want := tenants{"stays": e.fill(e.keepImages(e.ordersOfTenant("stays")), 3)}
	e.runOnce()
	e.plantStrayRow("stays")

	want["new"] = e.fill(e.ordersOfTenant("new"), 3)
	e.update(want["new"], 1, bson.M{"$inc": bson.M{"n": 1}})
	e.update(want["stays"], 1, bson.M{"$inc": bson.M{"n": 1}})
	e.update(want["stays"], 1, bson.M{"$inc": bson.M{"n": 1}})
	halt := e.tidemark(4, "run", "--once")
	e.wantText(halt, "MongoDB keeps no images of "+fullName(want["new"]))
	e.wantText(e.tidemark(3, "check"), "collMod")

	e.keepImages(want["new"])
	e.runAdvised(halt, "rebuild readmodel --origin")
	e.wantTenants(want)
	e.wantStrayRows("stays")
	e.wantRows(`select tenant, version, doc->'n' from past where id = '1'`, "(new,1,0) (new,2,1) (stays,1,0) (stays,2,1) (stays,3,2)")
	e.wantStatus("a gap in the history", func(s status) bool {
		return len(s.Gaps) == 1 && strings.Contains(s.Gaps[0].Effect, "past skips changes")
	})

	// Nobody can turn on the images of a collection that is gone.
	gone := e.fill(e.ordersOfTenant("gone"), 3)
	e.update(gone, 1, bson.M{"$inc": bson.M{"n": 1}})
	e.must(gone.Drop(e.t.Context()))
	e.runOnce()
	e.wantTenants(want)
}

// This test runs the configuration, the commands and the query of docs/tenants.md.
func runsTheHowToForTenants(e *env) {
	const page = "docs/tenants.md"
	for tenant, total := range map[string]int{"acme": 3, "globex": 4} {
		_, err := e.mongo.Client().Database("tenant_"+tenant).Collection("orders").InsertOne(e.t.Context(), bson.M{"_id": 1, "total": total})
		e.must(err)
	}
	enter, _ := e.shellFor(page)
	lines := strings.Split(strings.Join(e.codeBlocks(page, "sh"), ""), "\n")
	query := e.codeBlocks(page, "sql")[0]
	e.awaitExit(enter(lines[0]), 0)
	e.awaitExit(enter(lines[1]), 0)
	e.wantRows(query, "(acme,3) (globex,4)")

	const damage = `update orders set total = 0; insert into orders (tenant, id, total) values ('acme', '2', 1), ('globex', '2', 1) on conflict do nothing`
	e.sql(damage)
	e.wantText(e.awaitExit(enter(lines[2]), 3), "orders of acme: 1 document checked, 2 rows are wrong (`tidemark verify readmodel --origin acme --repair`")
	e.awaitExit(enter(lines[3]), 0)
	e.wantRows(query, "(acme,3) (globex,1)")
	e.sql(damage)
	e.awaitExit(enter(lines[4]), 0)
	e.wantRows(query, "(acme,3) (globex,0)")
}

func keepsEveryVersionOfSomeTenantsUnderKills(e *env) { keepsEveryVersionUnderKills(e, 5, 2) }

// keepsEveryVersionUnderKills adds one tenant and drops one, while all are written to and tidemark is killed. Each update
// raises n by one, so a document's versions must have n from 0 upwards.
func keepsEveryVersionUnderKills(e *env, count, kills int) {
	const documents = 3
	e.config.Documents, e.config.Lanes = "images", 2
	e.useTenantDatabases("history: past")
	want, written := tenants{}, []*mongo.Collection{}
	for i := range count {
		origin := fmt.Sprint("t", i)
		want[origin] = e.fill(e.keepImages(e.ordersOfTenant(origin)), documents)
		written = append(written, want[origin])
	}
	e.runOnce()
	startWrites := func(collections ...*mongo.Collection) (stop func()) {
		return e.repeat(3*time.Millisecond, func(ctx context.Context, _ int) {
			_, _ = collections[rand.IntN(len(collections))].UpdateOne(ctx, bson.M{"_id": rand.IntN(documents)}, bson.M{"$inc": bson.M{"n": 1}})
		})
	}
	stop, stopAdded := startWrites(written...), func() {}
	for kill := range kills {
		running := e.start()
		applied := e.status().Applied
		e.awaitStatus("more changes", func(s status) bool { return s.Applied > applied+int64(count) })
		if kill == 0 {
			want["added"] = e.fill(e.keepImages(e.ordersOfTenant("added")), documents)
			stopAdded = startWrites(want["added"])
			e.must(want["t1"].Database().Drop(e.t.Context()))
			delete(want, "t1")
		}
		running.Kill()
	}
	stop()
	stopAdded()
	e.runOnce()

	e.wantTenants(want)
	e.wantRows(`select tenant, id, version from past where op <> 'delete' and (doc->>'n')::integer <> version - 1`, "")
	e.wantRows(`select tenant, id from past group by 1, 2 having count(*) <> max(version)`, "")
	e.wantRows(`select tenant, id from orders o where (doc->>'n')::integer + 1 <> (select count(*) from past p where (p.tenant, p.id) = (o.tenant, o.id))`, "")
	e.wantRows(`select tenant, id from past where op = 'delete'`, "(t1,0) (t1,1) (t1,2)")
	e.wantStatus("no gap", func(s status) bool { return len(s.Gaps) == 0 })
}
