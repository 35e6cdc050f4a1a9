package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

type projectFunc = func(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error

const countChange = `insert into counts values ($1, 1) on conflict (id) do update set changes = counts.changes + 1`

func countInTx(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
	_, err := tx.Exec(ctx, countChange, c.Key)
	return err
}

// counting is a scenario in which round N inserts order N and updates it twice, all at one cluster
// time. Its Check wants three changes counted for each order.
func counting(project projectFunc) Scenario {
	return Scenario{
		Projectors: []postgres.Projector{postgres.Project("orders", project)},
		Setup: func(ctx context.Context, db Databases) error {
			_, err := db.Postgres.Exec(ctx, `drop table if exists counts; create table counts (id text primary key, changes int not null)`)
			return errors.Join(err, db.MongoDB.CreateCollection(ctx, "orders"))
		},
		Workload: func(ctx context.Context, r Round) error {
			update := func(n int) mongo.WriteModel {
				return mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": r.N}).SetUpdate(bson.M{"$set": bson.M{"n": n}})
			}
			writes := []mongo.WriteModel{mongo.NewInsertOneModel().SetDocument(bson.M{"_id": r.N}), update(1), update(2)}
			return r.MongoDB.Client().UseSession(ctx, func(ctx context.Context) error {
				_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
					return r.MongoDB.Collection("orders").BulkWrite(ctx, writes)
				})
				return err
			})
		},
		Check: func(ctx context.Context, db Databases) error {
			orders, err := db.MongoDB.Collection("orders").CountDocuments(ctx, bson.M{})
			var right int64
			err = errors.Join(err, db.Postgres.QueryRow(ctx, `select count(*) from counts where changes = 3`).Scan(&right))
			if err == nil && right != orders {
				err = fmt.Errorf("%d of %d orders are miscounted", orders-right, orders)
			}
			return err
		},
	}
}

// logged keeps what a test logs.
type logged struct {
	testing.TB
	text strings.Builder
}

func (l *logged) Logf(format string, args ...any) {
	l.Helper()
	fmt.Fprintf(&l.text, format+"\n", args...)
	l.TB.Logf(format, args...)
}

func wantFaults(t *testing.T, s Scenario, want ...Fault) {
	t.Helper()
	log := &logged{TB: t}
	Failover(log, s)
	for _, f := range allFaults {
		if did := strings.Contains(log.text.String(), ", "+string(f)+" ("); did != slices.Contains(want, f) {
			t.Errorf("%s was injected: %t", f, did)
		}
	}
}

func TestFailoverPassesARightProjectorUnderEveryFault(t *testing.T) {
	ownServers(t)
	s := counting(countInTx)
	s.Lanes = 3
	wantFaults(t, s, defaultFaults...)
}

func TestFailoverOnAShardedCluster(t *testing.T) {
	ownServers(t)
	s := counting(countInTx)
	s.MongoDB = StartShardedCluster(t, Shards(2))
	s.Faults = []Fault{StepDown, FailGetMore, CutMongoDB}
	s.SourceOptions = []mongodb.Option{mongodb.WithDocuments(mongodb.None)}
	setup := s.Setup
	s.Setup = func(ctx context.Context, db Databases) error {
		shard := bson.D{{Key: "shardCollection", Value: db.MongoDB.Name() + ".orders"}, {Key: "key", Value: bson.M{"_id": "hashed"}}}
		return errors.Join(setup(ctx, db), db.MongoDB.Client().Database("admin").RunCommand(ctx, shard).Err())
	}
	wantFaults(t, s, s.Faults...)

	s.Faults = []Fault{KillPrimary}
	wantErrorText(t, failover(t, s), "needs a replica set")
}

