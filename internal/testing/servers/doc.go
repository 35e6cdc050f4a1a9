// Package servers finds, installs and runs real MongoDB, Postgres and Kafka
// servers on loopback ports, for the tests, the demo and the benchmark.
//
// A program is taken from PATH, else from the cache, else installed into the
// cache from conda-forge. The cache is $TIDEMARK_CACHE, else the tidemark folder
// of [os.UserCacheDir]. For root, Postgres runs as nobody, and is installed in
// /var/cache/tidemark if that user cannot enter the cache. Kafka's jars are
// fetched into the cache from Maven Central.
//
// The context given to a Start function bounds the start alone. The server then
// runs until Close, or until the calling program ends for any reason; either
// way its processes and its data go. Methods may be called concurrently, and
// faults on one server take turns.
package servers
