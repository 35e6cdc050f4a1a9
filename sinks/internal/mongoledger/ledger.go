// Package mongoledger keeps leases, checkpoints, requests and parked events in MongoDB, for a sink that writes
// somewhere else. Each stream is one document, and every write is a compare-and-set that a majority acknowledges.
package mongoledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/internal/ledgercollection"
	"github.com/tidemark-cdc/tidemark/internal/parking"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

// Ledger is a pipeline.Sink that needs no collection and has no effects.
type Ledger struct {
	// Both are the same collection. A primary that has been replaced cannot answer a linearizable read, but each such
	// read costs the server a write to its oplog. So polls, for which a stale answer does no harm, read from streams.
	streams, linearizable *mongo.Collection
}

// New does no I/O.
func New(db *mongo.Database) *Ledger {
	with := func(concern *readconcern.ReadConcern) *mongo.Collection {
		return db.Collection(ledgercollection.Name, options.Collection().SetReadConcern(concern).SetReadPreference(readpref.Primary()).
			SetWriteConcern(writeconcern.Majority()).SetRegistry(bson.NewRegistry()).SetBSONOptions(&options.BSONOptions{}))
	}
	return &Ledger{streams: with(readconcern.Majority()), linearizable: with(readconcern.Linearizable())}
}

// Needs implements pipeline.Sink.
func (*Ledger) Needs() []pipeline.Need { return nil }

// Prepare does nothing, because the first lease creates the collection.
func (*Ledger) Prepare(context.Context) error { return nil }

var isHeld = bson.M{"$gt": bson.A{"$expires_at", "$$NOW"}}

// find returns these fields of a stream's document, or the zero value if there is none.
func find(ctx context.Context, in *mongo.Collection, stream string, fields bson.M) (stored, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fields["format"] = 1
	doc, err := decode(in.FindOne(ctx, bson.M{"_id": stream}, options.FindOne().SetProjection(fields)))
	if errors.Is(err, mongo.ErrNoDocuments) {
		return stored{}, nil
	}
	return doc, err
}

func decode(result *mongo.SingleResult) (doc stored, err error) {
	data, err := result.Raw()
	if err != nil {
		return doc, fault(err)
	}
	version, _ := data.Lookup("format").AsInt64OK()
	if version > format {
		return doc, fmt.Errorf("%w: a newer tidemark wrote it (format %d; this one reads %d)", checkpoint.ErrFormat, version, format)
	}
	if version < 1 {
		return doc, fmt.Errorf("%w: the stream's document in %s has no format", checkpoint.ErrFormat, ledgercollection.Name)
	}
	if err := bson.Unmarshal(data, &doc); err != nil {
		return doc, fmt.Errorf("%w: %w", checkpoint.ErrFormat, err)
	}
	return doc, nil
}

// Read implements pipeline.Sink.
func (l *Ledger) Read(ctx context.Context, stream string) (record pipeline.Record, err error) {
	doc, err := find(ctx, l.linearizable, stream, bson.M{
		"owner": 1, "report": 1, "lanes": 1, "gaps": 1, "held": isHeld,
		"count_parked": bson.M{"$size": bson.M{"$objectToArray": bson.M{"$ifNull": bson.A{"$parked", bson.M{}}}}},
	})
	if err != nil {
		return record, err
	}
	record.Report, record.Parked = rawJSON(doc.Report), doc.CountParked
	if doc.Held {
		record.Owner = doc.Owner
	}
	record.Ledger, err = decodeAll[checkpoint.Lane]("a lane", doc.Lanes)
	if err == nil {
		record.Gaps, err = decodeAll[checkpoint.Gap]("a gap", doc.Gaps)
	}
	return record, err
}

// Post fails for a stream whose lease has never been taken.
func (l *Ledger) Post(ctx context.Context, stream string, request json.RawMessage) error {
	result, err := l.streams.UpdateOne(ctx, bson.M{"_id": stream, "format": format}, bson.M{"$set": bson.M{"request": string(request)}})
	err = fault(err)
	if err == nil && result.MatchedCount == 0 {
		_, err = find(ctx, l.linearizable, stream, bson.M{})
		err = cmp.Or(err, errors.New("it has never run"))
	}
	if err != nil {
		return fmt.Errorf("post a request to the stream %s: %w", stream, err)
	}
	return nil
}

// Posted implements pipeline.Mailbox.
func (l *Ledger) Posted(ctx context.Context, stream string) (json.RawMessage, error) {
	doc, err := find(ctx, l.streams, stream, bson.M{"request": 1})
	return rawJSON(doc.Request), err
}

