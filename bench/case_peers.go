package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

// peersCase runs only on request, since it fetches more jars and takes minutes.
var peersCase = benchCase{
	name: "peers", rounds: speedRounds, measure: (&peerComparison{out: os.Stdout}).measure,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts of about 470 bytes into Kafka, beside Debezium and MongoDB's connector on Kafka Connect", kafkaScale*events)
	},
}

// peerComparison keeps the peers' workers from round to round, so that their JVMs stay warm.
type peerComparison struct {
	out     io.Writer
	rig     *rig.Rig // on which the workers run
	workers []worker
}

// peerBacklog is the orders from 0 to count-1, which every measurement of a round reads.
type peerBacklog struct {
	mongoURL, database, collection string
	from                           bson.Timestamp
	count                          int
}

func (c *peerComparison) measure(ctx context.Context, r *round) ([]figure, error) {
	r.events *= kafkaScale
	if err := r.startKafka(ctx); err != nil {
		return nil, err
	}
	backlog, err := r.writePeerBacklog(ctx)
	if err != nil {
		return nil, err
	}
	if c.rig != r.Rig {
		c.workers, err = startWorkers(ctx, r.Rig, tunedPeers, backlog, c.out)
		if err != nil {
			return nil, err
		}
		c.rig = r.Rig
	}

	var ours usage
	theirs := make([]usage, len(c.workers))
	measurements := []func() error{func() (err error) {
		if err := r.settle(ctx); err != nil {
			return err
		}
		ours, err = meter(ctx, r.Rig, r.Binary(), "run", "--once")
		if err != nil {
			return err
		}
		return r.checkTopic(ctx)
	}}
	for i, w := range c.workers {
		measurements = append(measurements, func() (err error) {
			if err := r.settle(ctx); err != nil {
				return err
			}
			theirs[i], err = w.drain(ctx, backlog)
			return err
		})
	}
	if err := r.inTurn(measurements...); err != nil {
		return nil, err
	}

	figures := measurementFigures("tidemark, exactly once", r.events, ours)
	for i, w := range c.workers {
		figures = append(figures, measurementFigures(w.title, r.events, theirs[i])...)
	}
	for i, w := range c.workers {
		figures = append(figures, figure{name: "ratio to " + w.title, value: theirs[i].Wall.Seconds() / ours.Wall.Seconds(), decimals: 2, goal: w.goal})
	}
	return figures, nil
}

func measurementFigures(who string, events int, used usage) []figure {
	return []figure{
		rate(who, events, used.Wall),
		cpuPerMillion("  ", events, used),
		peakMemory("  peak MiB", used, goal{}),
	}
}

// writePeerBacklog has tidemark make its topics first. The peers' topics are made for them.
func (r *round) writePeerBacklog(ctx context.Context) (peerBacklog, error) {
	backlog := peerBacklog{mongoURL: r.variable("MONGODB_URL"), database: r.name, collection: r.orders.Name(), count: r.events}
	if err := r.primeBridge(ctx, ""); err != nil {
		return backlog, err
	}
	var now struct {
		OperationTime bson.Timestamp `bson:"operationTime"`
	}
	if err := r.orders.Database().RunCommand(ctx, bson.D{{Key: "ping", Value: 1}}).Decode(&now); err != nil {
		return backlog, fmt.Errorf("ask MongoDB for its time: %w", err)
	}
	backlog.from = bson.Timestamp{T: now.OperationTime.T, I: now.OperationTime.I + 1}
	return backlog, r.insertOrders(ctx, r.events, 0)
}

// variable returns a value of Env.
func (r *round) variable(name string) string {
	for _, setting := range r.Env {
		if value, ok := strings.CutPrefix(setting, name+"="); ok {
			return value
		}
	}
	return ""
}
