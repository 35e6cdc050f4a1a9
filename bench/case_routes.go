package main

import (
	"bytes"
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/internal/testing/rig"
)

// This route uses every setting that costs something for each record, and publishes every order of the backlog.
const routeSettings = `      routes:
        - from: orders
          topic: "cdc.{database}.{collection}"
          key: email
          where: {status: {$ne: draft}}
          exclude_fields: [address.postcode]
          headers: {collection: "{collection}", op: "{op}"}
`

var routesCase = benchCase{
	name: "routes", rounds: speedRounds, measure: measureRoutes,
	about: func(events int) string {
		return fmt.Sprintf("%d inserts into Kafka along a route with a key, a filter, an excluded field and headers, beside no route", kafkaScale*events)
	},
}

var routesGoal = atLeast(0.8)

func measureRoutes(ctx context.Context, r *round) ([]figure, error) {
	r.events *= kafkaScale
	if err := r.startKafka(ctx); err != nil {
		return nil, err
	}
	var routed, plain usage
	err := r.inTurn(r.part(ctx, "routed", func(part *round) (err error) {
		routed, err = part.publishBacklog(ctx, routeSettings)
		if err != nil {
			return err
		}
		return part.checkRoutedTopic(ctx)
	}), r.part(ctx, "plain", func(part *round) (err error) {
		plain, err = part.publishBacklog(ctx, "")
		if err != nil {
			return err
		}
		return part.checkTopic(ctx)
	}))
	if err != nil {
		return nil, err
	}
	return speedFigures(r.events, routed, "no route", plain.Wall, routesGoal), nil
}

// publishBacklog measures a backlog of r.events inserts, into a sink with more settings. The collection keeps images
// with or without them.
func (r *round) publishBacklog(ctx context.Context, settings string) (usage, error) {
	images := options.CreateCollection().SetChangeStreamPreAndPostImages(bson.M{"enabled": true})
	if err := r.orders.Database().CreateCollection(ctx, r.orders.Name(), images); err != nil {
		return usage{}, err
	}
	if err := r.primeBridge(ctx, settings); err != nil {
		return usage{}, err
	}
	if err := r.insertOrders(ctx, r.events, 0); err != nil {
		return usage{}, err
	}
	if err := r.settle(ctx); err != nil {
		return usage{}, err
	}
	return meter(ctx, r.Rig, r.Binary(), "run", "--once")
}

// checkRoutedTopic requires one record for each order under its email, and none with the excluded field.
func (r *round) checkRoutedTopic(ctx context.Context) error {
	unseen := map[string]int{}
	for n := range r.events + 1 { // primeBridge has added one.
		unseen[rig.NewOrder(n, 0).Email]++
	}
	err := r.ReadTopic(ctx, r.topic(), func(key, value []byte) error {
		unseen[string(key)]--
		if !bytes.Contains(value, key) || bytes.Contains(value, []byte(`"postcode"`)) {
			return fmt.Errorf("the record %s is wrong: %s", key, value)
		}
		return nil
	})
	for email, n := range unseen {
		if err == nil && n != 0 {
			err = fmt.Errorf("the key %s has %d records too few", email, n)
		}
	}
	return err
}
