package config

import (
	"math"
	"net"
	"regexp"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/sinks/kafka"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const (
	maxPartitions = 100_000

	wantBrokers     = "a list of HOST:PORT"
	wantCollections = "a list of names or /regular expressions/"
)

// Kafka is a Kafka sink: a cluster and what to publish to it.
type Kafka struct {
	// Config lacks TLS and SASL, which package connect makes from the two fields below.
	Config kafka.Config
	TLS    *TLS  // nil for plain text
	SASL   *SASL // nil for no login

	// If both Collections and Patterns are empty, every collection is published.
	Collections []string
	Patterns    []*regexp.Regexp
	Format      format.Options
}

// TLS names PEM files. Without CAFile the system's roots are trusted.
type TLS struct{ CAFile, CertFile, KeyFile string }

// SASL holds the credentials for a Kafka cluster.
type SASL struct {
	Mechanism string // plain, scram-sha-256 or scram-sha-512
	Username  string
	Password  Secret
}

func decodeKafka(f field, watched sourceScope) *Kafka {
	k := &Kafka{Format: format.Options{Format: format.Tidemark}}
	var delivery, json string
	var id mapping.IDKind
	problems := len(f.d.problems)
	f.decode(
		required("brokers", wantBrokers, func(f field) { k.Config.Brokers = decodeBrokers(f) }),
		optional("tls", func(f field) { k.TLS = decodeTLS(f) }),
		optional("sasl", func(f field) { k.SASL = decodeSASL(f) }),
		optional("collections", func(f field) { k.Collections, k.Patterns = decodeCollections(f, watched) }),
		optional("exclude_collections", func(f field) { k.Format.ExcludeCollections = decodeExcludedCollections(f, k, watched) }),
		optional("exclude_fields", func(f field) { k.Format.ExcludeFields = decodeExcludedFields(f, k, watched) }),
		optional("id", oneOf(mapping.IDAny, mapping.IDDocumentKey).into(&id)),
		optional("format", oneOf(format.Names...).into(&k.Format.Format)),
		optional("topic_prefix", func(f field) { k.Format.TopicPrefix = f.name() }).
			ifAbsent(func(field) { k.Format.TopicPrefix = format.DefaultTopicPrefix(k.Format.Format) }),
		optional("json", oneOf("relaxed", "canonical").into(&json)),
		optional("tombstones", func(f field) { k.Format.Tombstones = new(f.boolean()) }),
		optional("schemas", func(f field) { k.Format.Schemas = f.boolean() }),
		optional("unwrap", func(f field) {
			if f.enabled() {
				k.Format.Unwrap = format.DefaultUnwrap(k.Format.Format)
				f.options(optional("deletes", oneOf(format.UnwrapModes...).into(&k.Format.Unwrap)))
			}
		}),
		optional("partitions", func(f field) { k.Config.Partitions = f.integer(1, maxPartitions) }),
		optional("replication_factor", func(f field) { k.Config.ReplicationFactor = f.integer(1, math.MaxInt16) }),
		optional("topic_config", func(f field) {
			entries, _ := f.entries("a mapping of Kafka's topic settings")
			k.Config.TopicConfig = map[string]string{}
			for _, e := range entries {
				k.Config.TopicConfig[e.key], _ = e.text("the setting's value")
			}
		}),
		optional("compression", oneOf(kafka.Uncompressed, kafka.Gzip, kafka.Snappy, kafka.LZ4, kafka.Zstd).into(&k.Config.Compression)),
		optional("delivery", oneOf("exactly-once", "at-least-once").into(&delivery)),
		optional("transactional_id", func(f field) { k.Config.TransactionalID = f.name() }),
		optional("checkpoint_topic", func(f field) { k.Config.CheckpointTopic = f.name() }),
	)
	k.Config.AtLeastOnce, k.Format.Canonical = delivery == "at-least-once", json == "canonical"
	k.Format.DocumentKey = id == mapping.IDDocumentKey
	if len(f.d.problems) == problems && watched != (sourceScope{}) {
		if err := k.checkFormat(watched); err != nil {
			f.fail(err.Error(), "settings that are consistent with each other")
		}
	}
	return k
}

// checkFormat reports, before the stream starts, the errors that the sink would otherwise find at its first record.
func (k *Kafka) checkFormat(watched sourceScope) error {
	encoder, err := format.New(k.Format)
	for _, name := range k.Collections {
		if err == nil {
			_, err = encoder.Topic(watched.namespace(name))
		}
	}
	return err
}

func decodeBrokers(f field) []string {
	var brokers []string
	for _, item := range f.list(wantBrokers, 1) {
		text, ok := item.text(wantBrokers)
		if addresses, err := SplitBrokers(text); ok && item.report(err) {
			brokers = append(brokers, addresses...)
		}
	}
	return brokers
}

// SplitBrokers parses HOST:PORT addresses that are separated by commas, the form that Kafka's own clients take.
func SplitBrokers(text string) (brokers []string, _ error) {
	for address := range strings.SplitSeq(text, ",") {
		address = strings.TrimSpace(address)
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || !isPort(port) || strings.ContainsAny(host, "/@") {
			return nil, mistake("is not a broker address", "HOST:PORT, with no scheme")
		}
		brokers = append(brokers, address)
	}
	return brokers, nil
}

var isPort = regexp.MustCompile(`^[0-9]{1,5}$`).MatchString

func decodeTLS(f field) *TLS {
	if !f.enabled() {
		return nil
	}
	t := new(TLS)
	file := func(path *string) func(field) { return func(f field) { *path, _ = f.text("the path of a PEM file") } }
	f.options(optional("ca_file", file(&t.CAFile)), optional("cert_file", file(&t.CertFile)), optional("key_file", file(&t.KeyFile)))
	if (t.CertFile == "") != (t.KeyFile == "") {
		f.fail("has only half of a client certificate", "both cert_file and key_file, or neither")
	}
	return t
}

func decodeSASL(f field) *SASL {
	s := new(SASL)
	mechanisms := oneOf("plain", "scram-sha-256", "scram-sha-512")
	f.decode(
		required("mechanism", orList(mechanisms), mechanisms.into(&s.Mechanism)),
		required("username", "a name", func(f field) { s.Username = f.name() }),
		required("password", "a password", func(f field) { s.Password = f.password() }),
	)
	return s
}

func decodeCollections(f field, watched sourceScope) (names []string, patterns []*regexp.Regexp) {
	for _, item := range f.list(wantCollections, 1) {
		text, ok := item.text(wantCollections)
		switch {
		case !ok:
		case len(text) > 1 && text[0] == '/' && text[len(text)-1] == '/':
			if re, err := regexp.Compile(text[1 : len(text)-1]); err == nil {
				patterns = append(patterns, re)
			} else {
				item.fail("is not a regular expression", "one in RE2's syntax between the slashes")
			}
		default:
			watched.resolve(item, text)
			names = append(names, text)
		}
	}
	return names, patterns
}
