package watermill_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

var errProjector = errors.New("the projector fails")

// counting is a stream whose projector adds a row for each event, so that a repeat shows.
type counting struct {
	*fixture
	pool *pgxpool.Pool
	// trouble runs after the row of each event is written, with the number of that call, from 1.
	trouble func(ctx context.Context, tx postgres.Tx, call int64) error
	calls   atomic.Int64
}

func (c *counting) sink() pipeline.Sink {
	return postgres.New(c.pool, postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, change pipeline.Change[bson.Raw]) error {
		if _, err := tx.Exec(ctx, `insert into counted values ($1, $2)`, c.stream, change.Key); err != nil {
			return err
		}
		return c.trouble(ctx, tx, c.calls.Add(1))
	}, postgres.Named(c.stream)))
}

func (c *counting) wantEachOnce(events int) {
	c.t.Helper()
	var rows, keys int
	c.must(c.pool.QueryRow(c.t.Context(), `select count(*), count(distinct key) from counted where stream = $1`, c.stream).Scan(&rows, &keys))
	if rows != events || keys != events {
		c.t.Errorf("there are %d rows for %d keys, want %d", rows, keys, events)
	}
}

// errorsSeen returns a middleware that counts the errors that come from further inside and that match.
func errorsSeen(n *atomic.Int64, matches func(error) bool) message.HandlerMiddleware {
	return func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			produced, err := next(msg)
			if err != nil && matches(err) {
				n.Add(1)
			}
			return produced, err
		}
	}
}

// middlewareOnPostgres runs each of Watermill's own middlewares over a copy and over changes. The projector gets into
// trouble once in each, after it has written some rows.
func middlewareOnPostgres(t *testing.T, rs *integration.ReplicaSet, pg *integration.Postgres) {
	pool := pg.Pool()
	_, err := pool.Exec(t.Context(), `create table counted (stream text, key text)`)
	must(t, err)
	fail := func(context.Context, postgres.Tx) error { return errProjector }
	isProjectors := func(err error) bool { return errors.Is(err, errProjector) }
	var running sync.WaitGroup
	defer running.Wait()
	for name, c := range map[string]struct {
		middleware message.HandlerMiddleware
		trouble    func(context.Context, postgres.Tx) error
		// surfaces matches the error that an outer middleware sees of the trouble, and hidden says that it sees none.
		surfaces func(error) bool
		hidden   bool
	}{
		"Retry": {middleware.Retry{MaxRetries: 3, InitialInterval: time.Millisecond}.Middleware, func(ctx context.Context, tx postgres.Tx) error {
			_, _ = tx.Exec(ctx, `select no_such_function()`) // This aborts the transaction, so only a new one can succeed.
			return errProjector
		}, isProjectors, true},
		"Timeout": {middleware.Timeout(time.Second), func(ctx context.Context, tx postgres.Tx) error {
			_, err := tx.Exec(ctx, `select pg_sleep(3)`)
			return errors.Join(err, errProjector)
		}, func(err error) bool { return errors.Is(err, context.DeadlineExceeded) }, false},
		"Recoverer": {middleware.Recoverer, func(context.Context, postgres.Tx) error { panic("out of range") }, func(err error) bool {
			_, recovered := errors.AsType[middleware.RecoveredPanicError](err)
			return recovered
		}, false},
		"Throttle":   {middleware.NewThrottle(50, time.Second).Middleware, fail, isProjectors, false},
		"InstantAck": {middleware.InstantAck, fail, isProjectors, false},
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				var troubleAt, surfaced atomic.Int64
				s := &counting{fixture: newFixture(t, rs, nil), pool: pool, trouble: func(ctx context.Context, tx postgres.Tx, call int64) error {
					if call == troubleAt.Load() {
						return c.trouble(ctx, tx)
					}
					return nil
				}}
				for round := range 2 {
					s.insertRange(round*20, (round+1)*20)
					troubleAt.Store(s.calls.Load() + 10)
					s.once(s.sink(), pipeline.WithMiddleware(errorsSeen(&surfaced, c.surfaces), c.middleware))
					s.wantEachOnce((round + 1) * 20)
				}
				if n := surfaced.Load(); (n == 0) != c.hidden {
					t.Errorf("the outer middleware saw the trouble %d times", n)
				}
			})
		})
	}
	t.Run("FlakyProjectorShrinksItsBatches", func(t *testing.T) { flakyProjectorShrinksItsBatches(newFixture(t, rs, nil), pool) })
}

// Every hundredth call fails, so no chunk or span of the usual size can commit. The last events are one transaction.
func flakyProjectorShrinksItsBatches(f *fixture, pool *pgxpool.Pool) {
	s := &counting{fixture: f, pool: pool, trouble: func(_ context.Context, _ postgres.Tx, call int64) error {
		if call%100 == 0 {
			return errProjector
		}
		return nil
	}}
	f.insertRange(0, 150)
	f.once(s.sink())
	f.insertRange(150, 300)
	session, err := f.db.Client().StartSession()
	f.must(err)
	defer session.EndSession(f.t.Context())
	_, err = session.WithTransaction(f.t.Context(), func(ctx context.Context) (any, error) {
		return f.db.Collection("orders").InsertMany(ctx, []bson.M{{"_id": "t1"}, {"_id": "t2"}, {"_id": "t3"}, {"_id": "t4"}, {"_id": "t5"}, {"_id": "t6"}})
	})
	f.must(err)
	f.once(s.sink())
	s.wantEachOnce(306)
	var commits int
	f.must(pool.QueryRow(f.t.Context(), `select count(distinct xmin::text) from counted where stream = $1 and key like 't%'`, f.stream).Scan(&commits))
	if commits != 1 {
		f.t.Errorf("the transaction took %d commits", commits)
	}
}
