package fromconnector

import (
	"errors"
	"regexp"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
)

// The values of key_converter and value_converter.
const (
	plainString     = "string"
	plainJSON       = "json"
	jsonWithSchemas = "json-schemas"
	avro            = "avro"
)

const (
	jsonConverterClass = "org.apache.kafka.connect.json.JsonConverter"
	avroConverterClass = "io.confluent.connect.avro.AvroConverter"
)

var avroName = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`)

// inherit adds the settings that the connector gets from its worker. A connector that names no converter gets the
// worker's, together with all of its options: Kafka Connect then ignores the connector's own options.
func (c *conversion) inherit(worker Settings) {
	for _, converter := range []string{"key.converter", "value.converter", "header.converter"} {
		if c.settings[converter] != "" || worker[converter] == "" {
			continue
		}
		for _, key := range c.keysUnder(converter + ".") {
			delete(c.settings, key)
		}
		for key, value := range worker {
			if key == converter || strings.HasPrefix(key, converter+".") {
				c.settings[key] = value
			}
		}
	}
	for key, value := range worker {
		if name, isProducers := strings.CutPrefix(key, "producer."); isProducers && c.settings[producerPrefix+name] == "" {
			c.settings[producerPrefix+name] = value
		}
	}
}

func (c *conversion) converters() {
	s := c.draft.sink()
	for _, side := range []struct {
		key       string
		converter *string
	}{{"key.converter", &s.KeyConverter}, {"value.converter", &s.ValueConverter}} {
		c.try(func() (err error) {
			*side.converter, err = c.converter(side.key)
			return err
		}, side.key)
	}
	c.autoRegistration()
	c.leaveUnless("header.converter", "tidemark writes headers as SimpleHeaderConverter does",
		"org.apache.kafka.connect.storage.SimpleHeaderConverter", "SimpleHeaderConverter")
	c.markRead(c.keysUnder("header.converter."))
}

// converter returns the counterpart of the converter under a key.
func (c *conversion) converter(key string) (string, error) {
	class := c.get(key).value
	options := c.keysUnder(key + ".")
	if c.settings[key] == "" {
		class = jsonConverterClass
		assumed := "with schemas, as Apache Kafka ships it"
		if c.isFalse(key + ".schemas.enable") {
			assumed = "without schemas"
		}
		c.note("The connector names no " + key + ", so it has the worker's. This file assumes JsonConverter " + assumed +
			". To be sure, pass the worker's properties with --worker.")
	}

	switch {
	case className(class) == "StringConverter":
		c.leaveUnless(key+".encoding", "tidemark writes UTF-8", "UTF-8", "UTF8")
		c.markRead(options) // It ignores the options of other converters.
		return plainString, nil
	case className(class) == "JsonConverter":
		withSchemas := !c.isFalse(key + ".schemas.enable")
		if key == "value.converter" && c.draft.sink().Format == format.Debezium {
			c.leaveUnless(key+".replace.null.with.default", `tidemark writes "false" in source.snapshot, and not null`, "true")
		}
		c.markRead(options)
		if withSchemas {
			return jsonWithSchemas, nil
		}
		return plainJSON, nil
	case class == avroConverterClass, class == "AvroConverter":
		return avro, c.registry(key + ".")
	}
	c.markRead(options)
	return "", errors.New("names a converter other than StringConverter, JsonConverter and Confluent's AvroConverter")
}

func (d *draft) usesConverter(converter string) bool {
	return d.sink().KeyConverter == converter || d.sink().ValueConverter == converter
}

// writesSchemas reports whether consumers can see the names of schemas.
func (d *draft) writesSchemas() bool {
	return d.usesConverter(jsonWithSchemas) || d.usesConverter(avro)
}

// shortenConverters uses the shortest keys that choose the sink's converters.
func (s *sink) shortenConverters() {
	byDefault := plainJSON
	if s.Format == format.MongoKafka {
		byDefault = plainString
	}
	if s.KeyConverter == s.ValueConverter {
		switch s.KeyConverter {
		case jsonWithSchemas:
			s.Schemas, byDefault = true, jsonWithSchemas
		case avro:
			s.Encoding, byDefault = avro, avro
		}
	}
	for _, converter := range []*string{&s.KeyConverter, &s.ValueConverter} {
		if *converter == byDefault {
			*converter = ""
		}
	}
}
