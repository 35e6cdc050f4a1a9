package scenarios

import (
	"context"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
)

// The source writes no periodic no-ops here, so a wait that depended on one would never return.
func TestWaitReadsItsOwnWritesOnAnIdleSource(t *testing.T) {
	e, _ := newEnv(t)
	e.adminCommand(bson.D{{Key: "setParameter", Value: 1}, {Key: "writePeriodicNoops", Value: false}})
	e.config.Lanes = 4
	e.awaitOutput("it is new", 1, "wait", "--timeout", "200ms")
	p := e.start()
	e.tidemark(0, "wait")
	e.tidemark(0, "wait", "readmodel.orders")
	e.wantText(e.tidemark(2, "wait", "readmodel.ordres"), "ordres")

	session, err := e.mongo.Client().StartSession()
	e.must(err)
	defer session.EndSession(t.Context())
	for id := range 10 {
		for _, c := range []*mongo.Collection{e.orders, e.db.Collection("unwatched")}[:1+id%2] {
			_, err := c.InsertOne(mongo.NewSessionContext(t.Context(), session), bson.M{"_id": id})
			e.must(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		e.must(pipeline.WaitFor(ctx, defaultStream, e.watch(), e.sink(postgres.Mirror("orders", []string{"orders"})), session.OperationTime()))
		cancel()
		wantValue(e, `select count(*) from orders`, id+1)
	}

	release := e.holdLane(0)
	e.insertOrder(10)
	e.tidemark(1, "wait", "--timeout", "300ms")
	release()
	e.must(e.orders.Drop(t.Context()))
	e.wantText(e.tidemark(4, "wait"), "halted", "was dropped")
	e.awaitExit(p, 4)
}
