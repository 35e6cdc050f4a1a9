package fromconnector

import (
	"errors"
	"regexp"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/connect"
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

type registry struct {
	URL      string `yaml:"url"`
	Username string `yaml:"username,omitempty"`
	Password string `yaml:"password,omitempty"`
	Register *bool  `yaml:"register,omitempty"`
}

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

// registry reads the options of an AvroConverter. Those that it does not know stay unread.
func (c *conversion) registry(prefix string) error {
	found := registry{URL: c.raw(prefix + "schema.registry.url").value}
	found.URL, _, _ = strings.Cut(found.URL, ",")
	if found.URL == "" || hasPlaceholder(found.URL) || connect.MayHoldSecret(found.URL) || strings.ContainsAny(found.URL, "@?") {
		found.URL = reference(registryVariable)
	}
	c.leaveUnless(prefix+"basic.auth.credentials.source", "tidemark logs in to a registry with its own user name and password",
		"USER_INFO", "URL")
	if c.raw(prefix+"basic.auth.user.info", prefix+"schema.registry.basic.auth.user.info").value != "" {
		found.Username, found.Password = reference(registryUsernameVariable), reference(registryPasswordVariable)
	}
	if c.isFalse(prefix + "auto.register.schemas") {
		found.Register = new(false)
	}
	for _, side := range []string{"key", "value"} {
		c.leaveUnless(prefix+side+".subject.name.strategy", "tidemark's subjects are TOPIC-key and TOPIC-value",
			"io.confluent.kafka.serializers.subject.TopicNameStrategy")
	}
	c.leaveUnless(prefix+"use.latest.version", "tidemark writes with the subject's schema that fits the record", "false")
	c.leaveUnless(prefix+"connect.meta.data", "tidemark's schemas have Connect's annotations", "true")
	c.markRead([]string{prefix + "schemas.enable", prefix + "schemas.cache.config", prefix + "enhanced.avro.schema.support",
		prefix + "scrub.invalid.names", prefix + "normalize.schemas", prefix + "max.schemas.per.subject"})

	s := c.draft.sink()
	if s.Registry.URL != "" && s.Registry.URL != found.URL {
		return errors.New("has another registry than the keys have, and a sink has one")
	}
	s.Registry = found
	return nil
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
