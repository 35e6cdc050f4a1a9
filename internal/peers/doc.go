// Package peers compares the debezium and mongo-kafka formats with the records that the real
// connectors write for the same changes. It has only a test, behind the build tag peers, which
// fetches the connectors and runs Kafka Connect: make compare-formats.
package peers
