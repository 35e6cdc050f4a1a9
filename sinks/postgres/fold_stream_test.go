package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// wordStore appends to a log of five aggregates, and knows the text that each should have.
type wordStore struct {
	events *mongo.Collection
	rounds int64
	text   strings.Builder
}

func (w *wordStore) append(ctx context.Context, rounds int) error {
	var events []bson.M
	for range rounds {
		w.rounds++
		text := fmt.Sprint(w.rounds, ",")
		w.text.WriteString(text)
		for _, of := range strings.Fields("a b c d e") {
			events = append(events, bson.M{"_id": fmt.Sprint(of, -w.rounds%7, w.rounds), "of": of, "n": w.rounds, "text": text})
		}
	}
	_, err := w.events.InsertMany(ctx, events)
	return err
}

// during appends all the time while work runs.
func (w *wordStore) during(ctx context.Context, work func() error) error {
	group, working := errgroup.WithContext(ctx)
	working, done := context.WithCancel(working)
	defer done()
	group.Go(func() (err error) {
		for err == nil && working.Err() == nil {
			err = w.append(ctx, 1)
		}
		return err
	})
	group.Go(func() error {
		defer done()
		return work()
	})
	return group.Wait()
}

func TestFoldIsCopiedVerifiedAndRebuiltUnderWrites(t *testing.T) {
	t.Parallel()
	ctx, database := t.Context(), integration.StartReplicaSet(t).Database()
	r, log := &harness{T: t, pool: integration.StartPostgres(t).Pool()}, &wordStore{events: database.Collection("events")}
	index := func(options *options.IndexOptionsBuilder) {
		_, err := log.events.Indexes().CreateOne(ctx, mongo.IndexModel{Keys: bson.D{{Key: "of", Value: 1}, {Key: "n", Value: 1}}, Options: options.SetUnique(true)})
		r.must(err)
	}
	index(options.Index())
	r.must(log.append(ctx, 150))

	source, table := mongodb.Watch(database), pgx.Identifier{"Read Model", "sentences"}
	sink := postgres.New(r.pool, postgres.Fold("events", table, addWord, wordLog, postgres.Tables(`create index on sentences (sequence)`)))
	settings := []pipeline.Option{
		pipeline.WithLanes(3), pipeline.WithLogger(slog.New(slog.DiscardHandler)), pipeline.WithPolicy(recovery.Policy{OnMappingChange: recovery.Rebuild}),
	}
	runOnce := func() error { return pipeline.Run(ctx, "s", source, sink, append(settings, pipeline.Once())...) }
	wantRight := func(prefix string) {
		t.Helper()
		r.must(runOnce())
		r.want(fmt.Sprintf(`select id from %s where sequence = %d and state->>'text' = '%s' order by id`, table.Sanitize(), log.rounds, prefix+log.text.String()), "a b c d e")
	}
	compare := func(how func(context.Context, string, pipeline.Source, pipeline.Sink, ...pipeline.Option) (pipeline.Verification, error)) (v pipeline.Verification) {
		t.Helper()
		r.must(log.during(ctx, func() (err error) {
			v, err = how(ctx, "s", source, sink, settings...)
			return err
		}))
		return v
	}
	r.must(log.during(ctx, runOnce))
	wantRight("")

	r.sql(`update "Read Model".sentences set state = state || '{"text": "wrong"}' where id in ('b', 'e')`)
	r.wantFindings(compare(pipeline.Verify).Findings[0], "different b e")
	r.wantFindings(compare(pipeline.Repair).Findings[0], "different b e")
	wantRight("")

	// A skipped event stays out of the replay and of the next version.
	log.rounds++
	_, err := log.events.InsertOne(ctx, word{Of: "c", N: log.rounds, Text: "error"})
	r.must(err)
	r.must(log.append(ctx, 1))
	r.wantFault(runOnce(), recovery.BadEvent, "it is refused", "--stream s --postgres")
	r.must(pipeline.Skip(ctx, "s", nil, postgres.New(r.pool), func(pipeline.Status, checkpoint.Gap) error { return nil }))
	r.wantFindings(compare(pipeline.Verify).Findings[0], "")
	sink = postgres.New(r.pool, postgres.Fold("events", table, func(s sentence, w word) (sentence, error) {
		s.Text = "2:" + strings.TrimPrefix(s.Text, "2:")
		return addWord(s, w)
	}, wordLog, postgres.Version(2)))
	r.must(log.during(ctx, runOnce))
	wantRight("2:")

	// A repair leaves the rows alone if the replay cannot be trusted.
	_, err = log.events.DeleteOne(ctx, bson.M{"of": "a", "n": 1})
	r.must(err)
	if found := compare(pipeline.Repair).Findings[0]; fmt.Sprint(found.Unrepaired) != "{1 [a]}" || len(found.Limits) != 1 {
		t.Errorf("after a delete, the repair found %+v", found)
	}
	wantRight("2:")
	r.must(log.events.Indexes().DropAll(ctx))
	index(options.Index().SetCollation(&options.Collation{Locale: "en", Strength: 2}))
	if v := compare(pipeline.Repair); len(v.Unverified) != 1 {
		t.Errorf("under a collation, the repair gave %+v", v)
	}
}
