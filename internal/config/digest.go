package config

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Digest stands for some settings, with the secrets and the certificates that they name. Comments, layout and the order
// of keys do not change it. It is derived from passwords, so it must not be shown or stored.
type Digest [sha256.Size]byte

// Digests say whether two sinks, or one sink before and after an edit, have equal settings.
type Digests struct {
	// Stream covers everything that the sink's stream depends on, which is all of its file but http and the other sinks.
	Stream Digest
	// SourceClient covers what the MongoDB client is made from, and SinkClient the Postgres pool or the Kafka client.
	SourceClient, SinkClient Digest
}

// kafkaClientKeys are the keys of a Kafka sink that its client is made from.
var kafkaClientKeys = []string{"brokers", "tls", "sasl", "client_id", "max_request_bytes"}

// resolvedValue is what a value stands for, if that is more than its text.
type resolvedValue struct {
	text  string
	paths []string // of the files that a client reads because of it
}

func (f field) resolvesTo(text string, paths ...string) {
	if f.d.resolved == nil {
		f.d.resolved = map[*yaml.Node]resolvedValue{}
	}
	f.d.resolved[f.node] = resolvedValue{text, paths}
}

// fileOption matches the options of MongoDB's and Postgres's connection strings that name a file.
var fileOption = regexp.MustCompile(`(?i)(?:^|[?&\s])(?:sslrootcert|sslcert|sslkey|\w+file)\s*=\s*(?:'([^']*)'|([^&\s]+))`)

func filesNamedIn(connection string) (paths []string) {
	for _, match := range fileOption.FindAllStringSubmatch(connection, -1) {
		path := match[1] + match[2]
		if unescaped, err := url.PathUnescape(path); err == nil {
			path = unescaped
		}
		paths = append(paths, path)
	}
	return paths
}

// digestsOf returns the Digests of each sink of a valid file, in file order.
func digestsOf(root field) (all []Digests) {
	shared := slices.DeleteFunc(root.mappingEntries(), func(f field) bool { return f.key == "sinks" || f.key == "http" })
	for _, sink := range root.find("sinks").mappingEntries() {
		client := []field{sink.find("postgres", "url")}
		for _, key := range kafkaClientKeys {
			client = append(client, sink.find("kafka", key))
		}
		all = append(all, Digests{
			Stream:       digestOf(append(slices.Clone(shared), sink)...),
			SourceClient: digestOf(root.find("source", "mongodb", "url")),
			SinkClient:   digestOf(client...),
		})
	}
	return all
}

// mappingEntries returns the entries of a mapping in a valid file, and none for any other value.
func (f field) mappingEntries() []field {
	if f.node == nil || f.node.Kind != yaml.MappingNode {
		return nil
	}
	entries, _ := f.entries("")
	return entries
}

// find follows the keys from f. It returns the zero field if one of them is absent.
func (f field) find(keys ...string) field {
	for _, key := range keys {
		entries := f.mappingEntries()
		i := slices.IndexFunc(entries, func(e field) bool { return e.key == key })
		if i < 0 {
			return field{}
		}
		f = entries[i]
	}
	return f
}

func digestOf(fields ...field) Digest {
	hash := sha256.New()
	writeEntries(hash, fields, false)
	return Digest(hash.Sum(nil))
}

// writeEntries sorts the keys, except inside a filter, where MongoDB compares documents in the order of their fields.
func writeEntries(out io.Writer, entries []field, inFilter bool) {
	if !inFilter {
		slices.SortStableFunc(entries, func(a, b field) int { return strings.Compare(a.key, b.key) })
	}
	fmt.Fprint(out, "{")
	for _, e := range entries {
		if e.node != nil {
			fmt.Fprintf(out, "%q:", e.key)
			e.writeValue(out, inFilter || e.key == "where")
		}
	}
	fmt.Fprint(out, "}")
}

func (f field) writeValue(out io.Writer, inFilter bool) {
	switch resolved, isResolved := f.d.resolved[f.node]; {
	case isResolved:
		fmt.Fprintf(out, "%q", resolved.text)
		for _, path := range resolved.paths {
			fmt.Fprintf(out, "%q", regularFileContent(path))
		}
	case f.node.Kind == yaml.MappingNode:
		writeEntries(out, f.mappingEntries(), inFilter)
	case f.node.Kind == yaml.SequenceNode:
		fmt.Fprint(out, "[")
		for _, item := range f.node.Content {
			f.child("", f.line, followAlias(item)).writeValue(out, inFilter)
		}
		fmt.Fprint(out, "]")
	default:
		text, _ := f.expanded() // the file is valid
		fmt.Fprintf(out, "%s%q", f.node.ShortTag(), text)
	}
}

// regularFileContent leaves a pipe alone, because that can be read only once. The client reports a file that it cannot read.
func regularFileContent(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := os.ReadFile(path)
	return data
}
