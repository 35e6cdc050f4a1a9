package scenarios

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/checkpoint"
	"github.com/tidemark-cdc/tidemark/integration"
	"github.com/tidemark-cdc/tidemark/internal/testing/faultnet"
)

func (e *env) adminCommand(command bson.D) bson.Raw {
	e.t.Helper()
	reply, err := e.mongo.Client().Database("admin").RunCommand(e.t.Context(), command).Raw()
	e.must(err)
	return reply
}

func (e *env) connect(address string) *mongo.Client {
	e.t.Helper()
	return e.connectWithMonitor(address, nil)
}

// connectWithMonitor returns a client that reports its commands.
func (e *env) connectWithMonitor(address string, monitor *event.CommandMonitor) *mongo.Client {
	e.t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(address).SetMonitor(monitor))
	e.must(err)
	e.t.Cleanup(func() { _ = client.Disconnect(e.t.Context()) })
	return client
}

// linkToMongo opens a proxy that can rewrite or hold MongoDB's replies.
func (e *env) linkToMongo() *faultnet.Link {
	e.t.Helper()
	link, err := faultnet.NewMongoDB(e.mongo.URL())
	e.must(err)
	e.t.Cleanup(link.Close)
	return link
}

// useReadOnlyUser makes the configuration log in to MongoDB as a user who may only read the test's database.
func (e *env) useReadOnlyUser() {
	e.t.Helper()
	e.must(e.db.RunCommand(e.t.Context(), bson.D{{Key: "createUser", Value: "reader"}, {Key: "pwd", Value: "pw"}, {Key: "roles", Value: bson.A{"read"}}}).Err())
	e.config.MongoURL = editURL(e.t, e.mongo.URL(), func(u *url.URL) {
		query := u.Query()
		query.Set("authSource", e.db.Name())
		u.User, u.RawQuery = url.UserPassword("reader", "pw"), query.Encode()
	})
}

// failMongoCommand makes MongoDB answer a command with an error code. The mode is that of the fail point: "alwaysOn",
// "off" or {times: N}.
func failMongoCommand[Mode string | bson.M](e *env, command string, mode Mode, code int) {
	e.t.Helper()
	e.adminCommand(bson.D{{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: mode},
		{Key: "data", Value: bson.M{"failCommands": bson.A{command}, "errorCode": code}}})
}

func (e *env) mongoMajorVersion() int64 {
	e.t.Helper()
	return e.adminCommand(bson.D{{Key: "buildInfo", Value: 1}}).Lookup("versionArray", "0").AsInt64()
}

func (e *env) lastWrite() checkpoint.Time {
	e.t.Helper()
	return checkpoint.NewTime(e.adminCommand(bson.D{{Key: "hello", Value: 1}}).Lookup("lastWrite", "opTime", "ts").Timestamp())
}

func (e *env) oldestOplogEntry() checkpoint.Time {
	e.t.Helper()
	entry, err := e.mongo.Client().Database("local").Collection("oplog.rs").FindOne(e.t.Context(), bson.M{}).Raw()
	e.must(err)
	return checkpoint.NewTime(entry.Lookup("ts").Timestamp())
}

// awaitNextServerSecond returns the start of a second that separates all earlier changes from all later ones. It waits
// for MongoDB to reach that second, because the server's coarse clock is a little behind this machine's.
func (e *env) awaitNextServerSecond() time.Time {
	e.t.Helper()
	next := e.awaitNextSecond()
	integration.Eventually(e.t, "the server to reach the next second", func() error {
		e.adminCommand(bson.D{{Key: "appendOplogNote", Value: 1}, {Key: "data", Value: bson.M{"note": "tick"}}})
		if at := e.lastWrite(); at.Wall().Before(next) {
			return fmt.Errorf("it is at %s", at)
		}
		return nil
	})
	return next
}

// awaitNextSecond waits for the next second of this machine's clock, and returns its start.
func (e *env) awaitNextSecond() time.Time {
	next := time.Now().Truncate(time.Second).Add(time.Second)
	<-time.After(time.Until(next))
	return next
}

// freezeClusterSecond moves the cluster time an hour ahead of the server's clock. Until the clock catches up, all
// writes have the same second and differ only in their increment. It needs a server without access control.
func (e *env) freezeClusterSecond() {
	e.t.Helper()
	ahead, err := bson.Marshal(bson.M{"$clusterTime": bson.D{
		{Key: "clusterTime", Value: bson.Timestamp{T: e.lastWrite().Seconds() + 3600, I: 1}},
		{Key: "signature", Value: bson.D{{Key: "hash", Value: make([]byte, 20)}, {Key: "keyId", Value: int64(0)}}},
	}})
	e.must(err)
	e.must(e.mongo.Client().UseSession(e.t.Context(), func(ctx context.Context) error {
		e.must(mongo.SessionFromContext(ctx).AdvanceClusterTime(ahead))
		_, err := e.db.Collection("unwatched").InsertOne(ctx, bson.M{})
		return err
	}))
}

type serverCursor struct {
	NS     string `bson:"ns"`
	Shard  string `bson:"shard"`
	Cursor struct {
		ID int64 `bson:"cursorId"`
	} `bson:"cursor"`
	// OpID identifies the getMore that is reading the cursor. It is a number, or a string through mongos.
	OpID bson.RawValue `bson:"opid"`
}

func (c serverCursor) isBeingRead() bool { return !c.OpID.IsZero() }

func (c serverCursor) isAmong(cursors []serverCursor) bool {
	return slices.ContainsFunc(cursors, func(other serverCursor) bool { return other.Cursor.ID == c.Cursor.ID })
}

// cursors lists the server's cursors that carry the stream's name.
func (e *env) cursors() []serverCursor {
	e.t.Helper()
	cursor, err := e.mongo.Client().Database("admin").Aggregate(e.t.Context(), []bson.M{
		{"$currentOp": bson.M{"idleCursors": true, "allUsers": true}},
		{"$match": bson.M{"cursor.originatingCommand.comment": e.config.Name + "/readmodel", "cursor.createdDate": bson.M{"$gte": e.cursorsSince}}},
	})
	e.must(err)
	var all []serverCursor
	e.must(cursor.All(e.t.Context(), &all))
	return all
}

// awaitNewCursor waits until the stream has opened a cursor other than the earlier ones.
func (e *env) awaitNewCursor(earlier []serverCursor) {
	e.t.Helper()
	integration.Eventually(e.t, "the stream to open a new cursor", func() error {
		now := e.cursors()
		if !slices.ContainsFunc(now, func(c serverCursor) bool { return !c.isAmong(earlier) }) {
			return fmt.Errorf("its cursors are %+v", now)
		}
		return nil
	})
}
