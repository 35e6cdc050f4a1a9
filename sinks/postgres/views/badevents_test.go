package views_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/views"
)

func (r *rig) wantParked(keys string) []pipeline.Parked {
	r.Helper()
	r.want("select key from tidemark.parked", keys)
	parked, err := r.sink.Parked(r.Context(), r.bid.Stream, 0)
	r.must(err)
	for _, p := range parked {
		if !strings.Contains(p.Reason, "the view ") {
			r.Fatalf("the reason does not name a view: %s", p.Reason)
		}
	}
	return parked
}

func TestAnErrorOfAViewIsABadEvent(t *testing.T) {
	const sharesSQL = "select customer, 100 / sum(items) as share from orders group by customer"
	// In the middle of this transaction, the sum of ann's items is zero.
	transfer := func() []pipeline.Event { return together(1, putOrder(1, "ann", 10, -2), putOrder(2, "ann", 20, 7)) }
	runRigs(t, map[string]func(*rig){
		"that halts the stream": func(r *rig) {
			r.start(sqlView("shares", sharesSQL))
			r.stock()
			events := append(transfer(), putOrder(3, "bob", 30, 0))
			fault := r.fault(r.trySpan(events...), recovery.BadEvent, "the view shares", "22012")
			if fault.Event != events[2].Position {
				r.Fatalf("the wrong change is blamed: %v", fault)
			}
			r.want("select items from orders", "(1) (2) (3)")
			r.wantKept("shares", sharesSQL)
		},
		"in a transaction that is also wrong halfway": func(r *rig) {
			r.start(sqlView("shares", sharesSQL))
			r.stock()
			// Either change to ann's orders makes their sum zero by itself.
			events := together(1, putOrder(1, "ann", 10, -2), putOrder(3, "bob", 30, 0), putOrder(2, "ann", 20, -1))
			fault := r.fault(r.trySpan(events...), recovery.BadEvent, "the view shares")
			if fault.Event != events[1].Position || strings.Contains(fault.Err.Error(), "runbooks") {
				r.Fatalf("the wrong change is blamed, or the advice is repeated: %v", fault)
			}
			r.bid.Park = true
			r.start(sqlView("shares", sharesSQL))
			r.span(events...)
			r.wantParked("(3)")
		},
		"that is parked and retried": func(r *rig) {
			r.bid.Park = true
			r.start(sqlView("shares", sharesSQL))
			r.stock()
			// The transfer is in the middle of one transaction with a bad change.
			r.span(together(1, slices.Concat(transfer(), []pipeline.Event{putOrder(3, "bob", 30, 0), putOrder(4, "cy", 1, 1)})...)...)
			parked := r.wantParked("(3)")
			r.want("select id, items from orders", "(1,-2) (2,7) (3,3) (4,1)")
			for _, items := range []int{0, 4} {
				r.wantParked("(3)")
				parked[0].Event = putOrder(3, "bob", 30, items)
				r.must(r.attempt(func(ctx context.Context, a viewAttempt) error { return a.Retry(ctx, parked) }))
				r.wantKept("shares", sharesSQL)
			}
			r.wantParked("")
			r.span(putOrder(3, "bob", 30, 0), putOrder(3, "bob", 30, 5), putOrder(4, "cy", 1, 0))
			r.wantParked("(4)")
			r.want("select items from orders where id = '3'", "(5)")
		},
		"of a declared key, or of a subquery": func(r *rig) {
			r.bid.Park = true
			r.start(sqlView("homes", "select country, id from customers", views.Key("country")),
				sqlView("only", "select id, (select total from orders where customer = c.id) from customers c"))
			r.span(put("customers", bson.M{"_id": "ann"}), put("customers", bson.M{"_id": "bob"}), putOrder(1, "ann", 1, 1), putOrder(2, "ann", 2, 1))
			r.wantParked("(2) (bob)")
			r.wantKept("homes", "select null, 'ann'")
		},
		"in a large transaction": func(r *rig) {
			r.bid.Park = true
			r.start(sqlView("shares", sharesSQL))
			r.stock()
			inParts := func(events []pipeline.Event) error {
				return r.attempt(func(ctx context.Context, a viewAttempt) error {
					for part := range slices.Chunk(events, 1) {
						if err := a.ProjectPartial(ctx, part); err != nil {
							return err
						}
					}
					return a.Project(ctx, nil)
				})
			}
			r.must(inParts(transfer()))
			bad := together(2, putOrder(3, "bob", 30, 0), putOrder(4, "cy", 1, 1))
			r.wantFault(inParts(bad), recovery.SinkFailed, "a view rejects a large transaction")
			r.must(inParts(bad))
			r.wantParked("(3)")
			r.wantKept("shares", sharesSQL)
		},
		"unless a sweep has caused it": func(r *rig) {
			r.start(sqlView("shares", "select 6 / (count(*) - 1) from orders"))
			r.stock()
			walk := pipeline.Walk{ID: "1", Target: "orders", Mode: pipeline.WalkRepair}
			r.must(r.attempt(func(ctx context.Context, a viewAttempt) error { return a.BeginWalk(ctx, walk) }))
			kept := putOrder(1, "ann", 10, 1)
			kept.Op, kept.Walk = pipeline.OpCopy, &walk
			r.span(kept)
			r.must(r.attempt(func(ctx context.Context, a viewAttempt) error {
				_, err := a.Sweep(ctx, walk)
				return err
			}))
			r.want("select id from orders", "(1)")
			if damage := r.damage("shares"); !strings.Contains(damage, "22012") {
				r.Fatalf("the view's damage is %q", damage)
			}
		},
		"unless the view awaits its replacement": func(r *rig) {
			r.start(sqlView("prices", pricesSQL))
			r.stock()
			fixed := strings.Replace(pricesSQL, "o.items", "nullif(o.items, 0)", 1)
			r.must(r.tryStart(sqlView("prices", fixed)))
			r.span(putOrder(1, "ann", 10, 0))
			r.fill("prices")
			r.wantKept("prices", fixed)
		},
		"or is being filled, when the stream must go on": func(r *rig) {
			r.must(r.tryStart(sqlView("prices", pricesSQL)))
			r.stock()
			r.span(putOrder(1, "ann", 10, 0))
			_, err := r.tryFill("prices")
			r.wantFault(err, recovery.BadEvent, "the view prices")
			r.want(viewObjects, "(0)")
			r.span(putOrder(1, "ann", 10, 5))
			r.fill("prices")
			r.wantKept("prices", pricesSQL)
		},
	})
}

