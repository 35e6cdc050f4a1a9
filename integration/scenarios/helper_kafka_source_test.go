package scenarios

import (
	"fmt"
	"testing"

	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/sources/kafka"
)

// newKafkaSourceEnv returns an env whose configuration reads the topics of a new database into a new Postgres.
func newKafkaSourceEnv(t *testing.T, source mongoDeployment, kafka *integration.Kafka) *env {
	e := envOn(t, source, integration.StartPostgres(t))
	e.connectToKafka(kafka)
	e.config.Name = e.db.Name()
	e.useKafkaSource("")
	return e
}

// newPublisher returns an env whose configuration fills the topics that e reads, from e's database.
func (e *env) newPublisher() *env {
	publisher := *e
	publisher.config = config{Name: e.db.Name(), MongoURL: e.mongo.URL(), Database: e.db.Name(), Start: "now", Lease: "2s"}
	publisher.useKafkaSink("collections: [orders]")
	return &publisher
}

// useKafkaSource makes the configuration read Kafka instead of MongoDB, with the given keys, which are YAML.
func (e *env) useKafkaSource(keys string) {
	e.config.Source = fmt.Sprintf("kafka: {brokers: %q, database: %s, %s}", e.brokers(), e.db.Name(), keys)
}

// useRelaySink replaces the Postgres sink with a Kafka sink that has the given keys.
func (e *env) useRelaySink(keys string) {
	e.config.PostgresURL = ""
	e.config.Extra = fmt.Sprintf("  relay:\n    kafka: {brokers: %q, partitions: 1, %s}\n", e.brokers(), keys)
}

func newKafkaSource(brokers []string, database string) *kafka.Source {
	return kafka.Read(kafka.Config{Brokers: brokers, TopicPrefix: "cdc", Database: database})
}

// changeRecord returns a record in the tidemark format for a change to the order {_id: id, n: n}.
func changeRecord(op string, id, n int) string {
	return fmt.Sprintf(`{"op":%q,"collection":"orders","key":{"_id":%d},"document":{"_id":%[2]d,"n":%d}}`, op, id, n)
}

// wantCounters checks a table's rows, each written as "ID=n", in order.
func (e *env) wantCounters(table, want string) {
	e.t.Helper()
	wantValue(e, `select coalesce(string_agg(id || '=' || (doc->>'n'), ' ' order by id), '') from `+table, want)
}
