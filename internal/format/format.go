// Package format turns events into Kafka records and back, in our own format or in one that another
// connector writes. It does no I/O.
package format

// Record is one Kafka record. A nil Value is a tombstone.
type Record struct {
	Topic      string
	Key, Value []byte
	Headers    []Header
	// Everywhere sends a copy to every partition of the topic.
	Everywhere bool
}

// Header is one header of a record.
type Header struct {
	Key   string
	Value []byte
}

// Options choose and tune a format.
type Options struct {
	// Format is "debezium", "mongo-kafka" or, also when empty, "tidemark".
	Format      string
	TopicPrefix string
	// ShareTopics lets collections whose names give one topic share it, for brokers other than Kafka.
	ShareTopics bool
	// Canonical spells the tidemark format's values as canonical Extended JSON, not as relaxed.
	Canonical bool
	// Tombstones says whether one follows each delete. Nil is the format's own default.
	Tombstones *bool
	// Schemas wraps keys and values as JsonConverter does with schemas.enable.
	Schemas bool
	// Unwrap makes the document itself the value. Empty is off; otherwise it says what a delete
	// becomes: "tombstone", "drop" or, for Debezium, "rewrite".
	Unwrap string
	// DocumentKey says that an event's ID is its whole document key, as pipeline.Need.DocumentKey asks.
	DocumentKey bool
	// ExcludeCollections lists the collections that get no record, as ParseExclusion reads them.
	ExcludeCollections []string
	// ExcludeFields lists dotted paths by collection, as ParseExclusion reads one. Entries that cover
	// the same collection add up.
	ExcludeFields map[string][]string
}
