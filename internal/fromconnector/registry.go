package fromconnector

import (
	"errors"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/connect"
)

type registry struct {
	URL      string   `yaml:"url"`
	Username string   `yaml:"username,omitempty"`
	Password string   `yaml:"password,omitempty"`
	TLS      tlsFiles `yaml:"tls,omitempty"`
	Register *bool    `yaml:"register,omitempty"`
}

// registry adds the options of an AvroConverter to those of the other one. Those that it does not know stay unread.
func (c *conversion) registry(prefix string) error {
	r := &c.draft.sink().Registry
	c.leaveUnless(prefix+"basic.auth.credentials.source", "tidemark logs in to a registry with its own user name and password",
		"USER_INFO", "URL")
	if c.raw(prefix+"basic.auth.user.info", prefix+"schema.registry.basic.auth.user.info").value != "" {
		r.Username, r.Password = reference(registryUsernameVariable), reference(registryPasswordVariable)
	}
	for _, side := range []string{"key", "value"} {
		c.leaveUnless(prefix+side+".subject.name.strategy", "tidemark's subjects are TOPIC-key and TOPIC-value",
			"io.confluent.kafka.serializers.subject.TopicNameStrategy")
	}
	c.leaveUnless(prefix+"use.latest.version", "tidemark writes with the subject's schema that fits the record", "false")
	c.leaveUnless(prefix+"connect.meta.data", "tidemark's schemas have Connect's annotations", "true")
	c.markRead([]string{prefix + "schemas.enable", prefix + "schemas.cache.config", prefix + "enhanced.avro.schema.support",
		prefix + "scrub.invalid.names", prefix + "normalize.schemas", prefix + "max.schemas.per.subject"})

	url := registryURL(c.raw(prefix + "schema.registry.url"))
	c.markRead(c.keysUnder(prefix + "schema.registry.ssl."))
	if r.URL != "" && r.URL != url {
		return errors.New("has another registry than the keys have, and a sink has one")
	}
	r.URL = url
	if !strings.Contains(url, "http://") { // The converter ignores its stores unless it uses TLS.
		r.TLS.addStores(c.settings, prefix+"schema.registry.", registryCAVariable, registryCertVariable, registryKeyVariable)
	}
	return nil
}

// registryURL returns the addresses in one spelling and order, or a variable if they are unknown or may hold a secret.
func registryURL(s setting) string {
	addresses := s.list()
	for i, address := range addresses {
		if hasPlaceholder(address) || connect.MayHoldSecret(address) || strings.ContainsAny(address, "@?") {
			return reference(registryVariable)
		}
		addresses[i] = strings.TrimRight(address, "/")
	}
	if len(addresses) == 0 {
		return reference(registryVariable)
	}
	slices.Sort(addresses)
	return strings.Join(addresses, ",")
}

// autoRegistration sets register: false if any AvroConverter has that, because a sink has one setting for both.
func (c *conversion) autoRegistration() {
	var registering, readOnly []string
	for converter, kind := range map[string]string{"key.converter": c.draft.sink().KeyConverter, "value.converter": c.draft.sink().ValueConverter} {
		switch key := converter + ".auto.register.schemas"; {
		case kind != avro:
		case c.isFalse(key):
			readOnly = append(readOnly, key)
		default:
			registering = append(registering, key)
		}
	}
	if len(readOnly) == 0 {
		return
	}
	c.draft.sink().Registry.Register = new(false)
	if len(registering) > 0 {
		c.leave("is carried over, but schema_registry's register: false applies to both keys and values", readOnly...)
	}
}
