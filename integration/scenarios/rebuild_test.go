package scenarios

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// damageOrdersTable deletes row 1, alters row 2 and adds the row "ghost", which has no document.
func (e *env) damageOrdersTable() {
	e.t.Helper()
	e.sql(`delete from orders where id = '1'; update orders set doc = '{}' where id = '2'; insert into orders values ('ghost', '{}')`)
}

func TestVerifyFindsAndRepairsDamageUnderWrites(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.Lanes = "", 2
	e.insertRange(e.orders, 0, 3000)
	e.wantText(e.tidemark(1, "verify"), "has not run yet")
	e.runOnce()

	stop := e.startOrderWrites()
	e.wantText(e.tidemark(0, "verify"), "equal to the source") // No process holds the stream, and it is behind.
	p := e.start()
	e.wantText(e.tidemark(0, "verify"), "equal to the source")

	e.damageOrdersTable()
	e.wantText(e.tidemark(3, "verify"), "1 missing: 1\n", "1 different: 2\n", "1 extra: ghost\n")
	out, _ := e.command("verify", "--json").Output()
	type keys struct{ IDs []string }
	var reply struct {
		Streams []struct {
			Tables []struct{ Missing, Different, Extra keys }
		}
	}
	e.must(json.Unmarshal(out, &reply))
	if got := fmt.Sprint(reply.Streams); got != "[{[{{[1]} {[2]} {[ghost]}}]}]" {
		t.Errorf("verify --json has %s:\n%s", got, out)
	}

	untouched := queryValue[string](e, `select xmin::text from orders where id = '3'`)
	e.wantText(e.tidemark(0, "verify", "--repair"), "3 rows repaired")
	wantValue(e, `select xmin::text from orders where id = '3'`, untouched)
	stop()
	e.tidemark(0, "wait")
	e.wantMirror(e.orders, "orders")
	e.stop(p)
}

func TestRebuildResumesAfterACrashAndReadersKeepTheirRows(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.Tables["other"] = "", "orders"
	e.insertRange(e.orders, 0, 2000)
	e.runOnce()
	e.damageOrdersTable()
	e.sql(`create view seen as select * from orders; delete from other where id = '5'`)
	e.wantText(e.tidemark(2, "rebuild", "readmodel.nope"), `no target called "nope"`, "orders, other")

	e.config.CopyRate = 20 // At this rate the rebuild would take longer than a wait may last.
	p := integration.StartProcess(t, e.command("rebuild", "readmodel.orders"))
	e.awaitCopied(defaultStream, 4000+20)
	e.insertOrder(5000)
	// Row 1 is back, the extra row is not removed yet, and the insert has arrived.
	e.awaitTrue(`select count(*) = 2002 from seen`)
	p.Kill()

	e.config.CopyRate = 0
	e.wantText(e.tidemark(0, "rebuild", "readmodel.orders"), "rebuilt orders")
	e.wantMirror(e.orders, "seen")
	if s := e.status(); s.Copied != 4000+2001 {
		t.Errorf("%d documents were copied, so the rebuild did not resume where it had stopped", s.Copied)
	}
	wantValue(e, `select count(*) from other where id = '5'`, 0)

	p = e.start()
	e.tidemark(0, "rebuild")
	e.wantMirror(e.orders, "other")
	e.stop(p)
}

func TestRebuildRepairsLostHistory(t *testing.T) {
	e, rs := newEnv(t, integration.SmallOplog())
	e.config.Start = ""
	e.insertRange(e.orders, 0, 50)
	e.runOnce()
	gap := func(id int) {
		e.remove(e.orders, id)
		e.update(e.orders, id+1, bson.M{"$set": bson.M{"n": 1}})
		e.insertOrder(100 + id)
		rs.WrapOplog()
	}
	gap(0)
	e.wantText(e.wantHalt("history-lost"), "tidemark rebuild")
	e.tidemark(4, "verify")
	e.tidemark(0, "rebuild")
	e.wantMirror(e.orders, "orders")

	gap(10)
	e.config.OnHistoryLost = "rebuild"
	e.runOnce()
	e.wantMirror(e.orders, "orders")
	if gaps := e.status().Gaps; len(gaps) != 2 || gaps[0].By != "operator" || gaps[1].By != "policy" || gaps[1].Cause != "history-lost" {
		t.Errorf("the gaps are %+v", gaps)
	}
}

