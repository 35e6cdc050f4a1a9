// Package peers fetches the two connectors that tidemark is compared with, for make bench-peers and for
// its own test. That test compares the debezium and mongo-kafka formats with the records that the real
// connectors write for the same changes. It runs Kafka Connect, and is behind the build tag peers:
// make compare-formats.
//
// It compares topic, key, headers and value byte for byte, and masks only Debezium's outer ts_ms and runId. The
// writes cover every BSON type, odd strings, doubles and _ids, updates that unset and truncate, a replacement,
// deletes, a transaction, a rename and a drop. It also compares the connectors' snapshots with tidemark's copy.
//
// A second test gives connectors with transforms, converters and filters both to Kafka Connect and to
// tidemark init --from-connector, runs the printed files with the binary, and compares the records in the same way.
package peers
