package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

func TestCopyOfMixedIDsSurvivesKillsAndAStepDown(t *testing.T) {
	copyMixedIDsThroughFaults(t, 48_000)
}

func copyMixedIDsThroughFaults(t *testing.T, documents int) {
	e, rs := newEnv(t, integration.Members(3))
	e.config.Start, e.config.Lanes, e.config.CopyRate = "", 3, documents/10
	e.insertOrdersWithIDs(documents, mixedID)
	e.enableImages()
	e.createSums()
	stop := e.startRandomWrites(documents+documents/10, mixedID)
	e.tidemark(0, "migrate")
	for round := range int64(4) {
		// The kill comes at any moment after killAt. The copy can run a little further, but not to its end.
		killAt := (round + 1) * int64(documents) / 8
		release := e.holdCopiesAfter(killAt + int64(documents)/16)
		mirror, summing := e.launch(), e.launchProgram(programSettings{Sums: true})
		if round == 2 {
			e.pages[summing].awaitHolder()
			rs.StepDown()
		}
		e.killWhenCopied(map[string]*integration.Process{defaultStream: mirror, sumStream: summing}, killAt)
		release()
	}
	e.config.CopyRate = 0
	e.runOnce()
	e.sumOnce()
	stop()
	e.runOnce()
	e.sumOnce()
	e.wantMirror(e.orders, "orders")
	e.wantSums()
	if s := e.status(); s.Copied < int64(documents)*2/3 || s.Copied > int64(documents)*11/10 || s.Applied == 0 || s.Lanes != 3 {
		t.Errorf("the status is %+v, want about %d copied, changes beside them, and the lanes back", s, documents)
	}
}

// killWhenCopied kills each process as soon as its stream has copied n documents. The copy must still be unfinished.
func (e *env) killWhenCopied(processes map[string]*integration.Process, n int64) {
	e.t.Helper()
	integration.Eventually(e.t, fmt.Sprintf("%d documents to be copied", n), func() error {
		for stream, p := range processes {
			s, err := pipeline.ReadStatus(e.t.Context(), stream, e.sink())
			e.must(err)
			if s.Copied >= n {
				p.Kill()
				if len(s.Walks) == 0 {
					e.t.Fatalf("%s finished its copy before it could be killed", stream)
				}
				delete(processes, stream)
			}
		}
		if len(processes) > 0 {
			return fmt.Errorf("%d streams have fewer", len(processes))
		}
		return nil
	})
}

func TestReadOnlyUserCopiesACollectionWithACollation(t *testing.T) {
	e, _ := newEnv(t, integration.Auth())
	e.must(e.db.CreateCollection(t.Context(), "orders", options.CreateCollection().SetCollation(caseInsensitive)))
	e.must(e.db.CreateCollection(t.Context(), "empty"))
	e.insertOrdersWithIDs(2000, caseID)
	e.enableImages()
	e.createSums()
	e.useReadOnlyUser()
	e.config.Start, e.config.CopyRate = "copy", 800
	e.config.Tables = map[string]string{"orders": "orders", "empty": "empty", "later": "later"}

	stop := e.startRandomWrites(2200, caseID)
	p := e.launchProgram(programSettings{Sums: true, Once: true})
	e.runOnce()
	e.awaitExit(p, 0)
	stop()
	e.insertRange(e.db.Collection("later"), 0, 3)
	e.runOnce()
	e.sumOnce()
	e.wantSums()
	for table := range e.config.Tables {
		e.wantMirror(e.db.Collection(table), table)
	}
	e.config.CopyRate = 0
	e.wantText(e.tidemark(0, "verify"), "empty: 0 documents checked, equal", "later: 3 documents checked, equal")
}

func TestCopyOutlastsAnOplogThatWraps(t *testing.T) {
	e, _ := newEnv(t, integration.SmallOplog())
	e.insertRange(e.orders, 0, 3000)
	e.config.Start, e.config.CopyRate = "", 2
	p := e.start()
	began, next := e.mark().Time, 3000
	integration.Eventually(t, "the oplog to wrap", func() error {
		e.insertInto("noise", bson.M{"pad": strings.Repeat("x", 300<<10)})
		e.update(e.orders, 0, bson.M{"$inc": bson.M{"n": 1}})
		next++
		written := e.insertOrder(next)
		e.awaitStatus("the mark to follow", func(status) bool { return e.mark().Through >= written })
		if oldest := e.oldestOplogEntry(); oldest <= began {
			return fmt.Errorf("the oplog reaches back to %s", oldest)
		}
		return nil
	})
	e.awaitStatus("a copy of 3000 documents under way", func(s status) bool {
		return s.State == "copying" && len(s.Progress) == 1 && s.Progress[0].Done == s.Copied && s.Progress[0].Total == 3000
	})
	e.wantText(e.awaitOutput("copying orders:", 0, "status"), "of about 3000 documents")
	e.wantText(e.awaitOutput("it is copying", 1, "wait", "--timeout", "300ms"), "timed out")
	e.stop(p)
	e.config.CopyRate = 0
	e.runOnce()
	e.wantMirror(e.orders, "orders")
}

func TestTableAddedLaterIsCopiedWhileTheOthersStream(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start = ""
	e.insertRange(e.orders, 0, 500)
	e.runOnce()
	e.runOnce()
	if s := e.status(); s.Copied != 500 || s.Applied != 0 {
		t.Fatalf("the status is %+v, want 500 copied, once", s)
	}

	e.config.Tables["again"], e.config.CopyRate = "orders", 2
	p := e.start()
	e.awaitCopied(defaultStream, 501)
	e.update(e.orders, 0, bson.M{"$set": bson.M{"n": 7}})
	e.update(e.orders, 499, bson.M{"$set": bson.M{"n": 7}})
	e.awaitTrue(`select count(*) = 2 from orders where doc->>'n' = '7'`)
	wantValue(e, `select string_agg(id, ',') from again where doc->>'n' = '7'`, "0")
	e.stop(p)
	e.config.CopyRate = 0
	e.runOnce()
	e.wantMirror(e.orders, "again")

	// A table that was out of the configuration for a while, and one that was dropped, are both filled again.
	delete(e.config.Tables, "again")
	e.remove(e.orders, 3)
	e.runOnce()
	e.sql(`drop table orders`)
	e.config.Tables["again"] = "orders"
	e.runOnce()
	e.wantMirror(e.orders, "again")
	e.wantMirror(e.orders, "orders")
}

func TestBadDocumentHaltsACopyUntilItIsFixedOrSkipped(t *testing.T) {
	e, _ := newEnv(t)
	e.config.Start = ""
	e.insertRange(e.orders, 0, 600)
	e.sql(`create table orders (id text primary key, doc jsonb check (doc->>'n' = '0'))`)
	for _, id := range []int{300, 400} {
		e.update(e.orders, id, bson.M{"$set": bson.M{"n": 1}})
	}
	e.wantText(e.wantHalt("bad-event"), "_id 300", "Correct the document")
	e.update(e.orders, 300, bson.M{"$set": bson.M{"n": 0}})
	e.wantText(e.wantHalt("bad-event"), "_id 400")
	e.wantText(e.tidemark(0, "checkpoint", "skip", "--yes"), "Skips the document 400 of orders")
	e.runOnce()
	wantValue(e, `select count(*) from orders where id <> '400'`, 599)
}