func TestReplacedCollectionIsRebuiltByPolicy(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.OnInvalidate, e.config.Tables["others"] = "", "rebuild", "others"
	e.insertRange(e.orders, 0, 20)
	e.insertRange(e.db.Collection("others"), 0, 100)
	p := e.start()
	e.tidemark(0, "wait")

	e.insertRange(e.db.Collection("staging"), 15, 40)
	e.renameCollection(e.db.Name()+".staging", e.db.Name()+".orders")
	e.tidemark(0, "wait")
	e.wantMirror(e.orders, "orders")
	if s := e.status(); s.Copied != 120+25 {
		t.Errorf("%d documents were copied, want only the replaced collection's again", s.Copied)
	}

	e.must(e.db.Drop(t.Context()))
	e.insertOrder(7)
	e.tidemark(0, "wait")
	e.wantMirror(e.orders, "orders")
	wantValue(e, `select count(*) from others`, 0)
	e.stop(p)
}

func TestRebuildForAChangedMappingHaltsOutdatedProcesses(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start = ""
	e.insertRange(e.orders, 0, 300)
	mapped := func(columns string) { e.config.Mappings = map[string]string{"orders": "columns: {" + columns + "}"} }
	const first, second = "n: integer, note: text", "n: integer, key: {path: _id, type: bigint}"
	mapped(first)
	e.runOnce()
	mapped(second)
	e.wantText(e.wantHalt("mapping-changed"), "`tidemark rebuild readmodel.orders`")

	// The old process is running, and would rebuild by policy.
	mapped(first)
	e.config.OnMappingChange = "rebuild"
	old := e.start()
	mapped("n: text, note: text")
	e.wantText(e.tidemark(4, "rebuild"), "alter table", "type text")
	mapped(second)
	e.wantText(e.tidemark(0, "rebuild", "readmodel.orders"), `drop column "note"`)
	wantValue(e, `select count(*) from orders where key::text = id and note is null`, 300)
	e.awaitExit(old, 4)
	e.wantText(old.Output(), "outdated")

	e.insertOrder(300)
	mapped(first)
	e.wantText(e.wantHalt("mapping-changed"), "outdated")
	wantValue(e, `select count(*) from orders`, 300)

	mapped(second + ", more: {path: n, type: numeric}")
	e.runOnce()
	wantValue(e, `select count(*) from orders where more = 0`, 301)
}

func TestRebuildFromAnotherCollectionSaysWhatItParked(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start, e.config.OnBadEvent, e.config.Mappings = "", "park", map[string]string{"orders": "columns: {n: integer}"}
	newer := e.db.Collection("newer")
	e.insertRange(e.orders, 0, 3)
	e.insertRange(newer, 2, 5)
	e.update(newer, 4, bson.M{"$set": bson.M{"n": "four"}})
	e.runOnce()

	e.config.Tables["orders"] = "newer"
	e.wantHalt("mapping-changed")
	e.wantText(e.tidemark(0, "rebuild"), "parked events: 1")
	wantValue(e, `select string_agg(id, ' ' order by id) from orders`, "2 3")

	e.config.Tables["orders"] = "orders"
	e.wantText(e.wantHalt("mapping-changed"), "outdated")
}

func TestProjectorIsResetAndCopiedAgain(t *testing.T) {
	e, _ := newEnv(t)
	e.insertOrdersWithIDs(500, mixedID)
	e.enableImages()
	e.createSums()
	source := mongodb.Watch(e.db)
	e.runLibraryOnce(source, e.sink(sums(postgres.Version(1))))
	e.sql(`insert into sums values (1, 1)`)

	stop := e.startRandomWrites(600, mixedID)
	newer := e.sink(sums(postgres.Version(2)))
	if err := e.runLibrary(source, newer, pipeline.Once()).wait(); !errors.Is(err, pipeline.ErrHalted) {
		t.Fatalf("a new version ran with %v, want a halt", err)
	}
	_, err := pipeline.Rebuild(t.Context(), defaultStream, source, newer, nil, pipeline.WithCopyRate(500))
	e.must(err)
	stop()
	e.runLibraryOnce(source, newer)
	e.wantSums()

	v, err := pipeline.Verify(t.Context(), defaultStream, source, newer)
	if err != nil || fmt.Sprint(v.Unverified) != "[sums]" {
		t.Errorf("Verify = %+v, %v; want it to say that it cannot", v, err)
	}
	if _, err = pipeline.Rebuild(t.Context(), "other", source, e.sink(counter()), nil); err == nil || !strings.Contains(err.Error(), "reset hook") {
		t.Errorf("a projector without a reset hook was rebuilt with %v", err)
	}
}
