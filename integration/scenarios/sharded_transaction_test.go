package scenarios

import (
	"context"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// These are scenarios of TestShardedDuplicateIDsAndTransactionsLoseNothing, which is in sharded_duplicates_test.go.

// mongos learns that a transaction has ended only from a later write on its shard. Here the shard makes no writes by
// itself.
func commitsALargeTransactionFromAnIdleShard(e *env) {
	e.shardByT()
	p := e.start()
	e.awaitStatus("the copy to end", func(s status) bool { return s.State == "running" })
	idle := e.adminOfShard("s0")
	set := func(parameter bson.E) {
		e.must(idle.RunCommand(e.t.Context(), bson.D{{Key: "setParameter", Value: 1}, parameter}).Err())
	}
	set(bson.E{Key: "wiredTigerEngineRuntimeConfig", Value: "cache_size=1G"})
	set(bson.E{Key: "writePeriodicNoops", Value: false})
	defer set(bson.E{Key: "writePeriodicNoops", Value: true})
	e.transact(func(ctx context.Context) error {
		for id := range 36 {
			if _, err := e.orders.InsertOne(ctx, bson.M{"_id": id, "t": "a", "pad": strings.Repeat("x", 1<<20)}); err != nil {
				return err
			}
		}
		return nil
	})
	e.awaitTrue(`select count(*) > 0 from orders`)
	wantValue(e, `select count(*) from orders`, 36)
	e.stop(p)
}

// One shard commits a transaction while the other is held. The stream passes the time at which the transaction becomes
// visible, so its copy reads a document whose change event has yet to arrive.
func countsATransactionOnceInACopy(e *env) {
	e.shardByT()
	e.enableImages()
	e.createSums()
	for id, t := range []string{"a", "a", "z", "z", "z", "z"} {
		e.insertSharded(id, t)
	}
	e.updateSharded(3, "z", bson.M{"n": 1000})
	e.copyDuringCommit(sums(), []mongo.WriteModel{
		mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": 0, "t": "a"}).SetUpdate(bson.M{"$inc": bson.M{"n": 1}}),
		mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": 2, "t": "z"}).SetUpdate(bson.M{"$inc": bson.M{"n": 10}}),
		mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": 3, "t": "z"}),
		mongo.NewInsertOneModel().SetDocument(bson.M{"_id": 9, "t": "z", "n": 100}),
	})
	e.runLibraryOnce(mongodb.Watch(e.db), e.sink(sums()))
	e.wantSums()
}

// copyDuringCommit runs a new stream once, while the shard s1 is slow to commit a transaction with these writes.
func (e *env) copyDuringCommit(projector postgres.Projector, writes []mongo.WriteModel) {
	slow := e.adminOfShard("s1")
	holdCommits := func(mode string) {
		e.must(slow.RunCommand(context.WithoutCancel(e.t.Context()), bson.D{{Key: "configureFailPoint", Value: "hangBeforeCommitingTxn"}, {Key: "mode", Value: mode}}).Err())
	}
	awaitOperation := func(what string, filter bson.M) {
		integration.Eventually(e.t, what, func() error {
			cursor, err := slow.Aggregate(e.t.Context(), []bson.M{{"$currentOp": bson.M{"allUsers": true}}, {"$match": filter}})
			if err == nil && cursor.RemainingBatchLength() == 0 {
				err = fmt.Errorf("no operation matches %v", filter)
			}
			return err
		})
	}
	holdCommits("alwaysOn")
	defer holdCommits("off")
	committed := make(chan struct{})
	go func() {
		defer close(committed)
		err := e.mongo.Client().UseSession(e.t.Context(), func(ctx context.Context) error {
			_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
				return e.orders.BulkWrite(ctx, writes)
			})
			return err
		})
		if err != nil {
			e.t.Error(err)
		}
	}()
	awaitOperation("the commit to wait", bson.M{"command.commitTransaction": 1})
	r := e.runLibrary(mongodb.Watch(e.db), e.sink(projector), pipeline.Once())
	awaitOperation("the copy to wait for the commit", bson.M{"command.comment": "tidemark copy", "prepareReadConflicts": bson.M{"$gt": 0}})
	holdCommits("off")
	awaitClosed(e.t, "the transaction to commit", committed)
	e.must(r.wait())
}
