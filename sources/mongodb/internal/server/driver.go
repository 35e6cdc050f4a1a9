package server

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/auth"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/tidemark-cdc/tidemark/internal/tlserr"
	"github.com/tidemark-cdc/tidemark/sources/internal/watch"
)

// This is the only file of the sources that uses the driver's x/ packages, which may change in any release. The stable
// API cannot do three things:
//
//   - It cannot read a change stream one reply at a time. The driver's ChangeStream resumes by itself, unchecked and
//     from a token that was never stored, and it hides which replies were empty, which is what closes a cluster time.
//   - It cannot say why no server was found, so an untrusted certificate looks like a server that is down.
//   - It cannot say that an error came from logging in, and Atlas has one code for that and for all else that it refuses.
//
// driver_test.go checks each behaviour that this file relies on. Run it after every upgrade of the driver.

// Cursor reads a change stream one reply at a time, and never resumes by itself.
type Cursor struct {
	owner   *mongo.Cursor
	batches *driver.BatchCursor
}

// OpenCursor sends a command that was built by Aggregate for the same scope.
func OpenCursor[Command bson.D | bson.Raw](ctx context.Context, c *Client, on watch.Scope, aggregate Command) (*Cursor, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	owner, err := c.Mongo.Database(commandDatabase(on)).RunCommandCursor(ctx, aggregate)
	if err != nil {
		return nil, err
	}
	batches := mongo.BatchCursorFromCursor(owner) //nolint:staticcheck // nothing else gives the post-batch token without resuming
	batches.SetComment(c.Stream)
	batches.Next(ctx) // this takes the aggregate's own empty batch, and sends nothing
	return &Cursor{owner: owner, batches: batches}, nil
}

// Next sends one getMore for up to size events. The server waits up to await for the first of them.
func (c *Cursor) Next(ctx context.Context, size int, await time.Duration) (Batch, error) {
	c.batches.SetBatchSize(int32(size))
	c.batches.SetMaxAwaitTime(await)
	began := time.Now()
	got := c.batches.Next(ctx)
	if err := c.batches.Err(); err != nil {
		if e, ok := errors.AsType[driver.Error](err); ok { // the rest of the source knows only the stable type
			err = mongo.CommandError{Code: e.Code, Message: e.Message, Labels: e.Labels, Name: e.Name, Wrapped: e.Wrapped}
		}
		return Batch{}, err
	}
	var b Batch
	var err error
	if got {
		b, err = ParseBatch(c.batches.Batch().List)
	}
	b.Token, b.Took, b.Last = bson.Raw(c.batches.PostBatchResumeToken()), time.Since(began), c.batches.ID() == 0
	return b, err
}

// Close kills the cursor. If that fails, the server times it out.
func (c *Cursor) Close(ctx context.Context) { closeCursor(ctx, c.owner) }

// failedToLogIn reports whether the error came while a connection was set up, and not in answer to the request.
func failedToLogIn(err error) bool {
	_, inHandshake := errors.AsType[*auth.Error](err)
	return inHandshake
}

// NoMemberFound reports whether a request was never sent, because no member that was up matched its read preference.
func NoMemberFound(err error) bool {
	_, notSent := errors.AsType[topology.ServerSelectionError](err)
	return notSent
}

// certificateError returns the rejection of a member's certificate, if that is why no server was found.
func certificateError(err error) error {
	selection, _ := errors.AsType[topology.ServerSelectionError](err)
	for _, member := range selection.Desc.Servers {
		if tlserr.IsUntrustedCertificate(member.LastError) {
			return member.LastError
		}
	}
	return nil
}
