package fromconnector

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/tidemark-cdc/tidemark/internal/config"
	"github.com/tidemark-cdc/tidemark/internal/configgen"
)

// draft is the file that a conversion builds. A change replaces its slices, maps and pointers, and never edits what
// they refer to, except for the elements of parts. So clone need copy only those.
type draft struct {
	Name   string `yaml:"name"`
	Source struct {
		MongoDB source `yaml:"mongodb"`
	} `yaml:"source"`
	Recovery struct {
		OnInvalidate  string `yaml:"on_invalidate"`
		OnHistoryLost string `yaml:"on_history_lost,omitempty"`
	} `yaml:"recovery"`
	Sinks struct {
		Events struct {
			OnBadEvent string `yaml:"on_bad_event,omitempty"`
			Kafka      sink   `yaml:"kafka"`
		} `yaml:"events"`
	} `yaml:"sinks"`

	// parts and patterns become the sink's collections and routes.
	parts    []part
	patterns []string
}

type source struct {
	URL       string `yaml:"url"`
	Database  string `yaml:"database,omitempty"`
	Start     string `yaml:"start,omitempty"`
	Documents string `yaml:"documents,omitempty"`
}

type sink struct {
	Brokers            string              `yaml:"brokers"`
	ClientID           string              `yaml:"client_id,omitempty"`
	TLS                *tlsFiles           `yaml:"tls,omitempty"`
	SASL               sasl                `yaml:"sasl,omitempty"`
	Format             string              `yaml:"format,omitempty"`
	JSON               string              `yaml:"json,omitempty"`
	InferSchema        bool                `yaml:"infer_schema,omitempty"`
	Schemas            bool                `yaml:"schemas,omitempty"`
	Encoding           string              `yaml:"encoding,omitempty"`
	KeyConverter       string              `yaml:"key_converter,omitempty"`
	ValueConverter     string              `yaml:"value_converter,omitempty"`
	Registry           registry            `yaml:"schema_registry,omitempty"`
	KeyName            scalar              `yaml:"key_name,omitempty"`
	Unwrap             unwrap              `yaml:"unwrap,omitempty"`
	Tombstones         *bool               `yaml:"tombstones,omitempty"`
	ContextHeaders     *bool               `yaml:"context_headers,omitempty"`
	TopicPrefix        string              `yaml:"topic_prefix,omitempty"`
	Collections        []string            `yaml:"collections,omitempty,flow"`
	ExcludeCollections []string            `yaml:"exclude_collections,omitempty,flow"`
	ExcludeFields      map[string]flowList `yaml:"exclude_fields,omitempty"`
	Routes             []route             `yaml:"routes,omitempty"`
	Partitions         int                 `yaml:"partitions,omitempty"`
	ReplicationFactor  int                 `yaml:"replication_factor,omitempty"`
	TopicConfig        map[string]string   `yaml:"topic_config,omitempty"`
	Compression        string              `yaml:"compression,omitempty"`
	MaxRequestBytes    int                 `yaml:"max_request_bytes,omitempty"`
}

func newDraft(name string, options Options) (d draft) {
	d.Name = name
	d.source().URL = cmp.Or(literal(options.MongoDB), reference(configgen.MongoDBVariable))
	d.sink().Brokers = cmp.Or(literal(strings.Join(options.Brokers, ",")), reference(brokersVariable))
	d.Recovery.OnInvalidate = "continue" // Both connectors go on when a collection is dropped.
	return d
}

func (d *draft) source() *source { return &d.Source.MongoDB }
func (d *draft) sink() *sink     { return &d.Sinks.Events.Kafka }

func (d draft) clone() draft {
	d.parts = slices.Clone(d.parts)
	return d
}

// text returns the file, or an error if package config would not accept it.
func (d draft) text() ([]byte, error) {
	d.sink().Collections, d.sink().Routes = d.collections(), d.routes()
	d.sink().shortenConverters()
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(d), encoder.Close()); err != nil {
		return nil, err
	}
	if _, err := config.Parse("tidemark.yaml", text.Bytes(), exampleOf); err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		return nil, errors.New("tidemark's file cannot say this (" + errorPosition.ReplaceAllString(first, "") + ")")
	}
	return text.Bytes(), nil
}

// errorPosition matches the start of an error of package config. Its line is in a file that is not printed.
var errorPosition = regexp.MustCompile(`^tidemark\.yaml:[\d:]* *(sinks\.events\.kafka[.:] *)?`)

// literal keeps the file from reading a variable in the text.
func literal(text string) string { return strings.ReplaceAll(text, "${", "$${") }

// scalar is the value of a key that takes true, false or a name.
type scalar string

// MarshalYAML writes true and false without quotes.
func (s scalar) MarshalYAML() (any, error) {
	if s == "true" || s == "false" {
		return s == "true", nil
	}
	return string(s), nil
}

// flowList is a list that is written on one line.
type flowList []string

// MarshalYAML writes the list in brackets.
func (l flowList) MarshalYAML() (any, error) {
	node := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, item := range l {
		node.Content = append(node.Content, stringNode(item))
	}
	return node, nil
}

// pairs is a mapping that keeps its order.
type pairs [][2]string

// MarshalYAML writes the pairs as a mapping.
func (p pairs) MarshalYAML() (any, error) {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for _, pair := range p {
		node.Content = append(node.Content, stringNode(pair[0]), stringNode(pair[1]))
	}
	return node, nil
}

func stringNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// appended returns a longer list, and leaves the given one as it is.
func appended[S ~[]T, T any](list S, items ...T) S { return slices.Concat(list, items) }

// with returns a map that has one more entry, and leaves the given one as it is.
func with[V any](entries map[string]V, key string, value V) map[string]V {
	more := map[string]V{}
	maps.Copy(more, entries)
	more[key] = value
	return more
}
