package fromconnector

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

const producerPrefix = "producer.override."

// producerWithoutEffect lists the producer's settings that change no record. A * stands for any ending.
var producerWithoutEffect = strings.Fields(`
	bootstrap.servers acks batch.size linger.ms buffer.memory retries retry.* reconnect.* delivery.timeout.ms request.timeout.ms
	max.block.ms max.in.flight.requests.per.connection enable.idempotence transaction.timeout.ms transactional.id metadata.*
	metric.reporters metrics.* connections.max.idle.ms client.dns.lookup send.buffer.bytes receive.buffer.bytes socket.*
	compression.* ssl.* sasl.* confluent.monitoring.*
`)

type tlsFiles struct {
	CAFile   string `yaml:"ca_file,omitempty"`
	CertFile string `yaml:"cert_file,omitempty"`
	KeyFile  string `yaml:"key_file,omitempty"`
}

// MarshalYAML writes true if there are no files.
func (t *tlsFiles) MarshalYAML() (any, error) {
	if *t == (tlsFiles{}) {
		return true, nil
	}
	type withoutMethods tlsFiles
	return withoutMethods(*t), nil
}

// addStores names a variable for each PEM file that must replace the stores of the client whose settings have the prefix.
func (t *tlsFiles) addStores(settings Settings, prefix, ca, certificate, key string) {
	if settings[prefix+"ssl.truststore.location"]+settings[prefix+"ssl.truststore.certificates"] != "" {
		t.CAFile = reference(ca)
	}
	if settings[prefix+"ssl.keystore.location"]+settings[prefix+"ssl.keystore.key"] != "" {
		t.CertFile, t.KeyFile = reference(certificate), reference(key)
	}
}

type sasl struct {
	Mechanism    string   `yaml:"mechanism"`
	Username     string   `yaml:"username,omitempty"`
	Password     string   `yaml:"password,omitempty"`
	TokenURL     string   `yaml:"token_url,omitempty"`
	ClientID     string   `yaml:"client_id,omitempty"`
	ClientSecret string   `yaml:"client_secret,omitempty"`
	Scopes       []string `yaml:"scopes,omitempty,flow"`
	Extensions   pairs    `yaml:"extensions,omitempty"`
	Region       string   `yaml:"region,omitempty"`
}

// producer carries over the settings of the connector's Kafka client.
func (c *conversion) producer() {
	s := c.draft.sink()
	c.tune(producerPrefix+"compression.type", func(value string) { s.Compression = strings.ToLower(value) })
	c.tune(producerPrefix+"client.id", func(value string) { s.ClientID = value })
	c.tune(producerPrefix+"max.request.size", func(value string) { s.MaxRequestBytes, _ = strconv.Atoi(value) })
	c.leaveUnless(producerPrefix+"partitioner.class", "tidemark partitions as the Java client does by default",
		"org.apache.kafka.clients.producer.internals.DefaultPartitioner")
	c.leaveUnless(producerPrefix+"partitioner.ignore.keys", "tidemark partitions by the key", "false")
	c.leaveUnless(producerPrefix+"interceptor.classes", "names Java code, which tidemark cannot run",
		"io.confluent.monitoring.clients.interceptor.MonitoringProducerInterceptor")
	c.security()
	for _, key := range c.keysUnder(producerPrefix) {
		if isListed(producerWithoutEffect, strings.TrimPrefix(key, producerPrefix)) {
			c.read[key] = true
		}
	}
}

// tune carries over a setting that changes no record, if its value is known.
func (c *conversion) tune(key string, set func(value string)) {
	if value := c.raw(key).value; value != "" && !hasPlaceholder(value) {
		c.try(func() error {
			set(value)
			return nil
		}, key)
	}
}

func (c *conversion) security() {
	const protocolKey, mechanismKey = producerPrefix + "security.protocol", producerPrefix + "sasl.mechanism"
	protocol := c.choice(protocolKey, "plaintext", "ssl", "sasl_plaintext", "sasl_ssl")
	hasLogin := c.settings[mechanismKey]+c.settings[producerPrefix+"sasl.jaas.config"] != ""
	if c.settings[protocolKey] == "" {
		c.note("No security.protocol is given for the producer. If the worker's has TLS or a login, add tls or sasl, or pass --worker.")
	}
	if strings.HasSuffix(protocol, "ssl") {
		files := new(tlsFiles)
		files.addStores(c.settings, producerPrefix, caVariable, certificateVariable, keyVariable)
		c.draft.sink().TLS = files
	}
	if strings.HasPrefix(protocol, "sasl") || hasLogin && c.settings[protocolKey] == "" {
		c.try(c.login, mechanismKey)
	}
}

