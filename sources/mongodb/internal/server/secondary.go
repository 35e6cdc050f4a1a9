package server

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/recovery"
)

const (
	// A read that has no answer after minRepeatDelay is sent again, up to maxSends times in all.
	minRepeatDelay = 250 * time.Millisecond
	maxSends       = 3
	// memberHelloTimeout bounds the search for a member that answers as a secondary.
	memberHelloTimeout = 2 * time.Second
)

var helloCommand = bson.D{{Key: "hello", Value: 1}}

// Secondaries sends reads to the secondaries that a read preference allows. It is safe for concurrent use.
type Secondaries struct {
	preference *readpref.ReadPref
	lastTook   atomic.Int64 // how long the last read of documents took, as a time.Duration
}

// NewSecondaries returns the secondaries that match the options, such as tag sets. It never chooses the primary.
func NewSecondaries(matching ...readpref.Option) (*Secondaries, error) {
	preference, err := readpref.New(readpref.SecondaryMode, matching...)
	if err != nil {
		return nil, err
	}
	return &Secondaries{preference: preference}, nil
}

func (s *Secondaries) option() *options.RunCmdOptionsBuilder {
	return options.RunCmd().SetReadPreference(s.preference)
}

// readCursor is Client.ReadCursor on a secondary. A member that lags keeps a read waiting, although another might answer
// at once. So a read that takes unusually long is sent again, and the driver then prefers a member with fewer open requests.
func (s *Secondaries) readCursor(ctx context.Context, c *Client, database string, everyReply bool, command bson.D) (Documents, error) {
	delay := max(minRepeatDelay, 2*time.Duration(s.lastTook.Load()))
	return firstAnswer(ctx, delay, maxSends, func(ctx context.Context) (Documents, error) {
		began := time.Now()
		found, err := c.ReadCursor(ctx, database, everyReply, command, s.option())
		if err == nil {
			s.lastTook.Store(int64(time.Since(began)))
		}
		return found, err
	})
}

// Await waits until a secondary can read the collection as it was at t, or until ctx ends. Through mongos, it waits for
// one secondary of each shard that has the collection.
func (s *Secondaries) Await(ctx context.Context, c *Client, ns pipeline.Namespace, t checkpoint.Time) error {
	command := bson.D{
		{Key: "find", Value: ns.Collection}, {Key: "projection", Value: bson.M{"_id": 1}}, {Key: "limit", Value: 1}, {Key: "singleBatch", Value: true},
		LatestAfter(t), {Key: "comment", Value: CopyComment},
	}
	_, err := firstAnswer(ctx, minRepeatDelay, maxSends, func(ctx context.Context) (Documents, error) {
		return c.ReadCursor(ctx, ns.Database, false, command, s.option())
	})
	return err
}

// CheckPossible returns a fault with the cause Misconfigured if no read can reach a secondary, however long it waits.
func (s *Secondaries) CheckPossible(ctx context.Context, c *Client) error {
	primary, err := Run[struct {
		Hosts    []string `bson:"hosts"`
		Passives []string `bson:"passives"`
	}](ctx, c, "admin", helloCommand)
	if err != nil || len(primary.Hosts) == 0 { // mongos lists no hosts
		return err
	}
	if len(primary.Hosts)+len(primary.Passives) == 1 {
		return &recovery.Fault{Cause: recovery.Misconfigured, Err: errors.New("copy_from is secondary, and the replica set has no secondary that clients can see"),
			Remedy: "Add a member that is neither hidden nor delayed, or set copy_from to primary"}
	}
	if s.answersAsPrimary(ctx, c) {
		return &recovery.Fault{Cause: recovery.Misconfigured, Err: errors.New("copy_from is secondary, and the MongoDB URL connects directly to the primary"),
			Remedy: "Remove directConnection from the URL, or set copy_from to primary"}
	}
	return nil
}

// answersAsPrimary reports whether the primary answers a request for a secondary, as it does on a direct connection. It
// reports false if nothing answers, since a secondary that is down may come back.
func (s *Secondaries) answersAsPrimary(ctx context.Context, c *Client) bool {
	ctx, cancel := context.WithTimeout(ctx, memberHelloTimeout)
	defer cancel()
	reply, _ := c.Mongo.Database("admin").RunCommand(ctx, helloCommand, s.option()).Raw() // it is nil after an error
	primary, _ := reply.Lookup("isWritablePrimary").BooleanOK()
	return primary
}
