// Package scenarios holds the tests that run tidemark, as a binary and as a library, against real MongoDB, Postgres
// and Kafka servers. It exports nothing. The servers and the faults come from package integration.
//
// # Running one test
//
//	go test -run TestMirrorFollowsEveryKindOfWrite ./integration/scenarios
//	go test -run TestKafkaSink/haltsOnARecordTooLarge ./integration/scenarios
//
// TestMain builds the binary first. Set TIDEMARK_BINARY to test another one, such as an earlier release or, as
// make test-race does, one with the race detector. A test that fails prints the end of each process's output. The whole package takes
// several minutes; -skip TestSharded omits the tests that start a sharded cluster.
//
// # Writing a test
//
// A test gets an env, which has its servers and a configuration. It writes to MongoDB, runs tidemark, and checks
// the rows or the records:
//
//	func TestDeleteRemovesItsRow(t *testing.T) {
//		e, _ := newEnv(t)   // The configuration mirrors the collection orders into a table.
//		e.config.Start = "" // Begin with a copy.
//		e.insertRange(e.orders, 0, 10)
//		e.runOnce() // tidemark run --once
//		e.remove(e.orders, 3)
//		e.runOnce()
//		e.wantMirror(e.orders, "orders")
//	}
//
// Name the test for the promise that it guards, and put it in the file for its subject. Kafka and a sharded cluster
// are slow to start, so tests that need one are usually scenarios: functions that take an env, and that a test such as
// TestKafkaSink or TestKafkaSource lists and runs on shared servers.
//
// The shared helpers are in the files helper_*_test.go. Those named want… fail the test if something is not so, those
// named await… wait up to a minute for it, and those named compare… return the difference as an error.
//
// Three rules keep the tests reliable on a slow machine:
//
//   - Wait for a status, the ledger, rows or records, never for a log message or for a length of time. A process's
//     status page (helper_page_test.go) shows whether it is a holder or a standby. Check the log after the wait.
//   - To interrupt something at a certain point, hold it there with a lock or a proxy (helper_copy_test.go).
//   - To show that a change is applied only once, use the counter or the sums. A mirror's upsert hides a repeat.
//
// The folder testdata/release has what an earlier release stored. It never changes; see release_test.go.
package scenarios
