package rig

import (
	"context"
	"fmt"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// StartConnect adds a Kafka Connect worker to the rig, on the broker that StartKafka has started.
func (r *Rig) StartConnect(ctx context.Context, opts servers.ConnectOptions) (*servers.Connect, error) {
	opts.Brokers = r.brokers
	worker, err := servers.StartConnect(ctx, opts)
	if err != nil {
		return nil, fmt.Errorf("start Kafka Connect: %w", err)
	}
	r.closers = append(r.closers, worker.Close)
	return worker, nil
}