func TestFailoverOnSharedServers(t *testing.T) {
	ownServers(t)
	t.Setenv(seedEnv, "")
	rs, pg := StartReplicaSet(t), StartPostgres(t)
	brief := func(project projectFunc) Scenario {
		s := counting(project)
		s.MongoDB, s.Postgres, s.Faults, s.Seed = rs, pg, []Fault{CutPostgres}, 42
		return s
	}
	wantFailure := func(t *testing.T, s Scenario, texts ...string) {
		t.Helper()
		err := failover(t, s)
		for _, text := range append(texts, "TIDEMARK_SEED=42", "schedule: cut-postgres") {
			wantErrorText(t, err, text)
		}
	}

	// Order 2 has changes 7, 8 and 9. Order 3 is damaged too, and is not the first.
	for _, c := range []struct {
		name   string
		lanes  int
		damage damage
		want   []string
	}{
		{"lost", 1, func(e []pipeline.Event) []pipeline.Event { return e[1:] },
			[]string{"lost: the insert of orders 2 at", "(change 7 of"}},
		{"doubled", 1, func(e []pipeline.Event) []pipeline.Event { return append(e, e[2]) },
			[]string{"doubled: the update of orders 2 at", "(change 9 of"}},
		{"out of order", 3, func(e []pipeline.Event) []pipeline.Event { return []pipeline.Event{e[0], e[2], e[1]} },
			[]string{"out of order: the update of orders 2 at", "(change 8 of", "(change 9 of"}},
	} {
		t.Run("names the first change that is "+c.name, func(t *testing.T) {
			s := brief(countInTx)
			s.Lanes = c.lanes
			s.wrapSink = func(sink pipeline.Sink) pipeline.Sink { return damagedSink{sink, c.damage} }
			wantFailure(t, s, c.want...)
		})
	}
	t.Run("judges a copy", func(t *testing.T) { testCopy(t, rs, pg) })
	t.Run("Check catches work outside the transaction", func(t *testing.T) {
		wantFailure(t, brief(func(ctx context.Context, _ postgres.Tx, c pipeline.Change[bson.Raw]) error {
			_, err := pg.Pool().Exec(ctx, countChange, c.Key)
			return err
		}), "Check failed", "miscounted")
	})
	t.Run("a halt shows its runbook", func(t *testing.T) {
		wantFailure(t, brief(func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error {
			_, err := tx.Exec(ctx, `insert into counts values ('', null)`)
			return err
		}), "halted", "runbooks.md#bad-event")
	})
	t.Run("a projector that always fails shows its runbook", func(t *testing.T) {
		wantFailure(t, brief(func(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error {
			return errors.New("no exchange rate")
		}), "times in a row", "no exchange rate", "runbooks.md#projector-failed")
	})
	t.Run("a projector may fail now and then", func(t *testing.T) {
		var calls atomic.Int32
		Failover(t, brief(func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
			if calls.Add(1) <= 2 {
				return errors.New("not yet")
			}
			return countInTx(ctx, tx, c)
		}))
	})
	t.Run("a workload's own error is not passed over", func(t *testing.T) {
		s := brief(countInTx)
		s.Workload = func(ctx context.Context, r Round) error {
			_, err := r.MongoDB.Collection("orders").InsertOne(ctx, bson.M{"_id": 1})
			return err
		}
		wantFailure(t, s, "Workload failed in round 1", "duplicate key")
	})
	t.Run("a workload's errors in an election are passed over", func(t *testing.T) {
		// Round 30 begins before the fault can, and lasts until the set has a new term.
		begun, term := make(chan struct{}), primaryOf(t, rs.Client()).ElectionID
		s := brief(func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
			until(ctx, closed(begun))
			return countInTx(ctx, tx, c)
		})
		s.Faults = []Fault{StepDown}
		write := s.Workload
		s.Workload = func(ctx context.Context, r Round) error {
			switch r.N {
			case 1:
				return mongo.CommandError{Code: 10107, Name: "NotWritablePrimary"}
			case 30:
				close(begun)
				until(ctx, func() bool {
					var reply helloReply
					return r.MongoDB.RunCommand(ctx, bson.M{"hello": 1}).Decode(&reply) == nil && reply.ElectionID != term
				})
				return errors.New("any error at all")
			}
			return write(ctx, r)
		}
		log := &logged{TB: t}
		Failover(log, s)
		if !strings.Contains(log.text.String(), "of which 2 failed") {
			t.Error("the two errors were not counted")
		}
	})
	t.Run("a workload that the projectors never see proves nothing", func(t *testing.T) {
		s := brief(countInTx)
		s.Projectors = []postgres.Projector{postgres.Project("invoices", countInTx)}
		wantFailure(t, s, "changed nothing in [invoices]")
	})
	t.Run("named servers get the faults that need no process", func(t *testing.T) {
		t.Setenv(replicaSetKind.env, rs.URL())
		t.Setenv(postgresKind.env, pg.URL())
		s := counting(countInTx)
		wantFaults(t, s, CutMongoDB, SlowMongoDB, CutPostgres, SlowPostgres, LoseCommitReply, FreezeHolder, RestartStream)

		s.Faults = []Fault{CrashPostgres}
		wantErrorText(t, failover(t, s), "unset TIDEMARK_TEST_POSTGRES_URL")
	})
}
