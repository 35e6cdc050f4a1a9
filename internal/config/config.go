// Package config reads and validates tidemark.yaml. Unknown keys are errors.
//
// Each error has the form "FILE:LINE: key.path: what is wrong; expected what is right". No error repeats a value from
// the file or the environment, because any value could be a URL with a password that was pasted in the wrong place.
package config

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/text/unicode/norm"

	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/internal/textfile"
	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
	"github.com/tidemark-cdc/tidemark/sources/mongodb"
)

// File is a valid configuration with its defaults filled in.
type File struct {
	Path     string // set only by Load
	Name     string
	Source   Source
	Recovery recovery.Policy // OnBadEvent is not set here, because each Sink has its own
	Lease    time.Duration   // how long a holder that has stopped responding keeps a stream
	HTTP     string          // the HOST:PORT on which `tidemark run` serves the status page, or empty
	Sinks    []Sink          // in file order; at least one
}

// Source is where changes come from.
type Source struct {
	// MongoDB is zero if Kafka is set.
	MongoDB MongoDB
	Kafka   *KafkaSource
}

// Database returns the source's database. It returns "" if the source covers all databases, in which case the sinks
// name their collections as DATABASE.COLLECTION.
func (s Source) Database() string {
	if s.Kafka != nil {
		return s.Kafka.Config.Database
	}
	return s.MongoDB.Database
}

// MongoDB describes a change stream.
type MongoDB struct {
	URL       Secret
	Database  string // empty to watch the cluster
	Start     Start
	Documents mongodb.Documents
	Reader    mongodb.Reader
	// Nudge is how often to write a no-op to every shard, so that an idle one does not delay events. Zero is never.
	Nudge time.Duration
	// Cursors is how many may read a backlog at once, or mongodb.AutoCursors.
	Cursors int
	// CopyRate limits the documents per second that a stream reads for a copy, verify or rebuild. Zero is no limit.
	CopyRate int
	// CopyFromSecondary says that a copy, verify or rebuild reads from a secondary that has the URL's tags.
	CopyFromSecondary bool
}

// Start is where a stream with no checkpoint begins.
type Start struct {
	Kind StartKind
	Time time.Time // in UTC; set only for StartTime
}

// StartKind says how a new stream finds its first change.
type StartKind string

// These are the kinds of Start.
const (
	StartCopy StartKind = "copy"
	StartNow  StartKind = "now"
	StartTime StartKind = "time"
)

// Sink is one destination. Its stream is called File.Name/Sink.Name.
type Sink struct {
	Name       string
	Lanes      int
	OnBadEvent recovery.Action // Halt or Park
	// Postgres is zero if Kafka is set.
	Postgres Postgres
	Kafka    *Kafka
	Digests  Digests // set only by LoadSet
}

// Postgres is a database and the tables to keep in it.
type Postgres struct {
	URL     Secret
	MaskKey Secret // empty if the file has none
	// MaskKeyAsText is the key's file decoded as text. It is set only if that file begins with a byte order mark.
	MaskKeyAsText Secret
	Tables        []Table // in file order; at least one
	Views         []View  // in file order
}

// Table mirrors one collection, or many.
type Table struct {
	Schema     string // empty if the file gives none
	Name       string
	Database   string
	Collection string
	// Selection takes the place of Database and Collection if from is a pattern or a list.
	Selection *Selection
	// Mapping is known to compile. Its MaskKey is left empty, so that printing a Table cannot reveal the key.
	Mapping mapping.Spec
}

const defaultLease = 10 * time.Second

// Load reads the file at path, with variables from the process's environment.
func Load(path string) (*File, error) {
	file, _, err := load(path)
	return file, err
}

// load is Load, and also returns the file's document.
func load(path string) (*File, field, error) {
	data, err := textfile.ReadRaw(path, maxFileSize)
	if err != nil {
		return nil, field{}, fmt.Errorf("read the configuration: %w", err)
	}
	file, root, err := parseDocument(path, data, os.LookupEnv)
	if err != nil {
		return nil, field{}, err
	}
	file.Path = path
	return file, root, nil
}

// Parse reads a configuration, and uses name as the file's name in errors. If the configuration is not valid, the error
// joins one error per problem, in line order.
func Parse(name string, data []byte, lookupEnv func(string) (string, bool)) (*File, error) {
	file, _, err := parseDocument(name, data, lookupEnv)
	return file, err
}

func parseDocument(name string, data []byte, lookupEnv func(string) (string, bool)) (*File, field, error) {
	d := &decoder{name: name, lookupEnv: lookupEnv}
	var file *File
	root, ok := d.readDocument(data)
	if ok {
		file = decodeFile(root)
	}
	if err := d.err(); err != nil {
		return nil, field{}, err
	}
	return file, root, nil
}

func decodeFile(f field) *File {
	file := &File{
		Lease: defaultLease,
		Recovery: recovery.Policy{
			OnInvalidate:    recovery.Halt,
			OnHistoryLost:   recovery.Halt,
			OnShardRemoved:  recovery.Halt,
			OnMappingChange: recovery.Halt,
		},
	}
	var watched sourceScope
	var source field
	f.decode(
		// Editors encode accents in two ways. Without normalization, saving the file could start a new stream.
		required("name", "a name for this pipeline", func(f field) { file.Name = norm.NFC.String(f.checkedName(checkStreamName)) }),
		required("source", "the key mongodb or kafka under it", func(f field) {
			source = f
			file.Source, watched = decodeSource(f)
		}),
		optional("recovery", func(f field) { decodeRecovery(f, &file.Recovery) }),
		optional("lease", func(f field) { file.Lease = f.duration(limits.MinLease, false) }),
		optional("http", func(f field) { file.HTTP = f.address() }),
		required("sinks", "at least one sink", func(f field) {
			for _, e := range f.namedEntries("sink") {
				file.Sinks = append(file.Sinks, decodeSink(e, watched))
			}
		}),
	)
	if file.Source.Kafka != nil && len(f.d.problems) == 0 {
		file.checkKafkaSource(source)
	}
	return file
}

func decodeRecovery(f field, r *recovery.Policy) {
	f.decode(
		optional("on_invalidate", oneOf(&r.OnInvalidate, recovery.Halt, recovery.Continue, recovery.Rebuild)),
		optional("on_history_lost", oneOf(&r.OnHistoryLost, recovery.Halt, recovery.Rebuild)),
		optional("on_shard_removed", oneOf(&r.OnShardRemoved, recovery.Halt, recovery.Continue, recovery.Rebuild)),
		optional("on_mapping_change", oneOf(&r.OnMappingChange, recovery.Halt, recovery.Rebuild)),
	)
}
