// Package format converts events to Kafka records and back, in tidemark's own format or in that of Debezium or of
// MongoDB's connector (mongo-kafka). It does no I/O.
//
//   - Options holds the values, defaults and validation of the format settings, for every sink and for the YAML file.
//   - Encoder (encode*.go) turns an event into records, without its excluded fields (exclude*.go).
//   - Decoder (decode*.go) turns records into events, for the Kafka source.
//   - Reader (readback*.go) interprets a sink's own records, so that verify can compare them with the documents.
//
// Two details differ from the connectors. Go's Unicode tables decide which characters are escaped, and a field name
// that occurs twice in a document may be written twice.
package format

// Record is one Kafka record. A nil Value is a tombstone.
type Record struct {
	Topic      string
	Key, Value []byte
	Headers    []Header
	// Everywhere sends a copy of the record to every partition of the topic.
	Everywhere bool
}

// Header is one header of a record.
type Header struct {
	Key   string
	Value []byte
}