// jaasOption matches NAME=VALUE in a JAAS configuration.
var jaasOption = regexp.MustCompile(`([\w.]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|([^\s;]+))`)

// login takes nothing from the JAAS configuration that could be a secret.
func (c *conversion) login() error {
	mechanism := strings.ToLower(c.get(producerPrefix + "sasl.mechanism").value)
	jaas := c.raw(producerPrefix + "sasl.jaas.config").value
	handlers := c.settings[producerPrefix+"sasl.client.callback.handler.class"] + c.settings[producerPrefix+"sasl.login.callback.handler.class"]
	if mechanism == "" && strings.Contains(jaas, "PlainLoginModule") {
		mechanism = "plain"
	}
	s := c.draft.sink()
	switch {
	case mechanism == "plain", mechanism == "scram-sha-256", mechanism == "scram-sha-512":
		s.SASL = sasl{Mechanism: mechanism, Username: reference(usernameVariable), Password: reference(passwordVariable)}
	case mechanism == "aws_msk_iam", strings.Contains(handlers, "software.amazon.msk"):
		s.SASL = sasl{Mechanism: "aws-msk-iam", Region: reference(regionVariable)}
		if s.TLS == nil {
			s.TLS = new(tlsFiles)
		}
		c.note("MSK's credentials come from the AWS SDK's default chain. Give a role or a profile through AWS_PROFILE.")
	case mechanism == "oauthbearer":
		s.SASL = sasl{
			Mechanism: mechanism, TokenURL: reference(tokenURLVariable),
			ClientID: reference(clientIDVariable), ClientSecret: reference(clientSecretVariable),
		}
		return s.SASL.addOAuthOptions(jaas + ` scope="` + c.settings[producerPrefix+"sasl.oauthbearer.scope"] + `"`)
	default:
		return errors.New("is not PLAIN, SCRAM, OAUTHBEARER or AWS_MSK_IAM; add sasl yourself")
	}
	return nil
}

func (s *sasl) addOAuthOptions(jaas string) error {
	for _, option := range jaasOption.FindAllStringSubmatch(jaas, -1) {
		name, value := option[1], option[2]+option[3]+option[4]
		extension, isExtension := strings.CutPrefix(name, "extension_")
		isScope := name == "scope" || name == "oauth.scope"
		switch {
		case (isScope || isExtension) && hasPlaceholder(value):
			return errors.New("has a scope or an extension with a placeholder; add sasl yourself")
		case isScope:
			s.Scopes = append(s.Scopes, strings.Fields(value)...)
		case isExtension:
			s.Extensions = append(s.Extensions, [2]string{extension, value})
		}
	}
	return nil
}

// topicCreation carries over the settings for new topics.
func (c *conversion) topicCreation() {
	const prefix = "topic.creation.default."
	s := c.draft.sink()
	for _, key := range c.keysUnder(prefix) {
		value := c.get(key).value
		if value == "" {
			continue
		}
		c.try(func() error {
			name := strings.TrimPrefix(key, prefix)
			if name != "partitions" && name != "replication.factor" {
				s.TopicConfig = with(s.TopicConfig, name, value)
				return nil
			}
			number, err := strconv.Atoi(value)
			switch {
			case err != nil:
				return errors.New("is not a number")
			case number == -1: // It stands for the broker's default.
			case name == "partitions":
				s.Partitions = number
			default:
				s.ReplicationFactor = number
			}
			return nil
		}, key)
	}
	for _, key := range c.keysUnder("topic.creation.") {
		if !c.read[key] && key != "topic.creation.enable" && c.settings[key] != "" {
			c.leave("a sink has one set of settings for new topics; create the topics of other groups beforehand", key)
		}
	}
}

// errorTolerance parks the events that the connector would skip.
func (c *conversion) errorTolerance() {
	if strings.EqualFold(c.raw("mongo.errors.tolerance", "errors.tolerance").value, "all") {
		c.draft.Sinks.Events.OnBadEvent = "park"
	}
}
