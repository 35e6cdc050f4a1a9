package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

const bridgeConfiguration = `  events:
    kafka:
      brokers: ${KAFKA_BROKERS}
      collections: [orders]
`

// startKafka reports whether the bridge can be shown. A demo is no reason to install Java.
func (d *demo) startKafka(ctx context.Context) bool {
	_, err := exec.LookPath("java")
	if err == nil {
		d.say("Java is here, so Kafka is started too.")
		err = d.rig.StartKafka(ctx, servers.KafkaOptions{})
	}
	if err != nil {
		d.say("The Kafka bridge is left out, since it needs a broker: %v", err)
	}
	return err == nil
}

func (d *demo) judgeBridge(ctx context.Context) error {
	changes := d.shop.orderChanges()
	if err := d.await(ctx, "the bridge to catch up", func() (bool, error) {
		streams, err := d.rig.Statuses(ctx)
		return err == nil && streams[1].Applied >= changes, err
	}); err != nil {
		return err
	}
	var records int64
	var last []byte
	ids := map[string]bool{}
	if err := d.rig.ReadTopic(ctx, "cdc.shop.orders", func(_, value []byte) error {
		var record struct{ ID string }
		err := json.Unmarshal(value, &record)
		records, ids[record.ID], last = records+1, true, value
		return err
	}); err != nil {
		return err
	}
	d.say("It has %d records, with %d different ids. One of them begins:", records, len(ids))
	d.quote(fmt.Sprintf("%.280s", last))
	if records != existing+changes || int64(len(ids)) != records {
		return fmt.Errorf("the topic should have one record for each of %d copies and %d changes", existing, changes)
	}
	d.say("Each copied order and each change is there once.")
	return nil
}
