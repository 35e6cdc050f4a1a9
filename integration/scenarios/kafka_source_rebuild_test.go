package scenarios

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

func replaysTheTopicForANewOrRebuiltTable(e *env) {
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0), changeRecord("insert", 2, 0), changeRecord("update", 1, 1), changeRecord("delete", 2, 0))
	e.produce(e.ordersTopic(), 1, changeRecord("copy", 3, 0), changeRecord("insert", 4, 0))
	e.runOnce()
	const want = "1=1 3=0 4=0"
	e.config.Tables["later"] = "orders"
	e.runOnce()
	e.wantCounters("later", want)

	run := e.start()
	e.sql(`delete from orders where id = '1'; update orders set doc = '{"n": 9}' where id = '3'; insert into orders values ('2', '{"n": 2}'), ('7', '{"n": 7}')`)
	e.tidemark(0, "rebuild", "readmodel.orders")
	e.wantCounters("orders", want)
	e.stop(run)

	e.config.Name, e.config.Tables = e.config.Name+"2", map[string]string{"anew": "orders"}
	e.runOnce()
	e.wantCounters("anew", want)
}

func rebuildsAProjector(e *env) {
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0), changeRecord("update", 1, 1))
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 2, 0))
	e.sql(`create table seen (op text)`)
	execute := func(ctx context.Context, tx postgres.Tx, statement string) error {
		_, err := tx.Exec(ctx, statement)
		return err
	}
	swapped := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error {
		return execute(ctx, tx, `update counted set n = n + 1`)
	}, postgres.Named("counted"), postgres.Tables(`create table counted as select 0 as n`))
	sink := postgres.New(e.pg.Pool(), swapped, postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error {
		return execute(ctx, tx, `insert into seen values ('change')`)
	}, postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error { return execute(ctx, tx, `delete from seen`) })))
	source := newKafkaSource(e.kafka.Brokers(), e.db.Name())
	defer source.Close()
	e.must(pipeline.Run(e.t.Context(), e.config.Name, source, sink, pipeline.Once(), quiet))
	e.sql(`insert into seen values ('stray'); update counted set n = n + 100`)
	e.produce(e.ordersTopic(), 1, changeRecord("delete", 2, 0))
	_, err := pipeline.Rebuild(e.t.Context(), e.config.Name, source, sink, nil, quiet)
	e.must(err)
	e.must(pipeline.Run(e.t.Context(), e.config.Name, source, sink, pipeline.Once(), quiet))
	wantValue(e, `select string_agg(op, ' ') from seen`, "change change change change")
	wantValue(e, `select n::text from counted`, "4")
}

func skipsOneRecordOfAReplay(e *env) {
	e.createTopic(e.ordersTopic(), 1)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.runOnce()
	e.sql(`alter table orders add constraint small check ((doc->>'n')::int < 5)`)
	e.produce(e.ordersTopic(), 0, changeRecord("update", 1, 8))
	e.wantText(e.tidemark(4, "rebuild"), "update of _id")
	e.skipHalt()
	e.tidemark(0, "rebuild")
	e.wantCounters("orders", "1=0")

	e.wantText(e.tidemark(4, "rebuild"), "update of _id")
	e.skipHalt()
	e.produce(e.ordersTopic(), 0, changeRecord("update", 1, 2))
	e.runOnce()
	e.wantCounters("orders", "1=2")
}

