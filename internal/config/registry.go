package config

import (
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/avro"
)

const wantRegistryURL = "a URL that starts with http:// or https://"

// SchemaRegistry says how to reach a schema registry.
type SchemaRegistry struct {
	URL      Secret
	Username string
	Password Secret
	TLS      *TLS // nil for the system's roots
	ReadOnly bool
}

// schemaRegistryKey returns a sink's key schema_registry. It must be decoded after the keys that choose Avro.
func (k *Kafka) schemaRegistryKey(encoding *string) key {
	registry := required("schema_registry", "the key url under it, since the sink writes Avro", func(f field) {
		k.SchemaRegistry = decodeSchemaRegistry(f, true)
		if !k.Format.UsesAvro() && *encoding == "" { // After a change to encoding: json, it reads the earlier records.
			f.fail("is given without an encoding", "encoding: avro beside it")
		}
	})
	return registry.ifAbsent(func(f field) {
		if k.Format.UsesAvro() {
			registry.absent(f)
		}
	})
}

// decodeSchemaRegistry accepts the key register only for a sink.
func decodeSchemaRegistry(f field, forSink bool) *SchemaRegistry {
	r := new(SchemaRegistry)
	var isPlain bool
	keys := []key{
		required("url", wantRegistryURL, func(f field) {
			text, ok := f.secretText(wantRegistryURL)
			r.URL = Secret(strings.TrimSpace(text))
			addresses, err := avro.ParseURLs(text)
			if ok && err != nil {
				f.fail(err.Error(), wantRegistryURL)
			}
			for _, address := range addresses {
				isPlain = isPlain || address.Scheme == "http"
			}
		}),
		optional("username", func(f field) { r.Username, _ = f.text("a name") }),
		optional("password", func(f field) { r.Password = f.password() }),
		optional("tls", func(f field) {
			r.TLS = decodeTLS(f)
			if r.TLS != nil && isPlain {
				f.fail("has no effect on a URL that starts with http://", "a url that starts with https://")
			}
		}),
	}
	if forSink {
		keys = append(keys, optional("register", func(f field) { r.ReadOnly = !f.boolean() }))
	}
	f.decode(keys...)
	if (r.Username == "") != (r.Password == "") {
		f.fail("has only half of a login", "both username and password, or neither")
	}
	return r
}
