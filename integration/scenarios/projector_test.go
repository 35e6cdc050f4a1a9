package scenarios

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

type order struct {
	N int `bson:"n"`
}

func (o *order) String() string {
	if o == nil {
		return "-"
	}
	return fmt.Sprint(o.N)
}

func TestDocumentsOptionDecidesWhatAChangeCarries(t *testing.T) {
	for _, tc := range []struct {
		name      string
		documents mongodb.Documents
		options   []postgres.ProjectorOption
		want      string
	}{
		{"lookup", mongodb.Lookup, nil, "insert 1 ->0; update 1 ->2; update 1 ->2; insert 2 ->0; update 2 ->-; delete 2 ->-; "},
		{"none", mongodb.None, nil, "insert 1 ->0; update 1 ->-; update 1 ->-; insert 2 ->0; update 2 ->-; delete 2 ->-; "},
		{"images", mongodb.Images, nil, "insert 1 ->0; update 1 0>1; update 1 1>2; insert 2 ->0; update 2 0>1; delete 2 1>-; "},
		{"a projector that needs images", mongodb.Lookup, []postgres.ProjectorOption{postgres.NeedsImages()},
			"insert 1 ->0; update 1 0>1; update 1 1>2; insert 2 ->0; update 2 0>1; delete 2 1>-; "},
	} {
		t.Run(tc.name, func(t *testing.T) {
			e, _ := newEnv(t)
			e.enableImages()
			var seen recorder[order]
			source, sink := e.watch(mongodb.WithDocuments(tc.documents)), e.sink(seen.project("orders", tc.options...))
			e.runLibraryOnce(source, sink)
			raise := bson.M{"$inc": bson.M{"n": 1}}
			e.insertOrder(1)
			e.update(e.orders, 1, raise)
			e.update(e.orders, 1, raise)
			e.insertOrder(2)
			e.update(e.orders, 2, raise)
			e.remove(e.orders, 2)
			// A later write closes the last cluster time, so that all the changes are in one span.
			e.insertRange(e.db.Collection("unwatched"), 0, 1)
			e.runLibraryOnce(source, sink)
			var got string
			for _, c := range seen.changes {
				got += fmt.Sprintf("%s %s %s>%s; ", c.Op, c.Key, c.Before, c.Document)
			}
			if got != tc.want {
				t.Fatalf("got  %s\nwant %s", got, tc.want)
			}
		})
	}
}

func TestChangeHasItsNamespaceTimeAndDeltaInOrderAcrossCollections(t *testing.T) {
	e, _ := newEnv(t)
	var seen recorder[bson.Raw]
	sink := e.sink(seen.project("orders"), seen.project("customers"))
	e.runLibraryOnce(e.watch(), sink)
	began := time.Now().Add(-time.Second)
	at := e.insertOrder(7)
	e.insertRange(e.db.Collection("customers"), 0, 1)
	pad := fmt.Sprintf("%500s", "") // Large elements keep the server from replacing the whole document.
	e.update(e.orders, 7, bson.M{"$set": bson.M{"list": bson.A{pad, pad, pad}}})
	_, err := e.orders.UpdateByID(t.Context(), 7, []bson.M{{"$set": bson.M{"a": 2, "list": bson.A{pad, pad}}}, {"$unset": "n"}})
	e.must(err)
	e.runLibraryOnce(e.watch(), sink)

	if len(seen.changes) != 4 || seen.changes[1].Namespace != (pipeline.Namespace{Database: e.db.Name(), Collection: "customers"}) {
		t.Fatalf("the changes are %+v", seen.changes)
	}
	if c := seen.changes[0]; c.ClusterTime != at || c.ID.AsInt64() != 7 || c.Time.Before(began) || c.Time.After(time.Now()) || c.Delta != nil {
		t.Fatalf("the insert at %s is %+v", at, c)
	}
	delta := seen.changes[3].Delta
	if delta.Updated.Lookup("a").AsInt64() != 2 || !reflect.DeepEqual(delta.Removed, []string{"n"}) ||
		!reflect.DeepEqual(delta.Truncated, []pipeline.Truncation{{Path: "list", Size: 2}}) {
		t.Fatalf("the delta is %+v", delta)
	}
}

func TestMissingImageHaltsAfterEarlierChangesAreApplied(t *testing.T) {
	e, _ := newEnv(t)
	var seen recorder[order]
	sink := e.sink(seen.project("orders", postgres.NeedsImages()))
	e.runLibraryOnce(e.watch(), sink)
	e.insertOrder(1)
	e.update(e.orders, 1, bson.M{"$inc": bson.M{"n": 1}})
	e.insertOrder(2)
	e.wantText(e.runLibrary(e.watch(), sink).wantHalt(recovery.MissingImage), "update of _id 1", "changeStreamPreAndPostImages")
	e.wantApplied(1)
}

func TestDocumentThatDoesNotDecodeHalts(t *testing.T) {
	e, _ := newEnv(t)
	var seen recorder[order]
	r := e.runLibrary(e.watch(), e.sink(seen.project("orders"))).awaitRunning()
	e.insertInto("orders", bson.M{"_id": 5, "n": "five"})
	e.wantText(r.wantHalt(recovery.BadEvent), "_id 5", "scenarios.order")
}

func TestFailingProjectorNeverMovesTheMark(t *testing.T) {
	for name, fail := range map[string]func(context.Context, postgres.Tx) error{
		"error": func(context.Context, postgres.Tx) error { return errors.New("no") },
		"panic": func(context.Context, postgres.Tx) error { panic("no") },
		"hidden error": func(ctx context.Context, tx postgres.Tx) error { //nolint:unparam // Hiding the error is the case under test.
			_, _ = tx.Exec(ctx, `select from nowhere`)
			return nil
		},
		"open rows": func(ctx context.Context, tx postgres.Tx) error {
			_, err := tx.Query(ctx, `select 1`)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			e, _ := newEnv(t)
			e.createCounts()
			var fixed atomic.Bool
			failing := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[order]) error {
				if fixed.Load() {
					return nil
				}
				return fail(ctx, tx)
			})
			page, monitored := newPage(t)
			r := e.runLibrary(e.watch(), e.sink(counter(), failing), monitored).awaitRunning()
			eventTime := e.insertOrder(1)
			page.awaitReopens(3, recovery.ProjectorFailed)
			e.awaitStatus("the failure to show", func(s status) bool { return s.State == "recovering" && s.Cause == "projector-failed" })
			e.wantMarkBefore(eventTime)
			fixed.Store(true)
			e.awaitCounts()
			r.awaitRunning().stop()
			r.wantLogged("cause=projector-failed", 3)
			e.wantEachChangeOnce()
		})
	}
}

func TestProjectorThatEndsTheTransactionHalts(t *testing.T) {
	e, _ := newEnv(t)
	e.runLibraryOnce(e.watch(), e.sink(counter()))
	eventTime := e.insertOrder(1)
	for _, statement := range []string{"rollback", "rollback and chain", "commit"} {
		sink := e.sink(postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[order]) error {
			_, err := tx.Exec(ctx, statement)
			return err
		}))
		e.runLibrary(e.watch(), sink).wantHalt(recovery.TransactionEnded)
		e.wantMarkBefore(eventTime)
	}
}
