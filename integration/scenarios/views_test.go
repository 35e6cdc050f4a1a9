package scenarios

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// Each process that compiles a new incremental view spends seconds on the parser, so these scenarios have few of them.

const (
	sumByParity = `select id % 2 as parity, sum(n) as total from orders group by 1`
	maxByParity = `select id % 2 as parity, max(n) as largest from orders group by 1`
	shares      = `select id, 100 / n as share from orders`
)

// useViews gives the sink views over the table orders, which gets a column n. Each value holds a view's keys, as YAML.
func (e *env) useViews(views map[string]string) {
	e.mapOrdersAs("id: bigint, columns: {n: integer}")
	e.config.Extra = "      views:\n"
	for _, name := range slices.Sorted(maps.Keys(views)) {
		e.config.Extra += fmt.Sprintf("        %s: {%s}\n", name, views[name])
	}
}

func incremental(query string) string { return fmt.Sprintf("sql: %q", query) }

func full(query, every string) string {
	return fmt.Sprintf("sql: %q, refresh: full, every: %s", query, every)
}

// equalsQuery returns SQL that says whether a view has the same rows as a query.
func equalsQuery(view, query string) string {
	return fmt.Sprintf(`select not exists ((table %[1]s except all (%[2]s)) union all ((%[2]s) except all table %[1]s))`, view, query)
}

func (e *env) wantView(view, query string) {
	e.t.Helper()
	wantValue(e, equalsQuery(view, query), true)
}

func (e *env) setCounter(id, n int) {
	e.t.Helper()
	e.update(e.orders, id, bson.M{"$set": bson.M{"n": n}})
}

func TestViewsPageRuns(t *testing.T) {
	const page = "docs/views.md"
	e, _ := newEnv(t)
	e.insertInto("customers", bson.M{"_id": "ada", "country": "UK"}, bson.M{"_id": "kurt", "country": "AT"})
	e.insertInto("orders", bson.M{"customer": "ada", "total": 5}, bson.M{"customer": "ada", "total": 7}, bson.M{"customer": "kurt", "total": 1})
	enter, _ := e.shellFor(page)
	var out string
	for line := range strings.Lines(e.codeBlocks(page, "sh")[0]) {
		out += e.awaitExit(enter(line), 0)
	}
	e.wantText(out, "revenue: 2 rows checked, equal to its query", "rebuilt revenue")
	e.wantRows(e.codeBlocks(page, "sql")[0], "(AT,1) (UK,12)")
}

func TestAViewIsAddedReplacedAndRemovedWhileTheStreamRuns(t *testing.T) {
	e, _ := newEnv(t)
	e.insertRange(e.orders, 0, 20)
	e.config.Start, e.config.Lanes = "", 3
	e.useViews(map[string]string{"totals": incremental(`select id, n from orders order by n limit 3`)})
	e.wantText(e.tidemark(2, "run"), "totals", "limit", "refresh: full")
	wantValue(e, `select count(*) from orders`, 0)

	const grandTotal = `select sum(total) as total from totals`
	e.useViews(nil)
	first := e.start()
	e.tidemark(0, "wait")
	e.useViews(map[string]string{"totals": incremental(sumByParity) + ", indexes: [total]", "reports.grand": full(grandTotal, "1h")})
	e.sql(`create schema reports`)
	second := e.startStandby()
	e.stop(first)
	e.tidemark(0, "wait")
	e.setCounter(1, 5)
	e.tidemark(0, "wait", "readmodel.reports.grand")
	e.wantView("totals", sumByParity)
	e.wantRows(`table reports.grand`, "(5)")
	e.awaitTrue(`select exists (select from pg_indexes where tablename = 'totals' and indexdef like '%(total)')`)
	e.wantStatus("one lane, and two current views", func(s status) bool {
		return s.Lanes == 1 && len(s.Views) == 2 && s.Views[0].Full && s.Views[1].Freshness == pipeline.ViewCurrent
	})
	e.wantText(e.tidemark(0, "status"), "view totals: incremental, current", "view reports.grand: full, current, refreshed at")
	e.pages[second].await("the view's metric", "/metrics", func(reply httpReply) bool {
		return strings.Contains(reply.body, `tidemark_view_state{state="current",stream="shop/readmodel",view="totals"} 1`)
	})

	// The holder verifies and repairs, and notices what others do to the tables.
	e.sql(`set session_replication_role = replica; update totals set total = 99 where parity = 1; reset session_replication_role`)
	e.wantText(e.runAdvised(e.tidemark(3, "verify"), "verify"), "totals: 2 rows checked, ")
	e.wantView("totals", sumByParity)
	e.sql(`truncate totals`)
	e.awaitTrue(equalsQuery("totals", sumByParity))
	e.sql(`update orders set n = 7 where id = 2`)
	e.tidemark(0, "wait")
	e.wantRows(`table reports.grand`, "(12)")

	// A rebuild with another query takes the lease, and the view that reads the changed one follows.
	const doubled = `select id % 2 as parity, sum(2 * n) as total, count(*) from orders group by 1`
	e.useViews(map[string]string{"totals": incremental(doubled), "reports.grand": full(grandTotal, "1h")})
	copied := e.status().Copied
	e.tidemark(0, "rebuild", "readmodel.totals")
	e.wantView("totals", doubled)
	e.wantRows(`table reports.grand`, "(24)")
	e.wantText(e.awaitExit(second, 4), "outdated")
	e.wantStatus("no second copy", func(s status) bool { return s.Copied == copied })
	e.tidemark(0, "rebuild", "readmodel")
	e.wantRows(`table reports.grand`, "(10)")

	e.useViews(nil)
	e.setCounter(3, 1)
	e.runOnce()
	e.wantRows(`select sum(total) from totals`, "(10)")
	wantValue(e, `select count(*) from pg_trigger where not tgisinternal`, 0)
	e.wantStatus("no view, and three lanes", func(s status) bool { return len(s.Views) == 0 && s.Lanes == 3 })
	e.sql(`drop table totals, reports.grand`)
}

