package scenarios

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// These scenarios point a Go program, or a reader of Kafka, at other data than its stream has read.

func TestProjectorWithAResetHookMovesToAnotherDatabase(t *testing.T) {
	w, _ := newWorld(t)
	w.sql(`create table seen (id text)`)
	seen := `select string_agg(id, ' ' order by id) from seen`
	sink := w.sink(postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
		_, err := tx.Exec(ctx, `insert into seen values ($1)`, c.Key)
		return err
	}, postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error {
		_, err := tx.Exec(ctx, `delete from seen`)
		return err
	})))
	prod := w.otherOrders()
	w.insert(w.orders, 0, 3)
	w.insert(prod, 2, 5)
	w.runOnce(mongodb.Watch(w.db), sink)
	w.insert(prod, 5, 6)
	w.must(w.db.Drop(t.Context()))

	moved := mongodb.Watch(prod.Database())
	w.wantText(w.run(moved, sink, pipeline.Once()).wantHalt(recovery.SourceChanged), w.db.Name()+",", prod.Database().Name())
	wantValue(w, seen, "0 1 2")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := pipeline.Rebuild(ctx, counterStream, moved, sink, nil, pipeline.WithLogger(slog.New(slog.DiscardHandler)))
	w.must(err)
	w.insert(prod, 6, 7)
	w.runOnce(moved, sink)
	wantValue(w, seen, "2 3 4 5 6")
	w.run(mongodb.Watch(w.db), sink, pipeline.Once()).wantHalt(recovery.SourceChanged)
}

func (w *logWorld) movesATableToAnotherTopic() {
	w.create(w.topic(), 1)
	w.create(w.bridge.topic("items"), 1)
	w.produce(w.topic(), 0, change("insert", 1, 0))
	w.produce(w.bridge.topic("items"), 0, strings.Replace(change("insert", 2, 0), "orders", "items", 1))
	w.read("start: earliest")
	w.once()

	w.file.Tables["orders"] = "items"
	refusal := w.tidemark(2, "run", "--once")
	w.wantRows("orders", "1=0")
	w.world.obey(refusal, "rebuild")
	w.wantRows("orders", "2=0")
	w.file.Tables["orders"] = "orders"
	w.tidemark(4, "run", "--once")
}

func (w *logWorld) goesOnAfterAPartitionHasLostItsCheckpoint() {
	w.create(w.topic(), 2)
	w.produce(w.topic(), 0, change("insert", 1, 0))
	w.read("start: earliest")
	w.once()
	w.sql(`delete from tidemark.lanes where stream like '%-0'`)
	w.produce(w.topic(), 0, change("insert", 2, 0))

	// A rebuild alone gives a partition no checkpoint, so its refusal must advise something else first.
	refusal := w.tidemark(4, "rebuild")
	w.wantText(refusal, "--time T`, and then")
	w.world.obey(refusal, "checkpoint set")
	w.world.obey(refusal, "rebuild")
	w.once()
	w.wantRows("orders", "1=0 2=0")
}

func (w *logWorld) waitNamesAMissingTopic() {
	w.wantText(w.tidemark(0, "wait"), "Kafka has no topic "+w.topic())
	w.create(w.topic(), 1)
	w.file.Tables = map[string]string{"orders": "Orders"}
	w.wantText(w.tidemark(2, "wait"), "there is the topic "+w.topic())
}
