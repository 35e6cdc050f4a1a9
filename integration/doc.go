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
package integration
