package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestSchemaRegistryIsReadAndItsSecretsAreHidden(t *testing.T) {
	k := mustParse(t, withKafka("encoding: avro\n      schema_registry: "+
		"{url: 'https://u:hunter2@r/apis/v6', username: key, password: hunter3, tls: {ca_file: ca.pem}, register: false}")).Sinks[0].Kafka
	r := k.SchemaRegistry
	if !k.Format.Avro || r.URL.Reveal() != "https://u:hunter2@r/apis/v6" || r.Password.Reveal() != "hunter3" || r.TLS.CAFile != "ca.pem" || !r.ReadOnly {
		t.Errorf("got %+v", r)
	}
	if text := fmt.Sprintf("%+v", r); strings.Contains(text, "hunter") {
		t.Errorf("a secret is in %s", text)
	}
	mustParse(t, withKafka("encoding: json\n      schema_registry: {url: 'http://r'}"))
}

func TestSchemaRegistryMistakesAreNamedByLine(t *testing.T) {
	const at, avro = "sinks.read.kafka.", "encoding: avro\n      "
	for keys, want := range map[string]string{
		"encoding: avro": at + "schema_registry: is missing",
		"format: debezium\n      value_converter: avro":                                          at + "schema_registry: is missing",
		"schema_registry: {url: 'http://r'}":                                                     ":10: " + at + "schema_registry: is given without an encoding",
		avro + "schema_registry: {url: 'u:hunter2@r:8081'}":                                      ":11: " + at + "schema_registry.url: is not of the form",
		avro + "schema_registry: {url: 'http://r', password: hunter2}":                           ":11: " + at + "schema_registry: has only half of a login",
		avro + "schema_registry: {url: 'http://r', tls: true}":                                   ":11: " + at + "schema_registry.tls: has no effect",
		avro + "schemas: true\n      format: debezium\n      schema_registry: {url: 'http://r'}": ":11: " + at + "schemas: is for JSON",
	} {
		_, err := Parse("f", []byte(withKafka(keys)), func(string) (string, bool) { return "", false })
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter") {
			t.Errorf("%q: got %s, want %s", keys, text, want)
		}
	}
}
