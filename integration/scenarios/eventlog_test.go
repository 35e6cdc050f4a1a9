package scenarios

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// logEvent is a document of orders, when that is an event log. Its key is the shard key of shardByT.
type logEvent struct {
	ID       string `bson:"_id"`
	Key      string `bson:"t"`
	Sequence int64  `bson:"v"`
}

func newLogEvent(key string, sequence int) logEvent {
	return logEvent{ID: rand.Text(), Key: key, Sequence: int64(sequence)}
}

// foldModulus keeps a fold's state small. The fold multiplies before it adds, so it does not commute.
const foldModulus = 1_000_000_007

func logFolder() postgres.Projector {
	return postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[logEvent]) error {
		var batch pgx.Batch
		for _, c := range changes {
			batch.Queue(`insert into folds as f values ($1, $2) on conflict (id) do update set state = (f.state * 31 + $2) % $3`,
				c.Document.Key, c.Document.Sequence, foldModulus)
		}
		return tx.SendBatch(ctx, &batch).Close()
	}, postgres.EventLog("t", "v"))
}

func (e *env) createLog() {
	e.t.Helper()
	e.sql(`create table folds (id text primary key, state bigint not null)`)
	_, err := e.orders.Indexes().CreateOne(e.t.Context(),
		mongo.IndexModel{Keys: bson.D{{Key: "t", Value: 1}, {Key: "v", Value: 1}}, Options: options.Index().SetUnique(true)})
	e.must(err)
}

// compareFolds compares each aggregate's row with a replay of its events.
func (e *env) compareFolds() error {
	ctx := e.t.Context()
	var events []logEvent
	cursor, err := e.orders.Find(ctx, bson.M{}, options.Find().SetSort(bson.M{"v": 1}))
	if err == nil {
		err = cursor.All(ctx, &events)
	}
	if err != nil {
		return err
	}
	want, got := map[string]int64{}, map[string]int64{}
	for _, event := range events {
		want[event.Key] = (want[event.Key]*31 + event.Sequence) % foldModulus
	}
	if err := e.pg.Pool().QueryRow(ctx, `select coalesce(jsonb_object_agg(id, state), '{}') from folds`).Scan(&got); err != nil {
		return err
	}
	if !maps.Equal(got, want) {
		return fmt.Errorf("the folds are %v, and a replay gives %v", got, want)
	}
	return nil
}

func TestEventLogSurvivesKillsAndAStepDown(t *testing.T) {
	e, rs := newEnv(t, integration.Members(3))
	e.foldThroughFaults(rs.StepDown)
}

// foldThroughFaults appends to a log all the time, while a process with four lanes is killed in the copy and after it.
func (e *env) foldThroughFaults(stepDown func()) {
	e.createLog()
	// The aggregate n is larger than a chunk, and the first kill comes in the middle of it.
	const existing, keys = 1500, "abnnnnnnnnwxyz"
	var events []any
	for i := range existing {
		events = append(events, newLogEvent(string(keys[i%len(keys)]), i+1))
	}
	e.insertInto("orders", events...)
	e.config.Lanes, e.config.CopyRate = 4, 600
	e.must(e.sink().Prepare(e.t.Context()))
	release := e.holdCopiesAfter(400)
	stopAppending := e.repeat(10*time.Millisecond, func(ctx context.Context, round int) {
		var events []logEvent
		for i := 3 * round; i < 3*round+3; i++ {
			events = append(events, newLogEvent(string("abnwxyz"[round%7]), existing+i+1))
		}
		_, _ = e.orders.InsertMany(ctx, events) // the folds are compared with what the source has in the end
	})
	awaitLanes := func() {
		var applied int64
		integration.Eventually(e.t, "four lanes to apply events", func() error {
			s, err := pipeline.ReadStatus(e.t.Context(), defaultStream, e.sink())
			if applied == 0 || s.Lanes != 4 {
				applied = s.Applied
			}
			if err == nil && (s.State != pipeline.StateRunning || s.Lanes != 4 || s.Applied < applied+60) {
				err = fmt.Errorf("the status is %+v", s)
			}
			return err
		})
	}

	p := e.launchProgram(programSettings{EventLog: true})
	e.awaitCopied(defaultStream, 400)
	p.Kill()
	release()
	e.config.CopyRate = 2000
	p = e.launchProgram(programSettings{EventLog: true})
	awaitLanes()
	stepDown()
	awaitLanes()
	p.Kill()
	p = e.launchProgram(programSettings{EventLog: true})
	awaitLanes()
	stopAppending()
	integration.Eventually(e.t, "each aggregate to equal a replay of its events", e.compareFolds)
	e.stop(p)
}

// The copy reads events whose inserts the stream has yet to deliver.
func foldsATransactionOnceInACopy(e *env) {
	e.shardByT()
	e.createLog()
	e.insertInto("orders", newLogEvent("a", 1), newLogEvent("y", 1), newLogEvent("z", 1))
	e.copyDuringCommit(logFolder(), []mongo.WriteModel{
		mongo.NewInsertOneModel().SetDocument(newLogEvent("a", 2)),
		mongo.NewInsertOneModel().SetDocument(newLogEvent("y", 2)),
		mongo.NewInsertOneModel().SetDocument(newLogEvent("y", 3)),
	})
	e.runLibraryOnce(mongodb.Watch(e.db), e.sink(logFolder()))
	e.must(e.compareFolds())
}
