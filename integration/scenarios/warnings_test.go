package scenarios

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

func TestParkingIsLoggedOnceForEachCauseAndCounted(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Start, w.file.OnBadEvent = "", "park"
	w.file.Mappings = map[string]string{"orders": "columns: {n: boolean, at: timestamptz}"}
	w.insert(w.orders, 0, 500)
	w.put("orders", bson.M{"_id": 500, "at": true})
	out := w.tidemark(0, "run", "--once")
	w.wantText(out, "parked=501", "orders is empty although its collection has documents")
	if lines := strings.Count(out, `msg="events were parked"`); lines != 2 {
		t.Fatalf("two causes have %d warnings:\n%s", lines, out)
	}
	warning := w.status().Warning
	w.wantText(warning, "Events are parked: 501", "orders is empty")
	w.wantText(w.obey(warning, "dlq list"), "500")
	w.wantText(w.tidemark(0, "check"), "events are parked: 501", "orders is empty")

	p := w.start()
	p.WaitForOutput("events were parked")
	w.stop(p)
}

func TestTableThatItsFilterLeavesEmptyIsWarnedOfUntilItHasARow(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Start, w.file.Mappings = "", map[string]string{"orders": "where: {n: 1}"}
	w.insert(w.orders, 0, 3)
	p := w.start()
	p.WaitForOutput("orders is empty")
	w.awaitStatus("the warning", func(s status) bool { return strings.Contains(s.Warning, "orders is empty") })
	w.update(w.orders, 1, bson.M{"$set": bson.M{"n": 1}})
	w.awaitStatus("the warning to go", func(s status) bool { return s.Warning == "" })
	w.stop(p)
}

// The drop waits behind a commit that a lock holds up, and its sender is interrupted meanwhile.
func TestInterruptedDropIsNotCarriedOutLater(t *testing.T) {
	w, _ := newWorld(t)
	w.file.OnBadEvent, w.file.Lease, w.file.Mappings = "park", "10s", map[string]string{"orders": "columns: {n: integer}"}
	p := w.start()
	w.put("orders", bson.M{"_id": 1, "n": "one"})
	w.awaitStatus("the event to be parked", func(s status) bool { return s.Parked == 1 })

	release := w.holdOpen(`insert into orders (id) values ('2')`)
	w.insert(w.orders, 2, 3)
	w.awaitLockWait()
	drop := integration.StartProcess(t, w.command("dlq", "drop"))
	w.awaitTrue(`select coalesce(max((request::jsonb->>'beat')::int), 0) > 6 from tidemark.requests`)
	w.wantExit(drop, drop.Stop(), 1)
	release()

	// The holder takes this request, so it has had its chance to take the earlier one.
	w.tidemark(0, "dlq", "retry")
	w.stop(p)
	if s := w.status(); s.Parked != 1 || len(s.Gaps) > 0 {
		t.Fatalf("the status is %+v, and the drop said:\n%s", s, drop.Output())
	}
	w.wantText(drop.Output(), "will not be carried out")
}
