package scenarios

import (
	"context"
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// The source's own tests compare several cursors with one under the other faults, in slices that they make small.

func TestSeveralCursorsSurviveSIGKILL(t *testing.T) {
	e, _ := newEnv(t)
	e.killWhileCursorsReadAhead()
}

func TestShardedStreamWithSeveralCursorsSurvivesSIGKILL(t *testing.T) {
	c := newCluster(t, false)
	c.createDatabase(c.db, "s0", "s1")
	c.env.killWhileCursorsReadAhead()
}

// journal is a projector that lists the keys in the order that it gets them. It waits for projectorLock once it has had the
// change with the _id journalHold.
func journal() postgres.Projector {
	return postgres.ProjectBatch("orders", func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[bson.Raw]) error {
		keys := make([]string, len(changes))
		for i, c := range changes {
			keys[i] = c.Key
		}
		_, err := tx.Exec(ctx, `
with added as (insert into journal (keys) values ($1))
select pg_advisory_xact_lock_shared(`+projectorLock+`) where $2 = any ($1)`, keys, fmt.Sprint(journalHold))
		return err
	})
}

const (
	journalChanges = 60_000
	journalHold    = 30_000
)

func (e *env) killWhileCursorsReadAhead() {
	ctx := e.t.Context()
	e.sql(`create table journal (batch bigserial, keys text[])`)
	e.awaitExit(e.launchProgram(programSettings{JournalCursors: 3, Once: true}), 0)
	one, err := e.orders.Watch(ctx, mongo.Pipeline{})
	e.must(err)
	defer one.Close(ctx) //nolint:errcheck // It has only been read.
	for first := 0; first < journalChanges; first += 750 {
		docs := make([]bson.M, 750)
		for i := range docs {
			docs[i] = bson.M{"_id": first + i, "k": 1 - 2*(i%2)}
		}
		e.transact(func(ctx context.Context) error {
			_, err := e.orders.InsertMany(ctx, docs)
			return err
		})
	}

	release := e.holdCounter()
	p := e.launchProgram(programSettings{JournalCursors: 3})
	e.awaitStatus("a cursor that read ahead to take over", func(s status) bool { return s.Counters["backlog_slices"] > 0 })
	p.Kill()
	release()
	e.awaitExit(e.launchProgram(programSettings{JournalCursors: 3, Once: true}), 0)

	var got []string
	e.must(e.pg.Pool().QueryRow(ctx, `select array_agg(key order by batch, n) from journal, unnest(keys) with ordinality k (key, n)`).Scan(&got))
	if len(got) != journalChanges {
		e.t.Fatalf("the projector had %d of %d changes", len(got), journalChanges)
	}
	for i, key := range got {
		if !one.Next(ctx) {
			e.t.Fatal(one.Err())
		}
		if want := fmt.Sprint(one.Current.Lookup("documentKey", "_id").AsInt64()); key != want {
			e.t.Fatalf("change %d is to %s, and one cursor has %s there", i, key, want)
		}
	}
}
