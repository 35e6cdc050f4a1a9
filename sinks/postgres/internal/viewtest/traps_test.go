package viewtest

import (
	"context"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// These are the cases in which a view's upkeep easily misses a row. The harness compares after every write, and each case
// also states the rows that it is about.
func TestKnownTraps(t *testing.T) {
	t.Parallel()
	pg := integration.StartPostgres(t)
	for name, run := range map[string]func(*harness, source){
		"an order that finds its customer leaves the NULL group": matchLeavesTheNullGroup,
		"a filter on the nullable side of an outer join":         filterOnTheNullableSide,
		"an unmatched row is tied to no key":                     unmatchedRowReachesEveryKey,
		"both sides of a join change in one span":                bothSidesChange,
		"a self-join": selfJoin,
		"NULL keys":   nullKeys,
		"a child's rows are replaced with their parent": childrenAreReplaced,
		"a sum loses a NaN or its largest scale":        sumLosesItsOddValues,
		"a fill picks one of two equal values":          fillPicksAmongEquals,
		"a copy":                                        copyIsFollowed,
		"a repair":                                      repairIsFollowed,
		"a retry of parked events":                      retryIsFollowed,
		"a dropped tenant":                              droppedTenantIsFollowed,
		"a row on which the query fails":                failingRowIsABadEvent,
		"functions that are not deterministic":          volatileFunctionsAreRefused,
	} {
		t.Run(name, func(t *testing.T) { run(newHarness(t, pg, shopMirrors()), source{}) })
	}
}

// keep starts the sink with these views, and fills them.
func (h *harness) keep(all ...*view) {
	h.Helper()
	h.views = all
	h.start()
	h.fillViews()
}

func revenueView() *view {
	return &view{name: "revenue", key: []string{"tag"}, sql: `select c.tag, count(*) as orders, sum(o.qty) as qty
from orders o left join customers c on c.id = o.ref group by c.tag`}
}

func namedView() *view {
	return &view{name: "named", sql: `select o.id, c.tag from orders o left join customers c on c.id = o.ref`}
}

func listsView() *view {
	return &view{name: "lists", sql: `select o.id, array_agg(i.tag order by i.position) as tags
from orders o left join items i on i.parent_id = o.id group by o.id`}
}

func itemsOf(tags ...string) (items []bson.M) {
	for _, tag := range tags {
		items = append(items, bson.M{"tag": tag})
	}
	return items
}

func matchLeavesTheNullGroup(h *harness, s source) {
	h.keep(revenueView(), namedView())
	h.span(s.put("orders", 1, bson.M{"ref": 1, "qty": 5}), s.put("orders", 2, bson.M{"ref": 2, "qty": 7}))
	h.want("revenue", "(,2,12)")
	h.span(s.put("customers", 1, bson.M{"tag": "fr"}))
	h.want("revenue", "(,1,7) (fr,1,5)")
	h.span(s.put("customers", 2, bson.M{"tag": "fr"}))
	h.want("revenue", "(fr,2,12)")
	h.span(s.remove("customers", 1))
	h.want("revenue", "(,1,5) (fr,1,7)")
	h.span(s.set("customers", 2, bson.M{"draft": true})) // It no longer matches the table's filter.
	h.want("revenue", "(,2,12)")
}

func filterOnTheNullableSide(h *harness, s source) {
	h.keep(
		&view{name: "in_on", sql: `select c.id, o.id as big from customers c left join orders o on o.ref = c.id and o.qty > 5`},
		&view{name: "in_where", sql: `select c.id, o.id as big from customers c left join orders o on o.ref = c.id where coalesce(o.qty, 9) > 5`},
		&view{name: "idle", sql: `select c.id from orders o right join customers c on o.ref = c.id where o.id is null`},
		&view{name: "unmatched", sql: `select count(*) from customers c full join orders o on o.ref = c.id where o.id is null or c.id is null`})
	h.span(s.put("customers", 1, bson.M{}), s.put("customers", 2, bson.M{}))
	h.span(s.put("orders", 1, bson.M{"ref": 1, "qty": 1})) // The order fails the filter, and still removes a row.
	h.want("in_on", "(1,) (2,)")
	h.want("in_where", "(2,)")
	h.want("idle", "(2)")
	h.span(s.set("orders", 1, bson.M{"qty": 6}))
	h.want("in_on", "(1,1) (2,)")
	h.span(s.set("orders", 1, bson.M{"ref": 3}))
	h.want("unmatched", "(3)")
}

// Equalities lead from an order to a customer only through a visit, but an order without one counts for every customer.
func unmatchedRowReachesEveryKey(h *harness, s source) {
	h.keep(&view{name: "unseen", sql: `select c.id, (select count(*) from orders o left join visits v on v.id = o.ref and v.ref = c.id
where v.id is null) from customers c`})
	h.span(s.put("customers", 1, bson.M{}), s.put("customers", 2, bson.M{}), s.put("visits_a", 1, bson.M{"ref": 1}))
	h.span(s.put("orders", 1, bson.M{"ref": 1}))
	h.want("unseen", "(1,0) (2,1)")
	h.span(s.put("orders", 2, bson.M{"ref": 9}))
	h.want("unseen", "(1,1) (2,2)")
}

func bothSidesChange(h *harness, s source) {
	h.keep(revenueView(), &view{name: "chain", sql: `select c.tag, sum(i.qty) as qty, max(i.qty) as most
from customers c join orders o on o.ref = c.id join items i on i.parent_id = o.id group by c.tag`})
	order := func(customer, qty int) bson.M {
		return bson.M{"ref": customer, "qty": qty, "items": []bson.M{{"qty": qty}}}
	}
	h.span(s.put("customers", 1, bson.M{"tag": "fr"}), s.put("orders", 1, order(1, 5)))
	h.want("chain", "(fr,5,5)")
	// Neither the old customer with the new order, nor the new customer with the old order, gives the old row.
	h.span(s.remove("customers", 1), s.put("customers", 2, bson.M{"tag": "de"}), s.put("orders", 1, order(2, 6)))
	h.want("chain", "(de,6,6)")
	h.spanInParts(1, s.set("customers", 2, bson.M{"tag": "it"}), s.put("orders", 1, order(2, 7)), s.set("customers", 2, bson.M{"tag": "es"}))
	h.want("revenue", "(es,1,7)")
	h.span(s.remove("orders", 1), s.remove("customers", 2))
	h.want("chain", "")
}

func selfJoin(h *harness, s source) {
	h.keep(
		&view{name: "referred", sql: `select c.id, r.tag from customers c left join customers r on r.id = c.ref`},
		&view{name: "pairs", sql: `select a.tag, count(*) from customers a join customers b using (tag) group by a.tag`})
	h.span(s.put("customers", 1, bson.M{"ref": 1, "tag": "a"}), s.put("customers", 2, bson.M{"ref": 1, "tag": "a"}))
	h.want("pairs", "(a,4)")
	h.span(s.set("customers", 1, bson.M{"tag": "b"}))
	h.want("referred", "(1,b) (2,b)")
	h.span(s.set("customers", 1, bson.M{"ref": 2, "tag": "c"}), s.set("customers", 2, bson.M{"tag": "c"}))
	h.want("pairs", "(c,4)")
	h.span(s.remove("customers", 1))
	h.want("referred", "(2,)")
}

func nullKeys(h *harness, s source) {
	h.keep(
		&view{name: "groups", key: []string{"ref", "tag"}, sql: `select ref, tag, count(*), min(qty) from orders group by ref, tag`},
		&view{name: "ranks", sql: `select id, rank() over (partition by tag order by qty) from orders`},
		&view{name: "unlisted", sql: `select id from customers where id not in (select ref from orders)`})
	h.span(s.put("customers", 2, bson.M{}), s.put("orders", 1, bson.M{"ref": 1, "qty": 1}))
	h.want("unlisted", "(2)")
	h.span(s.put("orders", 2, bson.M{"qty": 2}), s.put("orders", 3, bson.M{"qty": 3}), s.put("orders", 4, bson.M{"tag": "", "qty": 4}))
	h.want("groups", `(,"",1,4) (,,2,2) (1,,1,1)`)
	h.want("unlisted", "") // One NULL makes not in unknown for every row.
	h.span(s.remove("orders", 2), s.remove("orders", 4))
	h.want("ranks", "(1,1) (3,2)")
	h.span(s.set("orders", 3, bson.M{"ref": 1}))
	h.want("groups", "(1,,2,1)")
	h.want("unlisted", "(2)")
}

func childrenAreReplaced(h *harness, s source) {
	h.keep(listsView(), &view{name: "tags", sql: `select tag from items`})
	h.span(s.put("orders", 1, bson.M{"items": itemsOf("a", "b", "a")}), s.put("orders", 2, bson.M{"items": itemsOf("a")}))
	h.want("tags", "(a) (a) (a) (b)")
	h.span(s.put("orders", 1, bson.M{"items": itemsOf("b", "a")}))
	h.want("lists", `(1,"{b,a}") (2,{a})`)
	h.span(s.put("orders", 1, bson.M{}), s.remove("orders", 2), s.put("orders", 2, bson.M{"items": itemsOf("c")}))
	h.want("lists", `(1,{NULL}) (2,{c})`)
	h.span(s.remove("orders", 2))
	h.want("tags", "")
}

func sumLosesItsOddValues(h *harness, s source) {
	h.keep(&view{name: "total", sql: `select sum(price), count(price), sum(weight) as weight from orders`},
		&view{name: "mean", sql: `select tag, avg(price) from orders group by tag`})
	h.want("total", "(,0,)")
	h.span(s.put("orders", 1, bson.M{"price": "1.5", "weight": 1.0}))
	for _, odd := range []string{"NaN", "Infinity", "-Infinity", "0.000000000000000000000001"} {
		h.span(s.put("orders", 2, bson.M{"price": odd, "weight": 1e300}))
		h.span(s.remove("orders", 2))
		h.want("total", "(1.5,1,1)")
	}
	h.span(s.set("orders", 1, bson.M{"price": "1.50"}))
	h.want("total", "(1.50,1,1)")
	h.span(s.put("orders", 1, bson.M{}))
	h.want("total", "(,0,)")
}

// Postgres may give 1 or 1.00 as the minimum. A view and its hidden tables must agree, or the row cannot be removed later.
func fillPicksAmongEquals(h *harness, s source) {
	h.start()
	h.span(s.put("orders", 1, bson.M{"price": "1"}), s.put("orders", 2, bson.M{"price": "1.00"}))
	h.keep(&view{name: "lowest", anyScale: []string{"price"}, sql: `select min(distinct price) as price from orders union all select price from customers`})
	h.span(s.put("orders", 3, bson.M{"price": "0"}))
	h.want("lowest", "(0)")
}

// putOrders writes enough orders for the sink to use COPY.
func putOrders(s source, qty int) (events []pipeline.Event) {
	for id := 1; id <= 300; id++ {
		events = append(events, s.put("orders", id, bson.M{"ref": id % 2, "qty": qty, "items": itemsOf("a")}))
	}
	return events
}

func copyIsFollowed(h *harness, s source) {
	h.keep(revenueView(), namedView(), listsView())
	putOrders(s, 1)
	s.put("customers", 1, bson.M{"tag": "fr"})
	for _, target := range []string{"orders", "customers"} {
		h.walk(pipeline.Walk{Target: target, Mode: pipeline.WalkCopy}, s.documents(target))
	}
	h.want("revenue", "(,150,150) (fr,150,150)")
	h.span(putOrders(s, 2)...)
	h.want("revenue", "(,150,300) (fr,150,300)")
}

func repairIsFollowed(h *harness, s source) {
	h.keep(revenueView(), namedView(), listsView())
	h.span(s.put("customers", 1, bson.M{"tag": "fr"}),
		s.put("orders", 1, bson.M{"ref": 1, "qty": 1, "items": itemsOf("a", "b")}), s.put("orders", 2, bson.M{"qty": 2, "items": itemsOf("c")}))
	// The sink misses these.
	s.set("orders", 1, bson.M{"qty": 10, "items": itemsOf("b")})
	s.remove("orders", 2)
	s.put("orders", 3, bson.M{"ref": 1, "qty": 20})
	h.repair("orders", s.documents("orders"))
	h.want("revenue", "(fr,2,30)")
	h.want("lists", "(1,{b}) (3,{NULL})")
	h.repair("customers", nil)
	h.want("revenue", "(,2,30)")
}

// retryParked retries the parked orders with their current documents. There must be that many.
func (h *harness) retryParked(s source, count int) {
	h.Helper()
	entries, err := h.sink.Parked(h.Context(), stream, 0)
	h.must(err)
	if len(entries) != count {
		h.Fatalf("%d events are parked, want %d", len(entries), count)
	}
	for i, entry := range entries {
		id := int(entry.Event.ID.AsInt64())
		entries[i].Event = event(pipeline.OpReplace, "orders", id, s["orders"][id])
	}
	h.write("a retry", func(ctx context.Context, a attempt) error { return a.Retry(ctx, entries) })
}

func retryIsFollowed(h *harness, s source) {
	h.park = true
	h.keep(revenueView(), listsView())
	h.span(s.put("customers", 1, bson.M{"tag": "fr"}), s.put("orders", 1, bson.M{"ref": 1, "qty": 1}))
	h.span(s.set("orders", 1, bson.M{"qty": "many"}), s.put("orders", 2, bson.M{"qty": 0.5}), s.put("orders", 3, bson.M{"qty": 3}))
	h.want("revenue", "(,1,3) (fr,1,1)")
	s.set("orders", 1, bson.M{"qty": 10, "items": itemsOf("a")})
	s.set("orders", 2, bson.M{"qty": 20})
	h.retryParked(s, 2)
	h.want("revenue", "(,2,23) (fr,1,10)")
}

func droppedTenantIsFollowed(h *harness, s source) {
	h.keep(
		&view{name: "tenants", sql: `select tenant, count(*) from visits group by tenant`},
		&view{name: "visited", sql: `select c.id from customers c where exists (select from visits v where v.ref = c.id)`})
	h.span(s.put("customers", 1, bson.M{}), s.put("customers", 2, bson.M{}),
		s.put("visits_a", 1, bson.M{"ref": 1}), s.put("visits_a", 2, bson.M{"ref": 2}), s.put("visits_b", 1, bson.M{"ref": 1}))
	h.dropTenant(s, "a")
	h.want("tenants", "(b,1)")
	h.want("visited", "(1)")
}

func failingRowIsABadEvent(h *harness, s source) {
	h.keep(revenueView(), &view{name: "shares", sql: `select id, 12 / qty as share from orders`})
	events := []pipeline.Event{s.put("orders", 1, bson.M{"qty": 2}), s.put("orders", 2, bson.M{"qty": 0}), s.put("orders", 3, bson.M{"qty": 3})}
	err := h.tryWrite("a division by zero", func(ctx context.Context, a attempt) error { return a.Project(ctx, events) })
	if !hasCause(err, recovery.BadEvent) {
		h.Fatalf("got %v, want a bad event", err)
	}
	h.park = true
	h.start()
	h.span(events...)
	h.want("shares", "(1,6) (3,4)")
	h.retryParked(s, 1) // It is still bad.
	s.set("orders", 2, bson.M{"qty": 1})
	h.retryParked(s, 1)
	h.want("shares", "(1,6) (2,12) (3,4)")
	h.want("revenue", "(,3,6)")
}

func volatileFunctionsAreRefused(h *harness, _ source) {
	for query, name := range map[string]string{
		`select id, now() from orders`: "now",
		`select id from orders where exists (select from customers where weight < random())`:                  "random",
		`select tag, count(*) filter (where date '2026-01-01' + qty < current_date) from orders group by tag`: "current_date",
	} {
		for _, full := range []bool{false, true} {
			h.views = []*view{{name: "refused", sql: query, full: full}}
			_, err := h.tryStart()
			if !hasCause(err, recovery.Misconfigured) {
				h.Fatalf("got %v, want a refusal of %s", err, query)
			}
			if reason, _, _ := strings.Cut(err.Error(), "\nthe query of"); !strings.Contains(strings.ToLower(reason), name) {
				h.Errorf("the refusal does not name %s: %s", name, reason)
			}
		}
	}
}
