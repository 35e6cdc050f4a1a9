package route

import "regexp"

// Outbox publishes each document that is inserted into a collection once, as an event whose topic, key and value are
// fields of the document. It matches Debezium's MongoEventRouter, and its zero value has that router's defaults.
// Fields are given as dotted paths. A document that lacks one is a bad event. docs/outbox.md describes the rest.
type Outbox struct {
	// ID is the field for the header id, _id by default.
	ID string
	// Key is the field for the record's key, aggregateid by default.
	Key string
	// Payload is the field for the record's value, payload by default.
	Payload string

	// RouteBy is the field that chooses the topic, aggregatetype by default.
	RouteBy string
	// Topic is the topic's name, outbox.event.{value} by default. {value} is the text of RouteBy. The placeholders of
	// Route.Topic work too.
	Topic string
	// RoutePattern, if set, must match all of that text, and {1} or {name} in Topic is then one of its groups. Text that it
	// does not match is itself the topic's name.
	RoutePattern *regexp.Regexp
	// MaxTopics is how many topics the route may publish to, 100 by default. An event for one more is a bad event.
	MaxTopics int

	// ExpandPayload writes a payload that is a document as a structure, and not as a string of JSON.
	ExpandPayload bool
	// TombstoneOnEmptyPayload publishes a tombstone for a payload that is null or blank.
	TombstoneOnEmptyPayload bool
	// Headers are added to each record. With Envelope, the value is a structure of the payload and those fields.
	Headers, Envelope []OutboxField

	// Timestamp, if set, is the field for the record's timestamp: a date, or milliseconds since 1970.
	Timestamp string
	// Partition, if set, is the field for the number of the record's partition. If it is null, the key chooses.
	Partition string
	// SchemaVersion, if set, is the field for the version of the envelope's schema.
	SchemaVersion string

	// OnUpdate says what an update or a replacement of a document is. None is ever published.
	OnUpdate OnUpdate
}

// OutboxField publishes a field of an outbox's documents under a name.
type OutboxField struct {
	Name, Field string
	// Optional leaves the field out if a document lacks it.
	Optional bool
}

// OnUpdate says what a change to an outbox's document is.
type OnUpdate string

// The choices. The default is UpdateWarn.
const (
	UpdateWarn     OnUpdate = "warn"
	UpdateIgnore   OnUpdate = "ignore"
	UpdateBadEvent OnUpdate = "bad-event"
)
