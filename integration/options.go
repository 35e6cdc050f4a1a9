package integration

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/testing/servers"
)

// serverKind is what a Start function starts.
type serverKind struct {
	title string
	// env is the variable that names a server to use in place of a started one.
	env string
}

var (
	replicaSetKind = serverKind{"a replica set", "TIDEMARK_TEST_MONGODB_URL"}
	clusterKind    = serverKind{"a sharded cluster", "TIDEMARK_TEST_SHARDED_URL"}
	postgresKind   = serverKind{"Postgres", "TIDEMARK_TEST_POSTGRES_URL"}
	kafkaKind      = serverKind{"Kafka", "TIDEMARK_TEST_KAFKA_BROKERS"}
)

// errExternal is the error for something that cannot be done to a server which the kit did not start.
func (k serverKind) errExternal(what string) error {
	return fmt.Errorf("%s needs a server that the test starts itself: unset %s", what, k.env)
}

// An Option changes how a server is started. One that does not apply to the
// server fails the test, as does any on a server named in the environment.
type Option struct {
	name  string
	kinds []serverKind
	apply func(*serverSettings)
}

type serverSettings struct {
	// externalURL is the server named in the environment, if there is one.
	externalURL string
	replicaSet  servers.ReplicaSetOptions
	cluster     servers.ClusterOptions
	postgres    servers.PostgresOptions
	kafka       servers.KafkaOptions
}

func (k serverKind) settings(opts []Option) (serverSettings, error) {
	s := serverSettings{externalURL: os.Getenv(k.env)}
	for _, opt := range opts {
		switch {
		case opt.apply == nil: // the zero Option, from a table of cases
		case !slices.Contains(opt.kinds, k):
			return s, fmt.Errorf("the option %s does not apply to %s", opt.name, k.title)
		case s.externalURL != "":
			return s, k.errExternal("the option " + opt.name)
		default:
			opt.apply(&s)
		}
	}
	return s, nil
}

// Members sets the size of a replica set, from 1 to 7. The default is 1.
func Members(n int) Option {
	return Option{"Members", []serverKind{replicaSetKind}, func(s *serverSettings) { s.replicaSet.Members = n }}
}

// Auth turns on access control in a replica set or a cluster. Its URL and its client
// log in as a user with the root role, who can create others.
//
// In Kafka it turns on ACLs, and adds the listener that [Kafka.Login] describes.
func Auth() Option {
	return Option{"Auth", []serverKind{replicaSetKind, clusterKind, kafkaKind}, func(s *serverSettings) {
		s.replicaSet.Auth, s.cluster.Auth, s.kafka.Auth = true, true, true
	}}
}

// TLS makes a replica set or Postgres refuse plain connections. Its URL then
// verifies the server against a CA of its own. A Link carries no TLS.
func TLS() Option {
	return Option{"TLS", []serverKind{replicaSetKind, postgresKind}, func(s *serverSettings) {
		s.replicaSet.TLS, s.postgres.TLS = true, true
	}}
}

// Brokers sets the size of a Kafka cluster. The default is 1. With 3 or more,
// topics have three replicas by default and survive the loss of one broker.
func Brokers(n int) Option {
	return Option{"Brokers", []serverKind{kafkaKind}, func(s *serverSettings) { s.kafka.Brokers = n }}
}

// KafkaSetting sets a property of every Kafka broker, such as
// "message.max.bytes". It overrides the kit's own value.
func KafkaSetting(key, value string) Option {
	return Option{"KafkaSetting", []serverKind{kafkaKind}, func(s *serverSettings) {
		if s.kafka.Settings == nil {
			s.kafka.Settings = map[string]string{}
		}
		s.kafka.Settings[key] = value
	}}
}

// MongoVersion chooses a release such as "8.3" for a replica set or a cluster.
// The default is $TIDEMARK_MONGODB_VERSION, else any 6.0 or later on PATH, else 8.0.
func MongoVersion(version string) Option {
	return Option{"MongoVersion", []serverKind{replicaSetKind, clusterKind}, func(s *serverSettings) {
		s.replicaSet.Version, s.cluster.Version = version, version
	}}
}

// SmallOplog makes a replica set, or each shard of a cluster, keep only about a
// megabyte of history. WrapOplog needs it.
func SmallOplog() Option {
	return Option{"SmallOplog", []serverKind{replicaSetKind, clusterKind}, func(s *serverSettings) {
		s.replicaSet.SmallOplog, s.cluster.SmallOplog = true, true
	}}
}

// Shards sets how many shards a cluster starts with. The default is 2.
func Shards(n int) Option {
	return Option{"Shards", []serverKind{clusterKind}, func(s *serverSettings) { s.cluster.Shards = n }}
}

// ReaderV2 turns on the feature flag of the v2 change stream reader throughout
// a cluster. It needs a MongoVersion that has the flag, such as "8.3".
func ReaderV2() Option {
	return Option{"ReaderV2", []serverKind{clusterKind}, func(s *serverSettings) { s.cluster.ReaderV2 = true }}
}

// DefaultNoopInterval lets an idle shard hold up a cluster's change streams for
// ten seconds or more, as in production. Without it the wait is about a second.
func DefaultNoopInterval() Option {
	return Option{"DefaultNoopInterval", []serverKind{clusterKind}, func(s *serverSettings) {
		s.cluster.DefaultNoopInterval = true
	}}
}

// freshDatabaseName is valid unquoted in both MongoDB and Postgres.
func freshDatabaseName() string { return "tidemark_test_" + strings.ToLower(rand.Text()[:12]) }
