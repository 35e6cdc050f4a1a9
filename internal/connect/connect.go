// Package connect creates the binary's MongoDB, Postgres and Kafka clients from its configuration. Its errors never
// contain a password.
package connect

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	applicationName = "tidemark"
	// By default pgx waits forever, both for a host that drops packets and on an idle connection that has died.
	postgresTimeout = 5 * time.Second
	// Besides one connection for each lane, a stream needs these to read and update its ledger.
	spareConnections = 2
	// A command that is sent just as the driver first hears from a server can miss that event, and then waits for the
	// next heartbeat. With the default of ten seconds, a server that is up would be reported as unreachable.
	mongoHeartbeat = 2 * time.Second
)

// Postgres returns a pool for a sink with that many lanes. It does not connect yet.
func Postgres(ctx context.Context, url string, lanes int) (*pgxpool.Pool, error) {
	config, err := parse(url, pgxpool.ParseConfig)
	if err != nil {
		return nil, err
	}
	config.MaxConns = max(config.MaxConns, int32(lanes+spareConnections))
	if config.PingTimeout == 0 {
		config.PingTimeout = postgresTimeout
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = postgresTimeout
	}
	params := config.ConnConfig.RuntimeParams
	if params["application_name"] == "" {
		params["application_name"] = applicationName
	}
	params["client_encoding"] = "UTF8" // the default is the database's encoding
	return pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
}

// MongoDB returns a client. It does not wait for a connection.
func MongoDB(url string) (*mongo.Client, error) {
	return parse(url, func(url string) (*mongo.Client, error) {
		return mongo.Connect(options.Client().SetAppName(applicationName).SetHeartbeatInterval(mongoHeartbeat).ApplyURI(url))
	})
}