func TestAViewThatFailsOnTheDataIsNoDeadEnd(t *testing.T) {
	e, _ := newEnv(t)
	e.useViews(map[string]string{"shares": full(shares, "10ms")}) // the stream has no copy
	e.runOnce()
	e.insertInto("orders", bson.M{"_id": 1, "n": 4}, bson.M{"_id": 2, "n": 0})
	e.wantText(e.wantHalt("bad-event"), "the view shares", "division by zero")
	e.setCounter(2, 5)
	run := e.start()
	e.awaitTrue(`select count(*) = 2 from shares`)

	e.setCounter(2, 0)
	e.awaitExit(run, 4)
	e.useViews(map[string]string{"shares": full(shares+" where id > 0", "10ms")})
	e.wantText(e.tidemark(1, "rebuild", "readmodel.shares"), "division by zero")
	e.wantRows(`table shares`, "(1,25) (2,20)")
	e.useViews(map[string]string{"shares": full(shares+" where n <> 0", "10ms")})
	e.runOnce()
	e.wantRows(`table shares`, "(1,25)")

	// An incremental view's fill parks the document, and a changed query gets past a change that the old one has rejected.
	e.config.OnBadEvent, e.config.OnMappingChange = "park", "rebuild"
	e.useViews(map[string]string{"shares": incremental(shares)})
	e.runOnce()
	e.wantParked("2")
	e.wantView("shares", shares)
	e.config.OnBadEvent = "halt"
	e.setCounter(1, 0)
	e.wantHalt("bad-event")
	e.config.OnMappingChange = "halt"
	e.useViews(map[string]string{"shares": full(`select id, 100 / nullif(n, 0) as share from orders`, "1h")})
	e.tidemark(0, "rebuild", "readmodel.shares")
	e.tidemark(0, "dlq", "retry")
	e.runOnce()
	e.wantRows(`table shares`, "(1,) (2,)")
}

func keepsViewsAcrossPartitions(e *env) {
	e.createTopic(e.ordersTopic(), 3)
	for partition := range 3 {
		e.produce(e.ordersTopic(), int32(partition), changeRecord("insert", partition, partition+1))
	}
	const grandTotal = `select sum(n) as total from orders`
	e.useViews(map[string]string{"totals": incremental(sumByParity), "grand": full(grandTotal, "1h")})
	e.runOnce()
	e.wantRows(`table totals`, "(0,4) (1,2)")
	e.wantRows(`table grand`, "(6)")

	run := e.start()
	for partition := range 3 {
		e.produce(e.ordersTopic(), int32(partition), changeRecord("replace", partition, 10))
	}
	e.tidemark(0, "wait")
	e.wantRows(`table totals`, "(0,20) (1,10)")
	e.wantRows(`table grand`, "(30)")
	e.wantText(e.tidemark(0, "verify"), "cannot verify orders", "totals: 2 rows checked, equal to its query")
	e.sql(`truncate totals`)
	e.awaitTrue(equalsQuery("totals", sumByParity))

	e.useViews(map[string]string{"totals": full(maxByParity, "1h"), "grand": full(grandTotal, "1h")})
	e.tidemark(0, "rebuild", "readmodel.totals")
	e.wantText(e.awaitExit(run, 4), "outdated")
	e.runOnce()
	e.wantView("totals", maxByParity)

	// The changed view reads a new table, whose partition halts. The old view stays until that has caught up.
	const named = `select c.doc->>'n' as name, o.n from orders o join customers c on c.id = o.id::text`
	e.createTopic(e.topic("customers"), 1)
	e.produce(e.topic("customers"), 0, "not a change", strings.Replace(changeRecord("insert", 1, 7), "orders", "customers", 1))
	e.config.Tables["customers"], e.config.OnMappingChange = "customers", "rebuild"
	e.useViews(map[string]string{"totals": full(named, "1h"), "grand": full(grandTotal, "1h")})
	run = e.launch()
	e.awaitOutput("docs/runbooks.md#bad-event", 0, "status")
	for n := range 2 { // the second change is applied after the stream has looked at its views
		e.produce(e.ordersTopic(), 1, changeRecord("replace", 1, n))
		e.tidemark(0, "wait", "readmodel.orders")
	}
	e.wantRows(`table totals`, "(0,10) (1,10)")
	e.stop(run)
	e.config.OnBadEvent = "park"
	e.launch()
	e.awaitTrue(`select array_agg(t::text) = '{"(7,1)"}' from totals t`)
	integration.Eventually(e.t, "each partition to have both views", func() error {
		if all := e.statuses(); slices.ContainsFunc(all, func(s status) bool { return len(s.Views) != 2 }) {
			return fmt.Errorf("the statuses are %+v", all)
		}
		return nil
	})
}
