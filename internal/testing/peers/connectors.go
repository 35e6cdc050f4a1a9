package peers

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// Connector is a source connector for Kafka Connect, in Maven Central.
type Connector struct {
	// Class is the value of connector.class.
	Class string

	name, coordinate string
}

// The releases whose records the formats of the same names follow.
var (
	Debezium = Connector{
		Class: "io.debezium.connector.mongodb.MongoDbConnector",
		name:  format.Debezium, coordinate: "io.debezium:debezium-connector-mongodb:" + format.DebeziumVersion,
	}
	MongoKafka = Connector{
		Class: "com.mongodb.kafka.connect.MongoSourceConnector",
		name:  format.MongoKafka, coordinate: "org.mongodb.kafka:mongo-kafka-connect:2.0.1",
	}
)

// Plugin is a connector that has been fetched.
type Plugin struct {
	Dir string
	// Versions names the connector's release, and that of the driver which Maven chose for it.
	Versions string
}

// Fetch takes the connector's jars from the cache, or fetches them into it.
func (c Connector) Fetch(ctx context.Context) (Plugin, error) {
	const driverJar = "org.mongodb.mongodb-driver-sync-"
	dir, err := servers.MavenJars(ctx, c.name, c.coordinate)
	if err != nil {
		return Plugin{}, err
	}
	drivers, err := filepath.Glob(filepath.Join(dir, driverJar+"*.jar"))
	if err != nil || len(drivers) != 1 {
		return Plugin{}, fmt.Errorf("%s does not hold one MongoDB driver; delete it to fetch it again", dir)
	}
	driver := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(drivers[0]), driverJar), ".jar")
	return Plugin{Dir: dir, Versions: c.coordinate + " with MongoDB's Java driver " + driver}, nil
}