func TestAFillParksTheDocumentsOnWhichItFails(t *testing.T) {
	parks := func(keys string, events ...pipeline.Event) func(*rig) {
		return func(r *rig) {
			r.bid.Park = true
			r.start()
			r.stock()
			r.span(events...)
			r.start(sqlView("prices", pricesSQL))
			for _, p := range r.wantParked(keys) {
				if !slices.ContainsFunc(events, func(e pipeline.Event) bool { return e.Key == p.Event.Key && e.Match == p.Event.Match }) {
					r.Fatalf("a retry could not find %+v", p.Event)
				}
			}
			r.wantKept("prices", pricesSQL)
		}
	}
	runRigs(t, map[string]func(*rig){
		"two orders of one customer": parks("(4) (5)", putOrder(4, "ann", 1, 0), putOrder(5, "ann", 1, 0)),
		"a customer with two orders": parks("(ann)", putCustomer("ann", "NO", 0)),
		"through another view, and for a key": func(r *rig) {
			r.bid.Park = true
			r.start()
			r.stock()
			r.start(sqlView("base", "select customer, total from orders"), sqlView("top", "select * from base", views.Key("customer"), views.FullRefresh()))
			r.wantParked("(2)")
			r.wantKept("top", "select customer, total from orders")
		},
	})
}