// The first rebuild ends while the projector's table is being emptied, and the second during its replay.
func finishesAnInterruptedRebuild(e *env) {
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0), changeRecord("update", 1, 1))
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 2, 0))
	e.sql(`create table a (n int); create table b (n int)`)
	source := newKafkaSource(e.kafka.Brokers(), e.db.Name())
	defer source.Close()
	run := func(stopAt string, act func(context.Context, pipeline.Sink) error) error {
		ctx, stop := context.WithCancel(e.t.Context())
		defer stop()
		execute := func(ctx context.Context, tx postgres.Tx, statement string) error {
			if stopAt != "" && strings.HasPrefix(statement, stopAt) {
				stop()
				return context.Canceled
			}
			_, err := tx.Exec(ctx, statement)
			return err
		}
		counter := func(table string) postgres.Projector {
			return postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, _ pipeline.Change[bson.Raw]) error {
				return execute(ctx, tx, `insert into `+table+` values (1)`)
			}, postgres.Named(table), postgres.OnReset(func(ctx context.Context, tx postgres.Tx) error { return execute(ctx, tx, `delete from `+table) }))
		}
		return act(ctx, postgres.New(e.pg.Pool(), counter("a"), counter("b")))
	}
	name := e.config.Name + "/counts"
	once := func(ctx context.Context, sink pipeline.Sink) error {
		return pipeline.Run(ctx, name, source, sink, pipeline.Once(), quiet)
	}
	rebuild := func(targets ...string) func(context.Context, pipeline.Sink) error {
		return func(ctx context.Context, sink pipeline.Sink) error {
			_, err := pipeline.Rebuild(ctx, name, source, sink, targets, quiet)
			return err
		}
	}
	e.must(run("", once))
	if run("delete from a", rebuild()) == nil {
		e.t.Fatal("the rebuild was not interrupted")
	}
	for _, act := range []func(context.Context, pipeline.Sink) error{once, rebuild("a")} {
		err := run("", act)
		if !errors.Is(err, pipeline.ErrHalted) {
			e.t.Fatalf("got %v, want a halt", err)
		}
		e.wantText(err.Error(), "pipeline.Rebuild again")
	}
	if run("insert into b", rebuild()) == nil {
		e.t.Fatal("the replay was not interrupted")
	}
	e.produce(e.ordersTopic(), 1, changeRecord("delete", 2, 0))
	if err := run("", once); errors.Is(err, pipeline.ErrHalted) { // The other partition was still paused for the rebuild.
		e.must(run("", rebuild()))
		e.must(run("", once))
	} else {
		e.must(err)
	}
	wantValue(e, `select (select count(*) from a) || ' ' || (select count(*) from b)`, "4 4")
}

func replaysForAChangedMapping(e *env) {
	mapped := func(columns string) {
		e.config.Mappings = map[string]string{"orders": "columns: {" + columns + "}"}
	}
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0), changeRecord("update", 1, 1))
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 2, 2))
	mapped("n: integer")
	e.runOnce()

	mapped("n: integer, a: {path: n, type: text}")
	e.wantText(e.tidemark(4, "run", "--once"), "tidemark rebuild readmodel.orders")
	e.tidemark(0, "rebuild", "readmodel.orders")
	wantValue(e, `select string_agg(a, ' ' order by id) from orders`, "1 2")

	mapped("n: integer, a: {path: n, type: text}, b: {path: n, type: text}")
	e.config.OnMappingChange = "rebuild"
	e.runOnce()
	wantValue(e, `select string_agg(b, ' ' order by id) from orders`, "1 2")
}

func refillsATruncatedTableFromOneSource(e *env) {
	e.createTopic(e.ordersTopic(), 2)
	e.produce(e.ordersTopic(), 0, changeRecord("insert", 1, 0))
	e.produce(e.ordersTopic(), 1, changeRecord("insert", 2, 0))
	e.runOnce()
	e.sql(`vacuum full orders`)
	e.runOnce()
	e.sql(`truncate orders`)
	e.wantText(e.tidemark(0, "run", "--once"), "was truncated")
	e.wantCounters("orders", "1=0 2=0")

	returns := e.topic("returns")
	e.createTopic(returns, 1)
	e.produce(returns, 0, strings.Replace(changeRecord("insert", 3, 0), "orders", "returns", 1))
	e.config.Tables = map[string]string{"orders": "returns"}
	e.wantText(e.tidemark(2, "run", "--once"), "fills the table", "`tidemark rebuild")
	e.tidemark(0, "rebuild")
	e.runOnce()
	e.wantCounters("orders", "3=0")
}

// The only record of document 2 is an update without the document. The document exists, so its row must stay.
func keepsTheRowOfAParkedUpdateInARebuild(e *env) {
	written := time.Now().Add(-time.Hour)
	e.createTopic(e.ordersTopic(), 1)
	e.produceKeyed(written, "1", changeRecord("update", 1, 1), "2", `{"op":"update","collection":"orders","key":{"_id":2}}`,
		"3", strings.Replace(changeRecord("insert", 3, 0), "{", fmt.Sprintf(`{"time":%q,`, time.Now().UTC().Format(time.RFC3339)), 1))
	e.config.OnBadEvent = "park"
	e.runOnce()
	e.sql(`insert into orders values ('2', '{"n": 2}'), ('7', '{"n": 7}')`)
	e.tidemark(0, "rebuild")
	e.wantCounters("orders", "1=1 2=2 3=0")
}
