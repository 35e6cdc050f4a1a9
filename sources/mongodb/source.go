// Package mongodb is the source that reads a MongoDB change stream, from the primary of a replica
// set or through mongos. It needs MongoDB 6.0 or later.
//
// Call [Watch] with a database of the official driver, or [WatchCollection] or [WatchCluster], and pass the result to
// pipeline.Run with a sink. The sink says which collections are read. A new stream first copies the documents that
// exist; [StartNow] and the other Start options skip that. An update's document is looked up unless [WithDocuments]
// says otherwise. The user needs the role read on the watched databases.
package mongodb

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/limits"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/oplog"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/server"
	"github.com/tidemark-cdc/tidemark/sources/mongodb/internal/watchlist"
)

// Source is a pipeline.Source. The server sends it only the collections that the sink needs.
type Source struct {
	client *mongo.Client
	scope  watch.Scope

	start     start
	documents Documents
	reader    Reader
	nudge     time.Duration
	cursors   int
	// fromSecondary says that walks read from a secondary, and secondaryOptions says from which.
	fromSecondary    bool
	secondaryOptions []readpref.Option
}

// start says where a stream that has no checkpoint starts. Only one field is set.
type start struct {
	copies      bool
	now         bool
	at          time.Time
	token       bson.Raw
	clusterTime checkpoint.Time
}

// Watch returns the changes of a database.
func Watch(db *mongo.Database, options ...Option) *Source {
	return newSource(db.Client(), watch.Scope{Database: db.Name()}, options)
}

// WatchCollection returns the changes of one collection. It needs privileges on that collection alone.
func WatchCollection(c *mongo.Collection, options ...Option) *Source {
	return newSource(c.Database().Client(), watch.Scope{Database: c.Database().Name(), Collection: c.Name()}, options)
}

// WatchCluster returns the changes of every database. Sinks name a collection DATABASE.COLLECTION.
func WatchCluster(client *mongo.Client, options ...Option) *Source {
	return newSource(client, watch.Scope{}, options)
}

func newSource(client *mongo.Client, on watch.Scope, options []Option) *Source {
	s := &Source{client: client, scope: on, start: start{copies: true}, documents: Lookup, reader: ReaderAuto}
	for _, option := range options {
		option(s)
	}
	return s
}

// Option changes how a Source reads.
type Option func(*Source)

// StartCopy starts a stream that has no checkpoint with a copy of the documents that exist, beside the
// changes from then on. It is the default. The other Start options skip those documents.
func StartCopy() Option { return func(s *Source) { s.start = start{copies: true} } }

// StartNow starts a stream that has no checkpoint after the newest change that the server has.
func StartNow() Option { return func(s *Source) { s.start = start{now: true} } }

// StartAt starts a stream that has no checkpoint with the changes in the second of t.
func StartAt(t time.Time) Option { return func(s *Source) { s.start = start{at: t} } }

// StartAfter starts a stream that has no checkpoint after a resume token that another reader has stored.
func StartAfter(token bson.Raw) Option { return func(s *Source) { s.start = start{token: token} } }

// StartAtClusterTime starts a stream that has no checkpoint with the changes at exactly t.
func StartAtClusterTime(t bson.Timestamp) Option {
	return func(s *Source) { s.start = start{clusterTime: oplog.Time(t)} }
}

// Documents says where an update's whole document comes from.
type Documents string

// The ways to get an update's document.
const (
	// Lookup, the default, fetches a span's updated documents together, as they were at its end.
	Lookup Documents = "lookup"
	// Images uses the exact images of collections that keep them (changeStreamPreAndPostImages).
	Images Documents = "images"
	// None gives an update only its delta.
	None Documents = "none"
)

// WithDocuments chooses where an update's document comes from. A collection whose projector needs
// images gets images in any case.
func WithDocuments(d Documents) Option { return func(s *Source) { s.documents = d } }

// Reader names a version of the change stream reader in mongos.
type Reader string

// The readers.
const (
	// ReaderAuto, the default, is ReaderV2 where that is in effect, and ReaderV1 elsewhere.
	ReaderAuto Reader = "auto"
	// ReaderV1 keeps a cursor on every shard.
	ReaderV1 Reader = "v1"
	// ReaderV2 keeps cursors only on the shards that hold the data. It is an error if the server lacks it.
	ReaderV2 Reader = "v2"
)

// WithReader chooses the reader on a sharded cluster.
func WithReader(r Reader) Option { return func(s *Source) { s.reader = r } }

// WithNudge writes a no-op to every shard this often while the stream waits, because an idle shard
// otherwise delays each change by ten seconds or more. It needs the appendOplogNote privilege, and
// does nothing on a replica set.
func WithNudge(every time.Duration) Option { return func(s *Source) { s.nudge = every } }

// AutoCursors is the default for WithCursors. It adds cursors for as long as each makes a backlog drain faster.
const AutoCursors = 0

// WithCursors sets how many change stream cursors may read a backlog at once, from 1 to 16. Each takes a thread of the
// server. The sink gets the same changes in the same order with any number, and a stream that has caught up has one cursor.
func WithCursors(n int) Option { return func(s *Source) { s.cursors = n } }

// CopyFromSecondary makes a copy, a verify and a rebuild read their documents from a secondary, with the same guarantee as
// from the primary. Options such as readpref.WithTags narrow the choice; the client's own read preference has no effect.
// While no such member has caught up, the documents wait, the changes continue, and the stream has a warning. After 40
// seconds a Once run or a request such as Rebuild ends with recovery.ErrCopyBlocked. The change stream and its lookups
// always use the primary.
func CopyFromSecondary(matching ...readpref.Option) Option {
	return func(s *Source) { s.fromSecondary, s.secondaryOptions = true, matching }
}

// Feed implements pipeline.Source.
func (s *Source) Feed(request pipeline.Request) (pipeline.Feed, error) {
	switch {
	case s.documents != Lookup && s.documents != Images && s.documents != None:
		return nil, fmt.Errorf("documents is %q; it may be lookup, images or none", s.documents)
	case s.reader != ReaderAuto && s.reader != ReaderV1 && s.reader != ReaderV2:
		return nil, fmt.Errorf("reader is %q; it may be auto, v1 or v2", s.reader)
	case s.cursors < AutoCursors || s.cursors > limits.MaxCursors:
		return nil, fmt.Errorf("cursors is %d; it may be AutoCursors, or from 1 to %d", s.cursors, limits.MaxCursors)
	case s.documents == None && slices.ContainsFunc(request.Needs, func(n pipeline.Need) bool { return n.Documents && !n.Images }):
		return nil, errors.New("the sink needs whole documents, and documents: none gives only deltas; use lookup or images")
	}
	watched, err := watchlist.New(s.scope, request.Needs)
	if err != nil {
		return nil, err
	}
	var secondaries *server.Secondaries
	if s.fromSecondary {
		secondaries, err = server.NewSecondaries(s.secondaryOptions...)
		if err != nil {
			return nil, fmt.Errorf("CopyFromSecondary: %w", err)
		}
	}
	return newFeed(s, request, watched, secondaries), nil
}
