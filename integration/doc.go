// Package integration tests projectors from an ordinary go test, on real servers that it starts.
//
//   - [Apply] feeds hand-made changes to projectors. It needs Postgres alone.
//   - [Failover] runs projectors under a seeded schedule of faults, and names the first change that
//     was lost, doubled or out of order.
//   - [StartReplicaSet], [StartShardedCluster], [StartPostgres], [StartKafka] and [StartProcess] give
//     the servers, the links and the single faults from which to build any other scenario.
//
// Servers listen on loopback and are gone when their test ends. Their programs are found on PATH, or
// are installed from conda-forge into the user's cache; Kafka's jars come from Maven Central. A test
// that can get no server fails: nothing here skips. The manual is docs/testing.md.
//
// The first install counts against the timeout of go test. Postgres refuses to run as root, so under root it runs
// as nobody, and is installed in /var/cache/tidemark if that user cannot enter the cache. PgBouncer comes from
// PATH or /usr/sbin, or else apt-get downloads it into the cache without installing it. To uninstall the
// servers, delete the cache's folder.
//
// # Environment
//
//   - TIDEMARK_SEED is the seed of every [Failover].
//   - TIDEMARK_MONGODB_VERSION and TIDEMARK_POSTGRES_VERSION choose releases, such as 6.0 and 16.
//   - TIDEMARK_CACHE names another cache folder.
//   - TIDEMARK_TEST_MONGODB_URL, TIDEMARK_TEST_SHARDED_URL, TIDEMARK_TEST_POSTGRES_URL and
//     TIDEMARK_TEST_KAFKA_BROKERS name servers to use instead of starting them.
//
// On such a server the kit creates databases called tidemark_test_… and drops them when the test ends, so its user
// must be allowed to. Links work there, and Failover needs them. They take a mongodb:// URL without TLS, and a
// postgres:// URL with a TCP host that accepts connections without TLS.
package integration
