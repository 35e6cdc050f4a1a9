package config

import (
	"cmp"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/internal/kafkawire"
	"github.com/tidemark-cdc/tidemark/pipeline"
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
	// SchemaRegistry is nil for none. Package connect makes that of Config from it.
	SchemaRegistry *SchemaRegistry

	// If both Collections and Patterns are empty, every collection is published.
	Collections []string
	Patterns    []*regexp.Regexp
	Format      format.Options
}

// TLS names PEM files. Without CAFile the system's roots are trusted.
type TLS struct{ CAFile, CertFile, KeyFile string }

func decodeKafka(f field, watched sourceScope) *Kafka {
	k := &Kafka{Format: format.Options{Format: format.Tidemark}}
	var delivery, json, encoding string
	var id mapping.IDKind
	problems := len(f.d.problems)
	f.decode(
		required("brokers", wantBrokers, func(f field) { k.Config.Brokers = decodeBrokers(f) }),
		optional("tls", func(f field) { k.TLS = decodeTLS(f) }),
		optional("sasl", func(f field) { k.SASL = decodeSASL(f) }),
		optional("client_id", func(f field) { k.Config.ClientID = f.checkedName(kafkawire.CheckClientID) }),
		optional("collections", func(f field) { k.Collections, k.Patterns = decodeSelection(f, wantCollections, watched) }),
		optional("exclude_collections", func(f field) { k.Format.ExcludeCollections = decodeExcludedCollections(f, k, watched) }),
		optional("exclude_fields", func(f field) { k.Format.ExcludeFields = decodeExcludedFields(f, k, watched) }),
		optional("routes", func(f field) { k.Format.Routes = decodeRoutes(f, k, watched) }),
		optional("id", oneOf(&id, mapping.IDAny, mapping.IDDocumentKey)),
		optional("format", oneOf(&k.Format.Format, format.Names...)),
		optional("topic_prefix", func(f field) { k.Format.TopicPrefix = f.name() }).
			ifAbsent(func(field) { k.Format.TopicPrefix = format.DefaultTopicPrefix(k.Format.Format) }),
		optional("json", oneOf(&json, "relaxed", "canonical", "simplified")),
		optional("tombstones", func(f field) { k.Format.Tombstones = new(f.boolean()) }),
		optional("schemas", func(f field) { k.Format.Schemas = f.boolean() }),
		optional("unwrap", func(f field) { decodeUnwrap(f, &k.Format) }),
		optional("key_converter", oneOf(&k.Format.Compat.KeyConverter, format.Converters...)),
		optional("value_converter", oneOf(&k.Format.Compat.ValueConverter, format.Converters...)),
		optional("encoding", func(f field) {
			oneOf(&encoding, "json", "avro")(f)
			k.Format.Avro = encoding == "avro"
		}),
		k.schemaRegistryKey(&encoding),
		optional("key_name", func(f field) { decodeKeyName(f, &k.Format.Compat) }),
		optional("infer_schema", func(f field) { k.Format.Compat.InferSchema = f.boolean() }),
		optional("context_headers", func(f field) { k.Format.Compat.NoContextHeaders = !f.boolean() }),
		optional("partitions", func(f field) { k.Config.Partitions = f.integer(1, maxPartitions) }),
		optional("replication_factor", func(f field) { k.Config.ReplicationFactor = f.integer(1, math.MaxInt16) }),
		optional("topic_config", func(f field) {
			entries, _ := f.entries("a mapping of Kafka's topic settings")
			k.Config.TopicConfig = map[string]string{}
			for _, e := range entries {
				k.Config.TopicConfig[e.key], _ = e.text("the setting's value")
			}
		}),
		optional("compression", oneOf(&k.Config.Compression, kafka.Uncompressed, kafka.Gzip, kafka.Snappy, kafka.LZ4, kafka.Zstd)),
		optional("max_request_bytes", func(f field) { k.Config.MaxRequestBytes = f.integer(kafkawire.MinRequestBytes, math.MaxInt32) }),
		optional("delivery", oneOf(&delivery, "exactly-once", "at-least-once")),
		optional("transactional_id", func(f field) { k.Config.TransactionalID = f.name() }),
		optional("checkpoint_topic", func(f field) { k.Config.CheckpointTopic = f.name() }),
	)
	k.Config.AtLeastOnce, k.Format.Canonical = delivery == "at-least-once", json == "canonical"
	k.Format.DocumentKey, k.Format.Compat.SimplifiedJSON = id == mapping.IDDocumentKey, json == "simplified"
	if len(f.d.problems) == problems && watched != (sourceScope{}) {
		if err := k.checkFormat(watched); err != nil && !reportRouteError(f, err) && !reportSettingError(f, err) {
			f.fail(err.Error(), "settings that are consistent with each other")
		}
	}
	return k
}

