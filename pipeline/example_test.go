package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// The examples after the first assume that these are set up as in the first.
var (
	client *mongo.Client
	source pipeline.Source
	sink   pipeline.Sink
)

// This program appends a row to a Postgres table for each change to the collection shop.orders, exactly once.
func Example() {
	ctx := context.Background()
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://localhost/"))
	if err != nil {
		log.Fatal(err)
	}
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	if err != nil {
		log.Fatal(err)
	}

	// The row and the checkpoint commit together. After a rollback the function is called again for the same change,
	// so it must do all of its work through tx.
	history := postgres.Project("orders", func(ctx context.Context, tx postgres.Tx, c pipeline.Change[bson.Raw]) error {
		_, err := tx.Exec(ctx, `insert into order_history (order_id, op) values ($1, $2)`, c.Key, c.Op)
		return err
	})
	source, sink := mongodb.Watch(client.Database("shop")), postgres.New(pool, history)
	if err := pipeline.Run(ctx, "history", source, sink); err != nil {
		log.Fatal(err)
	}
}

// This stream parks bad events in the dead letter queue, and reports the cause of any other halt.
func ExampleRun() {
	err := pipeline.Run(context.Background(), "history", source, sink,
		pipeline.WithLanes(4), pipeline.WithPolicy(recovery.Policy{OnBadEvent: recovery.Park}))
	if fault, ok := errors.AsType[*recovery.Fault](err); ok && errors.Is(err, pipeline.ErrHalted) {
		log.Fatalf("halted with the cause %s: %v", fault.Cause, fault)
	}
}

// A service writes to MongoDB, and waits until Postgres shows the write.
func ExampleWaitFor() {
	err := client.UseSession(context.Background(), func(ctx context.Context) error {
		if _, err := client.Database("shop").Collection("orders").InsertOne(ctx, bson.M{"cents": 500}); err != nil {
			return err
		}
		return pipeline.WaitFor(ctx, "history", source, sink, mongo.SessionFromContext(ctx).OperationTime())
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleReadStatus() {
	status, err := pipeline.ReadStatus(context.Background(), "history", sink)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(status.State, status.Lag, status.Runbook)
}

func ExampleVerify() {
	verification, err := pipeline.Verify(context.Background(), "history", source, sink)
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range verification.Findings {
		fmt.Printf("%s: %d missing, %d extra, %d different\n", f.Target, f.Missing.Count, f.Extra.Count, f.Different.Count)
	}
}

// A projector returns a permanent error for a change that no retry can apply.
func ExamplePermanent() {
	err := pipeline.Permanent(errors.New("the order has no customer"))
	fault, _ := errors.AsType[*recovery.Fault](err)
	fmt.Println(fault.Cause)
	// Output: bad-event
}

func ExampleNeed_Selects() {
	need := pipeline.Need{Pattern: regexp.MustCompile(`^orders_`), Except: []*regexp.Regexp{regexp.MustCompile(`_tmp$`)}}
	fmt.Println(need.Selects("orders_eu"), need.Selects("orders_tmp"))
	// Output: true false
}
