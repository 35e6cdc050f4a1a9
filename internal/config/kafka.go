package config

import (
	"math"
	"net"
	"regexp"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

const (
	maxPartitions = 100_000

	wantBrokers     = "a list of HOST:PORT"
	wantCollections = "a list of names or /regular expressions/"
)

// Kafka is a cluster and what to publish to it.
type Kafka struct {
	Brokers []string
	TLS     *TLS  // nil for plain text
	SASL    *SASL // nil for no login

	// With no Collections and no Patterns, all are published.
	Collections []string
	Patterns    []*regexp.Regexp
	Format      format.Options

	// What is zero is left to the sink's default.
	Compression                      string
	Partitions, ReplicationFactor    int
	TopicConfig                      map[string]string
	TransactionalID, CheckpointTopic string
	AtLeastOnce                      bool
}

// TLS names PEM files. Without CAFile the system's roots are trusted.
type TLS struct{ CAFile, CertFile, KeyFile string }

// SASL is a login.
type SASL struct {
	Mechanism string // plain, scram-sha-256 or scram-sha-512
	Username  string
	Password  Secret
}

func decodeKafka(f field, watched scope) *Kafka {
	k := &Kafka{Format: format.Options{Format: format.Tidemark}}
	var delivery, json string
	var id mapping.IDKind
	problems := len(f.d.problems)
	f.decode(
		required("brokers", wantBrokers, func(f field) { k.Brokers = decodeBrokers(f) }),
		optional("tls", func(f field) { k.TLS = decodeTLS(f) }),
		optional("sasl", func(f field) { k.SASL = decodeSASL(f) }),
		optional("collections", func(f field) { k.Collections, k.Patterns = decodeCollections(f, watched) }),
		optional("exclude_collections", func(f field) { k.Format.ExcludeCollections = decodeExcludedCollections(f, k, watched) }),
		optional("exclude_fields", func(f field) { k.Format.ExcludeFields = decodeExcludedFields(f, k, watched) }),
		optional("id", oneOf(mapping.IDAny, mapping.IDDocumentKey).into(&id)),
		optional("format", oneOf(format.Tidemark, format.Debezium, format.MongoKafka).into(&k.Format.Format)),
		optional("topic_prefix", func(f field) { k.Format.TopicPrefix = f.name() }).ifAbsent(func(field) { k.Format.TopicPrefix = defaultPrefix(k.Format.Format) }),
		optional("json", oneOf("relaxed", "canonical").into(&json)),
		optional("tombstones", func(f field) { k.Format.Tombstones = new(f.boolean()) }),
		optional("schemas", func(f field) { k.Format.Schemas = f.boolean() }),
		optional("unwrap", func(f field) {
			if f.switchedOn() {
				k.Format.Unwrap = "tombstone"
				if k.Format.Format == format.MongoKafka { // each connector's own default
					k.Format.Unwrap = "drop"
				}
				f.options(optional("deletes", oneOf("tombstone", "drop", "rewrite").into(&k.Format.Unwrap)))
			}
		}),
		optional("partitions", func(f field) { k.Partitions = f.integer(1, maxPartitions) }),
		optional("replication_factor", func(f field) { k.ReplicationFactor = f.integer(1, math.MaxInt16) }),
		optional("topic_config", func(f field) {
			entries, _ := f.entries("a mapping of Kafka's topic settings")
			k.TopicConfig = map[string]string{}
			for _, e := range entries {
				k.TopicConfig[e.key], _ = e.text("the setting's value")
			}
		}),
		optional("compression", oneOf("none", "gzip", "snappy", "lz4", "zstd").into(&k.Compression)),
		optional("delivery", oneOf("exactly-once", "at-least-once").into(&delivery)),
		optional("transactional_id", func(f field) { k.TransactionalID = f.name() }),
		optional("checkpoint_topic", func(f field) { k.CheckpointTopic = f.name() }),
	)
	k.AtLeastOnce, k.Format.Canonical = delivery == "at-least-once", json == "canonical"
	k.Format.DocumentKey = id == mapping.IDDocumentKey
	if len(f.d.problems) == problems && watched != (scope{}) {
		if err := k.checkFormat(watched); err != nil {
			f.fail(err.Error(), "settings that fit together")
		}
	}
	return k
}

// defaultPrefix returns the topic_prefix of a format's topics where the file gives none.
func defaultPrefix(name string) string {
	if name == format.MongoKafka {
		return ""
	}
	return "cdc"
}

// checkFormat refuses at the start what the sink would refuse at its first record.
func (k *Kafka) checkFormat(watched scope) error {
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
		if addresses, found := splitBrokers(text); ok && item.report(found) {
			brokers = append(brokers, addresses...)
		}
	}
	return brokers
}

// splitBrokers reads addresses as Kafka's own clients take them, and as a variable holds them.
func splitBrokers(text string) (brokers []string, _ *flaw) {
	for address := range strings.SplitSeq(text, ",") {
		address = strings.TrimSpace(address)
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || !isPort(port) || strings.ContainsAny(host, "/@") {
			return nil, &flaw{"is no broker's address", "HOST:PORT, with no scheme"}
		}
		brokers = append(brokers, address)
	}
	return brokers, nil
}

var isPort = regexp.MustCompile(`^[0-9]{1,5}$`).MatchString

func decodeTLS(f field) *TLS {
	if !f.switchedOn() {
		return nil
	}
	t := new(TLS)
	file := func(path *string) func(field) { return func(f field) { *path, _ = f.text("the path of a PEM file") } }
	f.options(optional("ca_file", file(&t.CAFile)), optional("cert_file", file(&t.CertFile)), optional("key_file", file(&t.KeyFile)))
	if (t.CertFile == "") != (t.KeyFile == "") {
		f.fail("has half of a client certificate", "both cert_file and key_file, or neither")
	}
	return t
}

func decodeSASL(f field) *SASL {
	s := new(SASL)
	mechanisms := oneOf("plain", "scram-sha-256", "scram-sha-512")
	f.decode(
		required("mechanism", orList(mechanisms), mechanisms.into(&s.Mechanism)),
		required("username", "a name", func(f field) { s.Username = f.name() }),
		required("password", "a password", func(f field) { s.Password = f.secret("a password") }),
	)
	return s
}

func decodeCollections(f field, watched scope) (names []string, patterns []*regexp.Regexp) {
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
