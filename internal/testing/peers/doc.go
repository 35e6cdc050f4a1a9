// Package peers fetches the two connectors that tidemark is compared with, for make bench-peers and for
// its own test. That test compares the debezium and mongo-kafka formats with the records that the real
// connectors write for the same changes. It runs Kafka Connect, and is behind the build tag peers:
// make compare-formats.
package peers
