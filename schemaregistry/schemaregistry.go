// Package schemaregistry says how to reach a schema registry that has Confluent's API. The Kafka sink, the Watermill
// sink and the Kafka source take its [Config] in order to write and to read Avro.
package schemaregistry

import "crypto/tls"

// Config says how to reach a schema registry. Only URL is required.
type Config struct {
	// URL begins with http:// or https://, and may have a path. Several URLs of one registry are separated by commas,
	// and are tried in that order.
	URL string
	// Username and Password are for HTTP's basic authentication. They override a login in the URL.
	Username, Password string
	// TLS is for an https:// URL. If it is nil, the system's certificate authorities are trusted.
	TLS *tls.Config
	// ReadOnly keeps a sink from registering schemas. A record that fits no version of its subject then halts the stream.
	ReadOnly bool
}