// checkFormat reports, before the stream starts, the errors that the sink would otherwise find at its first record.
func (k *Kafka) checkFormat(watched sourceScope) error {
	encoder, err := format.New(k.Format)
	names := slices.Clone(k.Collections)
	for _, r := range k.Format.Routes {
		names = append(names, r.Collections...)
	}
	for _, name := range names {
		if err == nil {
			_, err = encoder.Topic(format.Collection{Namespace: watched.namespace(name), Match: name})
		}
	}
	return err
}

func decodeBrokers(f field) (brokers []string) {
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
	file := func(path *string) func(field) {
		return func(f field) {
			*path, _ = f.text("the path of a PEM file")
			f.resolvesTo(*path, *path)
		}
	}
	f.options(optional("ca_file", file(&t.CAFile)), optional("cert_file", file(&t.CertFile)), optional("key_file", file(&t.KeyFile)))
	if (t.CertFile == "") != (t.KeyFile == "") {
		f.fail("has only half of a client certificate", "both cert_file and key_file, or neither")
	}
	return t
}

const wantExclusions = `a list of names, /regular expressions/ or "*"`

// exclusion parses the collection name or pattern in an entry of exclude_collections or exclude_fields. A name may
// include its database, whether or not the source has one.
func (f field) exclusion(text string) (pipeline.Exclusion, bool) {
	entry, err := format.ParseExclusion(text)
	if err != nil {
		return entry, f.report(withExpected(err, wantExclusions))
	}
	return entry, entry.Pattern != nil || f.report(CheckCollection("", text))
}

func decodeExcludedCollections(f field, k *Kafka, watched sourceScope) (texts []string) {
	published := slices.Clone(k.Collections)
	for _, item := range f.list(wantExclusions, 0) {
		text, ok := item.text(wantExclusions)
		if !ok || !item.checkNoCommaList(f, text) {
			continue
		}
		if entry, ok := item.exclusion(text); ok {
			texts = append(texts, text)
			published = slices.DeleteFunc(published, func(name string) bool { return entry.Matches(watched.namespace(name), name) })
		}
	}
	if len(k.Collections) > 0 && len(published)+len(k.Patterns) == 0 {
		f.fail("excludes every collection that is listed under collections", "at least one collection to publish")
	}
	return texts
}

// decodeExcludedFields rejects the name of a collection that is not published. It is probably a typo, and the fields
// that were meant to be excluded would then be published.
func decodeExcludedFields(f field, k *Kafka, watched sourceScope) map[string][]string {
	const want = "a list of dotted paths"
	entries, _ := f.entries("a mapping from collections to lists of dotted paths")
	excluded := map[string][]string{}
	for _, e := range entries {
		entry, ok := e.exclusion(e.key)
		if ok && entry.Pattern == nil && !k.mayPublish(entry, watched) {
			e.fail("names a collection that is not published", cmp.Or(orList(k.Collections), "one that a pattern under collections matches"))
		}
		// YAML reads {customers: ssn, email} as a key email with no value, and that field would be published.
		if isNull(e.node) && f.node.Style&yaml.FlowStyle != 0 {
			e.fail("has no value", want+" in [ ]")
		}
		for _, item := range e.list(want, 0) {
			if path, ok := item.text(want); ok && item.checkNoCommaList(e, path) {
				excluded[e.key] = append(excluded[e.key], path)
			}
		}
	}
	return excluded
}

// checkNoCommaList rejects "ssn, email" in place of a list. As one name it would match nothing, and so both fields
// would be published.
func (f field) checkNoCommaList(list field, text string) bool {
	if list.node.Kind == yaml.SequenceNode || !strings.Contains(text, ",") || strings.HasPrefix(text, "/") {
		return true
	}
	f.fail("is a single value with a comma in it", "a list in [ ], with quotes around a name that contains a comma")
	return false
}

// mayPublish reports whether the sink can select a collection that the entry names.
func (k *Kafka) mayPublish(entry pipeline.Exclusion, watched sourceScope) bool {
	named := func(name string) bool { return entry.Matches(watched.namespace(name), name) }
	matches := func(re *regexp.Regexp) bool {
		// In a cluster, the entry may be about a collection of any database.
		return watched.cluster || re.MatchString(entry.Collection) || re.MatchString(strings.TrimPrefix(entry.Collection, watched.database+"."))
	}
	return len(k.Collections)+len(k.Patterns) == 0 || slices.ContainsFunc(k.Collections, named) || slices.ContainsFunc(k.Patterns, matches)
}
