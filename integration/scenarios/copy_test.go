package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func (w *world) sumOnce() {
	w.t.Helper()
	p := w.launchProgram(counterSettings{Sums: true, Once: true})
	w.wantExit(p, p.Wait(), 0)
}

func TestCopyOfMixedIDsThroughKillsAndAStepDown(t *testing.T) {
	const documents = 200_000
	w, rs := newWorld(t, integration.Members(3))
	w.file.Start, w.file.Lanes, w.file.CopyRate = "", 3, 20_000
	w.fill(documents, mixedID)
	w.keepImages()
	w.createSums()
	stop := w.churn(documents+documents/10, mixedID)
	for round := range int64(4) {
		mirror, summer := w.launch(), w.launchProgram(counterSettings{Sums: true})
		if round == 2 {
			summer.WaitForOutput("ready")
			rs.StepDown()
		}
		w.killWhenCopied(map[string]*integration.Process{counterStream: mirror, sumStream: summer}, (round+1)*documents/8)
	}
	w.file.CopyRate = 0
	w.once()
	w.sumOnce()
	stop()
	w.once()
	w.sumOnce()
	w.wantMirror(w.orders, "orders")
	w.wantSums()
	if s := w.status(); s.Copied < documents*9/10 || s.Copied > documents*11/10 || s.Applied == 0 || s.Lanes != 3 {
		t.Errorf("the status is %+v, want about %d copied, changes beside them, and the lanes back", s, documents)
	}
}