// Parked returns all the entries at once, since their size is bounded.
func (l *Ledger) Parked(ctx context.Context, stream string, after int64) ([]pipeline.Parked, error) {
	doc, err := find(ctx, l.linearizable, stream, bson.M{"parked": 1})
	if err != nil {
		return nil, err
	}
	var entries []pipeline.Parked
	for key, e := range doc.Parked {
		p, err := e.decode(key)
		if err != nil {
			return nil, err
		}
		if p.Number > after {
			entries = append(entries, p)
		}
	}
	slices.SortFunc(entries, func(a, b pipeline.Parked) int { return cmp.Compare(a.Number, b.Number) })
	return entries, nil
}

// The server's error codes.
const (
	codeUserNotFound   = 11
	codeUnauthorized   = 13
	codeAuthentication = 18
	codeNotReplicated  = 123
	codeAtlasError     = 8000
)

// fault classifies an error of the driver.
func fault(err error) error {
	if err == nil || errors.Is(err, mongo.ErrNoDocuments) {
		return err
	}
	f := &recovery.Fault{Cause: recovery.SinkFailed, Err: fmt.Errorf("the ledger in MongoDB: %w", err)}
	server, answered := errors.AsType[mongo.ServerError](err)
	switch {
	case mongo.IsNetworkError(err), !answered && mongo.IsTimeout(err):
		f.Cause, f.Remedy = recovery.SinkUnreachable, "Check that the ledger's MongoDB has a primary and a majority, and the hosts in its URL"
	case !answered:
	case server.HasErrorCode(codeAtlasError):
		f.Cause, f.Remedy = recovery.SinkRefused, "Atlas's message says whether it has refused the login, an action that the user lacks, "+
			"or something past a limit of the cluster's tier. The user needs find, insert and update on "+ledgercollection.Name
	case server.HasErrorCode(codeUnauthorized), server.HasErrorCode(codeAuthentication), server.HasErrorCode(codeUserNotFound):
		f.Cause, f.Remedy = recovery.SinkRefused, "Check the ledger's user and password, and grant it find, insert and update on "+ledgercollection.Name
	case server.HasErrorCode(codeNotReplicated):
		f.Cause, f.Remedy = recovery.Misconfigured, "Keep the ledger in a replica set or a sharded cluster"
	}
	return f
}

const format = 1

// stored is a stream's document. It holds everything that must commit together, so no write needs a
// transaction. A frozen holder would keep a transaction's locks.
type stored struct {
	Format int `bson:"format"`

	Epoch int64  `bson:"epoch"`
	Owner string `bson:"owner"`
	// Token is unique to a lease, and is emptied on release, so that a late renewal cannot revive the lease.
	Token  string `bson:"token"`
	Report string `bson:"report"`
	// Held is not stored. The server computes it from expires_at and its own clock.
	Held bool `bson:"held"`

	// Lanes and Gaps hold JSON.
	Lanes   []string `bson:"lanes"`
	Gaps    []string `bson:"gaps"`
	Request string   `bson:"request"`

	// Parked is keyed by the entries' numbers. LastParked is the highest number ever used.
	Parked     map[string]entry `bson:"parked"`
	LastParked int64            `bson:"last_parked"`
	// CountParked is not stored either.
	CountParked int64 `bson:"count_parked"`

	Logs logState `bson:"logs"`
}

// entry is a parked event.
type entry struct {
	Target string    `bson:"target"`
	Event  []byte    `bson:"event"`
	Reason string    `bson:"reason"`
	At     time.Time `bson:"at"`
}

func (e entry) size() int {
	const namesAndTypes = 80
	return len(e.Target) + len(e.Event) + len(e.Reason) + namesAndTypes
}

func (e entry) decode(key string) (pipeline.Parked, error) {
	p := pipeline.Parked{Target: e.Target, Reason: e.Reason, At: e.At.UTC()}
	if _, err := fmt.Sscan(key, &p.Number); err != nil {
		return p, fmt.Errorf("%w: a parked event has the number %q", checkpoint.ErrFormat, key)
	}
	var err error
	p.Event, p.Whole, err = parking.Decode(e.Event)
	return p, err
}

func encodeAll[T any](values []T) ([]string, error) {
	texts := make([]string, len(values))
	for i, value := range values {
		data, err := json.Marshal(value)
		if err != nil {
			return nil, err
		}
		texts[i] = string(data)
	}
	return texts, nil
}

func decodeAll[T any](what string, texts []string) ([]T, error) {
	var values []T
	for _, text := range texts {
		var value T
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			return nil, fmt.Errorf("%w: %s: %w", checkpoint.ErrFormat, what, err)
		}
		values = append(values, value)
	}
	return values, nil
}

func rawJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}
