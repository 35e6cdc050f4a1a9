package postgres_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/logtest"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	kafkasource "github.com/tidemark-cdc/tidemark/sources/kafka"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

func TestEventLog(t *testing.T) {
	t.Parallel()
	pg, rs := integration.StartPostgres(t), integration.StartReplicaSet(t)
	log := postgres.EventLog(logtest.Key, logtest.Sequence)
	keep := postgres.OnReset(func(context.Context, postgres.Tx) error { return nil })

	// The subtests mostly wait, and t.Parallel would limit them to the number of processors.
	var running sync.WaitGroup
	defer running.Wait()
	start := func(name string, test func(*harness)) {
		running.Go(func() { t.Run(name, func(t *testing.T) { inOwnDatabase(t, pg, test) }) })
	}
	start("added while the lanes are uneven", func(r *harness) { logIsAddedToUnevenLanes(r, rs.Database()) })

	// run checks the projectors that build returns. They write through record, into a table with the stream's name.
	type recorder func(context.Context, postgres.Tx, pipeline.Change[logtest.Event]) error
	run := func(stream string, build func(record recorder) []postgres.Projector) {
		start(stream, func(r *harness) {
			t, pool := r.T, r.pool
			r.sql(`create table ` + stream + ` (n serial, account text, version integer)`)
			logtest.Run(t, rs.Database(), logtest.Subject{
				Stream: stream, Lanes: 4,
				NewSink: func(check func(logtest.Event) error) pipeline.Sink {
					return postgres.New(pool, build(func(ctx context.Context, tx postgres.Tx, c pipeline.Change[logtest.Event]) error {
						_, err := tx.Exec(ctx, `insert into `+stream+` (account, version) values ($1, $2)`, c.Document.Account, c.Document.Version)
						if err != nil {
							return err
						}
						return check(*c.Document)
					})...)
				},
				Take: func() []logtest.Event {
					rows, _ := pool.Query(t.Context(), `with taken as (delete from `+stream+` returning *) select account, version from taken order by n`)
					events, err := pgx.CollectRows(rows, pgx.RowToStructByNameLax[logtest.Event])
					r.must(err)
					return events
				},
			})
		})
	}
	run("one_by_one", func(record recorder) []postgres.Projector {
		return []postgres.Projector{postgres.Project(logtest.Collection, record, log, keep)}
	})
	run("in_new_tables", func(record recorder) []postgres.Projector {
		// Only the new tables may get the copy, and the swap must leave the live ones with its sequences and parked events.
		return []postgres.Projector{postgres.Project(logtest.Collection, func(ctx context.Context, tx postgres.Tx, c pipeline.Change[logtest.Event]) error {
			if _, err := tx.Exec(ctx, `insert into seen values ($1)`, c.Key); err != nil {
				return err
			}
			return record(ctx, tx, c)
		}, log, postgres.Tables(`create table seen (id text primary key)`))}
	})
	run("batches_beside_a_mirror", func(record recorder) []postgres.Projector {
		batch := postgres.ProjectBatch(logtest.Collection, func(ctx context.Context, tx postgres.Tx, changes []pipeline.Change[logtest.Event]) error {
			for _, c := range changes {
				if err := record(ctx, tx, c); err != nil {
					return err
				}
			}
			return nil
		}, log, keep)
		return []postgres.Projector{batch, postgres.Mirror(logtest.Collection, pgx.Identifier{"mirrored"})}
	})

	start("mistakes", func(r *harness) {
		t, pool, db := r.T, r.pool, rs.Database()
		project := func(options ...postgres.ProjectorOption) postgres.Projector {
			return postgres.Project("events", func(context.Context, postgres.Tx, pipeline.Change[bson.Raw]) error { return nil }, options...)
		}
		once := func(source pipeline.Source, projectors ...postgres.Projector) error {
			return pipeline.Run(t.Context(), "mistakes", source, postgres.New(pool, projectors...), pipeline.Once(), pipeline.WithLogger(slog.New(slog.DiscardHandler)))
		}
		source := mongodb.Watch(db)
		for want, err := range map[string]error{
			"is not the path of a field": once(source, project(postgres.EventLog("a", ""))),
			"must be separate fields":    once(source, project(postgres.EventLog("a", "a.b"))),
			"and in another way":         once(source, project(log), project(postgres.EventLog("", "n"))),
			"takes no EventLog":          once(source, postgres.Mirror("events", pgx.Identifier{"events"}, log)),
			"cannot be read from Kafka":  once(kafkasource.Read(kafkasource.Config{}), project(log)),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
		r.must(db.CreateCollection(t.Context(), "events"))
		r.wantFault(once(source, project(log)), recovery.Misconfigured, `createIndex({"account":1,"version":1}`)
		r.must(once(source, project(keep)))
		r.wantFault(once(source, project(keep, postgres.EventLog("", "_id"))), recovery.MappingChanged)
	})
}

// A target that takes no copy needs no rebuild for an EventLog. Until the lanes are level they must still go by _id.
func logIsAddedToUnevenLanes(r *harness, db *mongo.Database) {
	const lanes, events = 3, 40
	r.sql(`create table taken (n serial, id integer)`)
	run := func(check func(key string) error, options ...postgres.ProjectorOption) error {
		sink := postgres.New(r.pool, postgres.Project("events", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
			if err := check(c.Key); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, `insert into taken (id) values ($1)`, c.ID.Int32())
			return err
		}, append(options, postgres.NoCopy())...))
		return pipeline.Run(r.Context(), "uneven", mongodb.Watch(db), sink,
			pipeline.Once(), pipeline.WithLanes(lanes), pipeline.WithLogger(slog.New(slog.DiscardHandler)))
	}
	accept := func(string) error { return nil }
	r.must(run(accept))
	var documents []bson.M
	for id := range events {
		documents = append(documents, bson.M{"_id": id})
	}
	_, err := db.Collection("events").InsertMany(r.Context(), documents)
	r.must(err)

	// Only the first event's lane commits, and then the stream halts.
	laneOf := func(key string) int { return checkpoint.LaneOf(db.Name(), "events", key, lanes) }
	committed, halted := make(chan struct{}), make(chan error, 1)
	go func() {
		halted <- run(func(key string) error {
			if laneOf(key) == laneOf("0") {
				return nil
			}
			select {
			case <-committed:
			case <-r.Context().Done():
			}
			return pipeline.Permanent(errors.New("not yet"))
		})
	}()
	integration.Eventually(r.T, "one lane to commit", func() error { return r.pool.QueryRow(r.Context(), `select from taken limit 1`).Scan() })
	close(committed)
	r.wantFault(<-halted, recovery.BadEvent)
	earlier := r.value(`select max(n)::text from taken`)

	r.must(run(accept, postgres.EventLog("", "_id")))
	r.want(`select (count(*) = count(distinct id) and count(*) = max(id) + 1 and max(id) = 39)::text from taken`, "true")
	r.want(`select (array_agg(id order by n) = array_agg(id order by id))::text from taken where n > `+earlier, "true")
}