// killWhenCopied kills each process as soon as its stream has copied n documents, and before it has all.
func (w *world) killWhenCopied(processes map[string]*integration.Process, n int64) {
	w.t.Helper()
	integration.Eventually(w.t, fmt.Sprintf("%d documents to be copied", n), func() error {
		for stream, p := range processes {
			s, err := pipeline.ReadStatus(w.t.Context(), stream, w.sink())
			w.must(err)
			if s.Copied >= n {
				p.Kill()
				if len(s.Walks) == 0 {
					w.t.Fatalf("%s finished its copy before it could be killed", stream)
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

// caseID alternates the letter case, so that the collection's order is not that of the bytes.
func caseID(i int) bson.RawValue {
	kind, data, _ := bson.MarshalValue(fmt.Sprintf("%c%05d", "aBcDeFgH"[i%8], i)) // it is a string
	return bson.RawValue{Type: kind, Value: data}
}

var anyCase = &options.Collation{Locale: "en", Strength: 2}

func TestCopyUnderACollationAsAUserWhoMayOnlyRead(t *testing.T) {
	w, _ := newWorld(t, integration.Auth())
	w.must(w.db.CreateCollection(t.Context(), "orders", options.CreateCollection().SetCollation(anyCase)))
	w.must(w.db.CreateCollection(t.Context(), "empty"))
	w.fill(2000, caseID)
	w.keepImages()
	w.createSums()
	w.asReader()
	w.file.Start, w.file.CopyRate = "copy", 800
	w.file.Tables = map[string]string{"orders": "orders", "empty": "empty", "later": "later"}

	stop := w.churn(2200, caseID)
	p := w.launchProgram(counterSettings{Sums: true, Once: true})
	w.once()
	w.wantExit(p, p.Wait(), 0)
	stop()
	w.insert(w.db.Collection("later"), 0, 3)
	w.once()
	w.sumOnce()
	w.wantSums()
	for table := range w.file.Tables {
		w.wantMirror(w.db.Collection(table), table)
	}
	w.file.CopyRate = 0
	w.wantText(w.tidemark(0, "verify"), "empty: 0 documents checked, equal", "later: 3 documents checked, equal")
}

func TestCopyOutlastsAnOplogThatWraps(t *testing.T) {
	w, _ := newWorld(t, integration.SmallOplog())
	w.insert(w.orders, 0, 3000)
	w.file.Start, w.file.CopyRate = "", 2
	p := w.start()
	began, next := w.mark().Time, 3000
	integration.Eventually(t, "the oplog to wrap", func() error {
		_, err := w.db.Collection("noise").InsertOne(t.Context(), bson.M{"pad": strings.Repeat("x", 300<<10)})
		w.must(err)
		w.update(w.orders, 0, bson.M{"$inc": bson.M{"n": 1}})
		next++
		written := w.insertOne(next)
		w.awaitStatus("the mark to follow", func(status) bool { return w.mark().Through >= written })
		if oldest := w.oldestOplogEntry(); oldest <= began {
			return fmt.Errorf("it reaches back to %s", oldest)
		}
		return nil
	})
	w.awaitStatus("a copy of 3000 documents under way", func(s status) bool {
		return s.State == "copying" && len(s.Progress) == 1 && s.Progress[0].Done == s.Copied && s.Progress[0].Total == 3000
	})
	w.wantText(w.awaitText("copying orders:", 0, "status"), "of about 3000 documents")
	w.wantText(w.awaitText("it is copying", 1, "wait", "--timeout", "300ms"), "timed out")
	w.stop(p)
	w.file.CopyRate = 0
	w.once()
	w.wantMirror(w.orders, "orders")
}

func TestTableAddedLaterIsCopiedWhileTheOthersStream(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Start = ""
	w.insert(w.orders, 0, 500)
	w.once()
	w.once()
	if s := w.status(); s.Copied != 500 || s.Applied != 0 {
		t.Fatalf("the status is %+v, want 500 copied, once", s)
	}

	w.file.Tables["again"], w.file.CopyRate = "orders", 2
	p := w.start()
	w.awaitCopied(counterStream, 501)
	w.update(w.orders, 0, bson.M{"$set": bson.M{"n": 7}})
	w.update(w.orders, 499, bson.M{"$set": bson.M{"n": 7}})
	w.awaitTrue(`select count(*) = 2 from orders where doc->>'n' = '7'`)
	wantValue(w, `select string_agg(id, ',') from again where doc->>'n' = '7'`, "0")
	w.stop(p)
	w.file.CopyRate = 0
	w.once()
	w.wantMirror(w.orders, "again")

	// One that was left out for a while, and one that was dropped, are made right again.
	delete(w.file.Tables, "again")
	w.remove(w.orders, 3)
	w.once()
	w.sql(`drop table orders`)
	w.file.Tables["again"] = "orders"
	w.once()
	w.wantMirror(w.orders, "again")
	w.wantMirror(w.orders, "orders")
}

func TestBadDocumentHaltsACopyUntilItIsMendedOrSkipped(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Start = ""
	w.insert(w.orders, 0, 600)
	w.sql(`create table orders (id text primary key, doc jsonb check (doc->>'n' = '0'))`)
	for _, id := range []int{300, 400} {
		w.update(w.orders, id, bson.M{"$set": bson.M{"n": 1}})
	}
	w.wantText(w.wantHalt("bad-event"), "_id 300", "Correct the document")
	w.update(w.orders, 300, bson.M{"$set": bson.M{"n": 0}})
	w.wantText(w.wantHalt("bad-event"), "_id 400")
	w.wantText(w.tidemark(0, "checkpoint", "skip", "--yes"), "The document 400 of orders is left out")
	w.once()
	wantValue(w, `select count(*) from orders where id <> '400'`, 599)
}

func TestShardedCopyAndVerify(t *testing.T) {
	c := newCluster(t, false, integration.Shards(2))
	c.admin(bson.D{{Key: "enableSharding", Value: c.db.Name()}, {Key: "primaryShard", Value: "s0"}})
	c.must(c.db.CreateCollection(t.Context(), "orders", options.CreateCollection().SetCollation(anyCase)))
	c.admin(bson.D{{Key: "shardCollection", Value: c.db.Name() + ".orders"}, {Key: "key", Value: bson.M{"k": 1}}, {Key: "collation", Value: bson.M{"locale": "simple"}}})
	c.admin(bson.D{{Key: "split", Value: c.db.Name() + ".orders"}, {Key: "middle", Value: bson.M{"k": 0}}})
	c.moveChunk(c.db, 1, "s1")
	id := func(i int) bson.RawValue {
		if i%2 == 0 {
			return caseID(i / 2)
		}
		return mixedID(i / 2)
	}
	c.fill(2000, id)
	c.keepImages()
	c.createSums()
	c.file.Start, c.file.CopyRate = "", 800

	stop := c.churn(2200, id)
	summer := c.run(mongodb.Watch(c.db), c.sink(sums()), pipeline.Once(), pipeline.WithCopyRate(800))
	c.must(summer.wait())
	c.file.Name = "mirror"
	c.once()
	c.wantText(c.tidemark(0, "verify"), "equal to the source")
	stop()
	c.runOnce(mongodb.Watch(c.db), c.sink(sums()))
	c.wantSums()
}

func TestCappedCollectionIsCopied(t *testing.T) {
	w, _ := newWorld(t)
	w.file.Start = ""
	w.must(w.db.CreateCollection(t.Context(), "orders", options.CreateCollection().SetCapped(true).SetSizeInBytes(1<<20).SetMaxDocuments(50)))
	w.insert(w.orders, 0, 100)
	w.start()
	w.insert(w.orders, 100, 120)
	w.awaitMirror(w.orders, "orders")
}
