package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/postgres"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

var discardCase = benchCase{
	name: "discard", rounds: speedRounds, measure: measureDiscard,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts of about 470 bytes into a projector that discards them, beside a bare drain of the change stream", kafkaScale*events)
	},
}

var discardGoal = atLeast(1.4)

// discardProgram, as this program's first argument, makes it the Go program that the case measures.
const discardProgram = "discard-changes"

func measureDiscard(ctx context.Context, r *round) ([]figure, error) {
	r.events *= kafkaScale
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if _, err := meter(ctx, r.Rig, self, discardProgram, r.name); err != nil {
		return nil, err
	}
	used, baseline, err := r.besideDrain(ctx, self, discardProgram, r.name)
	if err != nil {
		return nil, err
	}
	if counted := fmt.Sprintf("%d changes\n", r.events); !strings.HasSuffix(used.Output, "\n"+counted) {
		return nil, fmt.Errorf("the projector should have had %s%s", counted, used.Output)
	}
	return speedFigures(r.events, used, "bare drain", baseline, discardGoal), nil
}

// discardChanges runs a stream with default settings, whose ledger is in Postgres. It prints how many changes it had.
func discardChanges(ctx context.Context, db *mongo.Database, sink func(postgres.Projector) *postgres.Sink) error {
	count := 0
	discard := postgres.ProjectBatch("orders", func(_ context.Context, _ postgres.Tx, changes []pipeline.Change[bson.Raw]) error {
		count += len(changes)
		return nil
	})
	err := pipeline.Run(ctx, db.Name(), mongodb.Watch(db, mongodb.StartNow()), sink(discard), pipeline.Once())
	fmt.Printf("\n%d changes\n", count)
	return err
}

// besideDrain writes a backlog, and measures a command that reads it beside a bare drain.
func (r *round) besideDrain(ctx context.Context, command ...string) (used usage, baseline time.Duration, err error) {
	start, err := r.streamPosition(ctx)
	if err == nil {
		err = r.insertOrders(ctx, r.events, 0)
	}
	if err == nil {
		err = r.settle(ctx)
	}
	if err != nil {
		return used, 0, err
	}
	err = r.inTurn(func() (err error) {
		used, err = meter(ctx, r.Rig, command...)
		return err
	}, func() (err error) {
		baseline, err = r.timeDrain(ctx, start)
		return err
	})
	return used, baseline, err
}
