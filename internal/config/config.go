// Package config reads tidemark.yaml strictly.
//
// An error reads "FILE:LINE: key.path: what is wrong; what was expected". None
// repeats a value from the file or the environment, since any of them could be
// a URL with a password that was pasted in the wrong place.
package config

import (
	"time"

	"github.com/tidemark-cdc/tidemark/recovery"
	"github.com/tidemark-cdc/tidemark/sinks/postgres/mapping"
)

// File is a valid configuration with its defaults filled in.
type File struct {
	Name     string
	Source   Source
	Recovery recovery.Policy // without OnBadEvent, which each sink has
	Lease    time.Duration   // how long a silent holder keeps a stream
	HTTP     string          // the HOST:PORT on which run serves its monitor, or empty
	Sinks    []Sink          // in file order; at least one
}

// Source is where changes come from.
type Source struct {
	// MongoDB is zero if Kafka is set.
	MongoDB MongoDB
	Kafka   *KafkaSource
}

// Database returns the one whose collections the sinks name, or "" if they name them DATABASE.COLLECTION.
func (s Source) Database() string {
	if s.Kafka != nil {
		return s.Kafka.Database
	}
	return s.MongoDB.Database
}

// MongoDB describes a change stream.
type MongoDB struct {
	URL       Secret
	Database  string // empty to watch the cluster
	Start     Start
	Documents Documents
	Reader    Reader
	// Nudge is how often to write a no-op to every shard, so that an idle
	// shard does not delay events. Zero is never.
	Nudge time.Duration
	// CopyRate is how many documents a second each stream may read for a copy,
	// a verification or a rebuild. Zero is no limit.
	CopyRate int
}

// Start is where a stream with no checkpoint begins.
type Start struct {
	Kind StartKind
	Time time.Time // in UTC; set only for StartTime
}

// StartKind says how a new stream finds its first change.
type StartKind string

// The ways to start.
const (
	StartCopy StartKind = "copy"
	StartNow  StartKind = "now"
	StartTime StartKind = "time"
)

// Documents says where an update's whole document comes from.
type Documents string

// The sources of whole documents.
const (
	DocumentsLookup Documents = "lookup"
	DocumentsImages Documents = "images"
	DocumentsNone   Documents = "none"
)

// Reader is the version of the change stream reader on a sharded cluster.
type Reader string

// The readers.
const (
	ReaderAuto Reader = "auto"
	ReaderV1   Reader = "v1"
	ReaderV2   Reader = "v2"
)

// Sink is one destination. Its stream is called File.Name/Sink.Name.
type Sink struct {
	Name       string
	Lanes      int
	OnBadEvent recovery.Action // Halt or Park
	// Postgres is zero if Kafka is set.
	Postgres Postgres
	Kafka    *Kafka
}

// Postgres is a database and the tables to keep in it.
type Postgres struct {
	URL     Secret
	MaskKey Secret // empty if the file has none
	// MaskKeyAsText is set if the key's file begins with a byte order mark. It is that file read as text.
	MaskKeyAsText Secret
	Tables        []Table // in file order; at least one
}

// Table mirrors one collection.
type Table struct {
	Schema     string // empty if the file gives none
	Name       string
	Database   string
	Collection string
	// Mapping is one that compiles. It lacks Postgres.MaskKey, which would print with it.
	Mapping mapping.Spec
}
